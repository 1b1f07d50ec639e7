//! What the engines on this machine share: an attempt gets a workspace, becomes a job, and is run.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use orka_policy::{Caller, Job, Project, Share, Variable};

use super::Attempts;
use super::caches::{self, Caches};
use super::limits::{self, WITHOUT_LIMITS};
use super::scratch::ScratchOnDisk;
use super::secrets::SecretDirectory;
use super::workspace::{self, FreshWorkspace};
use crate::runner::request::Request;
use crate::runner::step::{Ending, JobStep, Steps};
use crate::task::{DIRECT_SECRETS, HOME, Process, Task, WORKSPACE};
use crate::{Error, Format, Target};

/// The part of an attempt that differs between the engines on this machine.
pub(super) trait LocalEngine {
    /// Whether it takes a Secret's files from a directory on the host.
    const NEEDS_SECRET_DIRECTORY: bool;

    /// The host's user whom the files that a Task makes belong to.
    fn owner_of_files(&self, caller: &Caller) -> u32 {
        caller.uid
    }

    /// Whether `/tmp` and the home are to be directories that we make on the host.
    fn needs_scratch_on_disk(&self) -> bool {
        false
    }

    /// Lets the Task's user write to the workspace or the cache at `root`.
    fn let_user_write(
        &self,
        request: Request<'_>,
        root: &Path,
        is_fresh: bool,
    ) -> Result<(), Error>;

    /// Gives `job` its command and its image.
    fn complete(
        &self,
        request: Request<'_>,
        job: &mut Job,
        parts: Parts<'_>,
    ) -> Result<Target, Error>;
}

/// What each engine puts in a job in its own way.
pub(super) struct Parts<'a> {
    pub(super) process: Process,
    /// Empty writable directories, besides `/tmp`.
    pub(super) scratch: Vec<PathBuf>,
    /// See [`LocalEngine::needs_scratch_on_disk`].
    pub(super) disk: Option<&'a ScratchOnDisk>,
    /// See [`LocalEngine::NEEDS_SECRET_DIRECTORY`].
    pub(super) secret_directory: Option<PathBuf>,
}

pub(super) struct LocalAttempts<'a, E> {
    pub(super) request: Request<'a>,
    pub(super) engine: E,
}

/// Refuses what only a cluster can give, such as a Secret that no manifest holds.
pub(super) fn admit(request: Request<'_>) -> Result<(), Error> {
    request.task.require_local_values()?;
    limits::refuse_others(request.settings, request.task)?;
    caches::places(request)?;
    match (&request.task.secret, request.secret) {
        (Some(wanted), None) if request.settings.delivers_secrets => Err(Error::Refused(format!(
            "no file holds the Secret {}; add its manifest, or unset {DIRECT_SECRETS}",
            wanted.name
        ))),
        _ => Ok(()),
    }
}

/// The OCI runtime that the Task asks for.
pub(super) fn runtime_of(task: &Task) -> Option<OsString> {
    task.runtime_class
        .as_deref()
        .map(|class| if class == "gvisor" { "runsc" } else { class }.into())
}

pub(super) fn variables<'a>(pairs: impl Iterator<Item = (&'a str, &'a str)>) -> Vec<Variable> {
    pairs
        .map(|(name, value)| Variable {
            name: name.into(),
            value: Some(value.into()),
        })
        .collect()
}

impl<E: LocalEngine> Attempts for LocalAttempts<'_, E> {
    fn attempt(&self, steps: &mut Steps<'_>) -> (u32, Ending) {
        (1, self.try_attempt(steps).unwrap_or_else(|ending| ending))
    }
}

