//! Letting a container's user reopen its standard streams, as `echo >/dev/stdout` does.
//!
//! Opening `/proc/self/fd/1` is checked against the file's mode like any other path, and the
//! streams usually belong to root.

use std::os::fd::BorrowedFd;

use orka_runtime::sandbox::IdRange;
use rustix::fs::{FileType, FsWord, Mode, OFlags, Stat, Uid};

use crate::lower::namespaces::outside;

fn streams() -> [BorrowedFd<'static>; 3] {
    [
        rustix::stdio::stdin(),
        rustix::stdio::stdout(),
        rustix::stdio::stderr(),
    ]
}

/// The inode of each standard stream that is a pipe without a name.
pub(crate) fn pipes() -> [Option<u64>; 3] {
    streams().map(|stream| {
        Some(
            is_pipe(stream)
                .then(|| rustix::fs::fstat(stream))?
                .ok()?
                .st_ino,
        )
    })
}

fn is_pipe(stream: BorrowedFd<'_>) -> bool {
    const PIPEFS_MAGIC: FsWord = 0x5049_5045;
    rustix::fs::fstatfs(stream).is_ok_and(|filesystem| filesystem.f_type == PIPEFS_MAGIC)
}

/// `uid` is the user's id in the user namespace of the process `mapped_by`, or else in ours.
///
/// Failures are ignored: the process can still use a stream that it cannot reopen.
pub(crate) fn make_reopenable(uid: u32, mapped_by: Option<i32>) {
    for stream in streams() {
        let Ok(status) = rustix::fs::fstat(stream) else {
            continue;
        };
        match FileType::from_raw_mode(status.st_mode) {
            // This exposes nothing, since only a process that holds such a pipe can reach it.
            FileType::Fifo if is_pipe(stream) => {
                let _ = rustix::fs::fchmod(stream, Mode::from_raw_mode(0o666));
            }
            FileType::Fifo | FileType::RegularFile if may_change_hands(stream, &status) => {
                let owner = mapped_by.map_or(Some(uid), |pid| outside(&uid_map(pid), uid));
                if let Some(owner) = owner.filter(|&owner| owner != status.st_uid) {
                    let _ = rustix::fs::fchown(stream, Some(Uid::from_raw(owner)), None);
                }
            }
            _ => {}
        }
    }
}

/// Only a file of the caller's own is given away, and only if its mode is in the way. One that is
/// open just for reading stays, because its new owner could write to it.
fn may_change_hands(stream: BorrowedFd<'_>, status: &Stat) -> bool {
    let is_input = || {
        rustix::fs::fcntl_getfl(stream)
            .map_or(true, |flags| flags & OFlags::RWMODE == OFlags::RDONLY)
    };
    status.st_uid == rustix::process::geteuid().as_raw()
        && !Mode::from_raw_mode(status.st_mode).contains(Mode::ROTH | Mode::WOTH)
        && (FileType::from_raw_mode(status.st_mode) == FileType::Fifo || !is_input())
}

fn uid_map(pid: i32) -> Vec<IdRange> {
    let text = std::fs::read_to_string(format!("/proc/{pid}/uid_map")).unwrap_or_default();
    let range = |line: &str| {
        let mut numbers = line.split_whitespace().map(|number| number.parse().ok());
        Some(IdRange {
            inside: numbers.next()??,
            outside: numbers.next()??,
            count: numbers.next()??,
        })
    };
    text.lines().filter_map(range).collect()
}
