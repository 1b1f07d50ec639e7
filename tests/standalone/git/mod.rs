//! Git repositories in the default sandbox, with the real git on both sides.

mod configuration;
mod crossing;
mod differential;
mod failures;
mod gitlinks;
mod held;
mod history;
mod masks;
mod untouched;
mod worktrees;

use crate::support::needs::GIT;
use crate::support::{Case, Ran, Run, Running, World};

pub fn cases() -> Vec<Case> {
    let all = [
        untouched::cases(),
        crossing::cases(),
        held::cases(),
        gitlinks::cases(),
        history::cases(),
        masks::cases(),
        configuration::cases(),
        worktrees::cases(),
        failures::cases(),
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
    host(
        world,
        "find . -mindepth 1 -delete; rm -rf ~/.cache/orka ~/.local/state/orka/private-v2",
    );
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

/// A sandbox that runs each line that it is sent, and answers with its output and a line of its status.
struct Shell(Running);

impl Shell {
    fn start(world: &World, options: &[&str]) -> Self {
        Self::of(world.sandboxed(options, Self::LOOP))
    }

    const LOOP: &str =
        r#"while read -r line; do (eval "$line") </dev/null 2>&1; echo "status $?"; done"#;

    fn of(mut command: std::process::Command) -> Self {
        let mut shell = Self(command.start());
        shell.ok("true");
        shell
    }

    fn run(&mut self, line: &str) -> Ran {
        self.0.send(line);
        let mut stdout = String::new();
        loop {
            let line = self.0.line();
            if let Some((rest, status)) = line.rsplit_once("status ")
                && let Ok(status) = status.parse()
            {
                return Ran {
                    status,
                    stdout: stdout + rest,
                    stderr: String::new(),
                };
            }
            stdout += &(line + "\n");
        }
    }

    #[track_caller]
    fn ok(&mut self, line: &str) -> String {
        self.run(&format!("set -e; {line}")).ok()
    }

    /// Waits until `line` prints `expected`.
    #[track_caller]
    fn awaits(&mut self, line: &str, expected: &str) {
        crate::support::eventually(&format!("`{line}` printed {expected:?} inside"), || {
            self.run(line).stdout.trim_end() == expected
        });
    }

    /// Returns what `orka-run` has said.
    #[track_caller]
    fn end(self) -> String {
        let ran = self.0.finish();
        ran.ok();
        ran.stderr
    }
}

/// Waits until `script` prints `expected` on the host.
#[track_caller]
fn awaits(world: &World, script: &str, expected: &str) {
    crate::support::eventually(&format!("`{script}` printed {expected:?}"), || {
        world.host(script).stdout.trim_end() == expected
    });
}

/// Shell functions: `hook FILE` writes a program that leaves a mark in the home, and `monitor FILE`
/// a setting that does so on `git status`.
const TOOLS: &str = r#"
hook() { mkdir -p "$(dirname "$1")" && printf '#!/bin/sh\ntouch ~/ran\n' >"$1" && chmod +x "$1"; }
monitor() { printf '[core]\nfsmonitor = "touch ~/ran; false"\n' >>"$1"; }
copy() { mkdir -p "$1/objects" && cp -r .git/HEAD .git/refs "$1"; }
"#;

const SUBMODULE: &str = "git init -q ~/library; echo one >~/library/file; git -C ~/library add .; git -C ~/library commit -qm library
    git submodule -q add ~/library deep/library; git commit -qm submodule";

/// Shows that `planting` has the host's git run code in `trigger`, and does not from the sandbox.
/// Returns what the sandbox said.
#[track_caller]
fn is_stopped(world: &World, setup: &str, planting: &str, trigger: &str) -> String {
    let mut said = String::new();
    for sandboxed in [false, true] {
        fresh_repository(world, "");
        host(world, &format!("rm -rf ~/ran ~/library; {setup}"));
        let script = format!("{TOOLS}{planting}");
        if sandboxed {
            said = world.sandbox(&[], &script).stderr;
        } else {
            world.host(&script).ok();
        }
        host(world, "rm -f ~/ran");
        world.host(trigger);
        assert_eq!(
            world.path("~/ran").exists(),
            !sandboxed,
            "{planting}: {said}"
        );
    }
    said
}