impl<E: LocalEngine> LocalAttempts<'_, E> {
    pub(super) fn describe(&self, format: Format) -> Result<String, Error> {
        let Request {
            caller,
            task,
            secret,
            ..
        } = self.request;
        let fresh = self.fresh_workspace()?;
        let staged = secret.map(|_| PathBuf::from("/dev/shm/SECRET"));
        let disk = (self.engine.needs_scratch_on_disk()).then(|| ScratchOnDisk::described(caller));
        Ok(self
            .step(fresh.as_ref(), disk.as_ref(), staged, task.timeout)?
            .plan(caller)?
            .describe(format))
    }

    fn try_attempt(&self, steps: &mut Steps<'_>) -> Result<Ending, Ending> {
        let request @ Request {
            caller,
            task,
            secret,
            ..
        } = self.request;
        let caches = self.caches()?;
        let _lock = caches
            .as_ref()
            .map(|caches| caches.take(request, steps))
            .transpose()?;
        for source in caches.iter().flat_map(Caches::sources) {
            self.engine.let_user_write(request, source, true)?;
        }
        let fresh = self.fresh_workspace()?;
        if let (Some(fresh), Some(workspace)) = (&fresh, &task.workspace) {
            fresh.fill(request, workspace, steps)?;
        }
        if let Some(root) = self.workspace(fresh.as_ref()) {
            if let Some(sub_path) = task
                .workspace
                .as_ref()
                .and_then(|workspace| workspace.sub_path.as_ref())
            {
                workspace::check_sub_path(root, sub_path)?;
            }
            self.engine.let_user_write(request, root, fresh.is_some())?;
        }
        let staged = secret
            .filter(|_| E::NEEDS_SECRET_DIRECTORY)
            .map(|secret| SecretDirectory::new(secret, caller))
            .transpose()?;
        let time_left = steps.time_left();
        if time_left == Some(Duration::ZERO) {
            return Ok(Ending::TimedOut);
        }
        let disk = (self.engine.needs_scratch_on_disk())
            .then(|| ScratchOnDisk::new(caller))
            .flatten();
        let step = self.step(
            fresh.as_ref(),
            disk.as_ref(),
            staged.as_ref().map(SecretDirectory::path),
            time_left,
        )?;
        Ok(steps.run_job(step))
    }

    fn caches(&self) -> Result<Option<Caches>, Error> {
        Caches::of(
            self.request,
            self.engine.owner_of_files(self.request.caller),
        )
    }

    fn fresh_workspace(&self) -> Result<Option<FreshWorkspace>, Error> {
        let Request { settings, task, .. } = self.request;
        (settings.workspace.is_none() && task.workspace.is_some())
            .then(|| FreshWorkspace::new(self.request.caller))
            .transpose()
    }

    fn workspace<'b>(&'b self, fresh: Option<&'b FreshWorkspace>) -> Option<&'b Path> {
        self.request
            .settings
            .workspace
            .as_deref()
            .or(fresh.map(|fresh| fresh.path.as_path()))
    }

    fn step(
        &self,
        fresh: Option<&FreshWorkspace>,
        disk: Option<&ScratchOnDisk>,
        secret_directory: Option<PathBuf>,
        timeout: Option<Duration>,
    ) -> Result<JobStep, Error> {
        let (Request { settings, task, .. }, workspace) = (self.request, self.workspace(fresh));
        let mut process = task.process(workspace.is_some())?;
        if settings.caches.iter().any(|cache| cache.starts_with('~')) {
            // With the image's own home, the Task's tools would not come to that cache.
            process.env.insert(0, ("HOME".into(), HOME.into()));
        }
        let mut job = Job {
            project: Project::Absent,
            variables: variables(
                process
                    .env
                    .iter()
                    .map(|(name, value)| (name.as_str(), value.as_str())),
            ),
            workdir: task.workdir(workspace.is_some()),
            timeout,
            limits: limits::of(settings, task),
            ..settings.policy.clone()
        };
        if task
            .workspace
            .as_ref()
            .is_some_and(|workspace| workspace.is_for_reading)
        {
            job.shares
                .iter_mut()
                .for_each(|share| share.writable = false);
        }
        job.internal_mounts
            .extend(self.caches()?.into_iter().flat_map(|caches| caches.mounts));
        if let Some(fresh) = fresh {
            job.temporary_state = Some(fresh.path.with_file_name("state"));
            job.shares = vec![Share {
                host: fresh.path.clone(),
                dest: Some(WORKSPACE.into()),
                writable: true,
            }];
        }
        let scratch = vec![HOME.into()];
        let target = self.engine.complete(
            self.request,
            &mut job,
            Parts {
                process,
                scratch,
                disk,
                secret_directory,
            },
        )?;
        job.started_in = Some(self.request.caller.current_directory.clone());
        Ok(JobStep {
            // The workspace is the project, as far as git is concerned.
            project: workspace.unwrap_or(Path::new("/")).to_owned(),
            limits_remedy: (job.limits != settings.policy.limits)
                .then(|| WITHOUT_LIMITS.to_owned()),
            job,
            target,
        })
    }
}
