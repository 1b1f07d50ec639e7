//! Removing old copies to free disk space.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::FlockOperation;

use super::lock::open_locked;
use super::{Layout, UNDELIVERED, is_orphaned, project_of};
use crate::files;
use crate::store::Changes;

/// An idle copy is removed if it has not changed for this long, or if its store has [`MOST_COPIES`]
/// newer ones.
const KEPT_FOR: Duration = Duration::from_secs(30 * 24 * 60 * 60);
const MOST_COPIES: usize = 8;

/// Removes the idle copies below `root` that are unlikely to be used again, and the orphaned stores
/// that have nothing left. Held changes and undelivered work are kept even then, because the
/// repository's disk may only be unmounted. The caller has already locked the store `own`.
pub(crate) fn prune(
    root: &Path,
    own: &Path,
    is_in_use: &dyn Fn(&Layout) -> io::Result<bool>,
) -> io::Result<()> {
    for (store, _) in files::list(root)? {
        let _lock = match store == own {
            true => None,
            false => match open_locked(
                &store.join("lock"),
                FlockOperation::NonBlockingLockExclusive,
            ) {
                Ok(lock) => Some(lock),
                Err(_) => continue,
            },
        };
        let mut copies = Vec::new();
        for copy in files::directories(files::list(&store)?) {
            if files::status(&Layout::of(&copy).manifest())?.is_some()
                && let Some(Ok(changed)) = files::status(&copy)?.map(|found| found.modified())
            {
                copies.push((changed.elapsed().unwrap_or_default(), copy));
            }
        }
        copies.sort_unstable();
        let (is_lost, mut are_all_gone) = (is_orphaned(&store)?, true);
        // The copy of an agent's home has data that is nowhere else, so it stays as long as its project.
        if !is_lost && project_of(&store)?.is_some() {
            continue;
        }
        for (rank, (age, copy)) in copies.into_iter().enumerate() {
            let layout = Layout::of(&copy);
            if (is_lost || rank >= MOST_COPIES || age > KEPT_FOR)
                && !is_in_use(&layout)?
                && !files::exists(&layout.marker())?
            {
                files::remove_tree(&layout.directory)?;
                continue;
            }
            are_all_gone = false;
        }
        let is_empty =
            |directory: PathBuf| files::list(&directory).map(|entries| entries.is_empty());
        if is_lost
            && are_all_gone
            && is_empty(Changes::of(&store).directory())?
            && is_empty(store.join(UNDELIVERED))?
        {
            files::remove_tree(&store)?;
        }
    }
    Ok(())
}
