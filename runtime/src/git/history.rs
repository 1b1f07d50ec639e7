//! Looking through history for paths that are to be hidden.
//!
//! Each commit is compared with its parents, and only what differs from all of them is looked at:
//! the rest is found in a parent. So the work grows with the changes, and a commit that was found
//! clean, with all before it, need never be read again.

use std::collections::{BTreeMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::files::{Bytes, path_of};
use super::index::{self, DIRECTORY, GITLINK, KIND};
use super::objects::{Id, Kind, Object, Store};
use crate::shadow::{PATTERN_FILE, Shadows};

/// A few small trees that name each other many times can spell out any number of paths.
const MOST_PATHS_IN_A_COMMIT: usize = 4_000_000;
const DEEPEST_TREE: usize = 512;
const MOST_PARENTS_COMPARED: usize = 8;
const MOST_FINDS: usize = 10_000;

/// Whether the content of the real path `path` is to be hidden, whether or not it exists now.
pub(super) fn is_secret(shadows: &Shadows, path: &Path, is_directory: bool) -> io::Result<bool> {
    Ok(shadows.covering(path).is_some()
        || shadows
            .pattern_hiding(path, is_directory)
            .map_err(io::Error::other)?
            .is_some()
            && !path.ends_with(PATTERN_FILE))
}

/// The secrets met so far.
pub(super) struct Finds<'a> {
    pub(super) shadows: &'a Shadows,
    pub(super) work_tree: &'a Path,
    /// Whether to go on after the first.
    pub(super) wants_all: bool,
    /// Each with a name that it goes by, relative to the work tree.
    pub(super) objects: BTreeMap<Id, PathBuf>,
}

impl Finds<'_> {
    pub(super) fn suffice(&self) -> bool {
        self.objects.len() >= if self.wants_all { MOST_FINDS } else { 1 }
    }

    pub(super) fn consider(&mut self, name: &Path, id: Id, is_directory: bool) -> io::Result<()> {
        if !self.suffice()
            && let Some(path) = index::place(self.work_tree, name)
            && is_secret(self.shadows, &path, is_directory)?
        {
            self.objects.insert(id, name.to_owned());
        }
        Ok(())
    }
}

pub(super) struct Walk<'a, 'b> {
    store: &'a mut Store,
    finds: &'a mut Finds<'b>,
    /// The names already considered. Most changes are to files that have changed before.
    innocent: HashSet<PathBuf>,
    paths_left: usize,
    met_a_gap: bool,
}

/// How far a walk got.
#[derive(Default)]
pub(super) struct Progress {
    /// What needs no second look, sorted.
    pub(super) done: Vec<Id>,
    /// What refers to an object that is not here. A fetch may bring it without moving a ref.
    pub(super) incomplete: Vec<Id>,
}

impl<'a, 'b> Walk<'a, 'b> {
    pub(super) fn new(store: &'a mut Store, finds: &'a mut Finds<'b>) -> Self {
        Self {
            store,
            finds,
            innocent: HashSet::new(),
            paths_left: 0,
            met_a_gap: false,
        }
    }

    /// Looks at all that `pending` leads to and `progress` does not cover. Returns whether
    /// `progress` changed; it means nothing if there are finds.
    pub(super) fn run(mut self, mut pending: Vec<Id>, progress: &mut Progress) -> io::Result<bool> {
        let retried = std::mem::take(&mut progress.incomplete);
        pending.extend(&retried);
        let (mut visited, mut done) = (HashSet::new(), Vec::new());
        while let Some(id) = pending.pop().filter(|_| !self.finds.suffice()) {
            if id.is_null() || progress.done.binary_search(&id).is_ok() || !visited.insert(id) {
                continue;
            }
            let Some(object) = self.store.read(id)? else {
                continue;
            };
            (self.paths_left, self.met_a_gap) = (MOST_PATHS_IN_A_COMMIT, false);
            match object.kind {
                Kind::Commit => self.commit(&object, &mut pending)?,
                Kind::Tree => self.tree(id, &[], &mut PathBuf::new(), 0)?,
                Kind::Tag => pending.extend(self.headers(&object, b"object ")),
                Kind::Blob => {}
            }
            if self.met_a_gap {
                &mut progress.incomplete
            } else {
                &mut done
            }
            .push(id);
        }
        progress.incomplete.sort_unstable();
        let changed = !done.is_empty() || progress.incomplete != retried;
        progress.done.append(&mut done);
        progress.done.sort();
        Ok(changed)
    }

    fn headers(&self, object: &Object, key: &[u8]) -> Vec<Id> {
        let lines = object
            .data
            .split(|&byte| byte == b'\n')
            .take_while(|line| !line.is_empty());
        lines
            .filter_map(|line| Id::from_hex(line.strip_prefix(key)?, self.store.hash_length))
            .collect()
    }

