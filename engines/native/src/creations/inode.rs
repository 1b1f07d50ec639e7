//! An identity that a later file does not inherit.

use std::os::fd::AsFd;

use orka_runtime::sys::notify::file_handle;
use rustix::fs::{AtFlags, StatxFlags};

/// ext4 reuses an inode's number at once, and birth times advance only with the timer's tick. The
/// file handle tells two such files apart, because it holds the inode's generation.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Inode {
    device: (u32, u32),
    number: u64,
    born: Option<(i64, u32)>,
    handle: Vec<u32>,
}

impl Inode {
    pub(super) fn of(file: impl AsFd) -> Option<Self> {
        let (file, wanted) = (file.as_fd(), StatxFlags::INO | StatxFlags::BTIME);
        let status = rustix::fs::statx(file, c"", AtFlags::EMPTY_PATH, wanted).ok()?;
        let born = (status.stx_mask & StatxFlags::BTIME.bits() != 0)
            .then_some((status.stx_btime.tv_sec, status.stx_btime.tv_nsec));
        // overlayfs has only the second kind of handle, which elsewhere may lack a generation.
        let handle = (file_handle(file, 0).ok())
            .or_else(|| born.and_then(|_| file_handle(file, libc::AT_HANDLE_FID).ok()))?;
        Some(Self {
            device: (status.stx_dev_major, status.stx_dev_minor),
            number: status.stx_ino,
            born,
            handle,
        })
    }
}
