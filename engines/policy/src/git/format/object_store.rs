//! Reading objects from loose files and packs.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::bytes::Bytes;
use super::id::{Id, IdSet, Kind};
use super::loose;
use super::object::{LARGEST_OBJECT, Object};
use super::pack::{Base, Pack, apply_delta};
use super::tree::{self, TreeEntry};
use crate::files;

/// For each of the two generations.
const CACHE_SIZE: usize = 48 << 20;
/// Git makes no chain longer than 4095.
const LONGEST_CHAIN: usize = 10_000;
/// Each fetch may leave a pack. Beyond so many they keep no descriptor open.
const FEW_PACKS: usize = 8;

/// A pack's number, and an offset in it.
pub(crate) type PackOffset = (usize, u64);

/// The objects of some directories, each laid out as `.git/objects` is.
pub(crate) struct ObjectStore {
    pub(crate) hash_length: usize,
    pub(crate) directories: Vec<PathBuf>,
    pub(crate) packs: Vec<Pack>,
    /// The numbers of the packs, the one that last had an object first.
    search_order: Vec<usize>,
    /// What was read lately, and what was before that.
    cache: [HashMap<PackOffset, Rc<Object>>; 2],
    cached_bytes: usize,
}

impl ObjectStore {
    pub(crate) fn open(directories: Vec<PathBuf>, hash_length: usize) -> io::Result<Self> {
        let mut store = Self {
            hash_length,
            directories,
            packs: Vec::new(),
            search_order: Vec::new(),
            cache: Default::default(),
            cached_bytes: 0,
        };
        store.add_new_packs()?;
        Ok(store)
    }

    /// Returns whether there are any. A repack may have moved a missing object there.
    pub(crate) fn add_new_packs(&mut self) -> io::Result<bool> {
        let known = self.packs.len();
        for directory in &self.directories {
            for (path, _) in files::list(&directory.join("pack"))? {
                if path.extension().is_some_and(|extension| extension == "idx")
                    && !self.packs[..known]
                        .iter()
                        .any(|pack| pack.index_path() == path)
                    && let Some(mut pack) = Pack::open(&path, self.hash_length)?
                {
                    if self.packs.len() >= FEW_PACKS {
                        pack.close();
                    }
                    self.search_order.push(self.packs.len());
                    self.packs.push(pack);
                }
            }
        }
        Ok(self.packs.len() > known)
    }

    /// The number of a pack that has `id`, and the object's position in its index.
    pub(crate) fn packed(&mut self, id: Id) -> io::Result<Option<(usize, usize)>> {
        for (rank, &number) in self.search_order.iter().enumerate() {
            if let Some(position) = self.packs[number].find(id)? {
                self.search_order[..=rank].rotate_right(1);
                return Ok(Some((number, position)));
            }
        }
        Ok(None)
    }

    fn find_in_packs(&mut self, id: Id) -> io::Result<Option<PackOffset>> {
        let found = self.packed(id)?;
        found
            .map(|(number, position)| Ok((number, self.packs[number].offset(position)?)))
            .transpose()
    }

    pub(crate) fn loose_paths(&self, id: Id) -> impl Iterator<Item = PathBuf> {
        self.directories
            .iter()
            .map(move |directory| loose::path(directory, id, self.hash_length))
    }

