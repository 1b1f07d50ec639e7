//! `--secret`: the server gets the value, and the command never does.

mod clients;
mod exposure;
mod networks;
mod requests;
mod usage;

use std::process::Command;

use super::network_lab as lab;
use crate::support::certificates::make_certificates;
use crate::support::needs::Need;
use crate::support::{Case, Ran, Run, Running, World};

pub const VALUE: &str = "hunter2/0123456789+abcdef";
const STARS: &str = "*************************";
const PLACEHOLDER: &str = "orka-TOKEN-placeholder";

pub const SECRET: &str = "--secret TOKEN@site.test --allow-host 127.0.0.2 --allow-host other.test";

/// Where the lab's sites are.
pub const ADDRESS: &str = "127.0.0.2";

/// A shell function that sends `$TOKEN` with curl.
const GET: &str = r#"get() { curl -sS -H "Authorization: Bearer $TOKEN" "$@"; }"#;

pub fn cases() -> Vec<Case> {
    let all = [
        clients::cases(),
        exposure::cases(),
        networks::cases(),
        requests::cases(),
        usage::cases(),
    ];
    let all = all.into_iter().flatten();
    lab::equipped(
        all.map(|case| case.needs(Need::Program("openssl")))
            .collect(),
    )
}

pub fn give_site_the_name(world: &World, name: &str) {
    let hosts = world.read("~/etc/hosts");
    world.write("~/etc/hosts", format!("{hosts}{ADDRESS} {name}\n"));
}

/// Enters the lab, and starts `server.py` there.
pub fn serve_site(world: &World) -> Running {
    lab::enter(world);
    if !world.path("~/site.crt").exists() {
        make_certificates(world, "site.test other.test localhost");
    }
    world.write("~/site/page", "hello\n");
    world.write("~/requests", "");
    let mut command = world.command("python3");
    command.args(["-c", include_str!("server.py"), ADDRESS, VALUE]);
    let mut server = command.current_dir(world.path("~/site")).start();
    assert_eq!(server.line(), "ready");
    server
}

/// The requests that the site has got since the last call, a line each.
pub fn requests(world: &World) -> Vec<String> {
    let log = world.read("~/requests");
    world.write("~/requests", "");
    log.lines().map(|line| line.trim_end().to_owned()).collect()
}

/// `script` in a sandbox, for a user who has the secret in `TOKEN` and trusts the lab's authority.
pub fn sandboxed(world: &World, options: &str, script: &str) -> Command {
    let options = Vec::from_iter(options.split_whitespace());
    let mut command = world.sandboxed(&options, &format!("{GET}\n{script}"));
    command
        .env("TOKEN", VALUE)
        .env("SSL_CERT_FILE", world.path("~/ca.crt"));
    command
}

fn with_secret(world: &World, script: &str) -> Ran {
    sandboxed(world, SECRET, script).run()
}

/// As [`with_secret`], with the value passed in clear.
fn in_clear(world: &World, script: &str) -> Ran {
    let options = "--net host --env TOKEN --ro ../ca.crt";
    sandboxed(world, options, script).run()
}
