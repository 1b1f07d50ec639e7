//! Reading a bundle, and working out all that its container needs before anything is made.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use orka_host::Printable;
use orka_runtime::Sandbox;
use orka_runtime::cgroup::{Cgroup, Host};
use orka_runtime::sandbox::{self, Kinds, ResourceLimit};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::config::{self, Config};
use crate::error::{Attempt, Error, Result};
use crate::lower::hooks::Hooks;
use crate::lower::namespaces::Isolation;
use crate::net_devices::NetDevices;
use crate::record::{Inherited, Record};
use crate::state_directory::StateDirectory;
use crate::{CreateOptions, Runtime, lower, notify, process_io, state_directory, stdio};

/// A bundle that has been read and checked.
pub(crate) struct Prepared {
    pub files: Files,
    pub sandbox: Sandbox,
    pub hooks: Hooks,
    pub net_devices: Option<NetDevices>,
    /// The user to whom the cgroup is delegated, if any.
    pub delegate: Option<u32>,
    /// The lock from [`Runtime::mount_to_cover`].
    pub root_lock: Option<File>,
}

/// What `exec` and `checkpoint` will need besides the record.
pub(crate) struct Files {
    config: Vec<u8>,
    filter: Option<Vec<u8>>,
}

impl Files {
    pub(crate) fn store(&self, directory: &StateDirectory) -> Result<()> {
        directory.write(state_directory::CONFIG, &self.config)?;
        (self.filter.as_ref()).map_or(Ok(()), |filter| {
            directory.write(state_directory::FILTER, filter)
        })
    }
}

impl Runtime<'_> {
    pub(crate) fn prepare(&self, options: &CreateOptions) -> Result<(Record, Prepared)> {
        state_directory::check_free(&self.root, &options.id)?;
        let bundle = std::path::absolute(&options.bundle).on("find the bundle", &options.bundle)?;
        let bundle: PathBuf = bundle.components().collect();
        let path = options
            .config
            .clone()
            .unwrap_or_else(|| bundle.join(state_directory::CONFIG));
        let json = config::read(&path)?;
        let mut config: Config<'_> = config::parse(&json, &path, self.warn)?;
        let linux = config.linux.take().unwrap_or_default();
        lower::refuse_unsupported(&config, &linux)?;
        let rootfs = rootfs(&bundle, &config)?;
        if let Some(path) = [&bundle, &rootfs]
            .iter()
            .find(|path| path.to_str().is_none())
        {
            let problem = "the state is JSON, which cannot hold this path; rename it to UTF-8";
            return Err(Error::field(Printable(path), problem));
        }
        let isolation = Isolation::of(&linux)?;
        let request = lower::cgroup::request(&options.id, options.cgroup_manager, &config, &linux)?;
        let host = Host::detect()?;
        let cgroup = match &request {
            Some(request) => Cgroup::plan_on(&host, request)?,
            None => Cgroup::none(&host),
        };
        let checks_memory_updates =
            (request.as_ref()).is_some_and(|request| request.limits.memory.check_before_update);

        let context = lower::Context {
            bundle: &bundle,
            rootfs: &rootfs,
            isolation: &isolation,
            cgroup: &cgroup,
            host: &host,
            no_pivot: options.no_pivot,
            warn: self.warn,
        };
        let mut sandbox = lower::container(&config, &linux, &context)?;
        let (filter, agent) = lower::seccomp::lower(&linux, config.process.as_ref(), self.warn)?;
        let (filter_flags, stored_filter) = (filter.as_ref())
            .map(|filter| (filter.flags, filter.program.to_bytes()))
            .unzip();
        sandbox.seccomp = filter.map(lower::seccomp::stages).unwrap_or_default();
        sandbox.process.new_keyring = !options.no_new_keyring;
        if let Some(request) = request.filter(|_| !cgroup.is_empty()) {
            sandbox.cgroup = sandbox::Cgroup::Planned(cgroup.clone().into(), request);
        }
        let notifies = notify::managers_address().is_some();
        if notifies {
            let root = std::path::absolute(&self.root).on("find", &self.root)?;
            notify::offer(&mut sandbox, &root.join(&options.id));
        }
        let net_devices = NetDevices::of(&linux, &isolation)?;
        let activated = process_io::pass_on_socket_activation(&mut sandbox);
        options.io.prepare(&mut sandbox, activated)?;

        let (hooks, delegate) = (
            lower::hooks::lower(&config.hooks, &bundle)?,
            lower::cgroup::delegate(&config, &isolation),
        );
        let (covered_mount, root_lock) = (!isolation.has(Kinds::CLONE_NEWNS))
            .then(|| self.mount_to_cover(&rootfs))
            .transpose()?
            .unzip();
        let process = config.process.as_ref();
        let record = Record {
            created: humantime::format_rfc3339_nanos(SystemTime::now()).to_string(),
            cgroup,
            has_process: process.is_some(),
            namespaces: isolation.own.bits(),
            is_pid_one: isolation.namespaces.create.contains(Kinds::CLONE_NEWPID),
            covered_mount,
            checks_memory_updates,
            notifies,
            pipes: Some(stdio::pipes()),
            inherited: Inherited {
                filter_flags,
                agent,
                selinux_label: process.and_then(|process| process.selinux_label.clone()),
                apparmor_profile: process.and_then(|process| process.apparmor_profile.clone()),
                personality: sandbox.process.tuning.personality,
                memory_policy: (sandbox.process.tuning.memory_policy.clone())
                    .map(|policy| (policy.mode, policy.nodes)),
                new_keyring: sandbox.process.new_keyring,
            },
            annotations: config.annotations.unwrap_or_default(),
            hooks: config.hooks,
            bundle,
            rootfs,
        };
        record.adjust_groups(&mut sandbox);
        raise_descriptor_limit(&mut sandbox)?;
        let prepared = Prepared {
            files: Files {
                config: json,
                filter: stored_filter,
            },
            sandbox,
            hooks,
            net_devices,
            delegate,
            root_lock,
        };
        Ok((record, prepared))
    }
}

/// Raises our own limit on descriptors for a container with many mounts. With other ids or an id
/// mapping, all bind sources are open at once. The container's process still gets the limit that it
/// would have had.
fn raise_descriptor_limit(sandbox: &mut Sandbox) -> Result<()> {
    // Well within the usual limit of 1,024 descriptors.
    const FEW: usize = 256;
    if sandbox.filesystem.len() <= FEW {
        return Ok(());
    }
    let (resource, limits) = (Resource::Nofile, &mut sandbox.process.tuning.limits);
    let callers = getrlimit(resource);
    if !limits.iter().any(|limit| limit.resource == resource) {
        limits.push(ResourceLimit {
            resource,
            soft: callers.current.unwrap_or(u64::MAX),
            hard: callers.maximum.unwrap_or(u64::MAX),
        });
    }
    let current = callers.maximum;
    setrlimit(resource, Rlimit { current, ..callers }).to("raise the limit on descriptors")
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
