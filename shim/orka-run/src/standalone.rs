//! `orka-run [OPTIONS] -- COMMAND`: the sandbox with safe defaults.

use std::ffi::{OsStr, OsString};
use std::mem::ManuallyDrop;
use std::os::fd::RawFd;

use clap::builder::{OsStringValueParser, TypedValueParser};
use clap::{Command, CommandFactory, FromArgMatches, Parser};
use orka_cli_common::job_options::JobOptions;
use orka_cli_common::message;
use orka_host::Printable;
use orka_native::{Error, Session};
use orka_policy::{Caller, Job, Share};

use crate::{interfaces, manual};

pub const EXIT_STATUS: &str = "\
Exit status: the command's, or 128+N if signal N killed it; 124 after --timeout; 125 for an error
of orka-run's; 126 if the command cannot be run; 127 if it is not found.";

/// Run a command in a sandbox that sees the current directory, the system's programs and little else
#[derive(Debug, Default, Parser)]
#[command(
    name = "orka-run",
    version,
    override_usage = "orka-run [OPTIONS] -- COMMAND [ARGS...]"
)]
#[command(args_override_self = true)]
struct Options {
    /// Show a host path read-only, at DEST or at its own place
    #[arg(long, value_name = "PATH[:DEST]", value_parser = OsStringValueParser::new().try_map(|text| Share::parse(&text, false)))]
    ro: Vec<Share>,
    /// Show a host path writable, at DEST or at its own place
    #[arg(long, value_name = "PATH[:DEST]", value_parser = OsStringValueParser::new().try_map(|text| Share::parse(&text, true)))]
    rw: Vec<Share>,
    #[command(flatten)]
    sandbox: JobOptions,
    /// Let the command make sandboxes of its own; turns Landlock's filesystem rules off
    #[arg(long)]
    allow_nested: bool,
    /// Pass on this open descriptor, besides 0, 1 and 2
    #[arg(long, value_name = "FD", value_parser = clap::value_parser!(RawFd).range(0..))]
    keep_fd: Vec<RawFd>,
    /// Print the mounts, shadowed paths and layers, and run nothing
    #[arg(long)]
    dry_run: bool,
    /// With --dry-run, print JSON
    #[arg(long, requires = "dry_run")]
    json: bool,
    #[arg(value_name = "COMMAND", last = true, required = true, hide = true)]
    command: Vec<OsString>,
}

pub fn command() -> Command {
    Options::command()
}

pub fn main(arguments: &[&OsStr]) -> u8 {
    let options = match parse(arguments) {
        Ok(options) => options,
        Err(status) => return status,
    };
    let (dry_run, json) = (options.dry_run, options.json);
    let job = match options.into_job() {
        Ok(job) => job,
        Err(error) => return message::fail(error),
    };
    let finished = Caller::current()
        .map_err(Error::from)
        .and_then(|mut caller| {
            caller.notify = |notice| message::say(notice);
            // Since the clone, freeing it would cost a page fault for each page.
            let session = ManuallyDrop::new(Session::new(job, &caller)?);
            Ok(match dry_run {
                true => message::print(session.describe(json)),
                false => message::ended(session.run()?, session.job().timeout),
            })
        });
    message::status(finished, Error::status)
}

/// The options, or the status to exit with.
fn parse(arguments: &[&OsStr]) -> Result<Options, u8> {
    // Building the parser takes longer than any other step before the clone.
    if let [_, separator, command @ ..] = arguments
        && *separator == "--"
        && !command.is_empty()
    {
        let command = command.iter().map(|&word| word.to_owned()).collect();
        return Ok(Options {
            command,
            ..Options::default()
        });
    }
    let matches = Options::command()
        .try_get_matches_from(arguments)
        .map_err(|error| misuse(error, arguments))?;
    let mut options =
        Options::from_arg_matches(&matches).map_err(|error| message::usage(&error))?;
    // One list, in the order given, so that the later of `--ro X --rw X` counts.
    let positions = ["ro", "rw"]
        .into_iter()
        .flat_map(|name| matches.indices_of(name).into_iter().flatten());
    let mut shares: Vec<_> = positions
        .zip(options.ro.drain(..).chain(options.rw.drain(..)))
        .collect();
    shares.sort_by_key(|(position, _)| *position);
    options.rw = shares.into_iter().map(|(_, share)| share).collect();
    Ok(options)
}

/// Whether `word` is one of this interface's options.
pub fn has_option(word: &str) -> bool {
    word.strip_prefix("--").is_some_and(|name| {
        Options::command()
            .get_arguments()
            .any(|option| option.get_long() == Some(name))
    })
}

fn misuse(mut error: clap::Error, arguments: &[&OsStr]) -> u8 {
    use clap::error::{ContextKind, ContextValue, ErrorKind};
    // It advises putting an unknown option after --, where it would be run as the command.
    error.remove(ContextKind::Suggested);
    match (error.kind(), error.get(ContextKind::InvalidArg)) {
        (ErrorKind::DisplayHelp, _) => print_help(),
        (ErrorKind::UnknownArgument, _) if arguments[1..] == ["help"] => print_help(),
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
            interfaces::hint_for_standalone(option)
                .map_or_else(|| message::usage(&error), message::fail)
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

/// As in bwrap's `--ro SRC DEST -- COMMAND`, where `word` is DEST.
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

fn print_help() -> u8 {
    message::print(format!(
        "{}\n{EXIT_STATUS}\n\n{}\n{}\n",
        command().render_help(),
        manual::summary(),
        interfaces::bwrap_summary()
    ))
}

impl Options {
    fn into_job(self) -> Result<Job, &'static str> {
        Ok(Job {
            command: self.command,
            shares: self.rw,
            allow_nested: self.allow_nested,
            descriptors: self.keep_fd,
            ..self.sandbox.into_job()?
        })
    }
}
