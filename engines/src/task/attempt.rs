//! One attempt at a Task on this machine: its workspace, its [`Job`], and running that.

use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::sys::signal::Signal;
use orka_oci::image::{Config, Image, Reference, Store};
use orka_runtime::{Outcome, Printable, Step};

use super::secrets::Staged;
use super::workspace::{self, Fresh};
use super::{
    Child, DIRECT_SECRETS, Ending, HOME, ID, Runner, SECRETS, Secret, Task, WORKSPACE, external,
};
use crate::container::{self, Container, Tool};
use crate::{
    Caller, Engine, Error, ImageRoot, Job, Limits, Network, Project, Purpose, SecretFiles, Share,
    Variable, native,
};

/// What container engines use for an image that sets none.
const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

const WITHOUT_LIMITS: &str = "to run without the Task's resources, add --no-limits";

#[derive(Debug)]
pub enum Lowered {
    Native(Box<Job>, Box<native::Session>),
    Container(Box<container::Session>),
}

pub(super) struct Attempt<'a> {
    runner: &'a Runner<'a>,
    task: &'a Task,
    secret: Option<&'a Secret>,
    /// From our store, for the native engine.
    image: Option<Image>,
}

fn refused(error: impl ToString) -> Error {
    Error::Refused(error.to_string())
}

impl<'a> Attempt<'a> {
    pub(super) fn admit(
        runner: &Runner<'_>,
        task: &Task,
        secret: Option<&Secret>,
    ) -> Result<(), Error> {
        let settings = runner.settings;
        if let (Some(wanted), None, true) = (&task.secret, secret, settings.delivers_secrets) {
            return Err(refused(format!(
                "no file holds the Secret {}; add its manifest, or unset {DIRECT_SECRETS}",
                wanted.name
            )));
        }
        match settings.engine {
            Engine::Container(tool)
                if tool != Tool::Podman && super::is_local_image(&task.image) =>
            {
                Err(refused(format!(
                    "{} cannot run {}; load it there and use its name, or use --engine native",
                    settings.engine,
                    Printable(&task.image)
                )))
            }
            Engine::Container(_) => Ok(()),
            _ => {
                Reference::parse(&task.image).map_err(refused)?;
                runtime(runner, task)
                    .map(|name| external::find(&name, runner.caller))
                    .transpose()
                    .map(drop)
            }
        }
    }

    /// Pulls the image if need be.
    pub(super) fn prepare(
        runner: &'a Runner<'a>,
        task: &'a Task,
        secret: Option<&'a Secret>,
    ) -> Result<Self, Error> {
        let image = (runner.settings.engine == Engine::Native).then(|| {
            let (store, reference) = (Store::of_user()?, Reference::parse(&task.image)?);
            match (runner.settings.for_agent, &runner.settings.policy.network) {
                (false, _) => store.get(&reference, runner.progress).map(Some),
                (true, Network::Host) => {
                    store.anonymous().get(&reference, runner.progress).map(Some)
                }
                (true, _) => store.find(&reference),
            }
        });
        let absent = || {
            refused(format!(
                "{0} is not in the image store, and the network policy allows no pull; ask the user to run: orka image pull {0}",
                Printable(&task.image)
            ))
        };
        let image = image
            .map(|found| found.map_err(refused)?.ok_or_else(absent))
            .transpose()?;
        let attempt = Self {
            runner,
            task,
            secret,
            image,
        };
        attempt.check_engine_limits().map(|()| attempt)
    }

