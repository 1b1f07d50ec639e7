//! The host's objects that a private git directory may read.
//!
//! They are in a directory of ours, which is mounted read-only and named as an alternate. It has
//! hard links to the host's files where it can, so it takes little room, and it keeps an object
//! that the host prunes while a run needs it.
//!
//! If the repository can have secrets, the directory has only the objects that a ref, a reflog or
//! an index has led to. In place of each version of a shadowed file it has a *stand-in*: an empty
//! blob that is stored under the real blob's id. See [`redaction`].

mod inventory;
pub(crate) mod lfs;
mod link;
mod redaction;

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use orka_host::Printable;
use serde::{Deserialize, Serialize};

use super::REACHABLE;
use super::format::id::{Id, IdSet};
use super::format::object_store::ObjectStore;
use super::format::walk::{self, Listing, Tip};
use super::secrets::Secrets;
use crate::files::record;

pub(crate) use lfs::{object_path as lfs_path, objects_below as lfs_objects_below};
pub(crate) use redaction::Redaction;

/// The paths of one repository, on the host and in its store.
#[derive(Clone)]
pub(crate) struct RepoPaths {
    /// The host's common directory, the private one, and our directory that the private one reads.
    pub(crate) host: PathBuf,
    pub(crate) private: PathBuf,
    pub(crate) visible: PathBuf,
    /// The path from `private` to `visible`, as the sandbox sees them.
    pub(crate) visible_inside: PathBuf,
    /// The `visible` directories of the store's other copies, which may have a pack to share.
    pub(crate) siblings: Vec<PathBuf>,
    pub(crate) inventory: PathBuf,
    pub(crate) state: PathBuf,
    pub(crate) work_trees: Vec<PathBuf>,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct State {
    /// False while objects are being added, so that a crash cannot leave a gap unnoticed.
    is_complete: bool,
    pub(crate) redaction: Redaction,
    /// The LFS objects that visible pointers name and the host has yet to fetch.
    awaited_lfs: BTreeSet<Id>,
    uses_lfs: bool,
    /// Without redaction: when the host's loose objects were last listed.
    listed: Option<SystemTime>,
}

pub(crate) struct VisibleObjects<'a> {
    pub(crate) paths: RepoPaths,
    pub(crate) host: ObjectStore,
    /// The reachable objects that the command can read, stand-ins included.
    pub(crate) store: ObjectStore,
    pub(crate) state: State,
    pub(crate) secrets: Secrets<'a>,
    /// Whether anything is kept back at all.
    pub(crate) redacts: bool,
    notify: fn(&str),
}

impl<'a> VisibleObjects<'a> {
    pub(crate) fn open(
        paths: RepoPaths,
        host: ObjectStore,
        secrets: Secrets<'a>,
        redacts: bool,
        notify: fn(&str),
    ) -> io::Result<Self> {
        Ok(Self {
            store: ObjectStore::open(vec![paths.visible.join(REACHABLE)], host.hash_length)?,
            state: record::load(&paths.state)?.unwrap_or_default(),
            paths,
            host,
            secrets,
            redacts,
            notify,
        })
    }

    /// Makes visible all that `tips` lead to, and the `staged` blobs of an index, each with its
    /// path.
    pub(crate) fn add(&mut self, tips: Vec<Tip>, staged: &[(&[u8], Id)]) -> io::Result<()> {
        if tips.is_empty() && staged.is_empty() {
            return Ok(());
        } else if !self.redacts {
            return self.link_everything();
        }
        let mut listing = match self.state.is_complete {
            true => {
                let store = &mut self.store;
                Self::walk(&self.paths, &mut self.host, tips, self.notify, |id| {
                    store.contains(id)
                })?
            }
            false => self.whole_history(tips)?,
        };
        staged
            .iter()
            .for_each(|(path, id)| listing.add_blob(path, *id));
        self.add_listing(&listing)
    }

