//! The one interface through which a job runs on this machine, whichever the engine.

use std::fmt::Debug;
use std::path::PathBuf;

use orka_host::{Outcome, os_path};
use orka_policy::{Caller, Job};
use serde::{Deserialize, Serialize};

use crate::Error;
use crate::container::{self, Container, Tool};

/// An engine, with what it needs to know besides the job.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Target {
    Native {
        /// Another OCI runtime's program, to run the job's image inside the sandbox.
        #[serde(with = "os_path")]
        oci_runtime: Option<PathBuf>,
    },
    Container(Tool, Container),
}

/// How a dry run is printed. A container engine's is always its command line.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Words,
    Json,
    /// Lines for a shell: the words as comments, and then the command.
    Shell,
}

/// A planned job. Nothing has been written to the host until it runs.
pub trait Session: Debug {
    fn describe(&self, format: Format) -> String;

    /// Runs the job to its end, on this process's standard streams. Call it once.
    fn run(&mut self) -> Result<Outcome, Error>;

    /// The name of the container that stays after the run, if one does.
    fn kept_container(&self) -> Option<&str> {
        None
    }
}

impl Target {
    pub fn plan(&self, job: Job, caller: &Caller) -> Result<Box<dyn Session>, Error> {
        Ok(match self {
            Self::Container(tool, container) => {
                Box::new(container::Session::new(*tool, &job, container, caller)?)
            }
            #[cfg(feature = "native")]
            Self::Native { oci_runtime } => Box::new(orka_native::Session::customized(
                job,
                caller,
                |job, view, sandbox| {
                    oci_runtime.as_ref().map_or(Ok(()), |program| {
                        crate::external_runtime::hand_to(program, job, view, caller, sandbox)
                    })
                },
            )?),
            #[cfg(not(feature = "native"))]
            Self::Native { .. } => {
                return Err(Error::Refused(
                    "this build has no native engine, which needs Linux; choose another --engine"
                        .into(),
                ));
            }
        })
    }
}

impl Session for container::Session {
    fn describe(&self, _: Format) -> String {
        self.command_line()
    }

    fn run(&mut self) -> Result<Outcome, Error> {
        self.run_to_end()
    }

    fn kept_container(&self) -> Option<&str> {
        self.is_preserved.then_some(&self.name)
    }
}

#[cfg(feature = "native")]
impl Session for orka_native::Session {
    fn describe(&self, format: Format) -> String {
        let plan = self.describe(format == Format::Json);
        match (format, &self.job().command[..]) {
            (Format::Shell, [program, arguments @ ..]) => {
                let comments = String::from_iter(plan.lines().map(|line| format!("# {line}\n")));
                format!(
                    "{comments}{}\n",
                    container::CommandLine::new(program).extend(arguments)
                )
            }
            _ => plan,
        }
    }

    fn run(&mut self) -> Result<Outcome, Error> {
        Ok(self.run()?)
    }
}
