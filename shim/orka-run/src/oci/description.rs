//! The options and verbs as one command, for man pages and completions. A launch never builds it.

use clap::{Command, CommandFactory};

use super::lifecycle::Named;
use super::{Globals, criu, events, exec, inspect, lifecycle, list, ps, update};

pub fn command() -> Command {
    let named = |verb, about| Named::command().name(verb).about(about);
    Globals::command().subcommands([
        lifecycle::Create::command().name("create"),
        named("start", "Run a created container's program"),
        lifecycle::Run::command().name("run"),
        named("state", "Print a container's state, as JSON"),
        lifecycle::Kill::command().name("kill"),
        lifecycle::Delete::command().name("delete"),
        exec::Exec::command().name("exec"),
        list::List::command().name("list"),
        ps::Ps::command().name("ps"),
        named("pause", "Freeze a container's processes"),
        named("resume", "Thaw a paused container"),
        update::Update::command().name("update"),
        events::Events::command().name("events"),
        criu::Checkpoint::command().name("checkpoint"),
        criu::Restore::command().name("restore"),
        inspect::Spec::command().name("spec"),
        inspect::Features::command().name("features"),
    ])
}