    /// A container engine without cgroups warns, and runs the command with no limits.
    fn check_engine_limits(&self) -> Result<(), Error> {
        let (engine, limits) = (self.runner.settings.engine, self.limits());
        let (tool, question, refusal) = match engine {
            _ if limits.memory.is_none() && limits.cpus.is_none() => return Ok(()),
            Engine::Container(tool @ Tool::Podman) => (
                tool,
                "{{.Host.CgroupsVersion}} {{.Host.Security.Rootless}}",
                "v1 true",
            ),
            Engine::Container(tool @ (Tool::Docker | Tool::Nerdctl)) => {
                (tool, "{{.MemoryLimit}} {{.CPUCfsQuota}}", "false")
            }
            _ => return Ok(()),
        };
        let mut command = tool.command();
        let answer = command
            .push("info")
            .option("--format", question)
            .to_command()
            .output();
        let answer = answer.map_err(|error| command.cannot_start(error))?;
        if !answer.status.success() {
            return Err(refused(format!(
                "{engine} info failed: {}",
                String::from_utf8_lossy(answer.stderr.trim_ascii())
            )));
        } else if String::from_utf8_lossy(&answer.stdout).contains(refusal) {
            return Err(refused(format!(
                "{engine} has no cgroups to enforce limits with; {WITHOUT_LIMITS}"
            )));
        }
        Ok(())
    }

    pub(super) fn describe(
        runner: &'a Runner<'a>,
        task: &'a Task,
        secret: Option<&'a Secret>,
    ) -> Result<Lowered, Error> {
        let find = || Store::of_user()?.find(&Reference::parse(&task.image)?);
        let image = (runner.settings.engine == Engine::Native)
            .then(find)
            .transpose()
            .map_err(refused)?
            .flatten();
        let attempt = Self {
            runner,
            task,
            secret: secret.filter(|_| runner.settings.delivers_secrets),
            image,
        };
        let fresh = attempt.fresh_workspace()?;
        let staged = attempt.secret.map(|_| PathBuf::from("/dev/shm/SECRET"));
        attempt.lower(fresh.as_ref(), staged, task.timeout, Purpose::Describe)
    }

    pub(super) fn make(&self, child: &mut Child<'_>) -> Ending {
        self.try_make(child).unwrap_or_else(|ending| ending)
    }

    fn try_make(&self, child: &mut Child<'_>) -> Result<Ending, Ending> {
        let settings = self.runner.settings;
        let fresh = self.fresh_workspace()?;
        if let (Some(fresh), Some(workspace)) = (&fresh, &self.task.workspace) {
            fresh.fill(self.runner, workspace, child)?;
        }
        if let Some(root) = self.workspace(fresh.as_ref()) {
            if let Some(sub_path) = self
                .task
                .workspace
                .as_ref()
                .and_then(|workspace| workspace.sub_path.as_ref())
            {
                workspace::check_sub_path(root, sub_path)?;
            }
            self.hand_over(root, fresh.is_some())?;
        }
        let is_native = settings.engine == Engine::Native;
        let staged = self
            .secret
            .filter(|_| !is_native)
            .map(|secret| Staged::new(secret, self.runner.caller))
            .transpose()?;
        let time_left = child.time_left();
        if time_left == Some(Duration::ZERO) {
            return Ok(Ending::TimedOut);
        }
        let run = || {
            let lowered = self.lower(
                fresh.as_ref(),
                staged.as_ref().map(Staged::path),
                time_left,
                Purpose::Run,
            );
            lowered.and_then(|lowered| self.run(lowered)).into()
        };
        // An engine's container outlives its client, unless the session is there to kill it.
        let farewell = if is_native {
            Signal::SIGKILL
        } else {
            Signal::SIGTERM
        };
        Ok(if settings.interactive {
            run()
        } else {
            child.run(farewell, run)
        })
    }

    fn fresh_workspace(&self) -> Result<Option<Fresh>, Error> {
        (self.runner.settings.workspace.is_none() && self.task.workspace.is_some())
            .then(Fresh::new)
            .transpose()
    }

    fn workspace<'b>(&'b self, fresh: Option<&'b Fresh>) -> Option<&'b Path> {
        self.runner
            .settings
            .workspace
            .as_deref()
            .or(fresh.map(|fresh| fresh.path.as_path()))
    }

