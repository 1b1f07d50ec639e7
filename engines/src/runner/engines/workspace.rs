//! A fresh workspace: an empty directory, or a clone.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use orka_policy::network::Allowed;
use orka_policy::{Caller, InternalMount, Job, Network, Project, Variable};

use crate::runner::request::Request;
use crate::runner::step::{Ending, JobStep, Steps};
use crate::runner::temporary::TemporaryDirectory;
use crate::task::{Cloning, PARTS_LEFT_OUT, Process, Reach, Workspace};
use crate::{Error, Target};

/// Where a git that runs in a sandbox has the directory around the workspace.
const INSIDE: &str = "/tmp/clone";

/// What a git hook that starts us has set, and would turn the script on the hook's repository.
const REPOSITORY_VARIABLES: &str = "GIT_DIR GIT_WORK_TREE GIT_INDEX_FILE GIT_COMMON_DIR GIT_OBJECT_DIRECTORY \
    GIT_ALTERNATE_OBJECT_DIRECTORIES GIT_NAMESPACE GIT_PREFIX GIT_CONFIG_PARAMETERS";

/// Removed when it is dropped.
pub(super) struct FreshWorkspace {
    /// Only its owner can enter it, whatever the Task does to the workspace's mode.
    parent: TemporaryDirectory,
    pub(super) path: PathBuf,
}

impl FreshWorkspace {
    const NAME: &str = "workspace";

    pub(super) fn new(caller: &Caller) -> Result<Self, Error> {
        let make = || {
            let parent = TemporaryDirectory::new(&std::env::temp_dir(), "orka-task-", caller)?;
            let path = parent.path().join(Self::NAME);
            fs::create_dir(&path)?;
            Ok(Self { parent, path })
        };
        make().map_err(Error::io("make a workspace in", std::env::temp_dir()))
    }

    pub(super) fn fill(
        &self,
        request: Request<'_>,
        workspace: &Workspace,
        steps: &mut Steps<'_>,
    ) -> Result<(), Ending> {
        if workspace.repository.is_none() {
            return Ok(());
        }
        let settings = request.settings;
        let confined = Cloning {
            workspace,
            directory: &format!("{INSIDE}/{}", Self::NAME),
            options: settings.cloning,
            reach: Reach::Network,
        };
        let mut ending = if settings.for_agent {
            let network = settings.policy.network.clone();
            self.run_in_sandbox(confined.clone_command(""), network, request, steps)
        } else {
            let directory = self.path.to_str();
            let on_host = Cloning {
                directory: directory
                    .ok_or_else(|| Error::Refused("TMPDIR must be UTF-8 for a clone".into()))?,
                reach: match settings.cloning.trusts_repository {
                    true => Reach::Everywhere,
                    false => Reach::Siblings,
                },
                ..confined
            };
            run_on_host(on_host.clone_command(""), steps)
        };
        if ending == Ending::Exited(PARTS_LEFT_OUT) {
            let network = network_for_parts(&settings.policy.network);
            ending = self.run_in_sandbox(confined.parts_command(), network, request, steps);
        }
        match ending {
            Ending::Exited(0) => Ok(()),
            Ending::Exited(status) => Err(Ending::Retryable(request.clone_failure(status))),
            other => Err(other),
        }
    }

    /// There git has none of the user's credentials or other files.
    fn run_in_sandbox(
        &self,
        process: Process,
        network: Network,
        request: Request<'_>,
        steps: &mut Steps<'_>,
    ) -> Ending {
        let variable = |(name, value): (String, String)| Variable {
            name: name.into(),
            value: Some(value.into()),
        };
        let job = Job {
            command: process.command.iter().map(Into::into).collect(),
            project: Project::Absent,
            // Not a share, since git must write to the clone's own git directory.
            internal_mounts: vec![InternalMount {
                host: Some(self.parent.path().to_owned()),
                dest: INSIDE.into(),
                writable: true,
            }],
            variables: process.env.into_iter().map(variable).collect(),
            network,
            limits: request.settings.policy.limits,
            timeout: steps.time_left(),
            ..Job::default()
        };
        steps.run_job(JobStep {
            job,
            project: request.caller.current_directory.clone(),
            target: Target::Native { oci_runtime: None },
            limits_remedy: None,
        })
    }
}

fn run_on_host(process: Process, steps: &mut Steps<'_>) -> Ending {
    let mut command = Command::new("/bin/sh");
    for name in REPOSITORY_VARIABLES.split_whitespace() {
        command.env_remove(name);
    }
    steps.run_program(command.args(&process.command[1..]).envs(process.env))
}

/// The Task's rules do not keep the clone from the internet. Of the host, it gets what the Task does.
fn network_for_parts(of_task: &Network) -> Network {
    match of_task.allowed() {
        Some(allowed) => Network::Internet(Allowed {
            host_ports: allowed.host_ports.clone(),
            ..Allowed::default()
        }),
        None if *of_task == Network::Host => Network::Host,
        None => Network::Usual,
    }
}

/// One message for all causes, so that it says nothing of what a link leads to.
pub(super) fn check_sub_path(root: &Path, sub_path: &str) -> Result<(), Error> {
    match root.join(sub_path).canonicalize() {
        Ok(real) if real.starts_with(root) && real.is_dir() => Ok(()),
        _ => Err(Error::Refused(format!(
            "subPath {sub_path:?} is no directory within the workspace; correct it"
        ))),
    }
}
