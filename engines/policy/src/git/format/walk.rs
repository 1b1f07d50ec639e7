//! Listing the objects that some tips lead to, each blob with the paths that it has had.
//!
//! Each commit is compared with its parents, and only what differs from all of them is looked at:
//! the rest is found in a parent. So the work grows with the changes, and a commit that is known,
//! with all before it, need never be read again.

use std::collections::{BinaryHeap, HashMap};
use std::io;
use std::rc::Rc;

use super::bytes::{Bytes, common_prefix};
use super::id::{Id, IdSet, Kind};
use super::object::Object;
use super::object_store::ObjectStore;
use super::tree::{DIRECTORY, GITLINK, TreeEntry};

/// A few small trees that name each other many times can spell out any number of paths.
const MOST_PATHS_IN_A_COMMIT: usize = 4_000_000;
const DEEPEST_TREE: usize = 512;
const MOST_PARENTS_COMPARED: usize = 8;

/// An object to start from.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Tip {
    pub(crate) id: Id,
    /// For a tree below the root, its path with a final slash.
    pub(crate) path: Vec<u8>,
}

impl From<Id> for Tip {
    fn from(id: Id) -> Self {
        Self {
            id,
            path: Vec::new(),
        }
    }
}

/// What a walk has met. An object may be listed more than once.
#[derive(Default)]
pub(crate) struct Listing {
    /// Commits, trees and tags.
    pub(crate) structure: Vec<Id>,
    /// By path, which is empty for one that only a ref or a tag names. They may be absent.
    pub(crate) blobs: HashMap<Vec<u8>, Vec<Id>>,
    /// The commits, trees and tags that are named but absent, as in a shallow or partial clone.
    pub(crate) absent: Vec<Tip>,
    /// Where the walk stopped because all beyond is known.
    pub(crate) boundary: Vec<Id>,
}

impl Listing {
    pub(crate) fn add_blob(&mut self, path: &[u8], id: Id) {
        match self.blobs.get_mut(path) {
            Some(versions) => versions.push(id),
            None => drop(self.blobs.insert(path.to_vec(), vec![id])),
        }
    }

    pub(crate) fn blob_ids(&self) -> impl Iterator<Item = Id> {
        self.blobs.values().flatten().copied()
    }
}

/// Objects to look at, with their times; `u64::MAX` if that is not known. The newest goes first,
/// because that is how packs are laid out: the bases of its deltas have just been read.
type Pending = BinaryHeap<(u64, Id)>;

/// Walks from `tips` until `is_known`, which is asked about each commit and about the tips themselves.
pub(crate) fn walk(
    store: &mut ObjectStore,
    tips: impl IntoIterator<Item = Tip>,
    is_known: &mut dyn FnMut(Id) -> io::Result<bool>,
) -> io::Result<Listing> {
    let mut walk = Walk {
        store,
        listing: Listing::default(),
        paths_left: 0,
    };
    let (mut pending, mut visited) = (Pending::new(), IdSet::new());
    for Tip { id, mut path } in tips.into_iter().filter(|tip| !tip.id.is_null()) {
        if path.is_empty() {
            pending.push((u64::MAX, id));
        } else {
            walk.paths_left = MOST_PATHS_IN_A_COMMIT;
            walk.tree(id, &[], &mut path, 0)?;
        }
    }
    while let Some((time, id)) = pending.pop() {
        if !visited.insert(id) {
            continue;
        }
        if is_known(id)? {
            walk.listing.boundary.push(id);
            continue;
        }
        walk.paths_left = MOST_PATHS_IN_A_COMMIT;
        let kind = if time == u64::MAX {
            walk.store.kind_of(id)?
        } else {
            Some(Kind::Commit)
        };
        match kind {
            None => walk.listing.absent.push(id.into()),
            Some(Kind::Blob) => walk.listing.add_blob(b"", id),
            Some(Kind::Tree) => walk.tree(id, &[], &mut Vec::new(), 0)?,
            Some(kind) => match walk.read(id, kind, b"")? {
                None => {}
                Some(tag) if kind == Kind::Tag => {
                    walk.listing.structure.push(id);
                    let targets = tag.ids(b"object ", walk.store.hash_length);
                    pending.extend(targets.map(|id| (u64::MAX, id)));
                }
                Some(commit) if time == u64::MAX && !pending.is_empty() => {
                    visited.remove(&id);
                    pending.push((commit_time(&commit), id));
                }
                Some(commit) => {
                    walk.listing.structure.push(id);
                    walk.commit(&commit, &mut pending)?;
                }
            },
        }
    }
    Ok(walk.listing)
}

struct Walk<'a> {
    store: &'a mut ObjectStore,
    listing: Listing,
    paths_left: usize,
}

