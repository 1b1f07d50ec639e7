//! A fresh workspace: an empty directory, or a clone.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use orka_host::tree;
use orka_policy::{Job, Project, Share, Variable};
use tempfile::TempDir;

use crate::runner::request::Request;
use crate::runner::step::{Ending, JobStep, Steps};
use crate::task::{CLONE_SCRIPT, CLONE_VARIABLES, Workspace};
use crate::{Error, Target};

/// What a git hook that starts us has set, and would turn the script on the hook's repository.
const REPOSITORY_VARIABLES: &str = "GIT_DIR GIT_WORK_TREE GIT_INDEX_FILE GIT_COMMON_DIR GIT_OBJECT_DIRECTORY \
    GIT_ALTERNATE_OBJECT_DIRECTORIES GIT_NAMESPACE GIT_PREFIX GIT_CONFIG_PARAMETERS";

/// Removed when it is dropped.
pub(super) struct FreshWorkspace {
    /// Only its owner can enter it, whatever the Task does to the workspace's mode.
    parent: TempDir,
    pub(super) path: PathBuf,
}

impl FreshWorkspace {
    const NAME: &str = "workspace";

    pub(super) fn new() -> Result<Self, Error> {
        let make = || {
            let parent = tempfile::Builder::new()
                .prefix("orka-task-")
                .permissions(Permissions::from_mode(0o700))
                .tempdir()?;
            let path = parent.path().canonicalize()?.join(Self::NAME);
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
        const INSIDE: &str = "/tmp/clone";
        let directory = match request.settings.for_agent {
            true => format!("{INSIDE}/{}", Self::NAME),
            false => self
                .path
                .to_str()
                .ok_or_else(|| Error::Refused("TMPDIR must be UTF-8 for a clone".into()))?
                .to_owned(),
        };
        let Some(words) = workspace.clone_arguments(CLONE_SCRIPT, &directory) else {
            return Ok(());
        };
        let ending = if request.settings.for_agent {
            // In a sandbox, git has the agent's network and none of the user's files.
            let policy = &request.settings.policy;
            let job = Job {
                command: words.into_iter().map(Into::into).collect(),
                project: Project::Absent,
                shares: vec![Share {
                    host: self.parent.path().to_owned(),
                    dest: Some(INSIDE.into()),
                    writable: true,
                }],
                variables: CLONE_VARIABLES
                    .map(|(name, value)| Variable {
                        name: name.into(),
                        value: Some(value.into()),
                    })
                    .into(),
                network: policy.network.clone(),
                limits: policy.limits,
                timeout: steps.time_left(),
                ..Job::default()
            };
            steps.run_job(JobStep {
                job,
                project: request.caller.current_directory.clone(),
                target: Target::Native { oci_runtime: None },
                limits_remedy: None,
            })
        } else {
            let mut command = Command::new("/bin/sh");
            for name in REPOSITORY_VARIABLES.split_whitespace() {
                command.env_remove(name);
            }
            steps.run_program(command.args(&words[1..]).envs(CLONE_VARIABLES))
        };
        match ending {
            Ending::Exited(0) => Ok(()),
            Ending::Exited(_) => Err(Ending::Retryable(workspace.clone_failure())),
            other => Err(other),
        }
    }
}

impl Drop for FreshWorkspace {
    fn drop(&mut self) {
        let _ = tree::remove(rustix::fs::CWD, self.parent.path());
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
