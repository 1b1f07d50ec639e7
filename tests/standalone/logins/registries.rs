//! `--registry-credentials`.

use super::fixture::{TOKEN, User, with_sshd};
use crate::cases;
use crate::standalone::toolchains::toolchain;
use crate::support::needs::Need;
use crate::support::{Case, Run, World};

pub fn cases() -> Vec<Case> {
    let mut cases = with_sshd(cases![
        npm_installs_and_cannot_publish.needs(Need::Program("npm")),
        pip_downloads.needs(Need::Program("pip3")),
        each_tools_settings_give_a_login_for_reading_its_registry,
        a_projects_settings_and_broken_ones_give_none,
    ]);
    cases.extend(cases![
        cargo_fetches
            .root_only()
            .needs(Need::Condition("cargo", || toolchain().is_some()))
    ]);
    cases
}

const NETWORK: &[&str] = &["--allow-host", "site.test", "--allow-host", "127.0.0.2"];
const GRANT: &[&str] = &[
    "--registry-credentials",
    "--allow-host",
    "site.test",
    "--allow-host",
    "127.0.0.2",
];

fn npm_installs_and_cannot_publish(world: &World) {
    let user = User::new(world).start_web_server();
    world.write(
        "~/package/package.json",
        r#"{"name": "own", "version": "1.0.0"}"#,
    );
    world.write("~/srv/npm/own", r#"{"name": "own", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0":
        {"name": "own", "version": "1.0.0", "dist": {"tarball": "https://site.test/npm/own.tgz"}}}}"#);
    world.write("~/.npmrc", format!("registry=https://site.test/npm/\n//site.test/npm/:_authToken={TOKEN}\nupdate-notifier=false\ncafile={}\n", world.text("site.crt")));
    world.write("package.json", "{}");
    user.host("tar -C ~ -czf ~/srv/npm/own.tgz package");
    user.sandbox(NETWORK, "npm install own").fails(1, &["E401"]);
    user.sandbox(
        GRANT,
        "npm install own; test -e node_modules/own/package.json
        curl -X PUT https://site.test/npm/own; curl -X POST https://site.test/npm/-/npm/v1/tokens",
    )
    .ok();
    assert_eq!(
        user.host("grep -v GET ~/requests | grep -v quick"),
        "with POST /npm/-/npm/v1/security/advisories/bulk\nwithout PUT /npm/own\nwithout POST /npm/-/npm/v1/tokens"
    );
    user.assert_token_is_outside(GRANT);
}

fn pip_downloads(world: &World) {
    let user = User::new(world).start_web_server();
    world.write(
        "~/own-1.dist-info/METADATA",
        "Metadata-Version: 2.1\nName: own\nVersion: 1\n",
    );
    world.write("~/own-1.dist-info/WHEEL", "Wheel-Version: 1.0\n");
    world.write(
        "~/srv/pypi/simple/own/index.html",
        "<!DOCTYPE html><a href='../../own-1-py3-none-any.whl'>own</a>",
    );
    world.write(
        "~/.config/pip/pip.conf",
        format!("[global]\nindex-url = https://me:{TOKEN}@site.test/pypi/simple\n"),
    );
    user.host("cd; python3 -m zipfile -c srv/pypi/own-1-py3-none-any.whl own-1.dist-info");
    let download = "pip3 download -q --no-input --disable-pip-version-check own";
    user.sandbox(NETWORK, download)
        .fails(1, &["No matching distribution"]);
    user.sandbox(GRANT, download).ok();
    assert!(world.path("own-1-py3-none-any.whl").exists());
}

