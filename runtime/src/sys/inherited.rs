//! The descriptors that a [`Sandbox`](crate::Sandbox) may name by number.
//!
//! A bare number could be a descriptor that other code in this process owns, so it is accepted only
//! if this module owns it. That is so in two cases:
//!
//! - The program has handed it over with [`add_inherited`].
//! - The program was started through [`orka_host::entry_point!`], and has promised there that all
//!   that it opens is close-on-exec. Any descriptor without that flag then came from its parent.
//!
//! The three standard streams can always be borrowed. Any other number gives `EBADF`.

use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, IntoRawFd, OwnedFd, RawFd};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Mutex, PoisonError};

use orka_host::program::has_own_entry_point;
use rustix::fs::{Dir, Mode, OFlags};
use rustix::io::{Errno, FdFlags, Result};

use super::check;

// Borrowing takes no lock, because it also happens in the forked child of a threaded program.
/// Which numbers have come through [`add_inherited`].
static ADDED: [AtomicBool; 1024] = [const { AtomicBool::new(false) }; _];
/// How many calls of [`with_inherited`] are in progress.
static BORROWERS: AtomicUsize = AtomicUsize::new(0);
/// Keeps two threads from taking the same descriptor.
static TAKING: Mutex<()> = Mutex::new(());

fn added(number: RawFd) -> Option<&'static AtomicBool> {
    ADDED.get(usize::try_from(number).ok()?)
}

fn may_be_ours(number: RawFd) -> bool {
    has_own_entry_point() || added(number).is_some_and(|added| added.load(SeqCst))
}

/// Whether the program lets a sandbox name `number`. It does not check that it is open.
pub(crate) fn may_be_named(number: RawFd) -> bool {
    (0..3).contains(&number) || may_be_ours(number)
}

fn check_survives_exec(number: RawFd) -> Result<()> {
    // SAFETY: F_GETFD reads no memory and is harmless on any number.
    let flags = check(unsafe { libc::fcntl(number, libc::F_GETFD) })?;
    if flags & libc::FD_CLOEXEC == 0 {
        Ok(())
    } else {
        Err(Errno::BADF)
    }
}

/// Gives up `descriptor`, and returns the number by which a [`Sandbox`](crate::Sandbox) can name it.
///
/// It is no longer close-on-exec, and stays open until [`take_inherited`] takes it back. A
/// descriptor whose number is 1024 or more is closed, and the error is `EMFILE`.
pub fn add_inherited(descriptor: OwnedFd) -> Result<RawFd> {
    let added = added(descriptor.as_raw_fd()).ok_or(Errno::MFILE)?;
    let _taking = TAKING.lock().unwrap_or_else(PoisonError::into_inner);
    rustix::io::fcntl_setfd(&descriptor, FdFlags::empty())?;
    added.store(true, SeqCst);
    Ok(descriptor.into_raw_fd())
}

/// Lends the inherited descriptor `number` to `borrow`.
pub(crate) fn with_inherited<T>(
    number: RawFd,
    borrow: impl FnOnce(BorrowedFd<'_>) -> T,
) -> Result<T> {
    BORROWERS.fetch_add(1, SeqCst);
    let checked = if may_be_named(number) {
        check_survives_exec(number)
    } else {
        Err(Errno::BADF)
    };
    // SAFETY: it is open, and is a standard stream or this module's. `take_inherited` gives it to
    // nobody who could close it until the count of borrowers, raised before the check, is zero.
    let result = checked.map(|()| borrow(unsafe { BorrowedFd::borrow_raw(number) }));
    BORROWERS.fetch_sub(1, SeqCst);
    result
}

/// Whether `number` is open, and is a descriptor that a [`Sandbox`](crate::Sandbox) can name.
pub fn is_inherited(number: RawFd) -> bool {
    with_inherited(number, |_| ()).is_ok()
}

/// Takes ownership of an inherited descriptor, which becomes close-on-exec.
///
/// This succeeds once for each descriptor, and only for one that came through [`add_inherited`], or
/// from the parent of a program that uses [`orka_host::entry_point!`]. Others give `EBADF`.
pub fn take_inherited(number: RawFd) -> Result<OwnedFd> {
    let _taking = TAKING.lock().unwrap_or_else(PoisonError::into_inner);
    if !may_be_ours(number) {
        return Err(Errno::BADF);
    }
    check_survives_exec(number)?;
    // SAFETY: F_SETFD takes an integer, and the descriptor is this module's.
    check(unsafe { libc::fcntl(number, libc::F_SETFD, libc::FD_CLOEXEC) })?;
    if let Some(added) = added(number) {
        added.store(false, SeqCst);
    }
    // From here on new borrowers are refused, and earlier ones need only a few system calls.
    while BORROWERS.load(SeqCst) != 0 {
        std::thread::yield_now();
    }
    // SAFETY: it was this module's, nobody borrows it, and it can no longer be borrowed or taken.
    Ok(unsafe { OwnedFd::from_raw_fd(number) })
}

/// Closes the inherited descriptors above 2.
pub(crate) fn close_inherited() -> Result<()> {
    let flags = OFlags::DIRECTORY | OFlags::CLOEXEC;
    for entry in Dir::new(rustix::fs::open(c"/proc/self/fd", flags, Mode::empty())?)? {
        if let Ok(Ok(number @ 3..)) = entry?.file_name().to_str().map(str::parse) {
            drop(take_inherited(number));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_descriptor_that_was_handed_over_can_be_named() {
        // Neither end is close-on-exec, as may happen in a program that uses this library.
        let (kept, given) = rustix::pipe::pipe().unwrap();
        let given = add_inherited(given).unwrap();
        assert_eq!(with_inherited(kept.as_raw_fd(), |_| ()), Err(Errno::BADF));
        assert_eq!(with_inherited(given, |_| ()), Ok(()));
        for number in [-1, 1, kept.as_raw_fd()] {
            assert_eq!(take_inherited(number).err(), Some(Errno::BADF));
        }

        let taken = take_inherited(given).unwrap();
        assert_eq!(take_inherited(given).err(), Some(Errno::BADF));
        assert_eq!(with_inherited(given, |_| ()), Err(Errno::BADF));
        close_inherited().unwrap();
        assert_eq!(rustix::io::write(&taken, b"x"), Ok(1));
        assert_eq!(rustix::io::read(&kept, &mut [0u8; 1]), Ok(1));
    }
}
