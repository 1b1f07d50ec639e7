//! Doing a little work in another user namespace, which a thread of a process cannot enter.

use std::ffi::{c_int, c_void};

use nix::sys::signal::{SigSet, SigmaskHow};
use orka_host::waiting;
use rustix::io::{Errno, Result};
use rustix::process::Pid;

use super::check;

const STACK_BYTES: usize = 96 * 1024;

/// Runs `work` in a short-lived process, and returns its result. That process shares this one's
/// memory and descriptors, and so copies neither, but its namespaces and credentials are its own.
///
/// # Safety
/// `work` must fit in 96 KiB of stack, and must return. It may allocate and make system calls, but
/// not use the ids of its thread or process, which differ from those that the C library knows.
pub(crate) unsafe fn in_helper_process<T>(mut work: impl FnMut() -> T) -> Result<T> {
    extern "C" fn enter(run: *mut c_void) -> c_int {
        // SAFETY: this is the pointer passed below, to a reference in the suspended thread's frame.
        (unsafe { &mut *run.cast::<&mut dyn FnMut()>() })();
        0
    }

    let mut result = None;
    let mut run: &mut dyn FnMut() = &mut || result = Some(work());
    let mut stack = Vec::<u128>::with_capacity(STACK_BYTES / size_of::<u128>());
    let top = stack.spare_capacity_mut().as_mut_ptr_range().end;
    let flags = libc::CLONE_VM | libc::CLONE_FILES | libc::CLONE_VFORK | libc::SIGCHLD;
    let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK);
    // SAFETY: CLONE_VFORK suspends this thread while the process uses its thread-local storage and
    // its frame, so the process acts as a plain function call would. The stack is aligned, the caller
    // vouches for its size, and no signal handler can run on it.
    let cloned = check(unsafe { libc::clone(enter, top.cast(), flags, (&raw mut run).cast()) });
    let _ = mask.and_then(|mask| mask.thread_set_mask());
    let _ = Pid::from_raw(cloned?).map(waiting::reap);
    // There is no result if the process was killed.
    result.ok_or(Errno::AGAIN)
}