fn cargo_fetches(world: &World) {
    let user = User::new(world).start_web_server();
    world.write(
        "~/own-1.0.0/Cargo.toml",
        "[package]\nname = 'own'\nversion = '1.0.0'\n",
    );
    world.write("~/own-1.0.0/src/lib.rs", "");
    world.write(
        "~/srv/cargo/index/config.json",
        r#"{"dl": "https://site.test/cargo/{crate}.crate", "auth-required": true}"#,
    );
    let sum = user.host("tar -C ~ -czf ~/srv/cargo/own.crate own-1.0.0; sha256sum <~/srv/cargo/own.crate | cut -c-64");
    world.write(
        "~/srv/cargo/index/3/o/own",
        format!(r#"{{"name":"own","vers":"1.0.0","deps":[],"cksum":"{sum}","features":{{}}}}"#),
    );
    world.write(
        "~/.cargo/config.toml",
        "[registries.my-own]\nindex = 'sparse+https://site.test/cargo/index/'\n",
    );
    world.write(
        "~/.cargo/credentials.toml",
        format!("[registries.my-own]\ntoken = '{TOKEN}'\n"),
    );
    world.write("Cargo.toml", "[package]\nname = 'app'\nedition = '2021'\n[dependencies]\nown = { version = '1', registry = 'my-own' }\n");
    world.write("src/lib.rs", "");
    let toolchain = toolchain().unwrap();
    let (shown, cargo) = (toolchain.to_str().unwrap(), toolchain.join("bin"));
    let fetch = format!("PATH={}:$PATH cargo fetch", cargo.display());
    user.sandbox(&[NETWORK, &["--ro", shown]].concat(), &fetch)
        .fails(101, &["my-own"]);
    user.sandbox(&[GRANT, &["--ro", shown]].concat(), &fetch)
        .ok();
    assert!(
        world
            .read("~/requests")
            .contains("with GET /cargo/own.crate")
    );
}

fn each_tools_settings_give_a_login_for_reading_its_registry(world: &World) {
    let user = User::new(world).start_web_server();
    let encoded = |text: &str| user.host(&format!("printf %s {text} | base64"));
    let (password, pair) = (encoded(TOKEN), encoded(&format!("me:{TOKEN}")));
    let files = [
        (".npmrc", format!("\u{feff}//site.test/a/:_authToken=${{SOME_TOKEN}}\r\n//site.test/b/:_auth=\"{pair}\"\r\n\
            //site.test:443/c/:username=me\r\n//site.test:443/c/:_password={password}\r\n; //site.test/:_authToken={TOKEN}\r\n")),
        (".config/pnpm/rc", format!("@own:registry=https://me:{TOKEN}@site.test/d\n")),
        (".yarnrc.yml", format!("npmScopes:\n  own:\n    npmRegistryServer: https://site.test/e\n    npmAuthToken: ${{SOME_TOKEN:-}}\n\
            npmRegistries:\n  //site.test/f:\n    npmAuthIdent: me:{TOKEN}\n")),
        (".pip/pip.conf", "[global]\nextra-index-url =\n  https://site.test/g/simple\n  https://site.test/h/simple/\n".into()),
        (".config/uv/uv.toml", "[[index]]\nname = 'my-own'\nurl = 'https://site.test/i/simple'\n".into()),
        (".config/go/env", "GOPROXY=site.test/j,direct\n".into()),
        (".netrc", format!("machine site.test\n  login me\n  password {TOKEN}\n")),
        (".m2/settings.xml", format!("<settings xmlns='http://maven.apache.org/SETTINGS/1.0.0'><servers>
            <server><id>k</id><username>me</username><password>${{env.SOME_TOKEN}}</password></server>
            <server><id>l</id><configuration><httpHeaders><property><name>Private-Token</name><value>{TOKEN}</value></property></httpHeaders></configuration></server>
            </servers><mirrors><mirror><id>k</id><url>https://site.test/k</url></mirror></mirrors>
            <profiles><profile><repositories><repository><id>l</id><url>https://site.test/l/</url></repository>
            <repository><id>m</id><url>https://site.test/m</url></repository></repositories></profile></profiles></settings>")),
    ];
    files
        .iter()
        .for_each(|(name, content)| world.write(format!("~/{name}"), content));
    let script = "for method in GET PUT POST DELETE; do curl -sX $method 'https://site.test/[a-m]/file'; done; env";
    let mut command = user.with_variables(world.sandboxed(GRANT, script));
    let ran = command
        .envs([("SOME_TOKEN", TOKEN), ("UV_INDEX_MY_OWN_PASSWORD", TOKEN)])
        .run();
    assert!(!ran.ok().contains(TOKEN));
    let expected = Vec::from_iter(('a'..='l').map(|name| format!("with GET /{name}/file")));
    assert_eq!(
        user.host("grep -v ^without ~/requests"),
        expected.join("\n")
    );
    user.assert_token_is_outside(GRANT);
}

fn a_projects_settings_and_broken_ones_give_none(world: &World) {
    world.write(".npmrc", "//site.test/:_authToken=${HOME}\n");
    world
        .sandbox(GRANT, "true")
        .fails(0, &["name no registry with a login"]);
    let mut command = world.sandboxed(GRANT, "touch .npmrc");
    command.run().ok();
    command
        .env("NPM_CONFIG_USERCONFIG", world.path(".npmrc"))
        .run()
        .fails(125, &["touch it"]);
    for name in [".cargo/credentials.toml", ".m2/settings.xml", ".yarnrc.yml"] {
        world.write(format!("~/{name}"), format!("[token = \"{TOKEN}"));
        let ran = world.sandbox(GRANT, "true");
        ran.fails(125, &[name, "mend it"]);
        assert!(!ran.stderr.contains(TOKEN));
        world.write(format!("~/{name}"), "");
    }
}
