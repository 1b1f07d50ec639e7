//! Creating processes.
//!
//! Each function runs a closure in the new process and then ends that process, so a child never
//! returns into its parent's stack frames, and never drops what they own.
//!
//! A child runs ordinary Rust, allocation included. The raw [`clone`] bypasses the C library, so no
//! other thread may exist that could hold the allocator's lock. [`fork`] is the C library's, which
//! takes that lock itself, and so serves a program with threads.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::marker::PhantomData;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::panic::{AssertUnwindSafe, catch_unwind};

use rustix::io::{Errno, Result};
use rustix::process::Pid;

use super::check;

/// Ends this process at once, without the exit handlers that belong to the parent.
pub(super) fn exit(status: u8) -> ! {
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(status.into()) }
}

fn run_to_exit(child: impl FnOnce() -> u8) -> ! {
    exit(catch_unwind(AssertUnwindSafe(child)).unwrap_or(u8::MAX))
}

/// The largest resident set, in bytes, of the ended child behind `pidfd` or of any process that it
/// has waited for. The child stays to be reaped.
pub(crate) fn largest_resident_set(pidfd: BorrowedFd<'_>) -> Result<u64> {
    // SAFETY: the structure is plain integers.
    let mut usage: libc::rusage = unsafe { std::mem::zeroed() };
    // SAFETY: the kernel writes one `rusage`, and accepts a null pointer for the `siginfo_t`. Only
    // the raw call has the last argument.
    check(unsafe {
        libc::syscall(
            libc::SYS_waitid,
            libc::P_PIDFD,
            pidfd.as_raw_fd(),
            std::ptr::null_mut::<libc::siginfo_t>(),
            libc::WEXITED | libc::WNOWAIT | libc::WNOHANG,
            &raw mut usage,
        )
    })?;
    Ok(usage.ru_maxrss as u64 * 1024)
}

fn pid_of(returned: i64) -> Result<Pid> {
    Pid::from_raw(check(returned)? as i32).ok_or(Errno::SRCH)
}

/// Whether this is the process's only thread. unshare(2) accepts `CLONE_THREAD`, and does
/// nothing, in exactly that case.
pub(crate) fn is_single_threaded() -> bool {
    nix::sched::unshare(nix::sched::CloneFlags::CLONE_THREAD).is_ok()
}

fn assert_unshared(flags: c_int) {
    let shared = libc::CLONE_VM | libc::CLONE_FILES;
    assert_eq!(
        flags & shared,
        0,
        "the child must own its memory and descriptors"
    );
}

/// [`clone`], but the child is born in the v2 `cgroup` if there is one and the kernel agrees.
/// `child` is told whether it was.
///
/// # Safety
/// As for [`clone`].
pub(crate) unsafe fn clone_into(
    cgroup: Option<BorrowedFd<'_>>,
    flags: c_int,
    child: impl FnOnce(bool) -> u8,
) -> Result<(Pid, OwnedFd)> {
    const INTO_CGROUP: u64 = 1 << 33;
    let Some(cgroup) = cgroup else {
        // SAFETY: the caller makes the same promises.
        return unsafe { clone(flags, || child(false)) };
    };
    assert_unshared(flags);
    let mut pidfd: c_int = -1;
    // A sibling takes its exit signal from the caller, and clone3 insists that none is named.
    let exit_signal = if flags & libc::CLONE_PARENT == 0 {
        libc::SIGCHLD
    } else {
        0
    };
    let arguments = libc::clone_args {
        flags: u64::from((flags | libc::CLONE_PIDFD) as u32) | INTO_CGROUP,
        pidfd: (&raw mut pidfd).expose_provenance() as u64,
        child_tid: 0,
        parent_tid: 0,
        exit_signal: exit_signal as u64,
        stack: 0,
        stack_size: 0,
        tls: 0,
        set_tid: 0,
        set_tid_size: 0,
        cgroup: cgroup.as_raw_fd() as u64,
    };
    // SAFETY: with no stack and no CLONE_VM this returns twice like fork(2), each side with its
    // own memory. The only pointer in the structure is to `pidfd`, which outlives the call.
    match unsafe {
        libc::syscall(
            libc::SYS_clone3,
            &raw const arguments,
            size_of_val(&arguments),
        )
    } {
        0 => run_to_exit(|| child(true)),
        // Filters often deny clone3. Any other cause shows again, at the step that it belongs to.
        // SAFETY: the caller makes the same promises.
        -1 => unsafe { clone(flags, || child(false)) },
        // SAFETY: the call succeeded, so the kernel stored a new descriptor that nobody else owns.
        returned => Ok((pid_of(returned)?, unsafe { OwnedFd::from_raw_fd(pidfd) })),
    }
}

