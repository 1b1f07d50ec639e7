//! `orka exec`: one more command in a running sandbox.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::Args;
use orka_cli_common::message;
use orka_engines::container::CommandLine;
use orka_engines::{Engine, Error};
use orka_host::Printable;
use orka_native::control::Container;
use orka_native::join;

use super::find::{self, in_words};
use crate::Context;

#[derive(Debug, Args)]
pub struct Options {
    /// The sandbox's id, which orka ps shows [default: the one that runs in this project]
    id: Option<String>,
    /// The program and its arguments
    #[arg(value_name = "COMMAND", last = true, required = true)]
    command: Vec<OsString>,
}

pub fn run(context: &Context, options: Options) -> u8 {
    let Options { id, command } = options;
    let sandbox = match find::running(context, id.as_deref(), |_| true, "orka exec ID -- COMMAND") {
        Ok(sandbox) => sandbox,
        Err(problem) => return message::fail(problem),
    };
    let here = &context.caller.current_directory;
    let workdir = sandbox.header.place_of(here);
    // Whoever names a sandbox, or is where it was started, expects to start where its command did.
    if workdir.is_none() && id.is_none() && *here != sandbox.header.project && !context.quiet {
        message::say(format_args!(
            "the sandbox {} does not show this directory, so the command starts where its own did",
            in_words(&sandbox)
        ));
    }
    if let Some(container) = &sandbox.header.container {
        let result = in_container(context, container, &command, workdir);
        return message::status(result, Error::status);
    }
    if context.dry_run {
        let place = workdir.map(|place| format!(", in {}", Printable(&place)));
        return message::print(format!(
            "# in the sandbox {}{}\n{}\n",
            in_words(&sandbox),
            place.unwrap_or_default(),
            CommandLine::new(&command[0]).extend(&command[1..])
        ));
    }
    let result = join::run(&sandbox, command, workdir, &context.caller);
    message::status(result, join::Error::status)
}

/// Becomes the engine's own `exec`.
fn in_container(
    context: &Context,
    container: &Container,
    command: &[OsString],
    workdir: Option<PathBuf>,
) -> Result<u8, Error> {
    // A sandbox that was given the state directory may have written the record.
    let (Ok(Engine::Container(tool)), true) = (
        container.engine.parse(),
        container.name.starts_with("orka-"),
    ) else {
        return Err(Error::Refused(
            "the sandbox's record is damaged; use its engine's own exec".into(),
        ));
    };
    let line = tool.exec(&container.name, workdir.as_deref(), command);
    match context.dry_run {
        true => Ok(message::print(format!("{line}\n"))),
        false => Err(line.replace_this_process()),
    }
}
