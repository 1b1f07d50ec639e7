//! Real clients reach an allowed name with no set-up, over HTTP and over TLS.

use super::network_lab::{self as lab, SITE};
use super::toolchains::toolchain;
use crate::cases;
use crate::support::needs::{GIT, Need};
use crate::support::{Case, Run, Running, World};

const NODE: Need = Need::Program("node");

pub fn cases() -> Vec<Case> {
    let for_users = cases![
        curl_and_wget_download.needs(Need::Program("wget")),
        git_clones.needs(GIT),
        pip_downloads.needs(Need::Program("pip3")),
        npm_installs.needs(Need::Program("npm")),
        node_fetches.needs(NODE),
        node_fetches_through_the_proxy.needs(NODE),
    ];
    let cargo = cases![
        cargo_fetches
            .root_only()
            .needs(Need::Condition("cargo", || toolchain().is_some()))
    ];
    let cases = for_users.into_iter().map(Case::user_only).chain(cargo);
    lab::equipped(
        cases
            .map(|case| case.needs(Need::Program("openssl")))
            .collect(),
    )
}

const SERVER: &str = "
import http.server, ssl, threading
class Handler(http.server.SimpleHTTPRequestHandler):
    protocol_version = 'HTTP/1.1'
    def log_message(*_): pass
plain, secure = (http.server.ThreadingHTTPServer(('127.0.0.2', port), Handler) for port in (80, 443))
context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain('../project/site.crt', '../site.key')
secure.socket = context.wrap_socket(secure.socket, server_side=True)
for server in plain, secure: threading.Thread(target=server.serve_forever, daemon=True).start()
print('ready', flush=True)
input()
";

/// Serves `~/site` as `site.test`.
fn serve_site(world: &World) -> Running {
    lab::enter(world);
    world.write("~/site/page", "hello\n");
    world.host("openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=site.test \
        -addext subjectAltName=DNS:site.test -keyout ~/site.key -out site.crt").ok();
    let mut command = world.command("python3");
    let mut server = command
        .args(["-c", SERVER])
        .current_dir(world.path("~/site"))
        .start();
    assert_eq!(server.line(), "ready");
    server
}

/// Checks that `script` prints "hello" for each `$URL` of the site, and fails if that is not allowed.
fn check(world: &World, programs: &[&str], script: &str) {
    let run = |options: &[&str], url| {
        let mut command =
            world.sandboxed(options, &format!("URL={url}; cd $(mktemp -d) && {script}"));
        for name in [
            "CURL_CA_BUNDLE",
            "SSL_CERT_FILE",
            "GIT_SSL_CAINFO",
            "PIP_CERT",
            "NODE_EXTRA_CA_CERTS",
            "CARGO_HTTP_CAINFO",
        ] {
            command.env(name, world.path("site.crt"));
        }
        command.env("PATH", world.search_path(programs)).run()
    };
    let refused = run(&["--allow-host", "other.test"], "https://site.test");
    assert_ne!(refused.status, 0);
    assert_eq!(
        refused
            .stderr
            .matches("orka-run: refused site.test:")
            .count(),
        1,
        "{refused:#?}"
    );
    for url in ["http://site.test", "https://site.test"] {
        assert_eq!(run(&SITE, url).ok(), "hello");
    }
}

fn curl_and_wget_download(world: &World) {
    let _site = serve_site(world);
    check(world, &[], "curl -fsS $URL/page");
    check(
        world,
        &[],
        "wget -qO- --ca-certificate $SSL_CERT_FILE $URL/page",
    );
}

fn git_clones(world: &World) {
    let _site = serve_site(world);
    world.host("cd ~/site && git init -q && git add page && git -c user.name=a -c user.email=a@b commit -qm one && git update-server-info").ok();
    check(world, &[], "git clone -q $URL/.git copy && cat copy/page");
}

