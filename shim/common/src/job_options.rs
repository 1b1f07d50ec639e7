//! The options that mean the same for a command and for an agent.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use orka_policy::{Job, Snapshotting, Variable};

use super::policy_options::PolicyOptions;

#[derive(Debug, Default, Args)]
pub struct JobOptions {
    /// Pass on a variable, or set it to VALUE
    #[arg(long, value_name = "NAME[=VALUE]")]
    env: Vec<OsString>,
    #[command(flatten)]
    policy: PolicyOptions,
    /// In a subdirectory of a git repository, show the whole repository
    #[arg(long)]
    repo: bool,
    /// Let the command change the current directory, and throw the changes away
    #[arg(long)]
    discard_writes: bool,
    /// Record the project's files first, for orka diff and orka undo [default for agents]
    #[arg(long)]
    snapshot: bool,
    /// Show a host device, or a directory of them such as /dev/dri
    #[arg(long, value_name = "PATH")]
    device: Vec<PathBuf>,
    /// Start in this directory of the sandbox
    #[arg(long, value_name = "DIR")]
    workdir: Option<PathBuf>,
    /// Kill everything after this long: 90, 1.5, 500ms, 10m, 1h30m
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    timeout: Option<Duration>,
    /// 'default', 'minimal', or a Docker or Podman profile in JSON
    #[arg(long, value_name = "NAME|FILE")]
    seccomp_profile: Option<PathBuf>,
}

impl JobOptions {
    /// A job with no command or shares yet.
    pub fn into_job(self) -> Result<Job, &'static str> {
        Ok(Job {
            // These are not parsed by clap, whose errors would print the value, which may be a
            // secret.
            variables: self
                .env
                .iter()
                .map(|text| Variable::parse(text))
                .collect::<Result<_, _>>()?,
            whole_repository: self.repo,
            discard_writes: self.discard_writes,
            snapshot: match self.snapshot {
                true => Snapshotting::Required,
                false => Snapshotting::Off,
            },
            devices: self.device,
            workdir: self.workdir,
            timeout: self.timeout,
            seccomp_profile: self.seccomp_profile,
            ..self.policy.into_job()?
        })
    }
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
