//! An identity that a later file does not inherit.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::fd::AsFd;
use std::path::Path;

use orka_runtime::sys::notify::file_handle;
use rustix::fs::{AtFlags, Mode, OFlags, StatxFlags};

/// ext4 reuses an inode's number at once, and birth times advance only with the timer's tick. The
/// file handle tells two such files apart, because it holds the inode's generation. This is a
/// digest of them all.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Inode(pub(super) u64);

impl Inode {
    /// What is at `path`, without following a link there. `None` if the filesystem cannot identify it.
    pub(crate) fn at(path: &Path) -> rustix::io::Result<Option<Self>> {
        let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        rustix::fs::open(path, flags, Mode::empty()).map(Self::of)
    }

    pub(super) fn of(file: impl AsFd) -> Option<Self> {
        let (file, wanted) = (file.as_fd(), StatxFlags::INO | StatxFlags::BTIME);
        let status = rustix::fs::statx(file, c"", AtFlags::EMPTY_PATH, wanted).ok()?;
        let born = (status.stx_mask & StatxFlags::BTIME.bits() != 0)
            .then_some((status.stx_btime.tv_sec, status.stx_btime.tv_nsec));
        // overlayfs has only the second kind of handle, which elsewhere may lack a generation.
        let handle = (file_handle(file, 0).ok())
            .or_else(|| born.and_then(|_| file_handle(file, libc::AT_HANDLE_FID).ok()))?;
        let mut digest = DefaultHasher::new();
        (
            status.stx_dev_major,
            status.stx_dev_minor,
            status.stx_ino,
            born,
            handle,
        )
            .hash(&mut digest);
        Some(Self(digest.finish()))
    }
}
