//! What a step's process does, and what it reports back.

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use nix::sys::signal::Signal;
use orka_host::{Outcome, describe, os_path};
use orka_policy::{Caller, Job};
use orka_runtime::Step;
use serde::{Deserialize, Serialize};

use super::{reexec, remedies};
use crate::{Error, Session, Target};

/// The argument with which this program starts itself for a step.
pub(crate) const STEP_COMMAND: &str = "internal-task-step";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Ending {
    Exited(u8),
    TimedOut,
    /// A cluster has taken over the Task's schedule.
    Scheduled,
    /// A failure that is not the command's, and that another attempt may not meet.
    Retryable(String),
    /// The command cannot be run: the status, and why.
    Refused(u8, String),
}

impl From<Result<Outcome, Error>> for Ending {
    fn from(result: Result<Outcome, Error>) -> Self {
        match result {
            Ok(Outcome::Exited(status)) => Self::Exited(status),
            Ok(Outcome::TimedOut) => Self::TimedOut,
            Err(error) => error.into(),
        }
    }
}

impl From<Error> for Ending {
    fn from(error: Error) -> Self {
        Self::Refused(error.status(), remedies::for_task(&error.to_string()))
    }
}

pub(super) fn cannot_run(error: io::Error) -> Ending {
    Error::Refused(format!(
        "cannot run a process for the Task: {}",
        describe(&error)
    ))
    .into()
}

#[derive(Serialize, Deserialize)]
pub(super) enum Work {
    Job(Box<JobStep>),
    /// A program on the host.
    Program {
        program: OsString,
        arguments: Vec<OsString>,
        /// The variables to set, or with `None` to remove.
        variables: Vec<(OsString, Option<OsString>)>,
    },
}

/// A job, and where to run it.
#[derive(Serialize, Deserialize)]
pub(crate) struct JobStep {
    pub(crate) job: Job,
    pub(crate) target: Target,
    /// The real directory that takes the place of the caller's current one.
    #[serde(with = "os_path")]
    pub(crate) project: PathBuf,
    /// What to advise if the job's limits cannot be enforced.
    pub(crate) limits_remedy: Option<String>,
}

impl JobStep {
    pub(crate) fn plan(self, caller: &Caller) -> Result<Box<dyn Session>, Error> {
        let mut caller = caller.clone();
        caller.current_directory = self.project;
        self.target.plan(self.job, &caller)
    }

    /// Runs it in this process.
    pub(crate) fn run(mut self, caller: &Caller) -> Ending {
        let remedy = self.limits_remedy.take();
        match (
            self.plan(caller).and_then(|mut session| session.run()),
            remedy,
        ) {
            (Err(Error::Native(orka_native::Error::Launch(failure))), Some(remedy))
                if failure.step == Step::Cgroup =>
            {
                Error::Refused(format!("{failure}; {remedy}")).into()
            }
            (ran, _) => ran.into(),
        }
    }
}

impl Work {
    fn parent_death_signal(&self) -> Signal {
        match self {
            // A container outlives its engine's client, unless the session is there to kill it.
            Self::Job(step) if matches!(step.target, Target::Container(..)) => Signal::SIGTERM,
            _ => Signal::SIGKILL,
        }
    }

    fn run(self, notify: fn(&str)) -> Ending {
        match self {
            Self::Job(step) => {
                match Caller::in_directory(step.project.clone(), remedies::notifying(notify)) {
                    Ok(caller) => step.run(&caller),
                    Err(error) => Error::from(error).into(),
                }
            }
            Self::Program {
                program,
                arguments,
                variables,
            } => {
                let mut command = Command::new(&program);
                for (name, value) in variables {
                    match value {
                        Some(value) => command.env(name, value),
                        None => command.env_remove(name),
                    };
                }
                Error::io("run", program)(command.args(arguments).exec()).into()
            }
        }
    }
}

/// The whole of a step's process. Returns the status to exit with.
pub(crate) fn do_step(notify: fn(&str)) -> u8 {
    let done = reexec::receive(Work::parent_death_signal)
        .and_then(|(work, mut socket)| socket.write_all(&serde_json::to_vec(&work.run(notify))?));
    if let Err(error) = done {
        notify(&format!(
            "cannot run a process for the Task: {}",
            describe(&error)
        ));
    }
    // It counts only if the report is lost, which must not pass for success.
    125
}
