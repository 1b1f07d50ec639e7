//! Signals by number, real-time ones included, which nix's `Signal` cannot name.

use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::time::Duration;

use nix::sys::signal::SigSet;
use rustix::io::Result;
use rustix::process::Pid;

use super::check;

/// A signal taken by [`wait_for_signal`].
pub(crate) struct Delivery {
    pub signal: i32,
    /// Zero for the kernel and for a sender outside our PID namespace.
    pub sender: i32,
    /// What [`queue_signal`] attached.
    pub value: i32,
}

/// Takes one of the blocked `signals`; `EAGAIN` when `timeout` passes first.
pub(crate) fn wait_for_signal(signals: &SigSet, timeout: Option<Duration>) -> Result<Delivery> {
    let timeout = timeout.map(nix::sys::time::TimeSpec::from_duration);
    let timeout = timeout
        .as_ref()
        .map_or(std::ptr::null(), |time| time.as_ref());
    let mut info = MaybeUninit::<libc::siginfo_t>::zeroed();
    // SAFETY: the pointers are valid for the call, and the timeout may be null. `info` is plain
    // integers and starts zeroed, so any member of its union can be read.
    unsafe {
        let signal = check(libc::sigtimedwait(
            signals.as_ref(),
            info.as_mut_ptr(),
            timeout,
        ))?;
        let info = info.assume_init();
        Ok(Delivery {
            signal,
            sender: info.si_pid(),
            value: info.si_value().sival_ptr.addr() as i32,
        })
    }
}

pub(crate) fn kill(target: Pid, signal: i32) -> Result<()> {
    // SAFETY: takes integers only.
    check(unsafe { libc::kill(target.as_raw_pid(), signal) }).map(drop)
}

/// Sends `signal` with `value` attached.
pub(crate) fn queue_signal(target: Pid, signal: i32, value: i32) -> Result<()> {
    let sival_ptr = std::ptr::without_provenance_mut(value as usize);
    // SAFETY: the pointer only carries an integer, and nobody dereferences it.
    check(unsafe { libc::sigqueue(target.as_raw_pid(), signal, libc::sigval { sival_ptr }) })
        .map(drop)
}

/// Sends `signal` to the process behind `pidfd`.
pub(crate) fn send_signal(pidfd: BorrowedFd<'_>, signal: i32) -> Result<()> {
    // SAFETY: integers and a null pointer, which the call accepts in place of signal details.
    check(unsafe {
        libc::syscall(
            libc::SYS_pidfd_send_signal,
            pidfd.as_raw_fd(),
            signal,
            0usize,
            0,
        )
    })
    .map(drop)
}

/// Gives `signal` its default disposition.
pub(crate) fn reset_signal(signal: i32) {
    // SAFETY: SIG_DFL installs no code of ours.
    unsafe { libc::signal(signal, libc::SIG_DFL) };
}

/// Whether this process ignores `signal`, as it does SIGHUP under `nohup`.
pub fn is_ignored(signal: i32) -> bool {
    let mut action = MaybeUninit::<libc::sigaction>::zeroed();
    // SAFETY: with a null new action the call changes nothing, and writes at most one `sigaction`.
    // That is plain integers and an optional function, for all of which zero is valid.
    unsafe {
        libc::sigaction(signal, std::ptr::null(), action.as_mut_ptr());
        action.assume_init().sa_sigaction == libc::SIG_IGN
    }
}

/// `signals` with one more.
pub(crate) fn with_signal(signals: SigSet, signal: i32) -> SigSet {
    let mut raw = *signals.as_ref();
    // SAFETY: `raw` is a copy of an initialised set, and `sigaddset` checks the number.
    unsafe {
        libc::sigaddset(&raw mut raw, signal);
        SigSet::from_sigset_t_unchecked(raw)
    }
}
