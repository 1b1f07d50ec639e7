//! `create`, `start` and `run`.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use orka_runtime::cgroup::{Cgroup, Limits, Placement, Request, Session};
use orka_runtime::hook::{self, Hook};
use orka_runtime::sandbox::{self, Kinds, Pause};
use orka_runtime::{Child, Plan, Sandbox, Starting, Step};
use rustix::process::Uid;

use crate::attachments::{self, Attachments};
use crate::config::{self, Config, Linux, given, items};
use crate::container::{Container, Status};
use crate::delete::mount_id;
use crate::error::{Attempt, Error, Result};
use crate::lower::hooks::Hooks;
use crate::lower::namespaces::Isolation;
use crate::store::{self, Directory, Inherited, Record};
use crate::{Runtime, lower};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum CgroupManager {
    #[default]
    Cgroupfs,
    Systemd(Session),
    /// The container stays in the caller's cgroup.
    Disabled,
}

#[derive(Debug, Default)]
pub struct Creation {
    pub id: String,
    pub bundle: PathBuf,
    /// In place of the bundle's `config.json`.
    pub config: Option<PathBuf>,
    pub attachments: Attachments,
    pub cgroup_manager: CgroupManager,
    pub no_pivot: bool,
    pub no_new_keyring: bool,
}

/// A bundle that has been read and checked.
struct Prepared {
    json: Vec<u8>,
    record: Record,
    sandbox: Sandbox,
    hooks: Hooks,
    /// Who is given the cgroup to manage.
    delegate: Option<u32>,
}

/// A container whose first process waits at [`Pause::Ready`].
struct Ready<'a> {
    container: &'a Container,
    child: Child<'a>,
    master: Option<std::os::fd::OwnedFd>,
}