    /// Only the native engine and rootless Podman can show the caller's files as the Task's user's.
    fn hand_over(&self, root: &Path, is_fresh: bool) -> Result<(), Error> {
        let (engine, uid) = (self.runner.settings.engine, self.runner.caller.uid);
        let maps_ids = engine == Engine::Native
            || (engine == Engine::Container(Tool::Podman) && uid != 0)
            || !cfg!(target_os = "linux");
        if maps_ids || root.metadata().is_ok_and(|found| found.uid() == ID) {
            return Ok(());
        }
        let mut chown = std::process::Command::new("chown");
        if uid == 0
            && is_fresh
            && chown
                .args(["-RhP", &format!("{ID}:{ID}")])
                .arg(root)
                .status()
                .is_ok_and(|status| status.success())
        {
            return Ok(());
        }
        Err(refused(format!(
            "{engine} cannot let uid {ID} write to the workspace, which another user owns; use --engine native, or rootless podman"
        )))
    }

    fn limits(&self) -> Limits {
        let settings = self.runner.settings;
        let (highest, own) = (
            settings.policy.limits,
            Some(self.task.limits)
                .filter(|_| !settings.ignores_resources)
                .unwrap_or_default(),
        );
        // The kernel's shortest quota is a hundredth of its period.
        let cpus = own.millicpus.map(|count| count.max(10) as f64 / 1000.0);
        Limits {
            memory: own.memory.into_iter().chain(highest.memory).min(),
            cpus: cpus.into_iter().chain(highest.cpus).reduce(f64::min),
            ..highest
        }
    }

    fn lower(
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
            limits: self.limits(),
            ..settings.policy.clone()
        };
        if let Some(fresh) = fresh {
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
            job.command = process
                .command
                .iter()
                .skip(1)
                .chain(&process.args)
                .map(Into::into)
                .collect();
            let container = Container {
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
            };
            return Ok(Lowered::Container(
                container::lower(tool, &job, &container, &caller, purpose)?.into(),
            ));
        }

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
            return Err(refused(format!(
                "{} has neither ENTRYPOINT nor CMD; give the Task a command",
                Printable(&task.image)
            )));
        }
        let from_image = config.env.iter().filter_map(|entry| entry.split_once('='));
        job.variables.splice(
            ..0,
            variables([("PATH", DEFAULT_PATH)].into_iter().chain(from_image)),
        );
        job.workdir
            .get_or_insert_with(|| config.working_dir.clone().into());
        let secrets = self.secret.map(|secret| SecretFiles {
            directory: SECRETS.into(),
            files: secret.files.clone().into_iter().collect(),
        });
        job.root = Some(ImageRoot {
            directory: directory.to_owned(),
            id: ID,
            scratch,
            secrets,
        });
        let mut session = native::lower(&job, &caller, purpose)?;
        if let Some(name) = runtime(self.runner, task) {
            session.plan = external::hand_to(
                &external::find(&name, &caller)?,
                &job,
                session.plan.sandbox(),
                &caller,
            )?;
        }
        Ok(Lowered::Native(job.into(), session.into()))
    }

    fn run(&self, lowered: Lowered) -> Result<Outcome, Error> {
        let notify = self.runner.notify;
        match lowered {
            Lowered::Container(session) => {
                session.notices().iter().for_each(|notice| notify(notice));
                session.run(notify)
            }
            Lowered::Native(job, session) => {
                session.notices.iter().for_each(|notice| notify(notice));
                session.run(notify).map_err(|error| match error {
                    Error::Launch(failure)
                        if failure.step == Step::Cgroup
                            && job.limits != self.runner.settings.policy.limits =>
                    {
                        refused(format!("{failure}; {WITHOUT_LIMITS}"))
                    }
                    other => other,
                })
            }
        }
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
fn runtime(runner: &Runner<'_>, task: &Task) -> Option<OsString> {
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