    fn read(&mut self, id: Id, kind: Kind) -> io::Result<Option<Rc<Object>>> {
        let object = self.store.read(id)?;
        self.met_a_gap |= object.is_none();
        match object {
            Some(object) if object.kind != kind => Err(self.malformed(id)),
            other => Ok(other),
        }
    }

    fn malformed(&self, id: Id) -> io::Error {
        io::Error::other(format!(
            "the object {} is damaged or too large",
            id.hex(self.store.hash_length)
        ))
    }

    fn commit(&mut self, commit: &Object, pending: &mut Vec<Id>) -> io::Result<()> {
        let mut earlier = Vec::new();
        for parent in self.headers(commit, b"parent ") {
            if let Some(object) = self.read(parent, Kind::Commit)? {
                earlier.extend(self.headers(&object, b"tree ").first());
                pending.push(parent);
            }
        }
        earlier.truncate(MOST_PARENTS_COMPARED);
        match self.headers(commit, b"tree ").first() {
            Some(&tree) => self.tree(tree, &earlier, &mut PathBuf::new(), 0),
            None => Ok(()),
        }
    }

    /// Considers what the tree at `path` has and none of the `earlier` trees there had.
    fn tree(&mut self, id: Id, earlier: &[Id], path: &mut PathBuf, depth: usize) -> io::Result<()> {
        if earlier.contains(&id) {
            return Ok(());
        }
        let Some(tree) = self.read(id, Kind::Tree)? else {
            return Ok(());
        };
        let mut others = Vec::new();
        for &other in earlier {
            others.extend(self.read(other, Kind::Tree)?);
        }
        let mut others: Vec<Bytes<'_>> = others.iter().map(|other| Bytes(&other.data)).collect();
        let (mut rest, hash_length) = (Bytes(&tree.data), self.store.hash_length);
        let mut before = Vec::new();
        while !rest.0.is_empty() && !self.finds.suffice() {
            let start = rest.0;
            let entry = TreeEntry::next(&mut rest, hash_length)
                .filter(|_| self.paths_left > 0 && depth < DEEPEST_TREE);
            let entry = entry.ok_or_else(|| self.malformed(id))?;
            self.paths_left -= 1;
            // Nearly always a parent has the very same bytes next.
            let stored = &start[..start.len() - rest.0.len()];
            let mut is_old = false;
            for other in &mut others {
                if let Some(after) = other.0.strip_prefix(stored) {
                    (other.0, is_old) = (after, true);
                }
            }
            if is_old {
                continue;
            }
            before.clear();
            before.extend(
                others
                    .iter_mut()
                    .filter_map(|other| entry.seek(other, hash_length)),
            );
            if entry.kind == GITLINK || before.contains(&entry.id) {
                continue;
            }
            let length = path.as_os_str().len();
            path.push(path_of(entry.name));
            if entry.kind == DIRECTORY {
                self.tree(entry.id, &before, path, depth + 1)?;
            } else if !self.innocent.contains(path) {
                let found = self.finds.objects.len();
                self.finds.consider(path, entry.id, false)?;
                if self.finds.objects.len() == found && !self.finds.objects.contains_key(&entry.id)
                {
                    self.innocent.insert(path.clone());
                }
            }
            *path = path_of(&super::files::bytes_of(path)[..length]).to_owned();
        }
        Ok(())
    }
}

struct TreeEntry<'a> {
    kind: usize,
    name: &'a [u8],
    id: Id,
}

impl<'a> TreeEntry<'a> {
    fn next(rest: &mut Bytes<'a>, hash_length: usize) -> Option<Self> {
        let digits = rest.until(b' ')?.iter();
        let mode = digits.fold(0, |mode, &digit| mode << 3 | usize::from(digit & 7));
        let name = rest
            .until(0)
            .filter(|name| name.first().is_some_and(|&first| first != b'/'))?;
        Some(Self {
            kind: mode & KIND,
            name,
            id: Id::from_bytes(rest.take(hash_length)?),
        })
    }

    /// Trees are sorted as if a directory's name ended in a slash.
    fn order(&self) -> impl Iterator<Item = &u8> {
        self.name
            .iter()
            .chain((self.kind == DIRECTORY).then_some(&b'/'))
    }

    /// Moves along the tree `other` to an entry of this name and kind, if it has one.
    fn seek(&self, other: &mut Bytes<'_>, hash_length: usize) -> Option<Id> {
        loop {
            let mut ahead = *other;
            let candidate = TreeEntry::next(&mut ahead, hash_length)?;
            let is_same = candidate.name == self.name && candidate.kind == self.kind;
            if !is_same && candidate.order().gt(self.order()) {
                return None;
            }
            *other = ahead;
            if is_same {
                return Some(candidate.id);
            }
        }
    }
}
