//! Checking that a ref or an index on the host may name an object that the command has chosen.
//!
//! The host must have everything that the object leads to, as in git's connectivity check, so that
//! `git fsck` stays clean. And the object must not put a secret's blob at a visible path. The
//! command knows that blob's id, and the host's next checkout would write the real content where
//! the command can read it.

use std::io;
use std::path::PathBuf;

use super::Repo;
use crate::files::{self, path_of};
use crate::git::format::id::{Id, IdSet, Kind};
use crate::git::format::loose;
use crate::git::format::walk::{self, Listing, Tip};

#[derive(Debug, PartialEq)]
pub(super) enum Check {
    Passed,
    /// Objects are missing or damaged. They may yet come.
    Incomplete,
    /// It would put content that the command cannot read at this visible path.
    ExposesSecret(Vec<u8>),
    /// A checkout would put content of the command's in place of the shadowed file at this path.
    OverwritesSecret(Vec<u8>),
}

impl Repo<'_> {
    /// Checks all that `tip` leads to, and delivers any of those objects that the host lacks.
    pub(super) fn check_tip(&mut self, tip: Tip) -> io::Result<Check> {
        let mut lost = IdSet::new();
        loop {
            let Some(listing) = files::usable(self.list_new(tip.clone(), &lost))? else {
                return Ok(Check::Incomplete);
            };
            let host = &mut self.visible_objects()?.host;
            let pruned = host.lacking(listing.boundary.iter().copied())?;
            let mut missing = host.lacking(listing.blob_ids())?;
            missing.extend(listing.absent.iter().map(|absent| absent.id));
            if !pruned.is_empty() {
                lost.extend(pruned);
            } else if missing.is_empty() || !self.receive_missing(&missing)? {
                return self.check_listing(&tip, &listing, &missing);
            }
        }
    }

    /// As [`Repo::check_tip`], for one blob of an index.
    pub(super) fn check_blob(&mut self, path: &[u8], id: Id) -> io::Result<Check> {
        let is_there = self.visible_objects()?.host.contains(id)? || self.receive_missing(&[id])?;
        if !is_there && !self.is_partial() {
            return Ok(Check::Incomplete);
        }
        Ok(if self.is_readable_at(path, id)? {
            Check::Passed
        } else {
            Check::ExposesSecret(path.to_vec())
        })
    }

    /// What `tip` leads to that the host has not named before, or has `lost` since.
    fn list_new(&mut self, tip: Tip, lost: &IdSet) -> io::Result<Listing> {
        let checked = std::mem::take(&mut self.checked);
        let own = self.paths.private.join("objects");
        let visible = self.visible_objects()?;
        // Without redaction, an object is visible as soon as it is delivered. So being visible does
        // not prove that it was checked.
        let mut own = (!visible.redacts)
            .then(|| {
                crate::git::format::object_store::ObjectStore::open(
                    vec![own],
                    visible.host.hash_length,
                )
            })
            .transpose()?;
        let listing = walk::walk(&mut visible.host, [tip], &mut |id| {
            let mut is_own = || own.as_mut().map_or(Ok(false), |own| own.contains(id));
            Ok(!lost.contains(&id)
                && (checked.contains(&id) || visible.store.contains(id)? && !is_own()?))
        });
        self.checked = checked;
        listing
    }

    fn check_listing(&mut self, tip: &Tip, listing: &Listing, missing: &[Id]) -> io::Result<Check> {
        if !missing.is_empty()
            && (missing.contains(&tip.id) || !self.is_partial() && !self.are_cut_off(missing)?)
        {
            return Ok(Check::Incomplete);
        }
        for (path, ids) in &listing.blobs {
            for &id in ids {
                if !self.is_readable_at(path, id)? {
                    return Ok(Check::ExposesSecret(path.clone()));
                } else if self.overwrites_secret(path, id)? {
                    return Ok(Check::OverwritesSecret(path.clone()));
                }
            }
        }
        self.checked.extend(&listing.structure);
        Ok(Check::Passed)
    }

    /// Whether all of `commits` are parents of the commits at which the host's shallow history
    /// ends.
    fn are_cut_off(&mut self, commits: &[Id]) -> io::Result<bool> {
        let shallow = files::text(&self.paths.host.join("shallow"))?;
        let mut beyond = IdSet::new();
        for boundary in Id::in_lines(&shallow, self.hash_length) {
            beyond.extend(self.visible_objects()?.host.parents(boundary)?);
        }
        Ok(commits.iter().all(|commit| beyond.contains(commit)))
    }

    /// Whether a checkout of the blob `id` at `path` would tell the command nothing new.
    fn is_readable_at(&mut self, path: &[u8], id: Id) -> io::Result<bool> {
        let is_verified = self.verified.contains(&id);
        let visible = self.visible_objects()?;
        let redaction = &visible.state.redaction;
        let is_known = if redaction.blobs.contains(&id) {
            redaction
                .paths
                .get(path)
                .is_some_and(|ids| ids.contains(&id))
                || visible.secrets.include(path_of(path))?
        } else {
            !visible.redacts || visible.store.contains(id)? || !visible.host.contains(id)?
        };
        Ok(is_verified || is_known || self.has_own_copy(id)?)
    }

    /// Git overwrites an ignored file without asking, and the user may have no other copy of a secret.
    fn overwrites_secret(&mut self, path: &[u8], id: Id) -> io::Result<bool> {
        let shadows = self.pass.context.shadows;
        let is_secret = |work_tree: &PathBuf| {
            let file = work_tree.join(path_of(path));
            shadows
                .covering(&file)
                .is_some_and(|(_, hidden)| hidden.reason.is_secret())
                && file.exists()
        };
        if self.copy.shows_history || !self.paths.work_trees.iter().any(is_secret) {
            return Ok(false);
        }
        let versions = self.visible_objects()?.state.redaction.paths.get(path);
        Ok(!versions.is_some_and(|ids| ids.contains(&id)) && self.has_own_copy(id)?)
    }

    /// Whether the command has the true content of the blob `id`, as when it has written the same.
    fn has_own_copy(&mut self, id: Id) -> io::Result<bool> {
        let mut store = self.private_store()?;
        for path in store.loose_paths(id) {
            if let Some((file, _)) = files::usable(files::open_file(&path))?.flatten()
                && loose::is_genuine(file, id, self.hash_length)?
            {
                return Ok(true);
            }
        }
        let object = files::usable(store.read(id))?.flatten();
        Ok(object.is_some_and(|object| {
            object.kind == Kind::Blob && object.is_genuine(id, self.hash_length)
        }))
    }
}
