//! Descriptors known only by number.

use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};

use rustix::fs::{Dir, Mode, OFlags};
use rustix::io::{Errno, FdFlags, Result};

use super::check;

/// Borrows a descriptor that this program inherited.
///
/// Everything Rust opens is close-on-exec, so a descriptor without that flag has no owner in this
/// program. Any other number gives `EBADF`: a user cannot name one of ours by accident.
pub fn inherited(number: RawFd) -> Result<BorrowedFd<'static>> {
    // SAFETY: F_GETFD reads no memory and is harmless on any number.
    let flags = check(unsafe { libc::fcntl(number, libc::F_GETFD) })?;
    if FdFlags::from_bits_retain(flags as u32).contains(FdFlags::CLOEXEC) {
        return Err(Errno::BADF);
    }
    // SAFETY: the descriptor is open and unowned; only the functions below end its
    // life, and their callers are done with inherited descriptors by then.
    Ok(unsafe { BorrowedFd::borrow_raw(number) })
}

/// Takes over a descriptor that this program inherited, which it then no longer passes on.
pub fn take_inherited(number: RawFd) -> Result<OwnedFd> {
    rustix::io::fcntl_setfd(inherited(number)?, FdFlags::CLOEXEC)?;
    // SAFETY: `inherited` has shown that it has no owner, and with that flag it cannot get a second.
    Ok(unsafe { OwnedFd::from_raw_fd(number) })
}

/// Closes the inherited descriptors above 2.
pub fn close_inherited() -> Result<()> {
    let flags = OFlags::DIRECTORY | OFlags::CLOEXEC;
    for entry in Dir::new(rustix::fs::open(c"/proc/self/fd", flags, Mode::empty())?)? {
        if let Ok(Ok(number @ 3..)) = entry?.file_name().to_str().map(str::parse) {
            drop(take_inherited(number));
        }
    }
    Ok(())
}

/// Only for a cloned child, which never returns to the code that owns these descriptors.
pub fn close_span(first: u32, last: u32) -> Result<()> {
    // SAFETY: takes integers only. Any owners of these descriptors live in stack frames that the
    // child never unwinds, so none is used or closed again.
    check(unsafe { libc::syscall(libc::SYS_close_range, first, last, 0) }).map(drop)
}

/// Closes every descriptor above 2 that is not in `keep`, as [`close_span`] does.
pub fn close_all_except(mut keep: Vec<RawFd>) -> Result<()> {
    keep.sort_unstable();
    let mut first: u32 = 3;
    for end in keep.into_iter().map(|kept| kept as u32).chain([u32::MAX]) {
        if end > first {
            close_span(first, end - 1)?;
        }
        first = first.max(end.saturating_add(1));
    }
    Ok(())
}

/// Keeps every descriptor above 2 from the next program.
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
pub fn continue_on_input(socket: BorrowedFd<'_>, enabled: bool) -> Result<()> {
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
pub fn replace(target: BorrowedFd<'_>, source: BorrowedFd<'_>) -> Result<()> {
    // SAFETY: the number stays open throughout, so its owner still has a descriptor to close.
    check(unsafe { libc::dup3(source.as_raw_fd(), target.as_raw_fd(), libc::O_CLOEXEC) }).map(drop)
}

/// The mount namespace of the process behind `pidfd`. Linux 6.11 added this.
pub fn mount_namespace_of(pidfd: BorrowedFd<'_>) -> Result<OwnedFd> {
    // SAFETY: the kernel's `pidfd_ioctl` insists on no argument, and opens the namespace.
    unsafe { ask_for_descriptor(pidfd, libc::PIDFD_GET_MNT_NAMESPACE) }
}

/// The user namespace that owns `namespace`.
pub fn owner_of_namespace(namespace: BorrowedFd<'_>) -> Result<OwnedFd> {
    // SAFETY: ioctl_nsfs(2) gives it no argument, and a new descriptor as its result.
    unsafe { ask_for_descriptor(namespace, libc::NS_GET_USERNS) }
}

/// # Safety
/// `request` must take no argument, and return a new descriptor.
unsafe fn ask_for_descriptor(file: BorrowedFd<'_>, request: libc::Ioctl) -> Result<OwnedFd> {
    // SAFETY: the call touches no memory, and nobody else owns what it returns.
    unsafe { check(libc::ioctl(file.as_raw_fd(), request, 0)).map(|new| OwnedFd::from_raw_fd(new)) }
}