/// Runs `child` in a copy of this single-threaded process, made with the given clone(2) flags,
/// and returns its pid and pidfd.
///
/// # Safety
/// The process must have no other thread, and `flags` may hold only `CLONE_NEW*` flags and
/// `CLONE_PARENT`.
pub(crate) unsafe fn clone(flags: c_int, child: impl FnOnce() -> u8) -> Result<(Pid, OwnedFd)> {
    assert_unshared(flags);
    let flags = (flags | libc::CLONE_PIDFD | libc::SIGCHLD) as libc::c_ulong;
    let mut pidfd: c_int = -1;
    // SAFETY: with a null stack and no CLONE_VM this returns twice like fork(2), each side with
    // its own memory. The third argument receives the pidfd on x86_64 and aarch64 alike.
    let returned = unsafe {
        libc::syscall(
            libc::SYS_clone,
            flags,
            0usize,
            &raw mut pidfd,
            0usize,
            0usize,
        )
    };
    if returned == 0 {
        run_to_exit(child);
    }
    let pid = pid_of(returned)?;
    // SAFETY: the call succeeded, so the kernel stored a new descriptor that nobody else owns.
    Ok((pid, unsafe { OwnedFd::from_raw_fd(pidfd) }))
}

/// Runs `child` in a single-threaded copy of this process, which may have other threads.
///
/// `child` returns the exit status.
///
/// # Safety
/// The other threads vanish in the middle of whatever they do. So `child` may allocate and make
/// system calls, but must use nothing else that they can lock or change, such as Rust's standard
/// streams or the environment.
pub unsafe fn fork(child: impl FnOnce() -> u8) -> Result<Pid> {
    // SAFETY: the C library leaves its allocator usable in the child, and the caller vouches for
    // all else that the child uses.
    match unsafe { libc::fork() } {
        0 => run_to_exit(child),
        returned => pid_of(returned.into()),
    }
}

/// As [`fork`], but it fails with `EINVAL` if this process has other threads.
pub fn fork_single_threaded(child: impl FnOnce() -> u8) -> Result<Pid> {
    if !is_single_threaded() {
        return Err(Errno::INVAL);
    }
    // SAFETY: there is no other thread, and only this one could have started another.
    unsafe { fork(child) }
}

/// Runs `child` in a new process that borrows this single-threaded one's memory, and resumes when
/// it has called `execve` or returned. No page tables are copied.
///
/// # Safety
/// The process must have no other thread, and must not itself be a child of this function. `child`
/// must fit in 256 KiB of stack. It has descriptors of its own, so it must not leave one that it
/// opened in the shared memory, and it must leave that memory consistent when it calls `execve`.
pub(crate) unsafe fn vfork(mut child: &mut dyn FnMut() -> u8) -> Result<Pid> {
    const STACK_BYTES: usize = 256 * 1024;
    /// Unlike the heap, this costs nothing but the pages that get used.
    static mut STACK: [u128; STACK_BYTES / size_of::<u128>()] = [0; _];

    extern "C" fn enter(child: *mut c_void) -> c_int {
        // SAFETY: this is the pointer passed below, to a reference in the suspended parent's frame.
        run_to_exit(unsafe { &mut *child.cast::<&mut dyn FnMut() -> u8>() })
    }

    let top = (&raw mut STACK).wrapping_add(1);
    let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD;
    // SAFETY: CLONE_VFORK suspends the only thread while the child uses its memory, so the child
    // acts as a plain function call would. The stack is aligned, has no other user meanwhile,
    // and is far larger than the few shallow calls before `execve` need.
    pid_of(unsafe { libc::clone(enter, top.cast(), flags, (&raw mut child).cast()) }.into())
}

/// A null-terminated list of C strings, as execve(2) takes them.
pub(crate) struct ExecArguments<'a>(Vec<*const c_char>, PhantomData<&'a CStr>);

impl<'a> ExecArguments<'a> {
    pub(crate) fn new(strings: impl Iterator<Item = &'a CStr>) -> Self {
        let pointers = strings.map(CStr::as_ptr).chain([std::ptr::null()]);
        Self(pointers.collect(), PhantomData)
    }

    /// Runs `program` with these arguments; returns only the reason that it could not.
    pub(crate) fn exec(&self, program: &CStr, environment: &Self) -> Errno {
        // SAFETY: both lists end in null and hold pointers to strings that they borrow.
        let returned =
            unsafe { libc::execve(program.as_ptr(), self.0.as_ptr(), environment.0.as_ptr()) };
        check(returned).err().unwrap_or(Errno::NOEXEC)
    }
}
