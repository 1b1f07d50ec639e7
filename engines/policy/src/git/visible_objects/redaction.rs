//! Choosing the blobs that are replaced by an empty stand-in.
//!
//! Suppose that `.env` is shadowed, and that history has it as the blobs 1a2b and 3c4d. Both are
//! left out of the visible objects, and an empty blob is stored under each id. Git does not hash a
//! blob when it reads one, so `git show HEAD:.env` prints nothing. Trees and commits keep their
//! ids, and a commit that is made in the sandbox still names 3c4d, which on the host is the real
//! content.
//!
//! A blob that has ever been at a shadowed path is a secret under any name. The one exception is
//! content that a visible file has right now. If 1a2b is also today's `.env.example`, the command
//! can read it anyway, and a stand-in would corrupt that file. So only 3c4d is replaced.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use serde::{Deserialize, Serialize};

use super::VisibleObjects;
use crate::files::{self, Item, path_of};
use crate::git::format::id::{Id, Kind};
use crate::git::format::tree::is_forbidden_name;
use crate::git::format::walk::Listing;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Redaction {
    pub(crate) blobs: BTreeSet<Id>,
    /// Each path that one of them has been at, with those blobs if it is not shadowed itself.
    pub(crate) paths: BTreeMap<Vec<u8>, BTreeSet<Id>>,
}

impl VisibleObjects<'_> {
    /// Puts stand-ins in place for the secrets in `listing`, and returns its other blobs.
    pub(super) fn redact(&mut self, listing: &Listing) -> io::Result<Vec<Id>> {
        let empty = Id::of_empty_file(self.host.hash_length);
        let mut paths = Vec::from_iter(&listing.blobs);
        paths.sort_unstable_by_key(|(path, _)| *path);
        let (mut found, mut public) = (BTreeSet::new(), Vec::new());
        for (path, ids) in paths {
            if !self.secrets.include(path_of(path))? {
                public.push((path, ids));
            } else if ids.iter().any(|id| *id != empty) {
                self.state.redaction.paths.entry(path.clone()).or_default();
                found.extend(
                    ids.iter()
                        .filter(|id| **id != empty && !self.state.redaction.blobs.contains(id)),
                );
            }
        }
        let hidden = self.store.lacking(found.iter().copied())?;
        let exposed: BTreeSet<Id> = found
            .iter()
            .copied()
            .filter(|id| hidden.binary_search(id).is_err())
            .collect();
        // A secret that is visible already must have had another path, and only the whole history
        // tells which.
        let earlier = if exposed.is_empty() {
            Listing::default()
        } else {
            self.whole_history(Vec::new())?
        };

        let mut visible = BTreeSet::new();
        for (path, ids) in public.iter().copied().chain(&earlier.blobs) {
            let is_secret =
                |id: &&Id| found.contains(*id) || self.state.redaction.blobs.contains(*id);
            let secrets: BTreeSet<Id> = ids.iter().filter(is_secret).copied().collect();
            if !secrets.is_empty() && !path.is_empty() && !self.secrets.include(path_of(path))? {
                visible.extend(
                    self.blobs_in_work_trees(path)?
                        .into_iter()
                        .filter(|id| secrets.contains(id)),
                );
                self.state
                    .redaction
                    .paths
                    .entry(path.clone())
                    .or_default()
                    .extend(secrets);
            }
        }
        for id in &visible {
            found.remove(id);
            if self.state.redaction.blobs.remove(id) {
                self.remove_stand_in(*id)?;
            }
        }
        let is_moot = |ids: &mut BTreeSet<Id>| {
            !ids.is_empty() && {
                ids.retain(|id| !visible.contains(id));
                ids.is_empty()
            }
        };
        self.state.redaction.paths.retain(|_, ids| !is_moot(ids));

        self.remove_content(&(&exposed - &visible))?;
        found.iter().try_for_each(|id| self.put_stand_in(*id))?;
        self.state.redaction.blobs.append(&mut found);
        Ok(listing
            .blob_ids()
            .filter(|id| !self.state.redaction.blobs.contains(id))
            .collect())
    }

    /// What the files at `path` would be stored as. No link on the way is followed.
    fn blobs_in_work_trees(&self, path: &[u8]) -> io::Result<Vec<Id>> {
        let mut ids = Vec::new();
        if !path.split(|&byte| byte == b'/').any(is_forbidden_name) {
            for work_tree in &self.paths.work_trees {
                if let Some(Item::File { content: data, .. } | Item::Link { target: data }) =
                    files::usable(Item::at(&work_tree.join(path_of(path))))?.flatten()
                {
                    ids.push(Id::of(Kind::Blob, &data, self.host.hash_length));
                }
            }
        }
        Ok(ids)
    }
}
