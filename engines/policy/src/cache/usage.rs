//! How large a file or a tree is, and when it was last used.

use std::collections::HashSet;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::SystemTime;

use crate::files;

/// The unit of `st_blocks`.
const BLOCK: u64 = 512;

pub(super) struct Usage {
    pub(super) bytes: u64,
    /// The last time that anything in it was written, or a file was read.
    pub(super) last_use: SystemTime,
}

impl Usage {
    /// Follows no link. What cannot be read, or vanishes meanwhile, counts as nothing.
    pub(super) fn of(root: &Path) -> Self {
        let mut usage = Self {
            bytes: 0,
            last_use: SystemTime::UNIX_EPOCH,
        };
        let (mut pending, mut linked) = (vec![root.to_owned()], HashSet::new());
        let now = SystemTime::now();
        while let Some(path) = pending.pop() {
            let Ok(found) = path.symlink_metadata() else {
                continue;
            };
            if found.is_dir() || found.nlink() == 1 || linked.insert(found.ino()) {
                usage.bytes += found.blocks() * BLOCK;
            }
            // This walk itself reads the directories, so their access times say nothing.
            let read = found.accessed().ok().filter(|_| found.is_file());
            // A time in the future, as from an archive, would keep the tree for ever.
            let times = found
                .modified()
                .into_iter()
                .chain(read)
                .filter(|time| *time <= now);
            usage.last_use = times.fold(usage.last_use, SystemTime::max);
            if found.is_dir() {
                pending.extend(
                    files::list(&path)
                        .into_iter()
                        .flatten()
                        .map(|(path, _)| path),
                );
            }
        }
        usage
    }
}
