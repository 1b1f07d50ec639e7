//! Closing and replacing descriptors by number, and asking one descriptor for another.

use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};

use rustix::io::{Errno, Result};

use super::check;

/// Closes the descriptors from `first` to `last`.
///
/// # Safety
/// Their owners and borrowers must never use or drop them again.
pub(crate) unsafe fn close_range(first: u32, last: u32) -> Result<()> {
    // SAFETY: the call takes integers only, and the caller vouches for the descriptors.
    check(unsafe { libc::syscall(libc::SYS_close_range, first, last, 0) }).map(drop)
}

/// Closes every descriptor above 2 that is not in `keep`.
///
/// # Safety
/// No other descriptor that is open now may be used or dropped again. In practice only a forked
/// child can promise that, since it never returns to the code that owns them.
pub unsafe fn close_all_except(mut keep: Vec<RawFd>) -> Result<()> {
    keep.sort_unstable();
    let kept = keep.into_iter().filter_map(|kept| u32::try_from(kept).ok());
    let mut first: u32 = 3;
    for end in kept.chain([u32::MAX]) {
        if end > first {
            // SAFETY: the range lies between two kept numbers, and the caller has given up those.
            unsafe { close_range(first, end - 1) }?;
        }
        first = first.max(end.saturating_add(1));
    }
    Ok(())
}

/// Marks every descriptor above 2 as close-on-exec. All stay open and usable in this process.
pub fn close_all_on_exec() -> Result<()> {
    // SAFETY: takes integers only, and with this flag closes nothing.
    check(unsafe {
        libc::syscall(
            libc::SYS_close_range,
            3,
            u32::MAX,
            libc::CLOSE_RANGE_CLOEXEC,
        )
    })
    .map(drop)
}

/// While `enabled`, has the kernel continue this process when `socket` gets input or hangs up.
pub(crate) fn continue_on_input(socket: BorrowedFd<'_>, enabled: bool) -> Result<()> {
    const F_SETSIG: i32 = 10;
    for (command, value) in [
        (F_SETSIG, libc::SIGCONT),
        (libc::F_SETOWN, std::process::id() as i32),
        (libc::F_SETFL, if enabled { libc::O_ASYNC } else { 0 }),
    ] {
        // SAFETY: these three commands take an integer, not a pointer.
        check(unsafe { libc::fcntl(socket.as_raw_fd(), command, value) })?;
    }
    Ok(())
}

/// Makes `target`, which stays close-on-exec, refer to what `source` does.
///
/// # Safety
/// The caller must own `target`, and all its borrowers must expect the change.
pub(crate) unsafe fn replace(target: BorrowedFd<'_>, source: BorrowedFd<'_>) -> Result<()> {
    // SAFETY: the number stays open throughout, so its owner still has a descriptor to close.
    check(unsafe { libc::dup3(source.as_raw_fd(), target.as_raw_fd(), libc::O_CLOEXEC) }).map(drop)
}

/// The mount namespace of the process behind `pidfd`. Linux 6.11 added this.
///
/// # Safety
/// `pidfd` must be a pidfd. Another file could answer the request with any number.
pub(crate) unsafe fn mount_namespace_of(pidfd: BorrowedFd<'_>) -> Result<OwnedFd> {
    // SAFETY: the kernel's `pidfd_ioctl` insists on no argument, and opens the namespace.
    unsafe { ask_for_descriptor(pidfd, libc::PIDFD_GET_MNT_NAMESPACE) }
}

/// The user namespace that owns `namespace`.
pub(crate) fn owner_of_namespace(namespace: BorrowedFd<'_>) -> Result<OwnedFd> {
    if rustix::fs::fstatfs(namespace)?.f_type != libc::NSFS_MAGIC {
        return Err(Errno::NOTTY);
    }
    // SAFETY: the file is a namespace, for which ioctl_nsfs(2) gives this request no
    // argument, and a new descriptor as its result.
    unsafe { ask_for_descriptor(namespace, libc::NS_GET_USERNS) }
}

/// # Safety
/// `request` must take no argument, and return a new descriptor.
unsafe fn ask_for_descriptor(file: BorrowedFd<'_>, request: libc::Ioctl) -> Result<OwnedFd> {
    // SAFETY: the call touches no memory, and nobody else owns what it returns.
    unsafe { check(libc::ioctl(file.as_raw_fd(), request, 0)).map(|new| OwnedFd::from_raw_fd(new)) }
}
