//! `orka` and its agents.

mod command_lines;
mod config;
mod containers;
mod definitions;
mod home;
mod keys;
mod misuse;
mod model;
mod moving_over;
mod native;
mod peers;
mod project_files;
mod project_settings;
mod real_agents;
mod real_settings;
mod real_terminals;
mod settings;
mod undo;

use std::process::Command;

use crate::support::needs::Need;
use crate::support::{Case, Ran, Run, World};

/// Made by `tests/orka/fetch`.
const NODE: &str = "/var/cache/orka-tests/node";
const AGENTS: &str = "/var/cache/orka-tests/agents";
const MORE_AGENTS: &str = "/var/cache/orka-tests/more-agents/bin";
const BASE: &str = "/var/cache/orka-tests/base.tar";
const REAL_AGENTS: Need = Need::File(AGENTS);

/// Stands in for an agent: it runs its last argument as a script, with all of them in `$@`.
const STAND_IN: &str = "#!/bin/sh\nfor script; do :; done\neval \"$script\"\n";

pub fn cases() -> Vec<Case> {
    [
        command_lines::cases(),
        config::cases(),
        containers::cases(),
        keys::cases(),
        misuse::cases(),
        native::cases(),
        project_settings::cases(),
        real_agents::cases(),
        definitions::cases(),
        home::cases(),
        moving_over::cases(),
        project_files::cases(),
        real_settings::cases(),
        real_terminals::cases(),
        settings::cases(),
        undo::cases(),
    ]
    .concat()
}

fn install_stand_ins(world: &World) {
    for name in ["pi", "claude", "codex"] {
        world.write_program(&format!("~/bin/{name}"), STAND_IN);
    }
}

/// `orka` with these words, and `~/bin` first on `PATH`.
fn orka(world: &World, words: &str) -> Command {
    let mut command = world.command(world.programs.join("orka"));
    command
        .env("PATH", world.search_path(&["~/bin"]))
        .args(words.split_whitespace());
    command
}

/// Has a stand-in run `script`.
fn agent(world: &World, words: &str, script: &str) -> Ran {
    orka(world, words).args(["--", script]).run()
}

/// A script that prints those of `paths` that it can write to, replace or put a file in.
fn changeable(paths: &str) -> String {
    format!(
        "for p in {paths}; do (echo >>$p || echo >$p/new || mv $p $p.old) 2>/dev/null && echo ${{p##*/}}; done; true"
    )
}
