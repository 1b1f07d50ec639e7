//! After a run: finding the symbolic links in a tree such as the reflogs, which may be large.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::FileType;

use super::sweep::Period;
use super::{aside, files};

/// So many entries are listed sooner than the times of their directories are looked at.
const FEW: usize = 100;

/// The links below `top`, and the errors on the way. With a `period`, those may be left out that
/// were in their place before it.
pub(super) fn below(top: &Path, period: Option<Period>) -> Vec<io::Result<PathBuf>> {
    let few = period.and_then(|_| search(top, None, FEW));
    few.or_else(|| search(top, period, usize::MAX))
        .unwrap_or_default()
}

/// `None` if there is no `room` for all the entries.
fn search(top: &Path, period: Option<Period>, mut room: usize) -> Option<Vec<io::Result<PathBuf>>> {
    let mut found = Vec::new();
    let mut pending = vec![(top.to_owned(), period)];
    while let Some((directory, period)) = pending.pop() {
        // A directory that was moved here has changed, but those in it have not.
        let unchanged = period.and_then(|period| {
            let status = directory.symlink_metadata().ok()?;
            (!period.saw_change_of(&status)).then_some(status.nlink())
        });
        if unchanged == Some(2) && directory != top {
            continue;
        }
        let list = || files::list_at_most(&directory, room);
        let entries = list()
            .or_else(|_| aside::reclaim(&directory).and_then(|_| list()))
            .map_err(|error| found.push(Err(error)))
            .unwrap_or_default();
        room = room.checked_sub(entries.len()).filter(|&left| left > 0)?;
        // Most filesystems give a directory two links, and one for each directory in it.
        let inner = entries
            .iter()
            .filter(|(_, kind)| *kind == FileType::Directory);
        let period = period.filter(|_| unchanged == Some(2 + inner.count() as u64));
        for (path, kind) in entries {
            match kind {
                FileType::Symlink => found.push(Ok(path)),
                FileType::Directory => pending.push((path, period)),
                _ => {}
            }
        }
    }
    Some(found)
}
