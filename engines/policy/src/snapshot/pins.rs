//! Keeping git's objects for a snapshot, by hard links that outlast a `git gc`.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD};
use rustix::io::Errno;

use super::content::Content;
use super::conversion::Conversion;
use super::store::Store;
use super::tracking::Staged;
use crate::context::Context;
use crate::files;
use crate::git::alternates::{self, Alternates};
use crate::git::format::id::{Id, Kind};
use crate::git::format::loose;
use crate::git::format::object_store::ObjectStore;
use crate::git::repository::Repository;
use crate::git::visible_objects::lfs;

/// Where no link can be made, as across filesystems, a repository's packs are copied up to this size.
const MOST_COPIED_BYTES: u64 = 512 << 20;

/// One repository's objects, and their links in a store.
pub(super) struct Pins<'a> {
    store: &'a Store,
    common_dir: PathBuf,
    pub(super) objects: ObjectStore,
}

impl<'a> Pins<'a> {
    pub(super) fn open(
        store: &'a Store,
        repository: &Repository,
        context: Context<'_>,
    ) -> io::Result<Self> {
        let (common_dir, hash_length) = (repository.common_dir.clone(), repository.hash_length());
        let directories = match files::usable(alternates::object_directories(&common_dir, context))?
        {
            Some(Alternates::Trusted(directories)) => directories,
            _ => vec![common_dir.join("objects")],
        };
        // If they cannot be read, there are none, and the files are copied.
        let objects = files::usable(ObjectStore::open(directories, hash_length))?;
        let objects = objects.map_or_else(|| ObjectStore::open(Vec::new(), hash_length), Ok)?;
        Ok(Self {
            store,
            common_dir,
            objects,
        })
    }

    /// The names of the repository's packs.
    pub(super) fn packs(&self) -> BTreeSet<OsString> {
        let stems = self
            .objects
            .packs
            .iter()
            .filter_map(|pack| pack.index_path().file_stem());
        stems.map(OsString::from).collect()
    }

    pub(super) fn pin_packs(&self) -> io::Result<()> {
        let directory = self.store.objects(self.objects.hash_length).join("pack");
        let may_copy = self
            .objects
            .packs
            .iter()
            .map(|pack| pack.end())
            .sum::<u64>()
            <= MOST_COPIED_BYTES;
        for pack in &self.objects.packs {
            // A pack counts once it has its index.
            for source in ["pack", "idx"].map(|ending| pack.index_path().with_extension(ending)) {
                if !link(
                    &source,
                    &directory.join(source.file_name().unwrap_or_default()),
                    may_copy,
                )? {
                    break;
                }
            }
        }
        Ok(())
    }

    /// Pins the blob `id`, unless it is in a pack. Returns false if the repository lacks it.
    pub(super) fn pin_blob(&mut self, id: Id) -> io::Result<bool> {
        if files::usable(self.objects.packed(id))?.flatten().is_some() {
            return Ok(true);
        }
        let hash_length = self.objects.hash_length;
        let pinned = loose::path(&self.store.objects(hash_length), id, hash_length);
        for source in self.objects.loose_paths(id) {
            if link(&source, &pinned, true)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Pins what holds the tracked file at `path`, which has `size` bytes, if git or Git LFS has that.
    pub(super) fn pin_file(
        &mut self,
        path: &Path,
        size: u64,
        staged: Staged,
    ) -> io::Result<Option<Content>> {
        let Staged {
            id,
            is_clean,
            conversion,
        } = staged;
        let Some((Kind::Blob, blob_size)) = files::usable(self.objects.peek(id))?.flatten() else {
            return Ok(None);
        };
        if conversion == Conversion::Filter
            && let Some(oid) = files::usable(lfs::pointed_at(&mut self.objects, id))?.flatten()
        {
            let source = lfs::object_path(&self.common_dir, oid);
            if files::status(&source)?.is_some_and(|object| object.len() == size)
                && (is_clean || Content::Lfs(oid).is_in(path)?)
                && link(
                    &source,
                    &lfs::object_path(&self.store.directory, oid),
                    false,
                )?
            {
                return Ok(Some(Content::Lfs(oid)));
            }
        }
        let (blob_size, hash_length) = (blob_size as u64, self.objects.hash_length as u8);
        let blob = Content::Blob { id, hash_length };
        let is_same = is_clean && conversion != Conversion::Filter && size == blob_size
            || (blob_size..=2 * blob_size).contains(&size) && blob.is_in(path)?;
        Ok((is_same && self.pin_blob(id)?).then_some(blob))
    }
}

/// Makes `to` another name of `from`, or else a copy if it `may_copy`. Returns whether `to` exists.
fn link(from: &Path, to: &Path, may_copy: bool) -> io::Result<bool> {
    let Some((directory, name)) = files::usable(files::parent_of(from))? else {
        return Ok(false);
    };
    let attempt = || rustix::fs::linkat(&directory, name, CWD, to, AtFlags::empty());
    let mut linked = attempt();
    if linked == Err(Errno::NOENT) {
        files::make_directory(to.parent().unwrap_or(to))?;
        linked = attempt();
    }
    if matches!(linked, Ok(()) | Err(Errno::EXIST)) || files::exists(to)? {
        return Ok(true);
    }
    match files::usable(files::open_file(from))?
        .flatten()
        .filter(|_| may_copy)
    {
        Some((mut source, _)) => files::copy_read_only(&mut source, to).map(|()| true),
        None => Ok(false),
    }
}
