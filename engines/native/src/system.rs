//! The system's part of the default sandbox: programs, `/sys`, `/proc`, `/dev` and temporary space.

use std::fs::FileType;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::{Path, PathBuf};

use orka_host::FileError;
use orka_host::host_path::{self, Resolved};
use orka_policy::{Caller, Job};
use orka_runtime::devices;
use orka_runtime::sandbox::{Action, Bind, Filesystem};

use super::layout::Layout;
use crate::Error;

pub(crate) const PROGRAM_DIRECTORIES: [&str; 10] = [
    "/usr",
    "/opt",
    "/nix/store",
    "/gnu/store",
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/libx32",
];

/// The description of the processors and the memory. Nothing in it identifies the machine.
const HARDWARE: [&str; 2] = ["/sys/devices/system", "/sys/kernel/mm/transparent_hugepage"];

/// Returns the real paths of the program directories.
pub(super) fn add_to(
    layout: &mut Layout,
    job: &Job,
    caller: &Caller,
) -> Result<Vec<PathBuf>, Error> {
    for temporary in ["/tmp", "/var/tmp", "/dev/shm"] {
        layout.add(temporary, Action::Scratch { mode: 0o1777 });
    }
    layout.add("/run", Action::Scratch { mode: 0o755 });
    if !layout.root_is_ours() {
        layout.add("/dev", Action::Scratch { mode: 0o755 });
    }
    add_kernel_files(layout, job, caller)?;

    let mut programs = Vec::new();
    for path in PROGRAM_DIRECTORIES.map(Path::new) {
        programs.extend(find(path)?);
    }
    let directories = programs
        .iter()
        .map(|directory| directory.real.clone())
        .collect();
    layout.show_all(programs);
    add_hardware(layout, caller);
    Ok(directories)
}

/// `/proc`, and what is in `/dev`.
pub(super) fn add_kernel_files(
    layout: &mut Layout,
    job: &Job,
    caller: &Caller,
) -> Result<(), Error> {
    layout.add("/proc", Action::Mount(Filesystem::proc()));
    for (path, rule) in proc_rules(job, caller)? {
        layout.add(
            path,
            match rule {
                ProcRule::Hidden => Action::EmptyFile,
                ProcRule::ReadOnly => Action::Rebind { read_only: true },
            },
        );
    }
    let streams = [
        rustix::stdio::stdin(),
        rustix::stdio::stdout(),
        rustix::stdio::stderr(),
    ];
    for device in devices::populate(
        Path::new("/dev"),
        streams.into_iter().find_map(devices::terminal_of),
        false,
    ) {
        layout.add(device.dest, device.action);
    }
    Ok(())
}

pub(super) fn add_devices(layout: &mut Layout, job: &Job, caller: &Caller) -> Result<(), Error> {
    for path in &job.devices {
        let device = caller.find(path)?;
        let kind = device.real.metadata().map(|found| found.file_type());
        let is_directory_of_them = |kind: FileType| {
            kind.is_dir()
                && device
                    .real
                    .parent()
                    .is_some_and(|parent| parent.starts_with("/dev"))
        };
        if !kind.is_ok_and(|kind| {
            kind.is_char_device() || kind.is_block_device() || is_directory_of_them(kind)
        }) {
            return Err(Error::NotADevice(path.clone()));
        }
        layout.add(
            device.real.clone(),
            Action::Bind(Bind::device(device.real, false)),
        );
        layout.add_links(&device.links);
    }
    Ok(())
}

/// Whether covering `path` would take programs or libraries away.
pub(super) fn is_program_directory(path: &Path) -> bool {
    let names = [
        "bin", "sbin", "lib", "lib64", "libexec", "share", "local", "games",
    ];
    PROGRAM_DIRECTORIES
        .iter()
        .any(|directory| path == Path::new(directory))
        || names.iter().any(|name| path.ends_with(name))
}

fn add_hardware(layout: &mut Layout, caller: &Caller) {
    for directory in HARDWARE {
        layout.add(
            directory,
            Action::Bind(Bind {
                optional: true,
                ..Bind::of(directory, false)
            }),
        );
    }
    // These give root addresses in the kernel's memory.
    let processors = (caller.uid == 0)
        .then(|| std::fs::read_dir("/sys/devices/system/cpu").ok())
        .flatten();
    let notes = processors
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path().join("crash_notes"));
    notes
        .filter(|path| path.exists())
        .for_each(|path| _ = layout.add(path, Action::EmptyFile));
}

pub(super) fn find(path: &Path) -> Result<Option<Resolved>, Error> {
    Ok(host_path::if_reachable(path, host_path::resolve(path))?)
}

/// How an entry of `/proc` is protected.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProcRule {
    Hidden,
    ReadOnly,
}

/// The entries of `/proc` that a job must not read, or must not write to.
pub fn proc_rules(job: &Job, caller: &Caller) -> Result<Vec<(PathBuf, ProcRule)>, FileError> {
    // It names the caller's keys, whatever the namespace. But with any mount on /proc, the kernel
    // gives a nested sandbox no procfs of its own.
    let mut rules =
        Vec::from_iter((!job.allow_nested).then(|| ("/proc/keys".into(), ProcRule::Hidden)));
    if caller.uid != 0 && caller.gid != 0 {
        return Ok(rules);
    }
    // Root owns the kernel's files. With no capability at all it could still set `core_pattern`,
    // read kernel addresses, or change a file's mode for the whole machine.
    let mut add_all = || {
        for entry in std::fs::read_dir("/proc")? {
            let entry = entry?;
            if entry.file_name().as_bytes()[0].is_ascii_digit() {
                continue;
            }
            let metadata = entry.metadata()?;
            if metadata.is_file() && metadata.permissions().mode() & 0o004 == 0 {
                rules.push((entry.path(), ProcRule::Hidden));
            } else if !metadata.is_symlink() {
                rules.push((entry.path(), ProcRule::ReadOnly));
            }
        }
        Ok(())
    };
    add_all().map_err(FileError::of("list", "/proc"))?;
    Ok(rules)
}
