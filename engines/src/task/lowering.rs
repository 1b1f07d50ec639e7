//! From an attempt to a [`Job`], and through that to an engine's session.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use orka_oci::image::Config;
use orka_runtime::Printable;

use super::attempt::Attempt;
use super::workspace::Fresh;
use super::{HOME, ID, Process, Runner, SECRETS, Task, WORKSPACE, external, limits};
use crate::container::{self, Container};
use crate::{
    Caller, Engine, Error, ImageRoot, Job, Project, Purpose, SecretFiles, Share, Variable, native,
};

/// What container engines use for an image that sets none.
const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

#[derive(Debug)]
pub enum Lowered {
    Native(Box<Job>, Box<native::Session>),
    Container(Box<container::Session>),
}

impl Attempt<'_> {
    pub(super) fn lower(
        &self,
        fresh: Option<&Fresh>,
        staged: Option<PathBuf>,
        timeout: Option<Duration>,
        purpose: Purpose,
    ) -> Result<Lowered, Error> {
        let (settings, task, workspace) = (self.runner.settings, self.task, self.workspace(fresh));
        let process = task.process(workspace.is_some())?;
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
        if let Some(fresh) = fresh {
            job.scrap = Some(fresh.path.with_file_name("scrap"));
            job.shares = vec![Share {
                host: fresh.path.clone(),
                dest: Some(WORKSPACE.into()),
                writable: true,
            }];
        }
        let mut caller: Caller = self.runner.caller.clone();
        // The workspace is the project, as far as git is concerned.
        caller.current_directory = workspace.unwrap_or(Path::new("/")).to_owned();
        let scratch: Vec<PathBuf> = workspace.map(|_| HOME.into()).into_iter().collect();

        if let Engine::Container(tool) = settings.engine {
            let container = self.in_container(&mut job, &process, scratch, staged);
            let session = container::lower(tool, &job, &container, &caller, purpose)?;
            return Ok(Lowered::Container(session.into()));
        }
        self.add_image(&mut job, &process, scratch)?;
        let mut session = native::lower(&job, &caller, purpose)?;
        if let Some(name) = runtime(self.runner, task) {
            let program = external::find(&name, &caller)?;
            session.plan = external::hand_to(&program, &job, session.plan.sandbox(), &caller)?;
        }
        Ok(Lowered::Native(job.into(), session.into()))
    }

    /// Completes `job` for an engine that has the image, and applies its configuration.
    fn in_container(
        &self,
        job: &mut Job,
        process: &Process,
        scratch: Vec<PathBuf>,
        staged: Option<PathBuf>,
    ) -> Container {
        let (settings, task) = (self.runner.settings, self.task);
        job.command = process
            .command
            .iter()
            .skip(1)
            .chain(&process.args)
            .map(Into::into)
            .collect();
        Container {
            image: task.image.clone(),
            entrypoint: process.command.first().map(Into::into),
            user: Some((ID, ID)),
            read_only_root: true,
            scratch: scratch.into_iter().chain(["/tmp".into()]).collect(),
            extras: staged
                .map(|staged| (staged, SECRETS.into()))
                .into_iter()
                .collect(),
            oci_runtime: runtime(self.runner, task),
            never_pull: settings.for_agent,
            stdin: settings.interactive,
            terminal: settings.interactive
                && [rustix::stdio::stdin(), rustix::stdio::stdout()]
                    .into_iter()
                    .all(rustix::termios::isatty),
            ..Container::default()
        }
    }

    /// Completes `job` with the image from our store.
    fn add_image(
        &self,
        job: &mut Job,
        process: &Process,
        scratch: Vec<PathBuf>,
    ) -> Result<(), Error> {
        let task = self.task;
        // A dry run does without an image that has yet to be pulled.
        let unknown = Config {
            cmd: vec!["(the image's)".into()],
            ..Config::default()
        };
        let (config, directory) = self
            .image
            .as_ref()
            .map_or((&unknown, Path::new(&task.image)), |image| {
                (&image.config, &image.root)
            });
        job.command = process
            .words(&config.entrypoint, &config.cmd)
            .into_iter()
            .map(Into::into)
            .collect();
        if job.command.is_empty() {
            return Err(Error::Refused(format!(
                "{} has neither ENTRYPOINT nor CMD; give the Task a command",
                Printable(&task.image)
            )));
        }
        let from_image = config.env.iter().filter_map(|entry| entry.split_once('='));
        job.variables.splice(
            ..0,
            variables([("PATH", DEFAULT_PATH)].into_iter().chain(from_image)),
        );
        let mut new_workdir = None;
        if job.workdir.is_none() {
            // Engines make one that the image lacks, or that a fresh mount hides.
            new_workdir =
                (self.image.as_ref()).and_then(|image| image.missing_workdir(&["/tmp", "/dev"]));
            job.workdir = new_workdir
                .clone()
                .or(Some(config.working_dir.clone().into()));
        }
        let secrets = self.secret.map(|secret| SecretFiles {
            directory: SECRETS.into(),
            files: secret.files.clone().into_iter().collect(),
        });
        job.root = Some(ImageRoot {
            directory: directory.to_owned(),
            id: ID,
            scratch,
            new_workdir,
            secrets,
        });
        Ok(())
    }
}

fn variables<'a>(pairs: impl Iterator<Item = (&'a str, &'a str)>) -> Vec<Variable> {
    pairs
        .map(|(name, value)| Variable {
            name: name.into(),
            value: Some(value.into()),
        })
        .collect()
}

/// The OCI runtime to use, if not the engine's own.
pub(super) fn runtime(runner: &Runner<'_>, task: &Task) -> Option<OsString> {
    match task.runtime_class.as_deref() {
        Some("gvisor") => Some("runsc".into()),
        Some(name) => Some(name.into()),
        None => runner
            .settings
            .oci_runtime
            .clone()
            .filter(|_| runner.settings.engine != Engine::Native),
    }
}