impl Runtime<'_> {
    /// Sets the container up, and leaves its process waiting for [`Runtime::start`].
    pub fn create(&self, creation: &Creation) -> Result<()> {
        let leave = |mut ready: Ready<'_>| {
            ready.child.resume()?;
            ready.child.release();
            Ok(())
        };
        self.launch(creation, true, leave).map(drop)
    }

    pub fn start(&self, id: &str) -> Result<()> {
        let container = self.locked(id)?;
        let init = container.require("start", &[Status::Created])?;
        if !container.record.has_process {
            // As with crun, it is the container that fails, and not the call.
            (self.warn)("process: it is missing, so the container stops at once");
            return container.kill(libc::SIGKILL, false);
        }
        let socket = container.directory.start_socket();
        let started = container.start(init.identity.pid(), || Starting::at(&socket));
        match &started {
            Err(Error::Launch(failure)) if failure.step == Step::Hook => self.abandon(&container),
            // If the agent cannot be given its listener, the command must not go on.
            Err(_) => drop(init.process.signal(libc::SIGKILL)),
            Ok(()) => {}
        }
        started
    }

    /// Creates and starts. Unless it is detached, waits, deletes the container if it is not to
    /// `keep` it, and returns the process's status.
    pub fn run(&self, creation: &Creation, keep: bool) -> Result<u8> {
        let detach = creation.attachments.detach;
        let (container, status) = self.launch(
            creation,
            false,
            |Ready {
                 container,
                 mut child,
                 master,
             }| {
                container.start(child.pid(), || child.start())?;
                if detach {
                    child.release();
                    return Ok(0);
                }
                attachments::attend(child, master)
            },
        )?;
        if !detach && !keep {
            self.destroy(&container)?;
        }
        Ok(status)
    }

    /// Brings a new container to [`Pause::Ready`], and lets `then` go on. If anything fails,
    /// nothing is left.
    fn launch<T>(
        &self,
        creation: &Creation,
        waits: bool,
        then: impl FnOnce(Ready<'_>) -> Result<T>,
    ) -> Result<(Container, T)> {
        let Prepared {
            json,
            record,
            mut sandbox,
            hooks,
            delegate,
        } = self.prepare(creation)?;
        if !waits && !record.has_process {
            return Err(Error::field(
                "process",
                "it is missing, so there is nothing to run",
            ));
        }
        let container = Container {
            directory: Directory::claim(&self.root, &creation.id, &record)?,
            record,
        };
        let launch = || {
            let directory = &container.directory;
            sandbox.supervision.start_socket = waits.then(|| directory.start_socket());
            if !hooks.create_runtime.is_empty() {
                sandbox.supervision.pauses.push(Pause::Mounted);
            }
            sandbox.hooks = inner_hooks(&container, hooks.create_container, hooks.start_container)?;
            let plan = Plan::new(sandbox)?;
            let mut child = plan.spawn()?;

            directory.record_init(&child.identity()?)?;
            directory.write(store::CONFIG, &json)?;
            if let [filter] = plan.sandbox().seccomp.as_slice() {
                directory.write(store::FILTER, &filter.program.to_bytes())?;
            }
            if !hooks.create_runtime.is_empty() {
                child.reach(Pause::Mounted)?;
                container.run_hooks(&hooks.create_runtime, Status::Created, child.pid())?;
                child.resume()?;
            }
            let master = creation
                .attachments
                .await_ready(&mut child, plan.sandbox().process.terminal.is_some())?;
            if let Some(owner) = delegate {
                container.cgroup().delegate_to(Uid::from_raw(owner))?;
            }
            creation.attachments.write_pid_file(child.pid())?;
            directory.mark_created()?;
            then(Ready {
                container: &container,
                child,
                master,
            })
        };
        match launch() {
            Ok(result) => Ok((container, result)),
            Err(error) => {
                let error = container.blame_memory(error);
                self.abandon(&container);
                Err(error)
            }
        }
    }

    fn abandon(&self, container: &Container) {
        if let Err(error) = self.destroy(container) {
            (self.warn)(&format!("cannot clean up: {error}"));
        }
    }

    fn prepare(&self, creation: &Creation) -> Result<Prepared> {
        store::check_free(&self.root, &creation.id)?;
        let bundle =
            std::path::absolute(&creation.bundle).on("find the bundle", &creation.bundle)?;
        let bundle: PathBuf = bundle.components().collect();
        let path = creation
            .config
            .clone()
            .unwrap_or_else(|| bundle.join(store::CONFIG));
        let json = config::read(&path)?;
        let mut config: Config<'_> = config::parse(&json, &path, self.warn)?;
        let linux = config.linux.take().unwrap_or_default();
        lower::refuse_unsupported(&config, &linux)?;
        let rootfs = rootfs(&bundle, &config)?;
        let isolation = Isolation::of(&linux)?;
        let request = cgroup_request(creation, &config, &linux)?;
        let cgroup = request
            .as_ref()
            .map_or_else(|| Ok(Cgroup::none()), Cgroup::plan)?;

        let context = lower::Context {
            bundle: &bundle,
            rootfs: &rootfs,
            isolation: &isolation,
            cgroup: &cgroup,
            no_pivot: creation.no_pivot,
            warn: self.warn,
        };
        let mut sandbox = lower::container(&config, &linux, &context)?;
        let (filter, agent) = lower::seccomp::lower(&linux, config.process.as_ref(), self.warn)?;
        sandbox.seccomp.extend(filter);
        sandbox.process.new_keyring = !creation.no_new_keyring;
        if let Some(request) = request.filter(|_| !cgroup.is_empty()) {
            sandbox.cgroup = sandbox::Cgroup::Planned(cgroup.clone(), request);
        }
        let activated = attachments::pass_on_activation(&mut sandbox);
        creation.attachments.prepare(&mut sandbox, activated)?;

        let (hooks, delegate) = (
            lower::hooks::lower(&config.hooks)?,
            delegate(&config, &isolation),
        );
        let process = config.process.as_ref();
        let record = Record {
            created: humantime::format_rfc3339_nanos(SystemTime::now()).to_string(),
            cgroup,
            has_process: process.is_some(),
            namespaces: isolation.own.bits(),
            is_pid_one: isolation.namespaces.create.contains(Kinds::CLONE_NEWPID),
            covered_mount: (!isolation.has(Kinds::CLONE_NEWNS))
                .then(|| mount_id(&rootfs))
                .transpose()
                .on("examine", &rootfs)?,
            inherited: Inherited {
                filter_flags: sandbox.seccomp.first().map(|filter| filter.flags),
                agent,
                selinux_label: process.and_then(|process| process.selinux_label.clone()),
                apparmor_profile: process.and_then(|process| process.apparmor_profile.clone()),
                personality: sandbox.process.tuning.personality,
                new_keyring: sandbox.process.new_keyring,
            },
            annotations: config.annotations.unwrap_or_default(),
            hooks: config.hooks,
            bundle,
            rootfs,
        };
        record.adjust_groups(&mut sandbox);
        Ok(Prepared {
            json,
            record,
            sandbox,
            hooks,
            delegate,
        })
    }
}

