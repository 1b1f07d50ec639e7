//! The bubblewrap interface. It does exactly what the options say, and adds no protection of its
//! own.
//!
//! For example, with `--ro-bind /usr /usr --unshare-net true`, `parse` collects one mount and one
//! namespace in `Options`. `lower` checks them together and makes a `Sandbox`, which the runtime
//! launches. If `/usr` is missing, `wording` gives the failure bubblewrap's own message.

mod environment;
mod exit;
mod inputs;
mod log;
mod lower;
mod mounts;
mod options;
mod parse;
mod reports;
mod wording;

use std::ffi::OsStr;
use std::io::Write;
use std::path::Path;

use orka_cli_common::message;
use orka_runtime::Plan;

use self::exit::EarlyExit;
use self::log::Log;
use self::reports::Reports;
use crate::bwrap_table::{self, OptionKind};
use crate::{codex_sandbox, hints};

/// One argument. It is borrowed from the process's own arguments, or from a buffer of `--args` that
/// is never freed.
type Word = &'static OsStr;

/// bubblewrap's status for every failure of its own.
const FAILED: u8 = 1;

/// Whether the program is called `bwrap`, or its first argument is one of bubblewrap's options.
pub fn is_meant(arguments: &[Word]) -> bool {
    let is_named_so = arguments
        .first()
        .is_some_and(|program| Path::new(program).file_name() == Some("bwrap".as_ref()));
    let first = arguments
        .get(1)
        .and_then(|first| bwrap_table::find(first.as_encoded_bytes()));
    is_named_so
        || first.is_some_and(|entry| !matches!(entry.kind, OptionKind::Help | OptionKind::Version))
}

pub fn main(arguments: &[Word]) -> u8 {
    let mut log = Log::default();
    let program = || {
        arguments
            .first()
            .map_or("bwrap".into(), |name| name.to_string_lossy())
    };
    match run(arguments.get(1..).unwrap_or(&[]), &mut log) {
        Ok(status) => return status,
        Err(EarlyExit::Help) => return message::print(bwrap_table::usage(&program())).min(FAILED),
        Err(EarlyExit::Version) => {
            return message::print(format!("{}\n", bwrap_table::VERSION)).min(FAILED);
        }
        Err(EarlyExit::Usage) => {
            drop(std::io::stderr().write_all(bwrap_table::usage(&program()).as_bytes()))
        }
        Err(EarlyExit::UnknownOption(word)) => {
            let hint = word
                .to_str()
                .and_then(hints::for_bwrap)
                .map(|hint| format!(": {hint}"));
            log.error(&format!(
                "Unknown option {}{}",
                word.display(),
                hint.unwrap_or_default()
            ));
        }
        Err(EarlyExit::Message(text)) => log.error(&text),
        Err(EarlyExit::Launch(failure)) => log.error(&failure.to_string()),
    }
    FAILED
}

fn run(words: &[Word], log: &mut Log) -> Result<u8, EarlyExit> {
    let options = parse::parse(words, log)?;
    let reports = Reports::open(&options);
    let sandbox = lower::lower(options)?;
    if codex_sandbox::is_meant() {
        return Err(EarlyExit::Message(codex_sandbox::execute(&sandbox)));
    }
    let plan = Plan::new(sandbox)?;
    let finished = launch(&plan, reports?).map_err(|stop| match stop {
        EarlyExit::Launch(failure) => {
            EarlyExit::Message(wording::describe(&failure, plan.sandbox()))
        }
        other => other,
    });
    // Freeing a large plan piece by piece would only delay the exit.
    std::mem::forget(plan);
    finished
}

fn launch(plan: &Plan, mut reports: Reports) -> Result<u8, EarlyExit> {
    let mut child = plan.spawn()?;
    reports.report_child(&mut child, plan.sandbox().namespaces.create)?;
    let status = child.wait()?.status();
    reports.report_exit(status);
    Ok(status)
}
