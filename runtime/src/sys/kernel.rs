//! Calls that pass the kernel a structure.

use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use orka_seccomp::Instruction;
use rustix::io::{Errno, Result};
use rustix::net::{AddressFamily, SocketFlags, SocketType};

use super::check;

/// Changes the mount that `mount` is the root of, and with `recursive` those below it.
pub(crate) fn mount_setattr(
    mount: BorrowedFd<'_>,
    recursive: bool,
    change: &libc::mount_attr,
) -> Result<()> {
    let flags = libc::AT_EMPTY_PATH | if recursive { libc::AT_RECURSIVE } else { 0 };
    // SAFETY: the path is a C string, and the size passed is that of the structure, which the
    // kernel only reads.
    let returned = unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            mount.as_raw_fd(),
            c"".as_ptr(),
            flags,
            change,
            size_of_val(change),
        )
    };
    check(returned).map(drop)
}

/// Installs a filter on this thread. Unlike seccompiler's loader it leaves no_new_privs alone.
/// Returns the listener, if `flags` ask for one.
pub(crate) fn load_seccomp(instructions: &[Instruction], flags: u32) -> Result<Option<OwnedFd>> {
    let program = libc::sock_fprog {
        len: instructions.len().try_into().map_err(|_| Errno::INVAL)?,
        filter: instructions.as_ptr().cast_mut().cast(),
    };
    if flags == 0 {
        // An allow-list that is meant to have more filters stacked on it has long allowed this call.
        let mode = libc::c_ulong::from(libc::SECCOMP_MODE_FILTER);
        // SAFETY: `program` points at `len` instructions in the kernel's layout, which it only
        // reads.
        return check(unsafe { libc::prctl(libc::PR_SET_SECCOMP, mode, &raw const program) })
            .map(|_| None);
    }
    let operation = libc::SECCOMP_SET_MODE_FILTER;
    // SAFETY: `program` points at `len` instructions in the kernel's layout, which it only reads.
    let returned =
        check(unsafe { libc::syscall(libc::SYS_seccomp, operation, flags, &raw const program) })?;
    let listens = u64::from(flags) & libc::SECCOMP_FILTER_FLAG_NEW_LISTENER != 0;
    // SAFETY: with that flag, success is a new descriptor that nobody else owns.
    Ok(listens.then(|| unsafe { OwnedFd::from_raw_fd(returned as i32) }))
}

/// The kernel's Landlock ABI version.
pub(crate) fn landlock_abi() -> Result<u32> {
    const ASK_VERSION: u32 = 1;
    // SAFETY: with this flag the kernel requires a null structure and reads no memory.
    let version = unsafe {
        libc::syscall(
            libc::SYS_landlock_create_ruleset,
            0usize,
            0usize,
            ASK_VERSION,
        )
    };
    check(version).map(|version| version as u32)
}

/// Brings `lo` up, which also gives it its addresses.
pub(crate) fn raise_loopback() -> Result<()> {
    let socket = rustix::net::socket_with(
        AddressFamily::INET,
        SocketType::DGRAM,
        SocketFlags::CLOEXEC,
        None,
    )?;
    // SAFETY: `ifreq` is integers and a union of integers and pointers, for which zero is valid.
    let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
    request.ifr_name[..2].copy_from_slice(&[b'l' as libc::c_char, b'o' as libc::c_char]);
    request.ifr_ifru.ifru_flags = libc::IFF_UP as libc::c_short;
    // SAFETY: SIOCSIFFLAGS reads one `ifreq`, which outlives the call.
    let returned = unsafe {
        libc::ioctl(
            socket.as_raw_fd(),
            libc::SIOCSIFFLAGS as _,
            &raw const request,
        )
    };
    check(returned).map(drop)
}
