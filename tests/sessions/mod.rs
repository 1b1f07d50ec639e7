//! `orka ps`, `orka exec` and `orka shell`.

mod layers;
mod listing;
mod shell;
mod streams;
mod terminal;

use std::process::Command;

use serde_json::Value;

use crate::support::{Case, Ran, Run, Running, World, eventually};

pub fn cases() -> Vec<Case> {
    [
        layers::cases(),
        listing::cases(),
        shell::cases(),
        streams::cases(),
        terminal::cases(),
    ]
    .concat()
}

/// Runs each line that it is sent, until its input ends.
const EVALUATOR: &str = "echo ready; while read -r line; do eval \"$line\"; done";

fn orka(world: &World, words: &str) -> Command {
    let mut command = world.command(world.programs.join("orka"));
    command.args(words.split_whitespace());
    command
}

fn listed(world: &World) -> Vec<Value> {
    serde_json::from_str(&orka(world, "ps --json").run().ok()).unwrap()
}

/// Starts a command that prints `ready` in a sandbox, and returns it with its id.
fn start_listed(world: &World, mut command: Command) -> (Running, String) {
    let before = listed(world);
    let mut running = command.start();
    assert_eq!(running.line(), "ready");
    let mut new = None;
    eventually("it was listed", || {
        new = listed(world).into_iter().find(|one| !before.contains(one));
        new.is_some()
    });
    (running, new.unwrap()["id"].as_str().unwrap().to_owned())
}

/// A sandbox that runs [`EVALUATOR`].
fn start(world: &World, options: &[&str]) -> Running {
    start_listed(world, world.sandboxed(options, EVALUATOR)).0
}

/// Has the [`EVALUATOR`] run `script`, and returns its output as one line.
fn ask(sandbox: &mut Running, script: &str) -> String {
    sandbox.send(&format!("echo $({script})"));
    sandbox.line()
}

fn has(sandbox: &mut Running, path: &str) -> bool {
    ask(sandbox, &format!("test -e {path} && echo yes")) == "yes"
}

/// A shell script in this project's sandbox.
fn joining(world: &World, script: &str) -> Command {
    let mut command = orka(world, "exec -- sh -c");
    command.arg(script);
    command
}

fn join(world: &World, script: &str) -> Ran {
    joining(world, script).run()
}
