//! Git repositories in the default sandbox, with the real git on both sides.

mod credentials;
mod differential;
mod failures;
mod history;
mod host;
mod masks;
mod worktrees;

use crate::support::needs::GIT;
use crate::support::{Case, Ran, Run, World};

pub fn cases() -> Vec<Case> {
    let all = [
        history::cases(),
        masks::cases(),
        host::cases(),
        failures::cases(),
        worktrees::cases(),
        credentials::cases(),
        differential::cases(),
    ];
    all.concat()
        .into_iter()
        .map(|case| case.needs(GIT))
        .collect()
}

const SECRET: &str = "hunter2";

/// Options for `git init`, and a command that changes how the index is kept.
const INDEXES: [(&str, &str); 7] = [
    ("", "true"),
    (
        "--object-format=sha256",
        "git update-index --index-version 4",
    ),
    (
        "",
        "git config index.threads 4; git update-index --index-version 4",
    ),
    (
        "",
        "git config core.splitIndex true; git update-index --split-index",
    ),
    (
        "",
        "git update-index --index-version 4; git update-index --split-index",
    ),
    (
        "",
        "git config core.untrackedCache true; git status >/dev/null",
    ),
    ("", "git sparse-checkout set --sparse-index src secrets"),
];

/// Runs a script on the host that must succeed at every step.
#[track_caller]
fn host(world: &World, script: &str) -> String {
    world.host(&format!("set -e\n{script}")).ok()
}

/// As [`host`], in the sandbox, with nothing to be said about it by `orka-run`.
#[track_caller]
fn inside(world: &World, options: &[&str], script: &str) -> String {
    let ran = world.sandbox(options, &format!("set -e\n{script}"));
    assert!(!ran.stderr.contains("orka-run:"), "{ran:#?}");
    ran.ok()
}

/// Makes the project a repository with one commit, and an untracked `.env` that is shadowed.
fn repository(world: &World, init_options: &str) {
    world.write("~/.gitconfig", "[user]\nname = Tess Ter\nemail = tess@example.com\n[init]\ndefaultBranch = main\n[protocol \"file\"]\nallow = always\n");
    world.write(".orkashadow", ".env\n*.pem\nsecrets/\n");
    world.write("src/file", "one\n");
    host(
        world,
        &format!("git init -q {init_options}; git add .; git commit -qm one"),
    );
    world.write(".env", SECRET);
}

/// Throws the project away, and starts again.
fn fresh_repository(world: &World, init_options: &str) {
    host(world, "find . -mindepth 1 -delete; rm -rf ~/.cache/orka");
    repository(world, init_options);
}

/// Runs `script` with nothing but an empty file mounted over `.env`.
fn under_a_plain_mask(world: &World, script: &str) -> Ran {
    world.write("~/empty", "");
    let mut bwrap = world.command("bwrap");
    bwrap.args([
        "--dev-bind",
        "/",
        "/",
        "--ro-bind",
        &world.text("~/empty"),
        &world.text(".env"),
    ]);
    bwrap.args(["sh", "-c", script]).run()
}

/// Waits until timestamps are old enough for an answer to be cached by them.
fn settle() {
    std::thread::sleep(std::time::Duration::from_millis(30));
}
