//! Reading the contents that a snapshot has kept. Each is checked against its hash.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry as Slot;
use std::io::{self, Write};
use std::path::PathBuf;

use crate::files;
use crate::git::format::id::{Id, Kind};
use crate::git::format::object_store::ObjectStore;
use crate::git::visible_objects::lfs;
use crate::snapshot::content::{Content, with_carriage_returns};
use crate::snapshot::listing::Entry;
use crate::snapshot::store::{Snapshot, Store};

/// Why a file's earlier content is not to be had.
#[derive(Debug, thiserror::Error)]
pub enum Unavailable {
    #[error("the snapshot left it out, because it was too large or could not be read")]
    NotKept,
    #[error("its content is gone from the snapshot and the repository, or is damaged")]
    Lost,
    #[error("git has it only in a converted form")]
    Converted,
}

pub struct Reader<'a> {
    store: &'a Store,
    snapshot: &'a Snapshot,
    objects: BTreeMap<PathBuf, Option<ObjectStore>>,
}

impl std::fmt::Debug for Reader<'_> {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_tuple("Reader")
            .field(&self.store)
            .finish_non_exhaustive()
    }
}

impl<'a> Reader<'a> {
    pub(super) fn new(store: &'a Store, snapshot: &'a Snapshot) -> Self {
        Self {
            store,
            snapshot,
            objects: BTreeMap::new(),
        }
    }

    /// Writes the content of the file `entry` to `out`. After an error of either kind, what was
    /// written is of no use.
    pub fn copy(
        &mut self,
        entry: &Entry,
        out: &mut dyn Write,
    ) -> io::Result<Result<(), Unavailable>> {
        let Some(content) = entry.content else {
            return Ok(Err(Unavailable::NotKept));
        };
        let path = match content {
            Content::Blob { id, hash_length } => {
                return self.copy_blob(id, hash_length, entry.size, out);
            }
            Content::Copy(id) => self.store.copy_path(id),
            Content::Lfs(oid) => lfs::object_path(&self.store.directory, oid),
        };
        let is_whole = match files::usable(files::open_file(&path))?.flatten() {
            Some((mut file, size)) => content.copy_checked(&mut file, size, out)?,
            None => false,
        };
        Ok(is_whole.then_some(()).ok_or(Unavailable::Lost))
    }

    fn copy_blob(
        &mut self,
        id: Id,
        hash_length: u8,
        size: u64,
        out: &mut dyn Write,
    ) -> io::Result<Result<(), Unavailable>> {
        let of_host = self
            .snapshot
            .object_directories
            .iter()
            .filter(|(_, length)| *length == hash_length);
        let hash_length = hash_length.into();
        for directory in [self.store.objects(hash_length)]
            .into_iter()
            .chain(of_host.map(|(path, _)| path.into()))
        {
            let objects = match self.objects.entry(directory.clone()) {
                Slot::Occupied(open) => open.into_mut(),
                Slot::Vacant(slot) => slot.insert(files::usable(ObjectStore::open(
                    vec![directory],
                    hash_length,
                ))?),
            };
            let blob = files::usable(
                objects
                    .as_mut()
                    .map_or(Ok(None), |objects| objects.read(id)),
            )?;
            let Some(blob) = blob
                .flatten()
                .filter(|blob| Id::of(Kind::Blob, &blob.data, hash_length) == id)
            else {
                continue;
            };
            let converted =
                (blob.data.len() as u64 != size).then(|| with_carriage_returns(&blob.data));
            let data = converted.as_ref().unwrap_or(&blob.data);
            return match data.len() as u64 == size {
                true => out.write_all(data).map(Ok),
                false => Ok(Err(Unavailable::Converted)),
            };
        }
        Ok(Err(Unavailable::Lost))
    }
}
