//! Delivering the objects that the command has made or fetched.
//!
//! Each is checked against its hash, so neither a forgery nor the empty stand-in for a secret
//! reaches the host. No object on the host is ever replaced or removed.

use std::collections::BTreeSet;
use std::fs::Metadata;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Repo;
use crate::files::{self, Draft, Stamp, Stamps, name_of};
use crate::git::format::id::{Digest, Id};
use crate::git::format::loose;
use crate::git::format::object_store::ObjectStore;
use crate::git::format::pack_writer::{self, NewPack};
use crate::git::{REACHABLE, UNREACHABLE, committed, visible_objects};

/// As git's `transfer.unpackLimit`: fewer objects of a pack are stored loose.
const FEW_OBJECTS: usize = 100;

/// A `git gc` on the host that has lasted longer is not waited for.
const YOUNG_GC: Duration = Duration::from_millis(700);

/// The private packs that have been delivered. The list is dropped when the host's object
/// directories change, because a gc may have pruned their objects.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Received {
    private: BTreeSet<Vec<u8>>,
    host: [Stamp; 2],
}

impl Repo<'_> {
    /// Waits for a `git gc` that has just started on the host. With `--prune=now` it removes an
    /// object that gets its ref after git has listed the refs. The user may start it as soon as the
    /// command's commit returns, which is before that commit is delivered.
    pub(super) fn let_a_new_gc_finish(&self) -> io::Result<()> {
        let is_young = |found: Metadata| {
            found
                .modified()
                .is_ok_and(|start| start.elapsed().is_ok_and(|age| age < YOUNG_GC))
        };
        while self.is_writable
            && files::status(&self.paths.host.join("gc.pid"))?.is_some_and(is_young)
        {
            std::thread::sleep(Duration::from_millis(5));
        }
        Ok(())
    }

    pub(super) fn receive_objects(
        &mut self,
        stamps: &mut Stamps,
        received: &mut Received,
    ) -> io::Result<()> {
        if !self.is_writable {
            return Ok(());
        }
        self.receive_directory(&self.paths.private.join("objects"), stamps, received)?;
        self.receive_lfs(stamps)
    }

    /// Delivers all that the object directory `private` has and the host lacks. The host's
    /// directories are stamped too, so that what it prunes in a race with us is delivered again.
    pub(super) fn receive_directory(
        &mut self,
        private: &Path,
        stamps: &mut Stamps,
        received: &mut Received,
    ) -> io::Result<()> {
        stamps.add(private);
        stamps.add(&private.join("pack"));
        let host = self.paths.host.join("objects");
        let now = [stamps.take(&host), stamps.take(&host.join("pack"))];
        let ids = loose::list(private, self.hash_length, |directory| {
            stamps.add(directory);
            stamps.add(&host.join(files::path_of(name_of(directory))));
            true
        })?;
        if !ids.is_empty() {
            let lacking = self.visible_objects()?.host.lacking(ids)?;
            self.receive_loose(private, &lacking)?;
        }
        let packs = pack_indexes(private)?;
        let is_kept = std::mem::replace(&mut received.host, now) == now;
        received
            .private
            .retain(|name| is_kept && packs.iter().any(|index| name_of(index) == name));
        for index in packs {
            if !received.private.contains(name_of(&index)) {
                self.receive_pack(&index)?;
                received.private.insert(name_of(&index).to_vec());
            }
        }

        Ok(())
    }

    /// Returns whether any of `ids` in the object directory `from` was genuine.
    fn receive_loose(&mut self, from: &Path, ids: &[Id]) -> io::Result<bool> {
        self.record_as_delivered(ids)?;
        let (host, mut has_any) = (self.paths.host.join("objects"), false);
        for &id in ids {
            if loose::copy_verified(from, &host, id, self.hash_length)? {
                self.verified.insert(id);
                has_any = true;
            }
        }
        Ok(has_any)
    }

    /// Notes that `ids` come from a sandbox. Call this before delivering them, so that after a
    /// crash they cannot be taken for the user's.
    fn record_as_delivered(&self, ids: &[Id]) -> io::Result<()> {
        let file = committed::delivered_file(&self.layout.store);
        let append = || {
            let mut out = files::open_to_append(&file)?;
            // An append that was cut short must not shift all later ones.
            let padding = (out.metadata()?.len() as usize).wrapping_neg() % committed::PREFIX;
            let prefixes = ids
                .iter()
                .flat_map(|id| &id.0[..committed::PREFIX])
                .copied();
            out.write_all(&Vec::from_iter(
                std::iter::repeat_n(0, padding).chain(prefixes),
            ))
        };
        if ids.is_empty() {
            Ok(())
        } else {
            append().map_err(|error| files::error_at(&file, error))
        }
    }

    /// Delivers those objects of a private pack that the host lacks.
    fn receive_pack(&mut self, index: &Path) -> io::Result<()> {
        let quarantine = self.layout.directory.join("quarantine");
        files::remove_tree(&quarantine)?;
        let outcome = self.receive_through(index, &quarantine);
        files::remove_tree(&quarantine)?;
        // A damaged pack is not an error here. The check of a ref that needs its objects reports
        // them as missing.
        files::usable(outcome).map(drop)
    }

    fn receive_through(&mut self, index: &Path, quarantine: &Path) -> io::Result<()> {
        let (hash_length, host) = (self.hash_length, self.paths.host.join("objects"));
        let Some(mut original) = crate::git::format::pack::Pack::open(index, hash_length)? else {
            return Ok(());
        };
        let lacking = self.visible_objects()?.host.lacking(original.ids()?)?;
        if lacking.is_empty() {
            return Ok(());
        }
        // The command could change the original between the check and the copy.
        for ending in ["pack", "idx"] {
            let (source, size) = files::open_file(&index.with_extension(ending))?
                .ok_or_else(|| files::busy(index))?;
            let mut draft = Draft::inside(&quarantine.join("pack"), 0o400)?;
            io::copy(&mut source.take(size), &mut draft.file)
                .map_err(|error| files::error_at(quarantine, error))?;
            draft.link(&quarantine.join("pack/pack").with_extension(ending))?;
        }
        let mut store = ObjectStore::open(vec![quarantine.to_owned()], hash_length)?;
        let mut positions = BTreeSet::new();
        for &id in &lacking {
            positions.extend(store.packed(id)?.map(|(_, position)| position));
        }
        let mut spans = Vec::new();
        for span in pack_writer::spans(&mut store, 0, &Vec::from_iter(positions))? {
            let is_exact = store.packs[0].entry(span.offset)?.2 == span.length;
            if is_exact
                && store
                    .unpack((0, span.offset))?
                    .is_genuine(span.id, hash_length)
            {
                spans.push(span);
            }
        }
        self.record_as_delivered(&lacking)?;
        let is_promisor = original.is_promisor()?;
        if spans.len() < FEW_OBJECTS && !is_promisor {
            for span in &spans {
                let object = store.unpack((0, span.offset))?;
                loose::write(&host, span.id, &object, hash_length)?;
            }
        } else if !spans.is_empty() {
            let pack = NewPack::write(&mut store, 0, &spans, &host.join("pack"))?;
            pack.flush_to_disk()?;
            pack.install(
                &host.join(format!("pack/pack-{}.idx", pack.checksum.hex(hash_length))),
                is_promisor,
            )?;
            self.visible_objects()?.host.add_new_packs()?;
        }
        self.verified.extend(spans.iter().map(|span| span.id));
        Ok(())
    }

    /// All the objects that the command can read.
    pub(super) fn private_store(&self) -> io::Result<ObjectStore> {
        let visible = |part| self.paths.visible.join(part);
        let own = self.paths.private.join("objects");
        let directories = vec![own, visible(UNREACHABLE), visible(REACHABLE)];
        ObjectStore::open(directories, self.hash_length)
    }

    /// Delivers `ids`, which the host lacks though something names them: they are newer than this
    /// pass, or the host has pruned them. Returns whether there were any to deliver.
    pub(super) fn receive_missing(&mut self, ids: &[Id]) -> io::Result<bool> {
        let (mut store, host) = (self.private_store()?, self.paths.host.join("objects"));
        let (mut has_any, mut packs) = (
            self.visible_objects()?.host.add_new_packs()?,
            BTreeSet::new(),
        );
        for directory in store.directories.clone() {
            let is_there = |id: &Id| loose::path(&directory, *id, self.hash_length).is_file();
            let present = Vec::from_iter(ids.iter().copied().filter(is_there));
            has_any |= self.receive_loose(&directory, &present)?;
        }
        for &id in ids {
            match store.packed(id)? {
                Some((number, _))
                    if store.packs[number]
                        .index_path()
                        .starts_with(&self.paths.private) =>
                {
                    packs.insert(number);
                }
                Some(_) => {
                    if let Some(object) = store
                        .read(id)?
                        .filter(|object| Id::of(object.kind, &object.data, self.hash_length) == id)
                    {
                        loose::write(&host, id, &object, self.hash_length)?;
                        has_any = true;
                    }
                }
                None => {}
            }
        }
        packs
            .into_iter()
            .try_for_each(|number| self.receive_pack(store.packs[number].index_path()))?;
        Ok(has_any
            || self
                .visible_objects()?
                .host
                .lacking(ids.iter().copied())?
                .len()
                < ids.len())
    }

    fn receive_lfs(&mut self, stamps: &mut Stamps) -> io::Result<()> {
        let private = &self.paths.private;
        if !files::exists(&private.join("lfs"))? {
            stamps.add(private);
            return Ok(());
        }
        // git-lfs makes each object in one of these, and moves it into place.
        for name in ["lfs", "lfs/tmp", "lfs/incomplete", "lfs/objects"] {
            stamps.add(&private.join(name));
        }
        for (oid, file) in visible_objects::lfs_objects_below(private, |_| true)? {
            let copy = visible_objects::lfs_path(&self.paths.host, oid);
            if let (false, Some((source, size))) = (files::exists(&copy)?, files::open_file(&file)?)
            {
                let draft = Draft::inside(copy.parent().unwrap_or(&copy), 0o666)?;
                let mut hashed = HashingWriter {
                    file: &draft.file,
                    digest: Digest::new(32),
                };
                io::copy(
                    &mut io::BufReader::with_capacity(1 << 18, source.take(size)),
                    &mut hashed,
                )
                .map_err(|error| files::error_at(&copy, error))?;
                if hashed.digest.finish() == oid {
                    draft.link(&copy)?;
                }
            }
        }
        Ok(())
    }
}

pub(super) fn pack_indexes(objects: &Path) -> io::Result<Vec<PathBuf>> {
    let all = files::list(&objects.join("pack"))?
        .into_iter()
        .map(|(path, _)| path);
    Ok(all
        .filter(|path| {
            path.extension().is_some_and(|ending| ending == "idx")
                && !name_of(path).starts_with(b".")
        })
        .collect())
}

struct HashingWriter<'a> {
    file: &'a std::fs::File,
    digest: Digest,
}

impl Write for HashingWriter<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = self.file.write(bytes)?;
        self.digest.update(&bytes[..count]);
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
