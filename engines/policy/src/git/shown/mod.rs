//! The host's objects that a private git directory may read.
//!
//! They are in a directory of ours, which is mounted read-only and named as an alternate. It has hard
//! links to the host's files where it can, so it takes little room, and keeps an object that the
//! host prunes while a run needs it.
//!
//! Where patterns apply it has only what a ref, a reflog or an index has led to, and in place of
//! each version of a shadowed file an empty blob under the same name. So ids stay as they are, and
//! a commit that is made inside names the real content.

mod inventory;
mod lfs;
mod place;
mod redaction;

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use orka_host::Printable;
use serde::{Deserialize, Serialize};

use super::format::id::{Id, IdSet};
use super::format::objects::Store;
use super::format::walk::{self, Listing, Tip};
use super::secrets::Secrets;
use crate::files::record;

pub(crate) use lfs::{object_path as lfs_path, objects_below as lfs_objects_below};
pub(crate) use redaction::Redaction;

/// The two object directories below [`Places::shown`]. Only the first is closed: with a commit it has
/// all that the commit leads to. The second has what the command made and nothing leads to.
pub(crate) const REACHABLE: &str = "reachable";
pub(crate) const UNREACHABLE: &str = "unreachable";

#[derive(Clone)]
pub(crate) struct Places {
    /// The host's common directory, the private one, and our directory that the private one reads.
    pub(crate) host: PathBuf,
    pub(crate) private: PathBuf,
    pub(crate) shown: PathBuf,
    /// The path from `private` to `shown`, as the sandbox sees them.
    pub(crate) shown_inside: PathBuf,
    /// The `shown` of the store's other views, which may have a pack to share.
    pub(crate) siblings: Vec<PathBuf>,
    pub(crate) inventory: PathBuf,
    pub(crate) state: PathBuf,
    pub(crate) work_trees: Vec<PathBuf>,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct State {
    /// False while objects are being added, so that a crash cannot leave a gap unnoticed.
    is_closed: bool,
    pub(crate) redaction: Redaction,
    /// The LFS objects that shown pointers name and the host has yet to fetch.
    awaited_lfs: BTreeSet<Id>,
    uses_lfs: bool,
    /// Without redaction: when the host's loose objects were last listed.
    listed: Option<SystemTime>,
}

pub(crate) struct Shown<'a> {
    pub(crate) places: Places,
    pub(crate) host: Store,
    /// The reachable objects that are shown, stand-ins included.
    pub(crate) store: Store,
    pub(crate) state: State,
    pub(crate) secrets: Secrets<'a>,
    /// Whether anything is kept back at all.
    pub(crate) redacts: bool,
    notify: fn(&str),
}

impl<'a> Shown<'a> {
    pub(crate) fn open(
        places: Places,
        host: Store,
        secrets: Secrets<'a>,
        redacts: bool,
        notify: fn(&str),
    ) -> io::Result<Self> {
        Ok(Self {
            store: Store::open(vec![places.shown.join(REACHABLE)], host.hash_length)?,
            state: record::load(&places.state)?.unwrap_or_default(),
            places,
            host,
            secrets,
            redacts,
            notify,
        })
    }

    /// Shows all that `tips` lead to, and the `staged` blobs of an index, each with its path.
    pub(crate) fn add(&mut self, tips: Vec<Tip>, staged: &[(&[u8], Id)]) -> io::Result<()> {
        if tips.is_empty() && staged.is_empty() {
            return Ok(());
        } else if !self.redacts {
            return self.link_everything();
        }
        let mut listing = match self.state.is_closed {
            true => {
                let store = &mut self.store;
                Self::walk(&self.places, &mut self.host, tips, self.notify, |id| {
                    store.contains(id)
                })?
            }
            false => self.whole_history(tips)?,
        };
        staged
            .iter()
            .for_each(|(path, id)| listing.add_blob(path, *id));
        self.show(&listing)
    }

    /// Shows what the host has gained without moving a ref: deeper history, promised objects, LFS files.
    pub(crate) fn catch_up(&mut self, may_have_gaps: bool) -> io::Result<()> {
        let starts_lfs = !self.state.uses_lfs && lfs::is_used(&self.places.host)?;
        if !self.redacts {
            self.link_everything()
        } else if self.state.is_closed && (may_have_gaps || starts_lfs) {
            self.state.is_closed = false;
            let listing = self.whole_history(Vec::new())?;
            self.show(&listing)
        } else if self.link_awaited_lfs()? {
            self.save()
        } else {
            Ok(())
        }
    }

    fn show(&mut self, listing: &Listing) -> io::Result<()> {
        let before = self.state.redaction.clone();
        let mut ids = self.redact(listing)?;
        ids.extend(&listing.structure);
        ids.sort_unstable();
        ids.dedup();
        let was_closed = self.state.is_closed;
        let new = self.store.lacking(ids)?;
        if new.is_empty() && was_closed && before == self.state.redaction {
            return Ok(());
        }
        self.state.is_closed = false;
        self.save()?;
        self.place(&new)?;
        self.state.uses_lfs = lfs::is_used(&self.places.host)?;
        if self.state.uses_lfs {
            let is_new = |id: &Id| !was_closed || new.binary_search(id).is_ok();
            let public = listing
                .blob_ids()
                .filter(|id| is_new(id) && !self.state.redaction.blobs.contains(id));
            self.await_lfs(public.collect())?;
        }
        self.state.is_closed = true;
        self.save()
    }

    fn save(&self) -> io::Result<()> {
        record::save(&self.places.state, &self.state)
    }

    /// The inventory, extended by all that it lacks and `tips` lead to.
    fn whole_history(&mut self, mut tips: Vec<Tip>) -> io::Result<Listing> {
        let mut all = inventory::load(&self.places.inventory, self.host.hash_length)?;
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
        let more = Self::walk(&self.places, &mut self.host, tips, self.notify, |id| {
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
        places: &Places,
        host: &mut Store,
        tips: Vec<Tip>,
        notify: fn(&str),
        mut is_known: impl FnMut(Id) -> io::Result<bool>,
    ) -> io::Result<Listing> {
        // With fewer commits, it is the machine that is slow and not the history that is long.
        const FEWEST_COMMITS: usize = 200;
        let (started, mut commits, mut next_line) = (Instant::now(), 0, Duration::from_secs(1));
        let name: &Path = places.work_trees.first().unwrap_or(&places.host);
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
            inventory::append(&places.inventory, &listing, host.hash_length);
        }
        Ok(listing)
    }
}
