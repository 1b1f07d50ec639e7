//! `F_NOTIFY`, the forerunner of inotify. It tells less, but the kernel sets no limit on its use.

use std::os::fd::{AsRawFd, BorrowedFd};

use rustix::io::Result;

use super::check;

/// Has the kernel send this process `signal` whenever a name is created in `directory` or moved there.
/// The signal carries the descriptor. If too many are pending, `SIGIO` comes instead.
pub fn signal_on_arrival(directory: BorrowedFd<'_>, signal: i32) -> Result<()> {
    const F_SETSIG: i32 = 10;
    const DN_CREATE: libc::c_ulong = 0x4;
    const DN_MULTISHOT: libc::c_ulong = 0x8000_0000;
    // SAFETY: both commands take an integer, and touch no memory of ours.
    unsafe {
        check(libc::fcntl(directory.as_raw_fd(), F_SETSIG, signal))?;
        check(libc::fcntl(
            directory.as_raw_fd(),
            libc::F_NOTIFY,
            DN_CREATE | DN_MULTISHOT,
        ))?;
    }
    Ok(())
}
