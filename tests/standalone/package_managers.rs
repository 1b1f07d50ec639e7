//! Package managers keep the user's registries, mirrors and safety settings, without credentials.

use super::toolchains::toolchain;
use crate::cases;
use crate::support::needs::{CC, GIT, Need};
use crate::support::{Case, Run, World};

pub fn cases() -> Vec<Case> {
    cases![
        settings_show_without_credentials,
        so_do_variables,
        npm_reads_the_users_settings.needs(Need::Program("npm")),
        a_planted_link_to_settings_is_not_followed,
        pnpms_store_has_the_hosts_path_and_the_projects_content,
        cargo_builds_nothing_again_on_the_other_side
            .root_only()
            .needs(GIT)
            .needs(CC)
            .needs(Need::Condition("cargo", || toolchain().is_some())),
    ]
}

fn settings_show_without_credentials(world: &World) {
    let files = [
        (
            ".npmrc",
            "\u{feff}registry=https://mirror/\r\n//mirror/:_authToken=secret\r\n; spare: secret\r\n",
        ),
        (
            ".yarnrc.yml",
            "npmRegistryServer: \"https://mirror/\"\nnpmAuthToken: secret\n",
        ),
        (".config/pnpm/rc", "registry=https://me:secret@mirror/\n"),
        (
            ".config/pip/pip.conf",
            "[global]\nextra-index-url =\n  https://me:secret@mirror/simple\n",
        ),
        (
            ".config/uv/uv.toml",
            "[[index]]\nurl = \"https://secret@mirror/simple\"\n",
        ),
        (
            ".cargo/config.toml",
            "[registries.own]\nindex = \"sparse+https://mirror/\"\ntoken = \"secret\"\n",
        ),
        (
            ".config/go/env",
            "GOPROXY=https://me:secret@mirror,direct\n",
        ),
        (
            ".m2/settings.xml",
            "<settings><servers><server><value>secret</value></server></servers><url>https://mirror</url></settings>",
        ),
        (
            ".gradle/gradle.properties",
            "repository=https://mirror\nrepositoryPassword=secret\n",
        ),
        (
            ".gradle/init.d/own.gradle",
            "maven { url 'https://mirror'\n credentials { password 'secret' } }\n",
        ),
    ];
    files
        .iter()
        .for_each(|(name, content)| world.write(format!("~/{name}"), content));
    let count = |word: &str| format!("grep -rl {word} ~ --exclude-dir=orka | wc -l");
    assert_eq!(world.host(&count("secret")).ok(), "10");
    assert_eq!(world.sandbox(&[], &count("secret")).ok(), "0");
    assert_eq!(world.sandbox(&[], &count("//mirror")).ok(), "10");
    assert_eq!(
        world
            .host("grep -rl secret ~/.cache/orka/[st]* | wc -l")
            .ok(),
        "0"
    );
    // Sharing the file is how the user gives the command its token.
    world
        .sandbox(&["--ro", "../.npmrc"], "grep -q secret ~/.npmrc")
        .ok();
}

fn so_do_variables(world: &World) {
    world.write("~/own.conf", "index-url = https://me:secret@mirror/\n");
    let variables = [
        ("PIP_INDEX_URL", "https://me:secret@mirror/simple"),
        ("GOPROXY", "https://mirror,direct"),
        ("MAVEN_OPTS", "-Xmx1g -Dhttp.proxyPassword=secret"),
        ("npm_config_ignore_scripts", "true"),
        ("npm_config__authToken", "secret"),
        ("CARGO_REGISTRIES_OWN_TOKEN", "secret"),
        ("UV_PUBLISH_PASSWORD", "secret"),
        ("PIP_CONFIG_FILE", &world.text("~/own.conf")),
    ];
    let script = "env | grep -c secret; echo $PIP_INDEX_URL $GOPROXY $MAVEN_OPTS $npm_config_ignore_scripts $PIP_CONFIG_FILE; cat ~/.config/pip/pip.conf";
    assert_eq!(
        world.sandboxed(&[], script).envs(variables).run().ok(),
        "0\nhttps://mirror/simple https://mirror,direct -Xmx1g -Dhttp.proxyPassword= true\nindex-url = https://mirror/"
    );
}

fn npm_reads_the_users_settings(world: &World) {
    world.write(
        "~/.npmrc",
        "@own:registry=https://mirror/\nignore-scripts=true\n//mirror/:_authToken=${NPM_TOKEN}\n",
    );
    let script = "npm config get @own:registry ignore-scripts";
    assert_eq!(world.sandbox(&[], script).ok(), world.host(script).ok());
    assert!(world.host(script).ok().contains("https://mirror/"));
}

fn a_planted_link_to_settings_is_not_followed(world: &World) {
    world.write("~/diary", "dear: secret");
    world.host("mkdir -p ~/.config/pip; sleep 0.02").ok();
    let (link, read) = (
        "ln -sf ~/diary ~/.config/pip/pip.conf",
        "cat ~/.config/pip/pip.conf 2>/dev/null; true",
    );
    world.sandbox(&["--rw", "../.config/pip"], link).ok();
    assert_eq!(world.sandbox(&[], read).ok(), "");
    world.host(&format!("sleep 0.03; {link}")).ok();
    assert_eq!(world.sandbox(&[], read).ok(), "dear: secret");
}

fn pnpms_store_has_the_hosts_path_and_the_projects_content(world: &World) {
    world.write("package.json", "{}");
    world.write("~/.local/share/pnpm/store/hosts", "");
    let store = "$(sed -n 's/store-dir=//p' ~/.config/pnpm/rc)";
    assert_eq!(
        world
            .sandbox(&[], &format!("touch {store}/own; echo {store}"))
            .ok(),
        world.text("~/.local/share/pnpm/store")
    );
    assert_eq!(world.sandbox(&[], &format!("ls {store}/")).ok(), "own");
    assert_eq!(world.host("ls ~/.local/share/pnpm/store").ok(), "hosts");
}

fn cargo_builds_nothing_again_on_the_other_side(world: &World) {
    world.write(
        "~/served/Cargo.toml",
        "[package]\nname = 'dependency'\nversion = '1.0.0'\nedition = '2021'",
    );
    world.write("~/served/src/lib.rs", "");
    world.host("cd ~/served && git init -q && git add . && git -c user.name=a -c user.email=a@b commit -qm one").ok();
    world.write("Cargo.toml", format!("[package]\nname = 'app'\nedition = '2021'\n[dependencies]\ndependency.git = 'file://{}'", world.text("~/served")));
    world.write("src/lib.rs", "");
    let path = world.search_path(&[toolchain().unwrap().join("bin").to_str().unwrap()]);
    let compiles = |prefix: &str| {
        let ran = world
            .shell(&format!("{prefix} cargo build"))
            .env("PATH", &path)
            .env("RUSTFLAGS", "-Cdebuginfo=0")
            .run();
        ran.ok();
        ran.stderr.contains("Compiling")
    };
    assert!(compiles(""));
    assert!(!compiles("orka-run --ro ../served --"));
    assert!(!compiles(""));
}
