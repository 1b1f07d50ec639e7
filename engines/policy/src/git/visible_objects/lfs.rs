//! Making the host's Git LFS objects visible: those that a visible pointer names, and no others.
//!
//! git-lfs has no alternates that would work here. So each object is a symbolic link in the private
//! directory, which leads to a hard link among the visible objects.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use rustix::fs::FileType;

use super::VisibleObjects;
use crate::files::{self, name_of};
use crate::git::format::id::{Id, Kind};
use crate::git::format::object_store::ObjectStore;

/// The specification's limit.
const LARGEST_POINTER: usize = 1024;
pub(crate) const OID_LENGTH: usize = 32;

pub(super) fn is_used(git_dir: &Path) -> io::Result<bool> {
    files::exists(&git_dir.join("lfs/objects"))
}

pub(crate) fn object_path(git_dir: &Path, oid: Id) -> PathBuf {
    let hex = oid.hex(OID_LENGTH);
    git_dir.join(format!("lfs/objects/{}/{}/{hex}", &hex[..2], &hex[2..4]))
}

/// The objects that `git_dir` has itself, in those of the innermost directories that are `wanted`.
pub(crate) fn objects_below(
    git_dir: &Path,
    wanted: impl Fn(&Path) -> bool,
) -> io::Result<Vec<(Id, PathBuf)>> {
    let directories = |path: &Path| files::list(path).map(files::directories);
    let mut found = Vec::new();
    for outer in directories(&git_dir.join("lfs/objects"))? {
        for inner in directories(&outer)?.filter(|inner| wanted(inner)) {
            for (file, kind) in files::list(&inner)? {
                let oid = Id::from_hex(name_of(&file), OID_LENGTH);
                found.extend(
                    oid.filter(|&oid| {
                        kind == FileType::RegularFile && object_path(git_dir, oid) == file
                    })
                    .zip(Some(file)),
                );
            }
        }
    }
    Ok(found)
}

/// The LFS object that the blob `id` points at, if it is a pointer.
pub(crate) fn pointed_at(objects: &mut ObjectStore, id: Id) -> io::Result<Option<Id>> {
    if !matches!(objects.peek(id)?, Some((Kind::Blob, 100..LARGEST_POINTER))) {
        return Ok(None);
    }
    let pointer = objects
        .read(id)?
        .filter(|blob| blob.data.starts_with(b"version http"));
    Ok(pointer.and_then(|pointer| pointer.ids(b"oid sha256:", OID_LENGTH).next()))
}

impl VisibleObjects<'_> {
    pub(super) fn await_lfs(&mut self, blobs: BTreeSet<Id>) -> io::Result<()> {
        for id in blobs {
            let oid = pointed_at(&mut self.host, id)?;
            self.state.awaited_lfs.extend(oid);
        }
        // The command could write a pointer of its own to a secret's content, if it knew the hash.
        self.remove_lfs(&self.state.redaction.blobs.clone())?;
        self.link_awaited_lfs().map(drop)
    }

    /// Links the awaited objects that the host has fetched since. Returns whether there were any.
    pub(super) fn link_awaited_lfs(&mut self) -> io::Result<bool> {
        let mut linked = BTreeSet::new();
        for &oid in &self.state.awaited_lfs {
            linked.extend(self.link_lfs(oid)?.then_some(oid));
        }
        self.state.awaited_lfs.retain(|oid| !linked.contains(oid));
        Ok(!linked.is_empty())
    }

    /// Returns false if the host lacks it.
    pub(crate) fn link_lfs(&self, oid: Id) -> io::Result<bool> {
        let paths = &self.paths;
        if !files::link_or_copy(
            &object_path(&paths.host, oid),
            &object_path(&paths.visible, oid),
        )? {
            return Ok(false);
        }
        let link = object_path(&paths.private, oid);
        let target = object_path(&Path::new("../../../..").join(&paths.visible_inside), oid);
        match rustix::fs::symlinkat(
            &target,
            files::make_directory(link.parent().unwrap_or(&link))?,
            name_of(&link),
        ) {
            Ok(()) | Err(rustix::io::Errno::EXIST) => Ok(true),
            Err(errno) => Err(files::error_at(&link, errno)),
        }
    }

    pub(super) fn remove_lfs(&mut self, pointers: &BTreeSet<Id>) -> io::Result<()> {
        for &pointer in pointers
            .iter()
            .filter(|_| self.state.uses_lfs)
            .collect::<Vec<_>>()
        {
            if let Some(oid) = pointed_at(&mut self.host, pointer)? {
                self.state.awaited_lfs.remove(&oid);
                files::remove(&object_path(&self.paths.visible, oid))?;
            }
        }
        Ok(())
    }
}
