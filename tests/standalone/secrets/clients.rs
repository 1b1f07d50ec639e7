//! Real clients trust the run's authority with no set-up.

use super::super::toolchains::toolchain;
use super::*;
use crate::cases;
use crate::support::needs::GIT;

const REQUESTS: Need = Need::File("/usr/lib/python3/dist-packages/requests");

pub fn cases() -> Vec<Case> {
    let for_users = cases![
        programs_that_read_no_variable.needs(Need::Program("wget")),
        git.needs(GIT),
        python.needs(REQUESTS).needs(Need::Program("pip3")),
        node.needs(Need::Program("npm")),
        gh.needs(Need::Program("gh")),
        java.needs(Need::Program("javac")),
    ];
    let cargo = cases![
        cargo
            .root_only()
            .needs(Need::Condition("cargo", || toolchain().is_some()))
    ];
    for_users
        .into_iter()
        .map(Case::user_only)
        .chain(cargo)
        .collect()
}

fn programs_that_read_no_variable(world: &World) {
    let _site = serve_site(world);
    let script = r#"wget -qO- --header "Authorization: $TOKEN" https://site.test/page
        env -i curl -sS -u :$TOKEN https://site.test/page"#;
    assert_eq!(with_secret(world, script).ok(), "hello\nhello");
}

fn git(world: &World) {
    let _site = serve_site(world);
    world.host("cd ~/site && git init -q && git add page && git -c user.name=a -c user.email=a@b commit -qm one && git update-server-info").ok();
    let script = "git clone -q https://me:$TOKEN@site.test/.git /tmp/copy && cat /tmp/copy/page";
    assert_eq!(with_secret(world, script).ok(), "hello");
}

fn python(world: &World) {
    let _site = serve_site(world);
    world.write("~/site/simple/hello/hello-1.0-py3-none-any.whl", "");
    let script = r#"/usr/bin/python3 -c '
import os, requests, ssl, urllib.request as library
url, login = "https://site.test/page", {"Authorization": os.environ["TOKEN"]}
strict = ssl.create_default_context()
strict.verify_flags |= ssl.VERIFY_X509_STRICT
print(library.urlopen(library.Request(url, headers=login), context=strict).read().decode(), end="")
print(requests.get(url, headers=login).text, end="")'
        pip3 index versions hello -i https://me:$TOKEN@site.test/simple | head -1"#;
    assert_eq!(with_secret(world, script).ok(), "hello\nhello\nhello (1.0)");
}

fn node(world: &World) {
    let _site = serve_site(world);
    world.write("~/site/package", r#"{"name": "package", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": {"version": "1.0.0"}}}"#);
    let script = r#"node -e '
const url = "https://site.test/page", options = { headers: { authorization: process.env.TOKEN } };
fetch(url, options).then(answer => answer.text()).then(text => process.stdout.write(text));
require("https").get(url, options, answer => answer.pipe(process.stdout));'
        npm view package version --registry https://site.test --//site.test/:_authToken=$TOKEN --no-update-notifier"#;
    assert_eq!(with_secret(world, script).ok(), "hello\nhello\n1.0.0");
}

/// It is also the case for Go, whose client prefers HTTP/2.
fn gh(world: &World) {
    make_certificates(world, "api.github.com");
    let _site = serve_site(world);
    give_site_the_name(world, "api.github.com");
    let options = SECRET.replace("TOKEN@site.test", "GH_TOKEN@api.github.com");
    let mut command = sandboxed(world, &options, "gh auth token && gh api page");
    assert_eq!(
        command.env("GH_TOKEN", VALUE).run().ok(),
        "orka-GH_TOKEN-placeholder\nhello"
    );
    assert_eq!(
        requests(world),
        [format!("api.github.com /page token {VALUE}")]
    );
}

const JAVA: &str = r#"import java.net.URI;
import java.net.http.*;
class Get {
    public static void main(String[] urls) throws Exception {
        for (String url : urls) {
            var request = HttpRequest.newBuilder(URI.create(url)).header("Authorization", System.getenv("TOKEN"));
            System.out.println(HttpClient.newHttpClient().send(request.build(), HttpResponse.BodyHandlers.discarding()).statusCode());
        }
    }
}"#;

fn java(world: &World) {
    let _site = serve_site(world);
    world.write("Get.java", JAVA);
    let ran = with_secret(
        world,
        "java -XX:TieredStopAtLevel=1 Get.java https://site.test/page https://other.test/port",
    );
    assert_eq!((&*ran.ok(), &*ran.stderr), ("200\n200", ""));
}

fn cargo(world: &World) {
    let _site = serve_site(world);
    world.write(
        "~/site/config.json",
        r#"{"dl": "https://site.test", "auth-required": true}"#,
    );
    let entry = format!(
        r#"{{"name": "hello", "vers": "1.0.0", "deps": [], "features": {{}}, "cksum": "{:064}"}}"#,
        0
    );
    world.write("~/site/he/ll/hello", entry);
    world.write("src/lib.rs", "");
    world.write(
        "Cargo.toml",
        "[package]\nname = 'a'\n[dependencies]\nhello = { version = '1', registry = 'site' }\n",
    );
    world.write(".cargo/config.toml", "[registries.site]\nindex = 'sparse+https://site.test/'\ncredential-provider = 'cargo:token'\n");
    let script = "CARGO_REGISTRIES_SITE_TOKEN=$TOKEN cargo generate-lockfile -q && grep -c '^name = \"hello' Cargo.lock";
    let programs = toolchain().unwrap().join("bin");
    let mut command = sandboxed(world, SECRET, script);
    assert_eq!(
        command
            .env("PATH", world.search_path(&[programs.to_str().unwrap()]))
            .run()
            .ok(),
        "1"
    );
}
