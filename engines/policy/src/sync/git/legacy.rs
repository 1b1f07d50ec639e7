//! Clearing what release 0.2.1 left in a repository if its run was killed.

use std::io;
use std::path::Path;

use rustix::fs::{FlockOperation, OFlags, flock};

use crate::files;
use crate::git::format::index::Index;

/// Removes a `commondir` file that names the directory that it is in. A run of that release that is
/// still going on has a lock on the directory.
pub(super) fn remove_commondir(git_dir: &Path) -> io::Result<()> {
    let file = git_dir.join("commondir");
    let is_unused = || {
        files::open(git_dir, OFlags::DIRECTORY).is_ok_and(|directory| {
            flock(directory, FlockOperation::NonBlockingLockExclusive).is_ok()
        })
    };
    if files::text(&file)? == b"./\n" && is_unused() {
        files::remove(&file)?;
    }
    Ok(())
}

/// Whether `index` has the marks by which that release hid shadowed files: a file system monitor
/// extension whose token is "0".
pub(super) fn has_marks(index: &Index) -> bool {
    index
        .extension(b"FSMN")
        .is_some_and(|monitor| monitor.starts_with(b"\0\0\0\x020\0"))
}