impl Walk<'_> {
    fn read(&mut self, id: Id, kind: Kind, path: &[u8]) -> io::Result<Option<Rc<Object>>> {
        let object = self.store.read(id)?;
        match &object {
            Some(object) if object.kind != kind => return Err(self.malformed(id)),
            Some(_) => {}
            None => self.listing.absent.push(Tip {
                id,
                path: path.to_vec(),
            }),
        }
        Ok(object)
    }

    fn malformed(&self, id: Id) -> io::Error {
        let name = id.hex(self.store.hash_length);
        io::Error::other(format!("the object {name} is damaged or too large"))
    }

    fn commit(&mut self, commit: &Object, pending: &mut Pending) -> io::Result<()> {
        let (mut earlier, hash_length) = (Vec::new(), self.store.hash_length);
        for parent in commit.ids(b"parent ", hash_length) {
            if let Some(object) = self.read(parent, Kind::Commit, b"")? {
                earlier.extend(object.ids(b"tree ", hash_length).next());
                pending.push((commit_time(&object), parent));
            }
        }
        earlier.truncate(MOST_PARENTS_COMPARED);
        match commit.ids(b"tree ", hash_length).next() {
            Some(tree) => self.tree(tree, &earlier, &mut Vec::new(), 0),
            None => Ok(()),
        }
    }

    /// Lists what the tree at `path` has and none of the `earlier` trees there had.
    fn tree(&mut self, id: Id, earlier: &[Id], path: &mut Vec<u8>, depth: usize) -> io::Result<()> {
        // Git knows the empty tree without having it.
        let is_empty = |store: &ObjectStore| id == Id::of(Kind::Tree, b"", store.hash_length);
        if earlier.contains(&id) {
            return Ok(());
        }
        let Some(tree) = self.read(id, Kind::Tree, path)? else {
            self.listing.absent.pop_if(|_| is_empty(self.store));
            return Ok(());
        };
        self.listing.structure.push(id);
        let mut others = Vec::new();
        for &other in earlier {
            others.extend(
                self.store
                    .read(other)?
                    .filter(|other| other.kind == Kind::Tree),
            );
        }
        let mut others: Vec<Bytes<'_>> = others.iter().map(|other| Bytes(&other.data)).collect();
        let (mut rest, hash_length) = (Bytes(&tree.data), self.store.hash_length);
        let mut before = Vec::new();
        let is_rest_old = |rest: Bytes<'_>, others: &[Bytes<'_>]| {
            rest.0.is_empty() || others.iter().any(|other| other.0 == rest.0)
        };
        while !is_rest_old(rest, &others) {
            let skipped = skip_old(&mut rest, &mut others, hash_length);
            self.paths_left = self.paths_left.saturating_sub(1 + skipped);
            if rest.0.is_empty() {
                break;
            }
            let entry = TreeEntry::next(&mut rest, hash_length)
                .filter(|_| self.paths_left > 0 && depth < DEEPEST_TREE);
            let entry = entry.ok_or_else(|| self.malformed(id))?;
            before.clear();
            before.extend(
                others
                    .iter_mut()
                    .filter_map(|other| entry.seek(other, hash_length)),
            );
            if entry.kind() == GITLINK || before.contains(&entry.id) {
                continue;
            }
            let length = path.len();
            path.extend_from_slice(entry.name);
            if entry.kind() == DIRECTORY {
                path.push(b'/');
                self.tree(entry.id, &before, path, depth + 1)?;
            } else {
                self.listing.add_blob(path, entry.id);
            }
            path.truncate(length);
        }
        Ok(())
    }
}

/// Below `u64::MAX`.
fn commit_time(commit: &Object) -> u64 {
    let committer = commit.headers(b"committer ").next().unwrap_or_default();
    let digits = committer.rsplit(|&byte| byte == b' ').nth(1);
    let time = digits.and_then(|digits| str::from_utf8(digits).ok()?.parse::<u32>().ok());
    time.map_or(0, u64::from)
}

/// Moves `rest`, and those of `others` that can follow, past the entries that one of them has next
/// too. Returns how many those are.
fn skip_old(rest: &mut Bytes<'_>, others: &mut [Bytes<'_>], hash_length: usize) -> usize {
    let mut alike = [0; MOST_PARENTS_COMPARED];
    for (alike, other) in alike.iter_mut().zip(&*others) {
        *alike = common_prefix(rest.0, other.0);
    }
    let mut order: Vec<_> = alike.into_iter().zip(others).collect();
    order.sort_unstable_by_key(|&(alike, _)| alike);
    let (mut length, mut count) = (0, 0);
    for (alike, other) in order {
        let same = &rest.0[..alike];
        while let Some(end) = memchr::memchr(0, &same[length..])
            .map(|name_end| length + name_end + 1 + hash_length)
            .filter(|&end| end <= alike)
        {
            (length, count) = (end, count + 1);
        }
        other.take(length);
    }
    rest.take(length);
    count
}
