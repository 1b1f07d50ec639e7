//! `orka-run [OPTIONS] -- COMMAND`: the sandbox with safe defaults.

use std::ffi::{OsStr, OsString};
use std::os::fd::RawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{OsStringValueParser, TypedValueParser};
use clap::{CommandFactory, FromArgMatches, Parser};
use orka_engines::native::{self, Purpose};
use orka_engines::{Caller, Job, Share, Variable};
use orka_runtime::{Outcome, Printable};

use crate::network_options::NetworkOptions;
use crate::{dry_run, interfaces, message};

const AFTER_HELP: &str = "\
Exit status: the command's, or 128+N if signal N killed it; 124 after --timeout; 125 for an error
of orka-run's; 126 if the command cannot be run; 127 if it is not found.

Other commands:
  orka-run doctor    Check what this machine supports
  orka-run trust     Accept the '!' lines of a .orkashadow that appeared during a run";

/// Run a command in a sandbox that sees the current directory, the system's programs and little else
#[derive(Debug, Default, Parser)]
#[command(name = "orka-run", version, override_usage = "orka-run [OPTIONS] -- COMMAND [ARGS...]", after_help = AFTER_HELP)]
#[command(args_override_self = true)]
struct Options {
    /// Show a host path read-only, at DEST or at its own place
    #[arg(long, value_name = "PATH[:DEST]", value_parser = OsStringValueParser::new().try_map(|text| share(&text, false)))]
    ro: Vec<Share>,
    /// Show a host path writable, at DEST or at its own place
    #[arg(long, value_name = "PATH[:DEST]", value_parser = OsStringValueParser::new().try_map(|text| share(&text, true)))]
    rw: Vec<Share>,
    /// Pass on a variable, or set it to VALUE
    #[arg(long, value_name = "NAME[=VALUE]")]
    env: Vec<OsString>,
    /// Hide the content of matching files (.gitignore syntax)
    #[arg(long, value_name = "PATTERN", allow_hyphen_values = true)]
    shadow: Vec<String>,
    /// Show a repository's git data even if it holds a shadowed file
    #[arg(long)]
    git_history: bool,
    #[command(flatten)]
    network: NetworkOptions,
    /// Let the command change the current directory, and throw the changes away
    #[arg(long)]
    discard_writes: bool,
    /// Show a host device, or a directory of them such as /dev/dri
    #[arg(long, value_name = "PATH")]
    device: Vec<PathBuf>,
    /// Let the command make sandboxes of its own; turns Landlock's filesystem rules off
    #[arg(long)]
    allow_nested: bool,
    /// Start in this directory of the sandbox
    #[arg(long, value_name = "DIR")]
    workdir: Option<PathBuf>,
    /// Kill everything after this long: 90, 1.5, 500ms, 10m, 1h30m
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    timeout: Option<Duration>,
    #[command(flatten)]
    limits: crate::limits::LimitOptions,
    /// 'default', 'minimal', or a Docker or Podman profile in JSON
    #[arg(long, value_name = "NAME|FILE")]
    seccomp_profile: Option<PathBuf>,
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

pub fn main(arguments: &[&OsStr]) -> u8 {
    let options = match parse(arguments) {
        Ok(options) => options,
        Err(status) => return status,
    };
    let (dry_run, json) = (options.dry_run, options.json);
    let purpose = if dry_run {
        Purpose::Describe
    } else {
        Purpose::Run
    };
    let job = match options.into_job() {
        Ok(job) => job,
        Err(error) => return message::fail(error),
    };
    let finished = Caller::current().and_then(|caller| {
        let session = native::lower(&job, &caller, purpose)?;
        session.notices.iter().for_each(message::say);
        if dry_run {
            return Ok(message::print(dry_run::describe(&job, &session, json)));
        }
        let outcome = session.run(|notice| message::say(notice))?;
        if let (Outcome::TimedOut, Some(timeout)) = (outcome, job.timeout) {
            message::say(format_args!(
                "timed out after {}",
                humantime::format_duration(timeout)
            ));
        }
        Ok(outcome.status())
    });
    finished.unwrap_or_else(|error| {
        message::say(&error);
        error.status()
    })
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
        .map_err(|error| misuse(&error, arguments))?;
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

fn misuse(error: &clap::Error, arguments: &[&OsStr]) -> u8 {
    use clap::error::{ContextKind, ContextValue, ErrorKind};
    match (error.kind(), error.get(ContextKind::InvalidArg)) {
        (ErrorKind::UnknownArgument, Some(ContextValue::String(word)))
            if !word.starts_with('-') =>
        {
            message::fail(format_args!(
                "put -- before the command: orka-run [OPTIONS] -- {} ...",
                Printable(word)
            ))
        }
        (ErrorKind::UnknownArgument, Some(ContextValue::String(option))) => {
            interfaces::hint_for_standalone(option)
                .map_or_else(|| message::usage(error), message::fail)
        }
        (ErrorKind::DisplayHelp, _) => {
            message::print(format!("{error}\n{}\n", interfaces::bwrap_summary()))
        }
        (ErrorKind::MissingRequiredArgument, _)
            if arguments.last().is_none_or(|last| *last == "--") || arguments.len() == 1 =>
        {
            message::fail(
                "no command given; run orka-run [OPTIONS] -- COMMAND, or see orka-run --help",
            )
        }
        _ => message::usage(error),
    }
}

impl Options {
    fn into_job(self) -> Result<Job, &'static str> {
        Ok(Job {
            command: self.command,
            shares: self.rw,
            variables: self
                .env
                .iter()
                .map(|text| variable(text))
                .collect::<Result<_, _>>()?,
            shadows: self.shadow,
            git_history: self.git_history,
            network: self.network.into_network()?,
            discard_writes: self.discard_writes,
            devices: self.device,
            allow_nested: self.allow_nested,
            workdir: self.workdir,
            timeout: self.timeout,
            limits: self.limits.into(),
            seccomp_profile: self.seccomp_profile,
            descriptors: self.keep_fd,
            ..Job::default()
        })
    }
}

/// DEST is absolute, so it starts at the last ":/"; other colons belong to the names.
fn share(text: &OsStr, writable: bool) -> Result<Share, &'static str> {
    let bytes = text.as_bytes();
    let (host, dest) = match bytes.windows(2).rposition(|pair| pair == b":/") {
        Some(colon) => (&bytes[..colon], Some(&bytes[colon + 1..])),
        None => (bytes, None),
    };
    let path = |bytes| PathBuf::from(OsStr::from_bytes(bytes));
    if host.is_empty() {
        return Err("PATH is empty");
    }
    Ok(Share {
        host: path(host),
        dest: dest.map(path),
        writable,
    })
}

/// Not a clap parser, whose errors would repeat the value.
fn variable(text: &OsStr) -> Result<Variable, &'static str> {
    let mut parts = text
        .as_bytes()
        .splitn(2, |&byte| byte == b'=')
        .map(|part| OsStr::from_bytes(part).to_owned());
    let name = parts
        .next()
        .filter(|name| !name.is_empty())
        .ok_or("--env needs a name: write --env NAME or --env NAME=VALUE")?;
    Ok(Variable {
        name,
        value: parts.next(),
    })
}

pub fn duration(text: &str) -> Result<Duration, &'static str> {
    let parsed = match text.parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(text).ok(),
    };
    parsed
        .filter(|duration| !duration.is_zero())
        .ok_or("give a time above zero, such as 90, 500ms or 1h30m")
}
