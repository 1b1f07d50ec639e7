//! The bubblewrap interface: exactly what the options say, and no protection that they do not.

mod environment;
mod inputs;
mod lower;
mod mounts;
mod options;
mod parse;
mod reports;
pub mod table;
mod wording;

use std::io::Write;

use orka_cli_common::message;
use orka_runtime::Plan;

use crate::interfaces;
use options::Word;
use reports::Reports;
use wording::{Stop, Voice};

/// bubblewrap's status for every failure of its own.
const FAILED: u8 = 1;

pub fn main(arguments: &[Word]) -> u8 {
    let mut voice = Voice::default();
    let program = || {
        arguments
            .first()
            .map_or("bwrap".into(), |name| name.to_string_lossy())
    };
    match run(arguments.get(1..).unwrap_or(&[]), &mut voice) {
        Ok(status) => return status,
        Err(Stop::Help) => return message::print(table::usage(&program())).min(FAILED),
        Err(Stop::Version) => return message::print(format!("{}\n", table::VERSION)).min(FAILED),
        Err(Stop::Usage) => drop(std::io::stderr().write_all(table::usage(&program()).as_bytes())),
        Err(Stop::UnknownOption(word)) => {
            let hint = word
                .to_str()
                .and_then(interfaces::hint_for_bwrap)
                .map(|hint| format!(": {hint}"));
            voice.error(&format!(
                "Unknown option {}{}",
                word.display(),
                hint.unwrap_or_default()
            ));
        }
        Err(Stop::Message(text)) => voice.error(&text),
        Err(Stop::Launch(failure)) => voice.error(&failure.to_string()),
    }
    FAILED
}

fn run(words: &[Word], voice: &mut Voice) -> Result<u8, Stop> {
    let options = parse::parse(words, voice)?;
    let reports = Reports::open(&options);
    let sandbox = lower::lower(options)?;
    let plan = Plan::new(sandbox)?;
    let finished = launch(&plan, reports?).map_err(|stop| match stop {
        Stop::Launch(failure) => Stop::Message(wording::describe(&failure, plan.sandbox())),
        other => other,
    });
    // Freeing a large plan piece by piece would only delay the exit.
    std::mem::forget(plan);
    finished
}

fn launch(plan: &Plan, mut reports: Reports) -> Result<u8, Stop> {
    let mut child = plan.spawn()?;
    reports.announce(&mut child, plan.sandbox().namespaces.create)?;
    let status = child.wait()?.status();
    reports.conclude(status);
    Ok(status)
}