impl Record {
    /// Podman's `--group-add keep-groups`.
    pub(crate) fn adjust_groups(&self, sandbox: &mut Sandbox) {
        if self
            .annotations
            .get("run.oci.keep_original_groups")
            .is_some_and(|value| value != "0")
        {
            sandbox.credentials.groups = None;
        }
    }
}

impl Container {
    /// Gives up the lock, so that hooks and the process's whole life do not hold it.
    fn start(
        &self,
        pid: i32,
        begin: impl FnOnce() -> orka_runtime::failure::Result<Starting>,
    ) -> Result<()> {
        self.see_started(pid, (Status::Created, pid), begin)?;
        self.directory.unlock();
        self.run_hooks(
            &lower::hooks::lower(&self.record.hooks)?.poststart,
            Status::Running,
            pid,
        )
    }

    pub(crate) fn run_hooks(&self, hooks: &[Hook], status: Status, pid: i32) -> Result<()> {
        hooks
            .iter()
            .try_for_each(|hook| Ok(hook.run(&self.state_as(status, pid).json()?)?))
    }

    /// A process that the kernel has killed reports nothing.
    fn blame_memory(&self, error: Error) -> Error {
        match self.cgroup().oom_kills() {
            Ok(1..) => Error::field(
                "linux.resources.memory.limit",
                "the container ran out of memory while it was set up; raise it",
            ),
            _ => error,
        }
    }
}

fn rootfs(bundle: &Path, config: &Config<'_>) -> Result<PathBuf> {
    if config.root.path().as_os_str().is_empty() {
        return Err(Error::field(
            "root.path",
            "give the directory that holds the container's files",
        ));
    }
    let path = bundle.join(config.root.path());
    // The dot makes anything but a directory an error.
    path.join(".").canonicalize().on("use root.path", &path)
}

fn inner_hooks(
    container: &Container,
    before_entering: Vec<Hook>,
    before_command: Vec<Hook>,
) -> Result<hook::Hooks> {
    if before_entering.is_empty() && before_command.is_empty() {
        return Ok(hook::Hooks::default());
    }
    // Only the id, which holds no quotes, comes before the pid.
    let state = container.state_as(Status::Created, 0).json()?;
    let (before, after) = state.split_once("\"pid\":0").expect("the state has a pid");
    Ok(hook::Hooks {
        before_entering,
        before_command,
        input: (format!("{before}\"pid\":"), after.to_owned()),
    })
}

fn cgroup_request(
    creation: &Creation,
    config: &Config<'_>,
    linux: &Linux<'_>,
) -> Result<Option<Request>> {
    let limits = linux
        .resources
        .as_ref()
        .map_or_else(|| Ok(Limits::default()), |resources| resources.limits())?;
    let (path, id) = (given(&linux.cgroups_path), &creation.id);
    let placement = match creation.cgroup_manager {
        CgroupManager::Cgroupfs => {
            Placement::Path(path.map_or_else(|| format!("oci-{id}").into(), Into::into))
        }
        CgroupManager::Systemd(session) => {
            let annotations = config.annotations.iter().flatten();
            let property = |(name, value): (&String, &String)| {
                Some((
                    name.strip_prefix("org.systemd.property.")?.to_owned(),
                    value.clone(),
                ))
            };
            Placement::Systemd {
                path: path.map_or_else(|| format!(":oci:{id}"), Into::into),
                session,
                properties: annotations.filter_map(property).collect(),
            }
        }
        // Engines send their device rules regardless.
        CgroupManager::Disabled => {
            return match (Limits {
                devices: Vec::new(),
                ..limits
            })
            .first_restriction()?
            {
                Some(limit) => Err(Error::field(
                    format_args!("linux.resources.{limit}"),
                    "it cannot be enforced with cgroups disabled",
                )),
                None => Ok(None),
            };
        }
    };
    Ok(Some(Request { placement, limits }))
}

/// The specification gives the cgroup to a container that has a namespace and a writable mount
/// of it.
fn delegate(config: &Config<'_>, isolation: &Isolation) -> Option<u32> {
    let is_writable = items(&config.mounts).iter().any(|mount| {
        matches!(given(mount.typ()), Some("cgroup" | "cgroup2"))
            && !items(mount.options())
                .iter()
                .any(|option| option == "ro" || option == "rro")
    });
    let owner = isolation.host_user(config.process.as_ref()?.user.uid())?;
    let caller = rustix::process::geteuid();
    (is_writable
        && isolation.namespaces.create.contains(Kinds::CLONE_NEWCGROUP)
        && caller.is_root()
        && owner != 0)
        .then_some(owner)
}
