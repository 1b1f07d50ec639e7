//! Snapshots with `orka diff` and `orka undo`, and private work trees.

mod contents;
mod restoring;
mod showing;
mod worktrees;

use crate::support::needs::GIT;
use crate::support::{Case, World};

pub fn cases() -> Vec<Case> {
    let all = [
        contents::cases(),
        restoring::cases(),
        showing::cases(),
        worktrees::cases(),
    ];
    all.concat()
        .into_iter()
        .map(|case| case.needs(GIT))
        .collect()
}

const SNAPSHOTS: &str = "~/.local/state/orka/snapshots-v1";

/// Runs a script on the host that must succeed at every step.
#[track_caller]
fn host(world: &World, script: &str) -> String {
    world.host(&format!("set -e\n{script}")).ok()
}

/// As [`host`], in a sandbox that takes a snapshot.
#[track_caller]
fn run(world: &World, script: &str) -> String {
    world
        .sandbox(&["--snapshot"], &format!("set -e\n{script}"))
        .ok()
}

/// Commits all that the project has. The index is written again once the clock has moved on, so that
/// its stat data can be believed, as it can after any real work.
fn commit(world: &World, init_options: &str) {
    world.write("~/.gitconfig", "[user]\nname = Tess Ter\nemail = tess@example.com\n[init]\ndefaultBranch = main\n[protocol \"file\"]\nallow = always\n");
    host(
        world,
        &format!(
            "git init -q {init_options}; git add -A; git commit -qm one; sleep 0.02; touch .git/index"
        ),
    );
}

/// A repository with committed, uncommitted, untracked, ignored and shadowed files.
fn project(world: &World, init_options: &str) {
    world.write(".gitignore", "*.log\n/build/\n");
    world.write(".orkashadow", "*.key\n");
    for name in ["src/main.c", "src/deep/util.c", "README", "edited"] {
        world.write(name, format!("{name}\n"));
    }
    world.write_program("tool", "#!/bin/sh\n");
    world.symlink("README", "link");
    commit(world, init_options);
    for name in ["edited", "notes", "old.log", "build/out"] {
        world.write(name, format!("the user's {name}\n"));
    }
    world.write("prod.key", "hunter2");
    host(world, "mkdir empty; chmod 600 notes");
}

/// The type, mode, link target and checksum of all that the project has, but for git's data.
fn state(world: &World) -> String {
    let find = "find . -name .git -prune -o";
    host(
        world,
        &format!(
            "({find} -printf '%p %y %m %l\\n'; {find} -type f -exec cksum {{}} +) | sort | cat -v"
        ),
    )
}