    pub(crate) fn contains(&mut self, id: Id) -> io::Result<bool> {
        if self.packed(id)?.is_some() {
            return Ok(true);
        }
        for path in self.loose_paths(id) {
            if files::exists(&path)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Those of `ids` that are not here.
    pub(crate) fn lacking(&mut self, ids: impl IntoIterator<Item = Id>) -> io::Result<Vec<Id>> {
        let mut unpacked = Vec::new();
        for id in ids {
            if self.packed(id)?.is_none() {
                unpacked.push(id);
            }
        }
        // For many, listing the directories is quicker than a lookup each.
        if unpacked.len() > 2000 {
            let mut listed = IdSet::new();
            for directory in &self.directories {
                listed.extend(loose::list(directory, self.hash_length, |_| true)?);
            }
            unpacked.retain(|id| !listed.contains(id));
            return Ok(unpacked);
        }
        let mut lacking = Vec::new();
        for id in unpacked {
            if !self.contains(id)? {
                lacking.push(id);
            }
        }
        Ok(lacking)
    }

    /// `None` if the object is not here, as in a shallow or partial clone.
    pub(crate) fn read(&mut self, id: Id) -> io::Result<Option<Rc<Object>>> {
        if let Some(at) = self.find_in_packs(id)? {
            return self.unpack(at).map(Some);
        }
        for path in self.loose_paths(id) {
            if let Some(object) = loose::read(&path)? {
                return Ok(Some(Rc::new(object)));
            }
        }
        if self.add_new_packs()? {
            self.read(id)
        } else {
            Ok(None)
        }
    }

    /// The object's kind and size, without reading much of it.
    pub(crate) fn peek(&mut self, id: Id) -> io::Result<Option<(Kind, usize)>> {
        if let Some((number, offset)) = self.find_in_packs(id)? {
            return self.packs[number].peek(offset, LONGEST_CHAIN).map(Some);
        }
        for path in self.loose_paths(id) {
            if let Some(found) = loose::peek(&path)? {
                return Ok(Some(found));
            }
        }
        if self.add_new_packs()? {
            self.peek(id)
        } else {
            Ok(None)
        }
    }

    pub(crate) fn kind_of(&mut self, id: Id) -> io::Result<Option<Kind>> {
        Ok(self.peek(id)?.map(|(kind, _)| kind))
    }

    /// What the tag `id` leads to in the end; `None` if it is no tag.
    pub(crate) fn peel(&mut self, id: Id) -> io::Result<Option<Id>> {
        let mut peeled = None;
        for _ in 0..100 {
            let current = peeled.unwrap_or(id);
            if self.kind_of(current)? != Some(Kind::Tag) {
                break;
            }
            let tag = self.read(current)?;
            peeled = tag.and_then(|tag| tag.ids(b"object ", self.hash_length).next());
        }
        Ok(peeled)
    }

    /// The parents of `commit`; none if it is missing.
    pub(crate) fn parents(&mut self, commit: Id) -> io::Result<Vec<Id>> {
        let object = self
            .read(commit)?
            .filter(|object| object.kind == Kind::Commit);
        Ok(object.map_or_else(Vec::new, |object| {
            object.ids(b"parent ", self.hash_length).collect()
        }))
    }

    /// The top tree of `commit`; `None` if that is missing.
    pub(crate) fn root_tree(&mut self, commit: Id) -> io::Result<Option<Id>> {
        let commit = self.read(commit)?;
        Ok(commit.and_then(|commit| commit.ids(b"tree ", self.hash_length).next()))
    }

    /// The mode and the object that `commit` has at `path`.
    pub(crate) fn entry_at(&mut self, commit: Id, path: &Path) -> io::Result<Option<(u32, Id)>> {
        let hash_length = self.hash_length;
        let mut found = self.root_tree(commit)?.map(|root| (tree::DIRECTORY, root));
        for name in path {
            let directory = found.filter(|(mode, _)| mode & tree::KIND == tree::DIRECTORY);
            let Some(tree) = directory
                .map(|(_, id)| self.read(id))
                .transpose()?
                .flatten()
            else {
                return Ok(None);
            };
            let mut rest = Bytes(&tree.data);
            let mut entries = std::iter::from_fn(|| TreeEntry::next(&mut rest, hash_length));
            found = entries
                .find(|entry| entry.name == name.as_encoded_bytes())
                .map(|entry| (entry.mode, entry.id));
        }
        Ok(found)
    }

    pub(crate) fn unpack(&mut self, mut at: PackOffset) -> io::Result<Rc<Object>> {
        let (mut deltas, mut delta_bytes) = (Vec::new(), 0);
        let mut object = loop {
            if let Some(object) = self.cache.iter().find_map(|cache| cache.get(&at)) {
                break object.clone();
            }
            let pack = &mut self.packs[at.0];
            let (base, data, _) = pack.entry(at.1)?;
            if let Base::Whole(kind) = base {
                break self.remember(at, Object { kind, data });
            }
            delta_bytes += data.len();
            deltas.push((at, data));
            let is_sane = deltas.len() < LONGEST_CHAIN && delta_bytes < LARGEST_OBJECT;
            at.1 = pack
                .offset_of(base)?
                .filter(|_| is_sane)
                .ok_or_else(|| pack.damaged())?;
        };
        for (at, delta) in deltas.into_iter().rev() {
            let data =
                apply_delta(&object.data, &delta).ok_or_else(|| self.packs[at.0].damaged())?;
            let kind = object.kind;
            object = self.remember(at, Object { kind, data });
        }
        Ok(object)
    }

    fn remember(&mut self, at: PackOffset, object: Object) -> Rc<Object> {
        if self.cached_bytes > CACHE_SIZE {
            self.cache.swap(0, 1);
            self.cache[0].clear();
            self.cached_bytes = 0;
        }
        self.cached_bytes += object.data.len() + 100;
        let object = Rc::new(object);
        self.cache[0].insert(at, object.clone());
        object
    }
}
