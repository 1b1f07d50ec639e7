//! Removing names, images and layers.
//!
//! An image stays while a name refers to it, and a layer stays while an image does. Either also
//! stays while a process holds its lock. For example, removing `alpine:3` while a Task runs from it
//! removes only the name, and a later prune removes the image and its layers.

use std::collections::HashSet;
use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::MetadataExt;

use crate::error::{Context, Error, Result, if_present, refuse};
use crate::lock::DirectoryLock;
use crate::names::id_starting;
use crate::store::{Area, NameRecord, Store, read_record};
use crate::{Digest, Reference, Remote};

/// How many directories a removal holds at once, with a descriptor for each.
const BATCH: usize = 128;

#[derive(Debug, Default)]
pub struct Removed {
    pub names: Vec<String>,
    pub images: Vec<Digest>,
    /// Images that have no name, and stay until a prune after their last use.
    pub in_use: Vec<Digest>,
    pub layers: usize,
}

impl Store {
    /// Removes each given name, or all names of the image whose id starts with the given digits.
    /// Then removes the images and layers that nothing else needs. An argument that matches no
    /// image is reported to `unknown`, and does not stop the rest.
    pub fn remove(
        &self,
        names_or_ids: &[OsString],
        mut unknown: impl FnMut(Error),
    ) -> Result<Removed> {
        let (stored, mut records) = (self.digests(Area::Images)?, self.records()?);
        let (mut names, mut ids) = (HashSet::new(), HashSet::new());
        // The name of an image for another machine is followed by that platform.
        let known_as = |wanted: String| {
            let named = records.iter().map(|record| record.name.clone());
            let is_wanted = |name: &String| {
                let rest = name.strip_prefix(&wanted);
                rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(" (linux/"))
            };
            Some(Vec::from_iter(named.filter(is_wanted))).filter(|found| !found.is_empty())
        };
        let mut choose = |text: &OsString| {
            let name = Reference::parse(text);
            let known = name.as_ref().ok().and_then(|name| {
                let built_here = name.remote().and_then(Remote::on_localhost);
                known_as(name.to_string()).or_else(|| known_as(built_here?.to_string()))
            });
            match (known, id_starting(&stored, &text.to_string_lossy())) {
                (Some(known), _) => names.extend(known),
                (None, id) => match id? {
                    Some(id) => ids.extend([id.clone()]),
                    None => refuse!("there is no image {}; `orka image ls` lists them", name?),
                },
            };
            Ok(())
        };
        for text in names_or_ids {
            choose(text).unwrap_or_else(&mut unknown);
        }
        records.retain(|record| names.contains(&record.name) || ids.contains(&record.id));
        ids.extend(records.iter().map(|record| record.id.clone()));
        if ids.is_empty() {
            return Ok(Removed::default());
        }
        self.remove_and_collect(records, ids.into_iter().collect())
    }

    /// Removes images without a name, or with `all` every image, and whatever no image needs.
    pub fn prune(&self, all: bool) -> Result<Removed> {
        for path in self.paths(Area::Names)? {
            if read_record(&path)?.is_none() {
                if_present(fs::remove_file(&path)).at(&path)?;
            }
        }
        let records = if all { self.records()? } else { Vec::new() };
        self.remove_and_collect(records, self.digests(Area::Images)?)
    }

    fn remove_and_collect(&self, records: Vec<NameRecord>, images: Vec<Digest>) -> Result<Removed> {
        let mut removed = Removed::default();
        for NameRecord { name, .. } in records {
            let path = self.name_path(&name);
            if_present(fs::remove_file(&path)).at(&path)?;
            removed.names.push(name);
        }
        self.remove_unused_staging()?;
        (removed.images, removed.in_use) = self.remove_unneeded(Area::Images, images, || {
            Ok(self
                .records()?
                .into_iter()
                .map(|record| record.id)
                .collect())
        })?;
        let layers = self.remove_unneeded(Area::Layers, self.digests(Area::Layers)?, || {
            self.layers_of(&self.digests(Area::Images)?)
        })?;
        removed.layers = layers.0.len();
        Ok(removed)
    }

    /// Removes the `candidates` that are not `needed`. Returns them, and those that are in use.
    fn remove_unneeded(
        &self,
        area: Area,
        mut candidates: Vec<Digest>,
        needed: impl Fn() -> Result<HashSet<Digest>>,
    ) -> Result<(Vec<Digest>, Vec<Digest>)> {
        let known = needed()?;
        candidates.retain(|digest| !known.contains(digest));
        let (mut removed, mut in_use) = (Vec::new(), Vec::new());
        for batch in candidates.chunks(BATCH) {
            let mut held = Vec::new();
            for digest in batch {
                let path = self.path(area, digest);
                match DirectoryLock::exclusive(&path).at(&path)? {
                    Some(lock) => held.push((digest.clone(), lock)),
                    None => in_use.extend(path.exists().then(|| digest.clone())),
                }
            }
            // Ask again now that we hold the locks. A pull may have finished meanwhile, and it
            // records what it needs before it releases its own locks.
            let known = needed()?;
            held.retain(|(digest, _)| !known.contains(digest));
            let (digests, locks): (Vec<_>, _) = held.into_iter().unzip();
            self.discard(area, locks)?;
            removed.extend(digests);
        }
        Ok((removed, in_use))
    }

    /// Removes a damaged image or layer. The caller must hold the staging directory of its
    /// replacement.
    pub(crate) fn clear_for_rebuild(&self, area: Area, digest: &Digest) -> Result<()> {
        let path = self.path(area, digest);
        // Others hold it only for as long as it takes them to find it damaged.
        match DirectoryLock::exclusive_when_free(&path).at(&path)? {
            Some(lock) => self.discard(area, vec![lock]),
            None => Ok(()),
        }
    }

    /// Removes locked directories. They are first renamed into `tmp/`, and the rename is synced, so
    /// that an interrupted removal leaves no partial image or layer under its final name.
    fn discard(&self, area: Area, mut locks: Vec<DirectoryLock>) -> Result<()> {
        for lock in &mut locks {
            let path = lock.path.clone();
            let inode = path.metadata().at(&path)?.ino();
            lock.move_to(self.area(Area::Staging).join(format!("removed-{inode}")))
                .at(&path)?;
        }
        let area = self.area(area);
        (fs::File::open(&area).and_then(|area| area.sync_all())).at(&area)?;
        locks
            .iter()
            .try_for_each(|lock| lock.remove().at(&lock.path))
    }
}