    /// Makes visible what the host has gained without moving a ref: deeper history, promised
    /// objects and LFS files.
    pub(crate) fn refresh(&mut self, may_have_gaps: bool) -> io::Result<()> {
        let starts_lfs = !self.state.uses_lfs && lfs::is_used(&self.paths.host)?;
        if !self.redacts {
            self.link_everything()
        } else if self.state.is_complete && (may_have_gaps || starts_lfs) {
            self.state.is_complete = false;
            let listing = self.whole_history(Vec::new())?;
            self.add_listing(&listing)
        } else if self.link_awaited_lfs()? {
            self.save()
        } else {
            Ok(())
        }
    }

    fn add_listing(&mut self, listing: &Listing) -> io::Result<()> {
        let before = self.state.redaction.clone();
        let mut ids = self.redact(listing)?;
        ids.extend(&listing.structure);
        ids.sort_unstable();
        ids.dedup();
        let was_complete = self.state.is_complete;
        let new = self.store.lacking(ids)?;
        if new.is_empty() && was_complete && before == self.state.redaction {
            return Ok(());
        }
        self.state.is_complete = false;
        self.save()?;
        self.add_objects(&new)?;
        self.state.uses_lfs = lfs::is_used(&self.paths.host)?;
        if self.state.uses_lfs {
            let is_new = |id: &Id| !was_complete || new.binary_search(id).is_ok();
            let public = listing
                .blob_ids()
                .filter(|id| is_new(id) && !self.state.redaction.blobs.contains(id));
            self.await_lfs(public.collect())?;
        }
        self.state.is_complete = true;
        self.save()
    }

    fn save(&self) -> io::Result<()> {
        record::save(&self.paths.state, &self.state)
    }

    /// The inventory, extended by all that it lacks and `tips` lead to.
    fn whole_history(&mut self, mut tips: Vec<Tip>) -> io::Result<Listing> {
        let mut all = inventory::load(&self.paths.inventory, self.host.hash_length)?;
        let known: IdSet = all.structure.iter().copied().collect();
        all.structure = known.iter().copied().collect();
        let open: BTreeSet<Tip> = all
            .boundary
            .drain(..)
            .map(Tip::from)
            .chain(all.absent.drain(..))
            .collect();
        for tip in open.into_iter().filter(|tip| !known.contains(&tip.id)) {
            tips.extend(self.host.contains(tip.id)?.then_some(tip));
        }
        let more = Self::walk(&self.paths, &mut self.host, tips, self.notify, |id| {
            Ok(known.contains(&id))
        })?;
        all.structure.extend(more.structure);
        for (path, ids) in more.blobs {
            all.blobs.entry(path).or_default().extend(ids);
        }
        Ok(all)
    }

    /// Walks, tells the user if that takes long, and adds the result to the inventory.
    fn walk(
        paths: &RepoPaths,
        host: &mut ObjectStore,
        tips: Vec<Tip>,
        notify: fn(&str),
        mut is_known: impl FnMut(Id) -> io::Result<bool>,
    ) -> io::Result<Listing> {
        // With fewer commits, it is the machine that is slow and not the history that is long.
        const FEWEST_COMMITS: usize = 200;
        let (started, mut commits, mut next_line) = (Instant::now(), 0, Duration::from_secs(1));
        let name: &Path = paths.work_trees.first().unwrap_or(&paths.host);
        let listing = walk::walk(host, tips, &mut |id| {
            commits += 1;
            if commits >= FEWEST_COMMITS && started.elapsed() > next_line {
                next_line = 2 * started.elapsed();
                notify(&format!(
                    "reading the history of {} for shadowed files: {commits} commits so far; later launches read only new ones",
                    Printable(name)
                ));
            }
            is_known(id)
        })?;
        if !(listing.structure.is_empty() && listing.blobs.is_empty()) {
            inventory::append(&paths.inventory, &listing, host.hash_length);
        }
        Ok(listing)
    }
}
