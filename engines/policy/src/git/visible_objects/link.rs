//! Adding objects to the visible ones, by hard link where possible, and removing them again.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use super::{VisibleObjects, lfs};
use crate::files;
use crate::git::format::id::{Digest, Id, Kind};
use crate::git::format::loose;
use crate::git::format::object::Object;
use crate::git::format::object_store::ObjectStore;
use crate::git::format::pack_writer::{self, NewPack};
use crate::git::{REACHABLE, UNREACHABLE};

/// Fewer objects of a pack are stored loose.
const FEW_OBJECTS: usize = 32;

impl VisibleObjects<'_> {
    fn directory(&self) -> PathBuf {
        self.paths.visible.join(REACHABLE)
    }

    /// Adds those of the sorted `ids` that the host has.
    pub(super) fn add_objects(&mut self, ids: &[Id]) -> io::Result<()> {
        let (mut by_pack, mut unpacked) = (BTreeMap::<usize, Vec<usize>>::new(), Vec::new());
        for &id in ids {
            match self.host.packed(id)? {
                Some((number, position)) => by_pack.entry(number).or_default().push(position),
                None => unpacked.push(id),
            }
        }
        for (number, positions) in by_pack {
            self.add_packed(number, &positions)?;
        }
        let mut absent = self.host.lacking(unpacked.iter().copied())?;
        for id in unpacked {
            let copy = loose::path(&self.directory(), id, self.host.hash_length);
            let mut is_done = absent.binary_search(&id).is_ok();
            for original in self.host.loose_paths(id) {
                is_done = is_done || files::link_or_copy(&original, &copy)?;
            }
            if !is_done {
                absent.insert(absent.partition_point(|other| *other < id), id);
            }
        }
        self.store.add_new_packs()?;
        // A repack may have taken them from under us.
        if !absent.is_empty() && self.host.add_new_packs()? {
            self.add_objects(&absent)
        } else {
            Ok(())
        }
    }

    fn add_packed(&mut self, number: usize, positions: &[usize]) -> io::Result<()> {
        let (directory, pack) = (self.directory(), &mut self.host.packs[number]);
        let (count, is_promisor) = (pack.count()?, pack.is_promisor()?);
        let is_all = positions.len() == count
            || positions.len() >= count / 2 && {
                let mut others = pack
                    .ids()?
                    .into_iter()
                    .enumerate()
                    .filter(|(position, _)| positions.binary_search(position).is_err());
                let blobs = &self.state.redaction.blobs;
                others.try_fold(true, |all, (_, id)| {
                    io::Result::Ok(all && !blobs.contains(&id) && self.store.contains(id)?)
                })?
            };
        let source = self.host.packs[number].index_path().to_owned();
        if is_all {
            let is_linked = link_pack(&source, &directory)?;
            return is_linked.then_some(()).ok_or_else(|| files::busy(&source));
        }
        if positions.len() < FEW_OBJECTS && !is_promisor {
            for span in pack_writer::spans(&mut self.host, number, positions)? {
                let object = self.host.unpack((number, span.offset))?;
                // A damaged index could map a visible id to a secret's offset.
                if Id::of(object.kind, &object.data, self.host.hash_length) != span.id {
                    return Err(files::damaged(&source));
                }
                loose::write(&directory, span.id, &object, self.host.hash_length)?;
            }
            return Ok(());
        }
        write_part(
            &mut self.host,
            number,
            positions,
            &directory,
            &self.paths.siblings,
        )
    }

    /// Takes the real content of `ids` out, and that of the LFS objects that they point at.
    pub(super) fn remove_content(&mut self, ids: &BTreeSet<Id>) -> io::Result<()> {
        if ids.is_empty() {
            return Ok(());
        }
        self.remove_lfs(ids)?;
        let directory = self.directory();
        for number in 0..self.store.packs.len() {
            let all = self.store.packs[number].ids()?;
            let kept =
                Vec::from_iter((0..all.len()).filter(|&position| !ids.contains(&all[position])));
            if kept.len() < all.len() {
                write_part(&mut self.store, number, &kept, &directory, &[])?;
                let index = self.store.packs[number].index_path();
                ["idx", "pack", "rev", "promisor"]
                    .iter()
                    .try_for_each(|ending| files::remove(&index.with_extension(ending)))?;
            }
        }
        self.store = ObjectStore::open(vec![directory], self.host.hash_length)?;
        Ok(())
    }

    pub(super) fn put_stand_in(&self, id: Id) -> io::Result<()> {
        self.remove_stand_in(id)?;
        let empty = Object {
            kind: Kind::Blob,
            data: Vec::new(),
        };
        loose::write(&self.directory(), id, &empty, self.host.hash_length)
    }

    /// Removes whatever loose object has the name `id`.
    pub(super) fn remove_stand_in(&self, id: Id) -> io::Result<()> {
        let path = |part| loose::path(&self.paths.visible.join(part), id, self.host.hash_length);
        [REACHABLE, UNREACHABLE]
            .into_iter()
            .try_for_each(|part| files::remove(&path(part)))
    }

    /// Makes all the host's objects visible. Only those directories of loose objects that have
    /// changed are read.
    pub(super) fn link_everything(&mut self) -> io::Result<()> {
        // A file's time can lag, by two seconds on some filesystems.
        let since = self
            .state
            .listed
            .replace(SystemTime::now() - Duration::from_secs(3));
        let has_changed = |directory: &Path| {
            let changed = directory.symlink_metadata().map(|found| {
                SystemTime::UNIX_EPOCH + Duration::from_secs(found.ctime().max(0) as u64)
            });
            !changed.is_ok_and(|changed| {
                since.is_some_and(|since| changed < since && since < SystemTime::now())
            })
        };
        let (directory, hash_length) = (self.directory(), self.host.hash_length);
        // Loose objects before packs, the direction in which git moves them.
        for source in &self.host.directories {
            for id in self
                .store
                .lacking(loose::list(source, hash_length, has_changed)?)?
            {
                files::link_or_copy(
                    &loose::path(source, id, hash_length),
                    &loose::path(&directory, id, hash_length),
                )?;
            }
        }
        self.host.add_new_packs()?;
        for pack in &self.host.packs {
            link_pack(pack.index_path(), &directory)?;
        }
        self.store.add_new_packs()?;
        for (oid, _) in lfs::objects_below(&self.paths.host, has_changed)? {
            self.link_lfs(oid)?;
        }
        self.save()
    }
}

