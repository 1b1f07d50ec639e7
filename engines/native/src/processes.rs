//! What procfs tells about a sandbox's processes.

use std::ffi::CString;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::fd::{AsFd, OwnedFd};

use orka_host::descriptor::are_same_file;
use rustix::fs::{self, AtFlags, Dir, Mode, OFlags, Stat};

/// Whether `/proc` is of our PID namespace. In that of another, an id would name some other process.
pub(crate) fn is_procfs_ours() -> bool {
    std::fs::read_link("/proc/self")
        .is_ok_and(|own| own.as_os_str() == std::process::id().to_string().as_str())
}

/// The names in `directory` that are numbers: processes, threads or descriptors.
fn numbered(parent: impl AsFd, directory: &str) -> Option<(OwnedFd, Vec<CString>)> {
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
    let handle = fs::openat(parent, directory, flags, Mode::empty()).ok()?;
    let names = Dir::read_from(&handle)
        .ok()?
        .map_while(Result::ok)
        .map(|entry| entry.file_name().to_owned());
    let names = names
        .filter(|name| name.to_bytes().first().is_some_and(u8::is_ascii_digit))
        .collect();
    Some((handle, names))
}

fn all_in(procfs: &OwnedFd) -> impl Iterator<Item = String> {
    let (_, names) = numbered(procfs, ".").unzip();
    names
        .into_iter()
        .flatten()
        .filter_map(|name| name.into_string().ok())
}

/// Whether the process whose directory is `process` has `file` open, with at least the access `wanted`.
pub(crate) fn has_open(procfs: impl AsFd, process: &str, file: &Stat, wanted: Mode) -> bool {
    numbered(procfs, &format!("{process}/fd")).is_some_and(|(directory, names)| {
        names.iter().any(|name| {
            let status = |flags| fs::statat(&directory, name, flags);
            are_same_file(status(AtFlags::empty()), Ok(*file))
                // The mode of the link says how the file was opened.
                && status(AtFlags::SYMLINK_NOFOLLOW).is_ok_and(|link| Mode::from_raw_mode(link.st_mode).contains(wanted))
        })
    })
}

/// As [`has_open`], for any process in `procfs`.
pub(crate) fn any_has_open(procfs: &OwnedFd, file: &Stat, wanted: Mode) -> bool {
    all_in(procfs).any(|process| has_open(procfs, &process, file, wanted))
}

/// A number that changes when a process in `procfs` starts, ends or uses the processor.
pub(crate) fn activity(procfs: &OwnedFd) -> u64 {
    let (mut digest, mut text) = (DefaultHasher::new(), [0; 512]);
    for process in all_in(procfs) {
        let file = fs::openat(
            procfs,
            format!("{process}/stat"),
            OFlags::RDONLY | OFlags::CLOEXEC,
            Mode::empty(),
        );
        let length = file.and_then(|file| rustix::io::read(file, &mut text));
        text[..length.unwrap_or(0)].hash(&mut digest);
    }
    digest.finish()
}
