//! `orka image run`, which takes what `docker run` takes.

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{OsStringValueParser, TypedValueParser};
use clap::{Args, ValueEnum};
use orka_cli_common::message;
use orka_cli_common::policy_options::PolicyOptions;
use orka_engines::Error;
use orka_engines::image_run::{ImageRun, Pull, Volume, read_env_file};
use orka_host::Outcome;
use orka_image::Platform;
use orka_policy::Variable;

use crate::Context;
use crate::progress::Bars;

const USAGE: &str = "orka image run [OPTIONS] <IMAGE> [ARGS]...\n       orka image run [OPTIONS] <IMAGE> -- <COMMAND>...";

#[derive(Debug, Args)]
#[command(override_usage = USAGE)]
#[command(mut_arg("publish", |option| option.short('p')))]
#[command(mut_arg("memory", |option| option.short('m')))]
#[command(mut_arg("net", |option| option.alias("network")))]
pub struct Options {
    /// A name or an id; then arguments for its ENTRYPOINT, or -- and a command to run in its place
    #[arg(required = true, trailing_var_arg = true, value_name = "IMAGE")]
    words: Vec<OsString>,
    /// Pass on a variable, or set it to VALUE
    #[arg(long, short, value_name = "NAME[=VALUE]", value_parser = OsStringValueParser::new().try_map(|text| Variable::parse(&text)))]
    env: Vec<Variable>,
    /// Set the variables in this file, one NAME=VALUE to a line
    #[arg(long, value_name = "FILE")]
    env_file: Vec<PathBuf>,
    /// Show a path, with its shadows, or a named volume; DEST alone takes writes for this run
    #[arg(long, short, value_name = "SOURCE:DEST[:ro]", value_parser = OsStringValueParser::new().try_map(|text| Volume::parse(&text)))]
    volume: Vec<Volume>,
    /// Use this directory as /workspace, with its shadows, and start there
    #[arg(long, value_name = "DIR")]
    workspace: Option<PathBuf>,
    /// Start in this directory of the image, which is made if need be
    #[arg(long, short, value_name = "DIR")]
    workdir: Option<PathBuf>,
    /// Run as this user, by name or id [default: the image's USER, or 1000]
    #[arg(long, short, value_name = "USER[:GROUP]")]
    user: Option<String>,
    /// Let the command write to the image; the changes are thrown away
    #[arg(long)]
    writable: bool,
    /// Run this in place of the image's ENTRYPOINT and CMD
    #[arg(long, value_name = "PROGRAM")]
    entrypoint: Option<OsString>,
    /// When to ask the registry for the image
    #[arg(long, value_name = "WHEN", default_value = "missing")]
    pull: When,
    /// Use the image for this platform, such as linux/arm64
    #[arg(long)]
    platform: Option<Platform>,
    /// Kill everything after this long: 90s, 20m
    #[arg(long, value_name = "DURATION", value_parser = orka_cli_common::job_options::duration)]
    timeout: Option<Duration>,
    /// Always so: nothing of a run is kept but its volumes
    #[arg(long)]
    rm: bool,
    /// Always so: the command reads your input
    #[arg(long, short)]
    interactive: bool,
    /// Always so: the command has your terminal, if you have one
    #[arg(long, short)]
    tty: bool,
    #[command(flatten)]
    policy: PolicyOptions,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum When {
    #[value(alias = "newer")]
    Always,
    Missing,
    Never,
}

impl Options {
    /// For `IMAGE --OPTION... -- COMMAND`: all of the program's `arguments`, with those options before
    /// the image. If they are not ours, the result does not parse, and they are the entry point's.
    pub fn with_options_first<'a>(&self, arguments: &[&'a OsStr]) -> Option<Vec<&'a OsStr>> {
        let end = self
            .words
            .iter()
            .position(|word| word == "--")
            .filter(|&end| end > 1)?;
        let start = arguments.len().checked_sub(self.words.len())?;
        let mut reordered = arguments.to_vec();
        reordered[start..start + end].rotate_left(1);
        (self.words[1].as_encoded_bytes().starts_with(b"--")).then_some(reordered)
    }

    /// Whether the words after the image are `-- COMMAND`.
    pub fn has_command(&self) -> bool {
        self.words.get(1).is_some_and(|word| word == "--")
    }

    fn into_run(self, context: &Context) -> Result<ImageRun, Error> {
        let has_command = self.has_command();
        let mut words = self.words.into_iter();
        let image = words
            .next()
            .unwrap_or_default()
            .into_string()
            .map_err(|_| {
                Error::Refused(
                    "the image's name is not UTF-8; use `orka image load`, and then its id".into(),
                )
            })?;
        let mut words = words.skip(has_command.into());
        let entrypoint = self
            .entrypoint
            .or_else(|| has_command.then(|| words.next()).flatten());
        let settings = crate::task::settings(context, self.policy, self.workspace.as_deref())?;
        let mut job = settings.policy;
        for file in &self.env_file {
            job.variables.extend(read_env_file(file)?);
        }
        job.variables.extend(self.env);
        (job.workdir, job.timeout) = (self.workdir, self.timeout);
        Ok(ImageRun {
            engine: context.engine,
            image,
            pull: match self.pull {
                When::Always => Pull::Always,
                When::Missing => Pull::Missing,
                When::Never => Pull::Never,
            },
            platform: self.platform,
            entrypoint,
            arguments: words.collect(),
            user: self.user,
            is_writable: self.writable,
            volumes: self.volume,
            workspace: settings.workspace,
            job,
        })
    }
}

pub fn run(context: &Context, options: Options) -> Result<u8, Error> {
    let (run, progress) = (options.into_run(context)?, Bars::new(context.quiet));
    if context.dry_run {
        return Ok(message::print(run.describe(&context.caller, &progress)?));
    }
    Ok(match run.run(&context.caller, progress)? {
        Outcome::Exited(status) => status,
        Outcome::TimedOut => {
            let limit = humantime::format_duration(run.job.timeout.unwrap_or_default());
            message::say(format_args!("timed out after {limit}"));
            124
        }
    })
}
