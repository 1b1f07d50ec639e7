//! Removing old snapshots, and the contents that only they needed.

use std::collections::{BTreeSet, HashSet};
use std::io;
use std::path::Path;
use std::time::Duration;

use super::content::{COPY_HASH_LENGTH, Content};
use super::store::{Cause, Snapshot, Store};
use crate::files::{self, name_of};
use crate::git::format::id::Id;
use crate::git::format::loose;
use crate::git::visible_objects::lfs;
use crate::store::StoreLock;

const KEPT_FOR: Duration = Duration::from_secs(30 * 24 * 60 * 60);
/// The snapshots of so many runs are kept. Nothing is removed until there are twice as many,
/// because finding what is still needed means reading every listing.
const KEPT_RUNS: usize = 10;
/// An older run's snapshot goes once it and the later ones have copied more than this.
const MOST_BYTES: u64 = 2 << 30;

/// Prunes `store`, which is locked and has `snapshots`. Returns whether any was removed.
pub(super) fn old_snapshots(store: &Store, mut snapshots: Vec<Snapshot>) -> io::Result<bool> {
    let is_run = |snapshot: &Snapshot| matches!(snapshot.cause, Cause::Run(_));
    let has_too_many = snapshots.iter().filter(|one| is_run(one)).count() > 2 * KEPT_RUNS;
    let (mut runs, mut bytes, count) = (0, 0, snapshots.len());
    snapshots.reverse();
    snapshots.retain(|snapshot| {
        let is_recent = snapshot.time.elapsed().unwrap_or_default() < KEPT_FOR;
        // What an undo has replaced may be the only copy of the user's work, so only age counts there.
        if !is_run(snapshot) {
            return is_recent;
        }
        (runs, bytes) = (runs + 1, bytes + snapshot.copied);
        is_recent && bytes <= MOST_BYTES && (runs <= KEPT_RUNS || !has_too_many)
    });
    if snapshots.len() == count {
        return Ok(false);
    }
    for number in store.numbers("records")? {
        if snapshots.iter().all(|kept| kept.number != number) {
            files::remove(&store.record_path(number))?;
        }
    }
    remove_unneeded(store, &snapshots).map(|()| true)
}

/// Removes all from `store` that none of the `kept` snapshots needs.
pub(super) fn remove_unneeded(store: &Store, kept: &[Snapshot]) -> io::Result<()> {
    let packs = BTreeSet::from_iter(kept.iter().flat_map(|one| one.packs.values().flatten()));
    for hash_length in [20, 32] {
        for (path, _) in files::list(&store.objects(hash_length).join("pack"))? {
            if !packs.contains(&path.file_stem().unwrap_or_default().to_owned()) {
                files::remove(&path)?;
            }
        }
    }
    let mut needed = HashSet::new();
    for number in store.numbers("listings")? {
        match kept.iter().find(|snapshot| snapshot.listing == number) {
            Some(snapshot) => needed.extend(store.listing(snapshot)?.contents()),
            None => files::remove(&store.listing_path(number))?,
        }
    }
    let mut stored = Vec::new();
    for (path, _) in files::list(&store.copies())? {
        let id = Id::from_hex(name_of(&path), COPY_HASH_LENGTH).unwrap_or_default();
        stored.push((Content::Copy(id), path));
    }
    for (oid, path) in lfs::objects_below(&store.directory, |_| true)? {
        stored.push((Content::Lfs(oid), path));
    }
    for hash_length in [20u8, 32] {
        let (directory, length) = (store.objects(hash_length.into()), hash_length.into());
        for id in loose::list(&directory, length, |_| true)? {
            stored.push((
                Content::Blob { id, hash_length },
                loose::path(&directory, id, length),
            ));
        }
    }
    stored.retain(|(content, _)| !needed.contains(content));
    stored.iter().try_for_each(|(_, path)| files::remove(path))
}

/// Removes the stores below `root` that have had no new snapshot for long.
pub(super) fn unused_stores(root: &Path) -> io::Result<()> {
    for store in files::directories(files::list(root)?) {
        let is_unused = || {
            let records = files::status(&store.join("records"))?;
            let changed = records
                .or(files::status(&store)?)
                .map(|found| found.modified());
            let age = changed.transpose()?.and_then(|time| time.elapsed().ok());
            io::Result::Ok(age.is_some_and(|age| age > KEPT_FOR))
        };
        if is_unused()?
            && let Ok(_lock) = StoreLock::take_if_free(&store)
            && is_unused()?
        {
            files::remove_tree(&store)?;
        }
    }
    Ok(())
}