fn pip_downloads(world: &World) {
    let _site = serve_site(world);
    world.write("~/wheel/greeting.py", "print('hello')");
    for (name, text) in [
        (
            "METADATA",
            "Metadata-Version: 2.1\nName: greeting\nVersion: 1\n",
        ),
        (
            "WHEEL",
            "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        ),
        ("RECORD", ""),
    ] {
        world.write(format!("~/wheel/greeting-1.dist-info/{name}"), text);
    }
    world.host("cd ~/wheel && mkdir ~/site/greeting && python3 -m zipfile -c ~/site/greeting/greeting-1-py3-none-any.whl *").ok();
    let script = "case $URL in http:*) export PIP_TRUSTED_HOST=site.test; esac
        pip3 install -q --retries 0 --no-cache-dir --disable-pip-version-check -i $URL -t . greeting && python3 -m greeting";
    check(world, &[], script);
}

fn npm_installs(world: &World) {
    let _site = serve_site(world);
    world.write(
        "~/package/package.json",
        r#"{"name": "greeting", "version": "1.0.0"}"#,
    );
    world.write("~/package/index.js", "console.log('hello')");
    world.host("cd && tar czf site/greeting.tgz package").ok();
    world.write(
        "~/site/greeting",
        r#"{"name": "greeting", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0":
            {"name": "greeting", "version": "1.0.0", "dist": {"tarball": "https://site.test/greeting.tgz"}}}}"#,
    );
    let script = "npm --globalconfig=/dev/null install --loglevel error --no-audit --no-update-notifier --fetch-retries 0 --cache cache --replace-registry-host always --registry $URL greeting >&2 && node node_modules/greeting";
    check(world, &[], script);
}

fn node_fetches(world: &World) {
    let _site = serve_site(world);
    let print =
        ".then(response => response.text()).then(text => { console.log(text); process.exit() })";
    check(
        world,
        &[],
        &format!("node -e 'fetch(process.argv[1]){print}' $URL/page"),
    );

    let own_server = format!(
        "node -e 'http.createServer((_, response) => response.end(process.title)).listen(8000, () => fetch(\"http://localhost:8000\"){print})'"
    );
    let options = [&SITE[..], &["--env", "NODE_OPTIONS=--title=own"]].concat();
    assert_eq!(world.sandbox(&options, &own_server).ok(), "own");
    let untrusted = world.sandbox(&SITE, "node -e 'fetch(\"https://site.test/page\")'");
    untrusted.fails(1, &["SELF_SIGNED_CERT"]);
}

fn node_fetches_through_the_proxy(world: &World) {
    lab::deny_raw_sockets();
    node_fetches(world);
}

fn cargo_fetches(world: &World) {
    let _site = serve_site(world);
    world.write(
        "~/greeting-1.0.0/Cargo.toml",
        "[package]\nname = 'greeting'\nversion = '1.0.0'",
    );
    world.write("~/greeting-1.0.0/src/lib.rs", "hello");
    let checksum = world.host("cd && tar czf site/greeting.crate greeting-1.0.0 && sha256sum site/greeting.crate | cut -c-64").ok();
    world.write(
        "~/site/config.json",
        r#"{"dl": "https://site.test/{crate}.crate"}"#,
    );
    world.write(
        "~/site/gr/ee/greeting",
        format!(r#"{{"name": "greeting", "vers": "1.0.0", "deps": [], "features": {{}}, "cksum": "{checksum}"}}"#),
    );
    let script = "export CARGO_REGISTRIES_SITE_INDEX=sparse+$URL/ CARGO_NET_RETRY=0 CARGO_HOME=$PWD/home
        cargo init -q --vcs none --name app && echo 'greeting = { version = \"1\", registry = \"site\" }' >>Cargo.toml &&
        cargo fetch -q && cat home/registry/src/*/greeting-1.0.0/src/lib.rs";
    check(
        world,
        &[toolchain().unwrap().join("bin").to_str().unwrap()],
        script,
    );
}
