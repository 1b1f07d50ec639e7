//! The options of `orka-run [OPTIONS] -- COMMAND`, and the [`Job`] that they describe.

use std::error::Error;
use std::ffi::{OsStr, OsString};
use std::os::fd::RawFd;

use clap::builder::{OsStringValueParser, TypedValueParser};
use clap::{Command, CommandFactory, FromArgMatches, Parser};
use orka_cli_common::job_options::JobOptions;
use orka_cli_common::message;
use orka_cli_common::project_settings::{self, GivenOptions, Subject};
use orka_cli_common::report_options::ReportOptions;
use orka_cli_common::worktree_option::WorktreeOption;
use orka_config::{Access, Presets, project};
use orka_policy::{Caller, Job, Project, Share};

/// Run a command in a sandbox that sees the current directory, the system's programs and little else
#[derive(Debug, Default, Parser)]
#[command(
    name = "orka-run",
    version,
    override_usage = "orka-run [OPTIONS] -- COMMAND [ARGS...]"
)]
#[command(args_override_self = true)]
pub struct Options {
    /// Show a host path read-only, at DEST or at its own place
    #[arg(long, value_name = "PATH[:DEST]", value_parser = OsStringValueParser::new().try_map(|text| Share::parse(&text, false)))]
    ro: Vec<Share>,
    /// Show a host path writable, at DEST or at its own place
    #[arg(long, value_name = "PATH[:DEST]", value_parser = OsStringValueParser::new().try_map(|text| Share::parse(&text, true)))]
    rw: Vec<Share>,
    /// Add a preset of ~/.config/orka/environments.yaml; 'list' prints their names
    #[arg(long, value_name = "NAME")]
    preset: Vec<String>,
    #[command(flatten)]
    sandbox: JobOptions,
    #[command(flatten)]
    pub worktree: WorktreeOption,
    /// Let the command make sandboxes of its own; turns Landlock's filesystem rules off
    #[arg(long)]
    allow_nested: bool,
    /// Pass on this open descriptor, besides 0, 1 and 2
    #[arg(long, value_name = "FD", value_parser = clap::value_parser!(RawFd).range(0..))]
    keep_fd: Vec<RawFd>,
    #[command(flatten)]
    pub reports: ReportOptions,
    /// Print the mounts, shadowed paths and layers, and run nothing
    #[arg(long)]
    pub dry_run: bool,
    /// With --dry-run, print JSON
    #[arg(long, requires = "dry_run")]
    pub json: bool,
    #[arg(value_name = "COMMAND", last = true, required = true, hide = true)]
    command: Vec<OsString>,
    #[arg(skip)]
    given: GivenOptions,
}

pub fn command() -> Command {
    Options::command()
}

pub fn parse(arguments: &[&OsStr]) -> Result<Options, clap::Error> {
    // A command line with no options skips clap, because building the parser takes longer than any
    // other step before the clone.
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
    let matches = Options::command().try_get_matches_from(arguments)?;
    let mut options = Options::from_arg_matches(&matches)?;
    options.given = GivenOptions::of(&matches);
    // Merge both into `rw`, in the order given, so that the later of `--ro X --rw X` counts.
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

impl Options {
    /// The job that the options and the project's settings describe together.
    pub fn into_job(self, caller: &Caller) -> Result<Job, Box<dyn Error>> {
        let mut job = Job {
            command: self.command,
            shares: self.rw,
            allow_nested: self.allow_nested,
            descriptors: self.keep_fd,
            reporting: self.reports.reporting(self.dry_run),
            ..self.sandbox.into_job()?
        };
        let files = project::find(&caller.current_directory, caller)?;
        if files.is_empty() && self.preset.is_empty() {
            return Ok(job);
        }
        project_settings::apply(&files, Subject::Command, &self.given, &mut job, caller)?;
        let trusted = Vec::from_iter(project_settings::trusted(&files));
        let mut access = Access::gather(&trusted, &self.preset, caller)?;
        for share in &mut access.shares {
            share.writable &= job.project != Project::ReadOnly;
        }
        access.add_to(&mut job);
        Ok(job)
    }
}

/// Whether the options have `--preset list`, which needs no command.
pub fn lists_presets(arguments: &[&OsStr]) -> bool {
    let options = arguments
        .split(|word| *word == "--")
        .next()
        .unwrap_or_default();
    options.contains(&OsStr::new("--preset=list"))
        || options.windows(2).any(|pair| pair == ["--preset", "list"])
}

pub fn print_presets() -> u8 {
    let list = || Ok::<_, Box<dyn Error>>(Presets::load(&Caller::current()?)?.listing());
    list().map_or_else(message::fail, message::print)
}
