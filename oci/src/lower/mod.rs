//! Translates ("lowers") a bundle's configuration to a [`Sandbox`]. Nothing here changes the
//! machine.
//!
//! Each submodule handles one part of `config.json`. For example, the mount `{"destination":
//! "/data", "source": "d", "options": ["rbind", "ro"]}` becomes an [`Operation`] that binds the
//! bundle's `d` at `/data`, read-only.

mod capabilities;
pub(crate) mod cgroup;
mod devices;
pub(crate) mod hooks;
mod inline_ids;
pub(crate) mod mount_options;
mod mounts;
pub(crate) mod namespaces;
pub(crate) mod process;
pub(crate) mod resources;
pub(crate) mod seccomp;
mod sysctl;
pub(crate) mod tuning;

use std::path::Path;

use orka_runtime::Sandbox;
use orka_runtime::cgroup::{Cgroup, Host};
use orka_runtime::sandbox::{Action, Attributes, Entry, Kinds, Operation, Root, RootDirectory};

use crate::config::{Config, Linux, given, items};
use crate::error::{Error, Result};
use crate::{Warn, annotations};
use namespaces::Isolation;

/// For each read-only path the kernel looks through all earlier mounts, so the time grows with the
/// square of their number.
const MOST_READ_ONLY_PATHS: usize = 4000;

/// What the translation needs to know besides the configuration.
pub(crate) struct Context<'a> {
    pub bundle: &'a Path,
    pub rootfs: &'a Path,
    pub isolation: &'a Isolation,
    pub cgroup: &'a Cgroup,
    pub host: &'a Host,
    pub no_pivot: bool,
    pub warn: Warn<'a>,
}

pub(crate) fn refuse_unsupported(config: &Config<'_>, linux: &Linux<'_>) -> Result<()> {
    if config.minor_version().is_none() {
        let problem = format_args!(
            "{:?} is not supported; give a version from 1.0.0 on",
            config.oci_version
        );
        return Err(Error::field("ociVersion", problem));
    }
    if (config.annotations.as_ref()).is_some_and(|annotations| annotations.contains_key("")) {
        return Err(Error::field(
            "annotations",
            "a key is empty; give it a name",
        ));
    }
    let unsupported = [
        ("vm", config.vm.is_some()),
        ("linux.intelRdt", linux.intel_rdt.is_some()),
    ];
    let annotations =
        annotations::UNSUPPORTED.map(|name| (name, config.annotation(name).is_some()));
    match unsupported
        .iter()
        .chain(&annotations)
        .find(|(_, is_set)| *is_set)
    {
        Some((name, _)) => Err(Error::field(
            name,
            "this runtime does not support it; remove it",
        )),
        None => Ok(()),
    }
}

/// The sandbox for a new container. The caller adds the cgroup, the seccomp filter, the hooks and
/// the supervision.
pub(crate) fn container(
    config: &Config<'_>,
    linux: &Linux<'_>,
    context: &Context<'_>,
) -> Result<Sandbox> {
    let isolation = context.isolation;
    let mut sandbox = match &config.process {
        Some(process) => {
            isolation.check_user(&process.user)?;
            process::lower(process, isolation.has(Kinds::CLONE_NEWUSER), context.warn)?
        }
        None => process::placeholder(),
    };
    sandbox.namespaces = isolation.namespaces.clone();
    for (field, name, slot) in [
        ("hostname", &config.hostname, &mut sandbox.hostname),
        ("domainname", &config.domainname, &mut sandbox.domainname),
    ] {
        *slot = given(name).map(Into::into);
        if slot.is_some() && !isolation.has(Kinds::CLONE_NEWUTS) {
            return Err(Error::field(
                field,
                "it would rename the host; add a uts namespace",
            ));
        }
    }
    for (path, value) in sysctl::lower(linux, isolation)? {
        if path != "kernel/domainname" {
            sandbox.sysctls.push((path, value));
        } else if given(&config.domainname).is_some_and(|name| name != value) {
            let problem = "it contradicts domainname; remove one of them";
            return Err(Error::field("linux.sysctl.kernel.domainname", problem));
        } else {
            // Only the host's root may write the file, but there is a system call for it.
            sandbox.domainname = Some(value.into());
        }
    }
    sandbox.process.tuning.personality = tuning::personality(linux)?;
    sandbox.process.tuning.memory_policy = tuning::memory_policy(linux)?;
    sandbox.file_label = given(&linux.mount_label).map(Into::into);
    if sandbox.file_label.is_some() && !process::has_selinux() {
        (context.warn)("linux.mountLabel: SELinux is off, so files have no labels");
        sandbox.file_label = None;
    }

    let mut mounts = mounts::lower(
        items(&config.mounts),
        sandbox.file_label.as_deref(),
        context,
    )?;
    mounts
        .operations
        .extend(devices::lower(linux, mounts.has_hosts_dev)?);
    let workdirs = sandbox.process.workdir.candidates.iter();
    mounts
        .operations
        .extend(workdirs.map(|path| Operation::new(path, Action::Directory { mode: 0o755 })));
    sandbox.filesystem = mounts.operations;

    if items(&linux.readonly_paths).len() > MOST_READ_ONLY_PATHS {
        return Err(Error::field(
            "linux.readonlyPaths",
            format_args!("give at most {MOST_READ_ONLY_PATHS}, or name their directories"),
        ));
    }
    let mut last_operations = mounts.last_operations;
    if config.root.readonly() == Some(true) {
        last_operations.push(Operation::new(
            "/",
            Action::Restrict(Attributes::MOUNT_ATTR_RDONLY),
        ));
    }
    for (field, paths, action) in [
        (
            "linux.readonlyPaths",
            &linux.readonly_paths,
            Action::ReadOnly,
        ),
        ("linux.maskedPaths", &linux.masked_paths, Action::MaskedPath),
    ] {
        for path in items(paths) {
            last_operations.push(Operation::new(
                absolute(field, path.as_ref())?,
                action.clone(),
            ));
        }
    }
    sandbox.root = Root::Directory(RootDirectory {
        path: context.rootfs.to_owned(),
        last_operations,
        propagation: given(&linux.rootfs_propagation)
            .map(mount_options::root_propagation)
            .transpose()?,
        entry: match (isolation.has(Kinds::CLONE_NEWNS), context.no_pivot) {
            (false, _) => Entry::Chroot,
            (true, true) => Entry::Cover,
            (true, false) => Entry::Pivot,
        },
    });
    Ok(sandbox)
}

fn absolute(field: impl std::fmt::Display, path: &Path) -> Result<&Path> {
    if path.is_absolute() {
        Ok(path)
    } else {
        Err(Error::field(
            field,
            format_args!("{path:?} is not an absolute path"),
        ))
    }
}
