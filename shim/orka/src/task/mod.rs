//! `orka task`.

mod run;
mod selection;
mod settings;

use clap::Subcommand;
use orka_cli_common::message;
use orka_engines::Error;
use orka_engines::runner::Settings;

use crate::Context;
use run::{RunOptions, run_all};
use selection::{Selection, at};

pub use settings::{runner, settings};

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Run the Tasks in manifests, in order, until one fails
    Run(Box<RunOptions>),
    /// Validate manifests and look for known mistakes; the status is 1 if there are any
    Check(Selection),
}

pub fn run(context: &Context, command: Command) -> u8 {
    let status = match command {
        Command::Run(options) => run_all(context, *options),
        Command::Check(selection) => check(context, selection),
    };
    status.unwrap_or_else(message::fail)
}

fn check(context: &Context, selection: Selection) -> Result<u8, Error> {
    let (mut report, tasks) = (String::new(), selection.read(context)?.tasks);
    let settings = Settings {
        workspace: selection.workspace,
        caches: selection.cache,
        ..Settings::default()
    };
    for task in tasks {
        let hints = runner(context, &settings, &orka_image::Silent).hints(&task, "");
        for hint in hints.map_err(|error| at(&task, &error))? {
            report += &format!("{}: {}: {hint}\n", task.origin, task.name);
        }
    }
    Ok(message::print(&report).max(u8::from(!report.is_empty())))
}
