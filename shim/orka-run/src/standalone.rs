//! `orka-run [OPTIONS] -- COMMAND`: the sandbox with safe defaults.

use std::ffi::OsStr;
use std::mem::ManuallyDrop;

use orka_cli_common::message;
use orka_host::Printable;
use orka_native::{Error, Session, report_failure};
use orka_policy::Caller;

use crate::{hints, manual, standalone_options};

pub fn main(arguments: &[&OsStr]) -> u8 {
    if standalone_options::lists_presets(arguments) {
        return standalone_options::print_presets();
    }
    let options = match standalone_options::parse(arguments) {
        Ok(options) => options,
        Err(error) => return report_parse_error(error, arguments),
    };
    let (dry_run, json) = (options.dry_run, options.json);
    let finished = Caller::current()
        .map_err(Error::from)
        .and_then(|mut caller| {
            caller.notify = |notice| message::say(notice);
            let reporting = options.reports.reporting(dry_run);
            let worktree = options.worktree.clone();
            let described = options.into_job(&caller).and_then(|mut job| {
                let entered = worktree.enter(&mut job, &caller, dry_run)?;
                Ok((job, entered))
            });
            let (job, entered) = match described {
                Ok(described) => described,
                Err(error) => {
                    report_failure(&reporting, &caller, 125, &error);
                    return Ok(message::fail(error));
                }
            };
            let session =
                Session::new(job, entered.as_ref().map_or(&caller, |moved| &moved.caller))
                    .inspect_err(|error| {
                        report_failure(&reporting, &caller, error.status(), error)
                    })?;
            entered.as_ref().inspect(|entered| entered.keep());
            // Since the clone, freeing it would cost a page fault for each page.
            let mut session = ManuallyDrop::new(session);
            Ok(match dry_run {
                true => message::print(session.describe(json)),
                false => message::ended(session.run()?, session.job().timeout),
            })
        });
    message::status(finished, Error::status)
}

fn report_parse_error(mut error: clap::Error, arguments: &[&OsStr]) -> u8 {
    use clap::error::{ContextKind, ContextValue, ErrorKind};
    // clap would advise putting an unknown option after `--`, where it would be run as the command.
    error.remove(ContextKind::Suggested);
    match (error.kind(), error.get(ContextKind::InvalidArg)) {
        (ErrorKind::DisplayHelp, _) => manual::print_help(),
        (ErrorKind::UnknownArgument, _) if arguments[1..] == ["help"] => manual::print_help(),
        (ErrorKind::UnknownArgument, Some(ContextValue::String(word)))
            if is_second_value(word, arguments) =>
        {
            message::fail(
                "an option takes one value: write --ro PATH:DEST, --rw PATH:DEST or --env NAME=VALUE, and repeat it for more",
            )
        }
        (ErrorKind::UnknownArgument, Some(ContextValue::String(word)))
            if !word.starts_with('-') =>
        {
            message::fail(format_args!(
                "put -- before the command: orka-run [OPTIONS] -- {} ...; for its own commands, see orka-run --help",
                Printable(word)
            ))
        }
        (ErrorKind::UnknownArgument, Some(ContextValue::String(option))) => {
            hints::for_standalone(option).map_or_else(|| message::usage(&error), message::fail)
        }
        (ErrorKind::MissingRequiredArgument, Some(ContextValue::Strings(missing)))
            if missing.iter().any(|name| name.contains("COMMAND")) =>
        {
            message::fail(
                "no command given; run orka-run [OPTIONS] -- COMMAND, or see orka-run --help",
            )
        }
        _ => message::usage(&error),
    }
}

/// Whether `word` is a second value for an option that takes one, as DEST is in `--ro SRC DEST --
/// COMMAND`.
fn is_second_value(word: &str, arguments: &[&OsStr]) -> bool {
    let is_stray = |words: &[&OsStr]| {
        ["--ro", "--rw", "--env"]
            .iter()
            .any(|name| words[0] == *name)
            && words[2] == word
    };
    !word.starts_with('-')
        && (arguments.iter().position(|word| *word == "--"))
            .is_some_and(|separator| arguments[..separator].windows(3).any(is_stray))
}
