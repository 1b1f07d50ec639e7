//! The container engines that we know, and what each can enforce.

use std::ffi::OsString;
use std::io::IsTerminal;
use std::path::Path;

use orka_policy::Limits;
use serde::{Deserialize, Serialize};

use super::CommandLine;
use crate::Error;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Tool {
    Docker,
    Podman,
    Nerdctl,
    /// Apple's `container`.
    Apple,
}

impl Tool {
    /// By default an engine keeps Ctrl-P from the command, to see whether Ctrl-Q follows. Only
    /// Podman can do without such keys.
    pub(super) fn detach_keys(self) -> Option<&'static str> {
        match self {
            Self::Podman => Some("--detach-keys="),
            Self::Docker | Self::Nerdctl => Some("--detach-keys=ctrl-^,ctrl-^,ctrl-^"),
            Self::Apple => None,
        }
    }

    pub fn program(self) -> &'static str {
        match self {
            Self::Docker => "docker",
            Self::Podman => "podman",
            Self::Nerdctl => "nerdctl",
            Self::Apple => "container",
        }
    }

    pub fn command(self) -> CommandLine {
        CommandLine::new(self.program())
    }

    /// The command line that runs `command` in the container `name`, on this process's standard streams.
    pub fn exec(self, name: &str, workdir: Option<&Path>, command: &[OsString]) -> CommandLine {
        let has_terminal = std::io::stdin().is_terminal() && std::io::stdout().is_terminal();
        let mut line = self.command();
        line.extend(["exec", "--interactive"])
            .extend(has_terminal.then_some("--tty"));
        // nerdctl has the option only for `run`.
        line.extend(self.detach_keys().filter(|_| self != Self::Nerdctl));
        if let Some(workdir) = workdir {
            line.option("--workdir", workdir);
        }
        line.push(name).extend(command);
        line
    }

    /// An engine without cgroups warns, and runs the command with no limits.
    pub fn check_limits(self, limits: &Limits) -> Result<(), Error> {
        let (question, refusal) = match self {
            _ if *limits == Limits::default() => return Ok(()),
            Self::Apple => return Ok(()),
            Self::Podman => (
                "{{.Host.CgroupsVersion}} {{.Host.Security.Rootless}}".into(),
                "v1 true",
            ),
            Self::Docker | Self::Nerdctl => {
                let fields = [
                    limits.memory.map(|_| "{{.MemoryLimit}}"),
                    limits.cpus.map(|_| "{{.CPUCfsQuota}}"),
                    limits.pids.map(|_| "{{.PidsLimit}}"),
                ];
                (String::from_iter(fields.into_iter().flatten()), "false")
            }
        };
        let (mut command, engine) = (self.command(), self.program());
        let answer = command
            .push("info")
            .option("--format", question)
            .to_command()
            .output();
        let answer = answer.map_err(|error| command.cannot_start(error))?;
        if !answer.status.success() {
            return Err(Error::Refused(format!(
                "{engine} info failed: {}",
                String::from_utf8_lossy(answer.stderr.trim_ascii())
            )));
        } else if String::from_utf8_lossy(&answer.stdout).contains(refusal) {
            return Err(Error::Refused(format!(
                "{engine} has no cgroups to enforce --memory, --cpus or --pids with"
            )));
        }
        Ok(())
    }

    pub(super) fn cannot_enforce(self, what: impl Into<String>) -> Error {
        Error::Unsupported {
            engine: self.program(),
            what: what.into(),
        }
    }
}
