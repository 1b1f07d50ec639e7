//! Listing and removing images. Names keep images, images keep layers, and a lease keeps either.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::SystemTime;

use super::error::{Context, Result, if_present, refuse};
use super::lease::Lease;
use super::store::{self, Area, Record, Store, read_record};
use super::{Digest, Reference};

/// Fewer digits of an id are too easily a name.
const SHORTEST_ID: usize = 4;

#[derive(Debug)]
pub struct Listed {
    pub id: Digest,
    /// Sorted. An image whose names have all moved on or been removed has none.
    pub names: Vec<String>,
    /// Of the files in its layers, which other images may share.
    pub size: u64,
    pub pulled: SystemTime,
    pub root: PathBuf,
}

#[derive(Debug, Default)]
pub struct Removed {
    pub names: Vec<String>,
    pub images: Vec<Digest>,
    /// Images that have no name, and stay until a prune after their last use.
    pub in_use: Vec<Digest>,
    pub layers: usize,
}

impl Store {
    /// The newest first.
    pub fn list(&self) -> Result<Vec<Listed>> {
        let (records, mut images) = (self.records()?, Vec::new());
        for id in self.digests(Area::Images)? {
            let path = self.path(Area::Images, &id);
            let Some(config) = if_present(path.join(store::CONFIG).metadata()).at(&path)? else {
                continue;
            };
            let size = fs::read_to_string(path.join(store::SIZE)).ok();
            let named = records.iter().filter(|record| record.id == id);
            let mut names: Vec<String> = named.map(|record| record.name.clone()).collect();
            names.sort();
            images.push(Listed {
                id,
                names,
                size: size.and_then(|size| size.parse().ok()).unwrap_or(0),
                pulled: config.modified()?,
                root: path.join(store::ROOT),
            });
        }
        images.sort_by_key(|image| std::cmp::Reverse(image.pulled));
        Ok(images)
    }

    /// Removes a name, or all names of the image whose id starts so, and then what only they kept.
    pub fn remove(&self, name_or_id: &OsStr) -> Result<Removed> {
        let reference = Reference::parse(name_or_id);
        let name = reference.as_ref().map(Reference::to_string).ok();
        let mut records = self.records()?;
        let id = match records
            .iter()
            .position(|record| Some(&record.name) == name.as_ref())
        {
            Some(index) => {
                records = vec![records.swap_remove(index)];
                records[0].id.clone()
            }
            None => match self.id_starting(&name_or_id.to_string_lossy())? {
                Some(id) => id,
                None => refuse!(
                    "there is no image {}; `orka image ls` lists them",
                    reference?
                ),
            },
        };
        records.retain(|record| record.id == id);
        self.forget(records, vec![id])
    }

    /// Removes images without a name, or with `all` every image, and whatever no image needs.
    pub fn prune(&self, all: bool) -> Result<Removed> {
        for path in self.paths(Area::Names)? {
            if read_record(&path)?.is_none() {
                if_present(fs::remove_file(&path)).at(&path)?;
            }
        }
        let records = if all { self.records()? } else { Vec::new() };
        self.forget(records, self.digests(Area::Images)?)
    }

    fn forget(&self, records: Vec<Record>, images: Vec<Digest>) -> Result<Removed> {
        let mut removed = Removed::default();
        for Record { name, .. } in records {
            let path = self.name_path(&name);
            if_present(fs::remove_file(&path)).at(&path)?;
            removed.names.push(name);
        }
        self.remove_drafts()?;
        (removed.images, removed.in_use) = self.sweep(Area::Images, images, || {
            Ok(self
                .records()?
                .into_iter()
                .map(|record| record.id)
                .collect())
        })?;
        let layers = self.sweep(Area::Layers, self.digests(Area::Layers)?, || {
            let mut needed = HashSet::new();
            for id in self.digests(Area::Images)? {
                needed.extend(
                    self.configuration(&id)?
                        .into_iter()
                        .flat_map(|image| image.rootfs.diff_ids),
                );
            }
            Ok(needed)
        })?;
        removed.layers = layers.0.len();
        Ok(removed)
    }

    /// Removes the `candidates` that are not `needed`. Returns them, and those that are in use.
    fn sweep(
        &self,
        area: Area,
        mut candidates: Vec<Digest>,
        needed: impl Fn() -> Result<HashSet<Digest>>,
    ) -> Result<(Vec<Digest>, Vec<Digest>)> {
        let known = needed()?;
        candidates.retain(|digest| !known.contains(digest));
        let (mut removed, mut in_use) = (Vec::new(), Vec::new());
        for digest in candidates {
            let path = self.path(area, &digest);
            match Lease::exclusive(&path).at(&path)? {
                // A pull may have finished since: it records its need before it lets go.
                Some(_) if needed()?.contains(&digest) => {}
                Some(lease) => {
                    self.discard(lease)?;
                    removed.push(digest);
                }
                None => in_use.extend(path.exists().then_some(digest)),
            }
        }
        Ok((removed, in_use))
    }

    /// Removes a damaged image or layer, for one who holds the draft of its replacement.
    pub(super) fn clear_for_rebuild(&self, area: Area, digest: &Digest) -> Result<()> {
        let path = self.path(area, digest);
        // Others hold it only for as long as it takes them to find it damaged.
        match Lease::exclusive_when_free(&path).at(&path)? {
            Some(lease) => self.discard(lease),
            None => Ok(()),
        }
    }

    /// It loses its name first, so that a removal that is cut short leaves no half of it in use.
    fn discard(&self, mut lease: Lease) -> Result<()> {
        let path = lease.path.clone();
        let inode = path.metadata().at(&path)?.ino();
        lease
            .move_to(self.area(Area::Drafts).join(format!("removed-{inode}")))
            .at(&path)?;
        lease.remove().at(&lease.path)
    }

    pub(super) fn remove_drafts(&self) -> Result<()> {
        for path in self.paths(Area::Drafts)? {
            if path.is_dir()
                && let Some(lease) = Lease::exclusive(&path).at(&path)?
            {
                lease.remove().at(&path)?;
            }
        }
        Ok(())
    }

    fn id_starting(&self, text: &str) -> Result<Option<Digest>> {
        let start = text.strip_prefix("sha256:").unwrap_or(text);
        let mut ids = self.digests(Area::Images)?;
        ids.retain(|id| start.len() >= SHORTEST_ID && id.hex().starts_with(start));
        if ids.len() > 1 {
            refuse!("several images have an id that starts with {start}; give more of it");
        }
        Ok(ids.pop())
    }

    fn records(&self) -> Result<Vec<Record>> {
        let paths = self.paths(Area::Names)?;
        paths
            .iter()
            .filter_map(|path| read_record(path).transpose())
            .collect()
    }

    fn digests(&self, area: Area) -> Result<Vec<Digest>> {
        let digest = |path: PathBuf| Digest::from_hex(path.file_name()?.to_str()?);
        Ok(self.paths(area)?.into_iter().filter_map(digest).collect())
    }

    fn paths(&self, area: Area) -> Result<Vec<PathBuf>> {
        let directory = self.area(area);
        let entries = if_present(fs::read_dir(&directory))
            .at(&directory)?
            .into_iter()
            .flatten();
        entries
            .map(|entry| Ok(entry.at(&directory)?.path()))
            .collect()
    }
}
