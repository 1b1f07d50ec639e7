//! What is asked of an engine: a Task, and the settings of whoever runs it.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use orka_host::{Printable, os_path};
use orka_image::Progress;
use orka_policy::{Caller, Job, Share};
use serde::{Deserialize, Serialize};

use crate::task::{CloneOptions, PARTS_FAILED, Secret, Task, WORKSPACE};
use crate::{Engine, Error};

/// What whoever runs a Task decides, as opposed to its manifest.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Settings {
    pub engine: Engine,
    /// The network, the shadows and the highest limits. With `workspace`, its shares make that up.
    pub policy: Job,
    /// The real path of a local directory, which takes the place of a clone.
    #[serde(with = "os_path")]
    pub workspace: Option<PathBuf>,
    pub ignores_resources: bool,
    pub delivers_secrets: bool,
    /// On a container engine, for Tasks that name no runtime class.
    pub oci_runtime: Option<OsString>,
    /// The image that clones on Kubernetes.
    pub git_image: String,
    /// How long a cluster may take to start a container.
    pub start_timeout: Duration,
    pub cloning: CloneOptions,
    /// The directories in the Task that last from run to run, as the user has written them.
    pub caches: Vec<String>,
    /// The Task comes from an agent, so it may use none of the user's credentials or other files.
    pub for_agent: bool,
    /// The images that an agent may use although they are not known to be public.
    pub offered_images: Vec<String>,
}

impl Settings {
    /// Makes `directory` the workspace.
    pub fn use_directory(&mut self, directory: &Path, caller: &Caller) -> Result<(), Error> {
        let real = caller.find(directory)?.real;
        if !orka_host::host_path::status(&real)?.is_some_and(|found| found.is_dir()) {
            return Err(Error::Refused(format!(
                "{} cannot be a workspace; name a directory",
                Printable(directory)
            )));
        }
        self.policy.shares = vec![Share {
            host: real.clone(),
            dest: Some(WORKSPACE.into()),
            writable: true,
        }];
        self.workspace = Some(real);
        Ok(())
    }
}

/// One Task to check, describe or run.
#[derive(Clone, Copy)]
pub(super) struct Request<'a> {
    pub(super) caller: &'a Caller,
    pub(super) settings: &'a Settings,
    pub(super) task: &'a Task,
    /// The manifest of the Task's Secret, if there is one and it is to be delivered.
    pub(super) secret: Option<&'a Secret>,
    pub(super) progress: &'a dyn Progress,
}

impl Request<'_> {
    pub(super) fn has_workspace(&self) -> bool {
        self.settings.workspace.is_some() || self.task.workspace.is_some()
    }

    /// The message for a clone that has ended with `status`.
    pub(super) fn clone_failure(&self, status: u8) -> String {
        let Settings {
            for_agent,
            engine,
            cloning,
            ..
        } = *self.settings;
        let repository = self
            .task
            .workspace
            .as_ref()
            .and_then(|workspace| workspace.repository.as_deref());
        let repository = Printable(repository.unwrap_or_default());
        if status != PARTS_FAILED {
            return format!(
                "cannot clone {repository}; see git's message, and check gitRepo, branch and ref"
            );
        }
        let skip = "to run without them, add --no-submodules or --no-lfs";
        let remedy = match (
            for_agent,
            engine == Engine::Kubernetes || cloning.trusts_repository,
        ) {
            (true, _) => "to run without them, leave gitRepo out, and clone in the command".into(),
            (_, true) => skip.into(),
            _ => format!(
                "if they are on this machine, or elsewhere than gitRepo and need your login, add --trust-repo; {skip}"
            ),
        };
        format!(
            "cannot fetch the submodules or LFS files of {repository}; see git's message; {remedy}"
        )
    }

    pub(super) fn notify(&self, line: &str) {
        (self.caller.notify)(line);
    }
}