/// Links the pack whose index is `source` into the object directory `to`. Returns false if it is gone.
fn link_pack(source: &Path, to: &Path) -> io::Result<bool> {
    let index = to.join("pack").join(source.file_name().unwrap_or_default());
    if files::exists(&index)? {
        return Ok(true);
    }
    let link = |ending| {
        files::link_or_copy(
            &source.with_extension(ending),
            &index.with_extension(ending),
        )
    };
    // The host's file lists the refs that were fetched, so an empty one takes its place.
    if files::exists(&source.with_extension("promisor"))? {
        files::replace(&index.with_extension("promisor"), b"")?;
    }
    link("rev")?;
    Ok(link("pack")? && link("idx")?)
}

/// Whether the pack whose index is `index` ends in the checksum that the index expects. We do not
/// wait for the disk, so a power cut may have cut either short.
fn is_whole(index: &Path, hash_length: usize) -> io::Result<bool> {
    let tail = |path: &Path, skipped: usize| {
        let Some((file, size)) = files::open_file(path)? else {
            return Ok(None);
        };
        let (mut checksum, at) = (
            vec![0; hash_length],
            size.saturating_sub((hash_length + skipped) as u64),
        );
        io::Result::Ok(
            file.read_exact_at(&mut checksum, at)
                .is_ok()
                .then_some(checksum),
        )
    };
    let expected =
        tail(index, hash_length)?.filter(|checksum| checksum.iter().any(|&byte| byte != 0));
    Ok(expected.is_some() && expected == tail(&index.with_extension("pack"), 0)?)
}

/// Writes a pack with some of the objects of the pack `number` to the object directory `to`. It is
/// named after its content, so if another copy has made the same pack, that one is linked instead.
fn write_part(
    source: &mut ObjectStore,
    number: usize,
    positions: &[usize],
    to: &Path,
    siblings: &[PathBuf],
) -> io::Result<()> {
    let mut digest = Digest::new(20);
    for &position in positions {
        digest.update(source.packs[number].name(position)?);
    }
    let name = format!("pack/pack-{}.idx", digest.finish().hex(20));
    for sibling in siblings {
        let lent = sibling.join(REACHABLE).join(&name);
        if is_whole(&lent, source.hash_length)? && link_pack(&lent, to)? {
            return Ok(());
        }
    }
    let spans = pack_writer::spans(source, number, positions)?;
    let pack = NewPack::write(source, number, &spans, &to.join("pack"))?;
    pack.install(&to.join(name), source.packs[number].is_promisor()?)
}
