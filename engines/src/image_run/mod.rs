//! `orka image run`: one command in an image, with the choices that `docker run` offers.
//!
//! With none of those choices, the command runs under the rules of a [Task](crate::task).

mod container;
mod env_file;
mod native;
mod volume;

use std::ffi::OsString;
use std::path::PathBuf;

use orka_host::Outcome;
use orka_image::{Platform, Progress};
use orka_policy::{Caller, Job, Project, Variable};

use crate::task::{HOME, WORKSPACE};
use crate::{Engine, Error, Format, Target};
pub use env_file::read_env_file;
pub use volume::Volume;

/// When to ask the registry for the image.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Pull {
    Always,
    #[default]
    Missing,
    Never,
}

/// What to run, and how.
#[derive(Debug)]
pub struct ImageRun {
    pub engine: Engine,
    pub image: String,
    pub pull: Pull,
    pub platform: Option<Platform>,
    /// In place of the image's `ENTRYPOINT`, whose `CMD` then goes too. An empty one is none.
    pub entrypoint: Option<OsString>,
    /// If there are any, in place of the image's `CMD`.
    pub arguments: Vec<OsString>,
    /// `USER[:GROUP]`, in place of the image's `USER`.
    pub user: Option<String>,
    /// Whether the whole root takes writes, which are thrown away.
    pub is_writable: bool,
    pub volumes: Vec<Volume>,
    /// The real path of the directory that the job's shares show at `/workspace`.
    pub workspace: Option<PathBuf>,
    /// The variables, the working directory and all that confines the command.
    pub job: Job,
}

/// A job with its engine, and what has to outlive it.
struct Prepared {
    job: Job,
    target: Target,
    _held: native::Held,
}

/// Whom a run reports to, and whether it may change the host.
#[derive(Clone, Copy)]
struct Occasion<'a> {
    caller: &'a Caller,
    progress: &'a dyn Progress,
    is_dry: bool,
}

impl ImageRun {
    /// What [`ImageRun::run`] would do. Nothing is pulled or made.
    pub fn describe(&self, caller: &Caller, progress: &dyn Progress) -> Result<String, Error> {
        let is_dry = true;
        let prepared = self.prepare(Occasion {
            caller,
            progress,
            is_dry,
        })?;
        let session = prepared
            .target
            .plan(prepared.job, &self.as_seen_by_job(caller))?;
        Ok(session.describe(Format::Words))
    }

    /// Runs the command to its end, on this process's standard streams.
    pub fn run(&self, caller: &Caller, progress: impl Progress) -> Result<Outcome, Error> {
        let (is_dry, shown) = (false, progress);
        let Prepared { job, target, _held } = self.prepare(Occasion {
            caller,
            progress: &shown,
            is_dry,
        })?;
        drop(shown);
        let outcome = target.plan(job, &self.as_seen_by_job(caller))?.run()?;
        if let (Outcome::Exited(1..124), Some(hint)) = (outcome, self.hint()) {
            (caller.notify)(hint);
        }
        Ok(outcome)
    }

    fn prepare(&self, occasion: Occasion<'_>) -> Result<Prepared, Error> {
        let mut job = Job {
            project: Project::Absent,
            started_in: Some(occasion.caller.current_directory.clone()),
            ..self.job.clone()
        };
        for variable in &mut job.variables {
            let passed_on = || occasion.caller.variable(&variable.name).map(Into::into);
            variable.value = variable.value.take().or_else(passed_on);
        }
        if self.workspace.is_some() {
            let workdir = PathBuf::from(WORKSPACE).join(job.workdir.unwrap_or_default());
            job.workdir = Some(workdir.components().collect());
            let (name, value) = ("HOME".into(), Some(HOME.into()));
            job.variables
                .splice(..0, self.user.is_none().then_some(Variable { name, value }));
        }
        match self.engine {
            Engine::Native => native::prepare(self, job, occasion),
            Engine::Container(tool) => container::prepare(self, job, tool, occasion),
            Engine::Kubernetes => Err(Error::Refused(
                "orka image run needs an engine on this machine; for a cluster, write a Task"
                    .into(),
            )),
        }
    }

    /// Shadows and git take the current directory for the project.
    fn as_seen_by_job(&self, caller: &Caller) -> Caller {
        let mut caller = caller.clone();
        match &self.workspace {
            Some(workspace) => caller.current_directory = workspace.clone(),
            None if self.volumes.is_empty() => caller.current_directory = "/".into(),
            None => {}
        }
        caller
    }

    /// Advice for a command that has failed. Its output is not known, so this goes by its words.
    fn hint(&self) -> Option<&'static str> {
        let texts = self.entrypoint.iter().chain(&self.arguments);
        let texts = Vec::from_iter(texts.map(|text| text.to_string_lossy()));
        let words = || texts.iter().flat_map(|text| text.split_whitespace());
        let has = |any: &str| words().any(|word| any.split(' ').any(|one| one == word));
        let installs = has("apt apt-get apk dnf microdnf yum zypper") && has("install add update")
            || has("pip pip3 gem go cargo") && has("install")
            || has("npm pnpm yarn") && has("-g --global global");
        let user = self.user.as_deref().and_then(|user| user.split(':').next());
        (installs && !(self.is_writable && matches!(user, Some("0" | "root")))).then_some(
            "hint: to install into the image for one run, put --writable --user 0 before its name",
        )
    }
}
