//! The supervisor's side of seccomp_unotify(2), and what it needs to act for another process.

use std::os::fd::{AsRawFd, BorrowedFd};

use rustix::io::Result;

use super::check;

/// Takes the next call that waits on `listener`. `ENOENT` means that it was interrupted.
pub fn receive(listener: BorrowedFd<'_>) -> Result<libc::seccomp_notif> {
    // SAFETY: the structure is plain integers, and the kernel insists that they are zero.
    let mut call: libc::seccomp_notif = unsafe { std::mem::zeroed() };
    let request = libc::SECCOMP_IOCTL_NOTIF_RECV;
    // SAFETY: the request's number encodes the size of the one structure that the kernel writes.
    check(unsafe { libc::ioctl(listener.as_raw_fd(), request, &raw mut call) }).map(|_| call)
}

/// Has the call return `value`, or with `None` lets the kernel carry it out.
pub fn answer(listener: BorrowedFd<'_>, id: u64, value: Option<i32>) -> Result<()> {
    let response = libc::seccomp_notif_resp {
        id,
        val: value.unwrap_or(0).into(),
        error: 0,
        flags: value.map_or(libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32, |_| 0),
    };
    let request = libc::SECCOMP_IOCTL_NOTIF_SEND;
    // SAFETY: the kernel reads one response and, despite the request's direction, writes nothing.
    check(unsafe { libc::ioctl(listener.as_raw_fd(), request, &raw const response) }).map(drop)
}

/// Whether the call still waits, in which case its thread id has not been reused.
pub fn is_waiting(listener: BorrowedFd<'_>, id: u64) -> bool {
    let request = libc::SECCOMP_IOCTL_NOTIF_ID_VALID;
    // SAFETY: the kernel reads one 64-bit id.
    unsafe { libc::ioctl(listener.as_raw_fd(), request, &raw const id) == 0 }
}

/// Gives the caller a copy of `file`, and returns its number there.
pub fn add_descriptor(
    listener: BorrowedFd<'_>,
    id: u64,
    file: BorrowedFd<'_>,
    close_on_exec: bool,
) -> Result<i32> {
    let addition = libc::seccomp_notif_addfd {
        id,
        flags: 0,
        srcfd: file.as_raw_fd() as u32,
        newfd: 0,
        newfd_flags: if close_on_exec { libc::O_CLOEXEC } else { 0 } as u32,
    };
    let request = libc::SECCOMP_IOCTL_NOTIF_ADDFD;
    // SAFETY: the kernel reads one structure, and the new descriptor is not in this process.
    check(unsafe { libc::ioctl(listener.as_raw_fd(), request, &raw const addition) })
}

/// Has caller and supervisor wake each other on the same processor. Linux 6.6 added this.
pub fn wake_synchronously(listener: BorrowedFd<'_>) -> Result<()> {
    const SYNC_WAKE_UP: libc::c_ulong = 1;
    let request = libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS;
    // SAFETY: this request takes the flags themselves, not a pointer.
    check(unsafe { libc::ioctl(listener.as_raw_fd(), request, SYNC_WAKE_UP) }).map(drop)
}

/// Copies from another process's memory, and returns how much.
pub fn read_memory(thread: u32, address: usize, buffer: &mut [u8]) -> Result<usize> {
    let span = |iov_base, iov_len| libc::iovec { iov_base, iov_len };
    let ours = span(buffer.as_mut_ptr().cast(), buffer.len());
    let theirs = span(std::ptr::without_provenance_mut(address), buffer.len());
    // SAFETY: the kernel writes only within `buffer`. The other address is never used here.
    let read = unsafe { libc::process_vm_readv(thread as i32, &ours, 1, &theirs, 1, 0) };
    check(read as i64).map(|read| read as usize)
}

/// The filesystem's own name for `file`, as name_to_handle_at(2) gives it.
pub fn file_handle(file: BorrowedFd<'_>, flags: i32) -> Result<Vec<u32>> {
    const MAX_HANDLE_SZ: usize = 128;
    // A `struct file_handle` is the handle's length, its type, and then the handle.
    let (mut handle, mut mount) = ([0u32; 2 + MAX_HANDLE_SZ / 4], 0i32);
    handle[0] = MAX_HANDLE_SZ as u32;
    // SAFETY: the path is a C string, `handle` has the room that its first word states, and
    // without AT_HANDLE_MNT_ID_UNIQUE, which is masked out, the mount's id is one `int`.
    check(unsafe {
        libc::syscall(
            libc::SYS_name_to_handle_at,
            file.as_raw_fd(),
            c"".as_ptr(),
            handle.as_mut_ptr(),
            &raw mut mount,
            libc::AT_EMPTY_PATH | (flags & libc::AT_HANDLE_FID),
        )
    })?;
    Ok(handle[1..2 + handle[0].div_ceil(4) as usize].to_vec())
}
