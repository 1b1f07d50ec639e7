//! Telling whether a file's content comes from a commit that did not come from a sandbox.
//!
//! Such content may be delivered to a held directory, so that switching branches works. A commit or
//! a blob from a sandbox never counts, or the command could commit a hook in one run and check it
//! out in the next.

use std::collections::{BTreeSet, HashSet};
use std::io;
use std::path::{Path, PathBuf};

use orka_host::host_path::below;
use orka_host::os_path;
use serde::{Deserialize, Serialize};

use super::format::id::{Id, Kind};
use super::format::object_store::ObjectStore;
use super::format::refs::{Refs, Value};
use super::format::tree::{EXECUTABLE, FILE, SYMLINK};
use crate::files::{self, Item, LARGEST_DATA, Stamps};

/// How many bytes of each delivered object's id are recorded. A collision only causes a file to be
/// held needlessly.
pub(crate) const PREFIX: usize = 8;
/// How many of the command's commits are passed over on the way to the host's.
const MOST_COMMITS: usize = 5000;

/// The list of the objects that sandboxes have sent to the repository of `store`.
pub(crate) fn delivered_file(store: &Path) -> PathBuf {
    store.join("delivered")
}

/// The ids that a file with this `content` may have been checked out from, which can change line endings.
fn blob_ids(content: &[u8], hash_length: usize) -> [Id; 2] {
    let bytes = content.iter().enumerate();
    let plain = Vec::from_iter(
        bytes
            .filter(|&(at, _)| !content[at..].starts_with(b"\r\n"))
            .map(|(_, byte)| *byte),
    );
    [content, &plain].map(|data| Id::of(Kind::Blob, data, hash_length))
}

/// Whether a sandbox has sent a blob with this `content` to the repository of `store`.
pub(crate) fn was_delivered(content: &[u8], store: &Path, hash_length: usize) -> io::Result<bool> {
    let delivered = files::read(&delivered_file(store), LARGEST_DATA)?.unwrap_or_default();
    let (prefixes, _) = delivered.as_chunks::<PREFIX>();
    let ids = blob_ids(content, hash_length);
    Ok(prefixes
        .iter()
        .any(|prefix| ids.iter().any(|id| id.0.starts_with(prefix))))
}

/// The repository that a held directory is tracked in.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct OwningRepository {
    #[serde(with = "os_path")]
    pub(crate) work_tree: PathBuf,
    #[serde(with = "os_path")]
    pub(crate) git_dir: PathBuf,
    #[serde(with = "os_path")]
    pub(crate) common_dir: PathBuf,
    #[serde(with = "os_path")]
    pub(crate) store: PathBuf,
    pub(crate) hash_length: usize,
}

pub(crate) struct Committed {
    work_tree: PathBuf,
    objects: ObjectStore,
    delivered: HashSet<[u8; PREFIX]>,
    /// The host's own commits that are nearest to `HEAD`, and those that are nearest to any ref.
    checked_out: BTreeSet<Id>,
    others: BTreeSet<Id>,
}

impl Committed {
    pub(crate) fn read(owner: &OwningRepository, stamps: &mut Stamps) -> io::Result<Self> {
        let hash_length = owner.hash_length;
        let (own, common) = (
            Refs::read(&owner.git_dir, hash_length, stamps)?,
            Refs::read(&owner.common_dir, hash_length, stamps)?,
        );
        let delivered =
            files::read(&delivered_file(&owner.store), LARGEST_DATA)?.unwrap_or_default();
        let mut committed = Self {
            work_tree: owner.work_tree.clone(),
            objects: ObjectStore::open(vec![owner.common_dir.join("objects")], hash_length)?,
            delivered: delivered.as_chunks().0.iter().copied().collect(),
            checked_out: BTreeSet::new(),
            others: BTreeSet::new(),
        };
        let is_branch = |name: &[u8]| {
            name.starts_with(b"refs/heads/")
                || name.starts_with(b"refs/remotes/")
                || !name.starts_with(b"refs/")
        };
        let branches = own
            .values
            .iter()
            .chain(&common.values)
            .filter(|(name, _)| is_branch(name));
        let mut tips = Vec::from_iter(branches.filter_map(|(_, value)| Value::id(value)));
        tips.extend(
            own.log(b"HEAD")?
                .iter()
                .rev()
                .take(20)
                .map(|entry| entry.old),
        );
        committed.checked_out = committed.nearest_own(Vec::from_iter(own.head(&common)))?;
        committed.others = committed.nearest_own(tips)?;
        Ok(committed)
    }

    fn came_from_sandbox(&self, id: Id) -> bool {
        id.0.first_chunk()
            .is_some_and(|prefix| self.delivered.contains(prefix))
    }

    fn nearest_own(&mut self, mut pending: Vec<Id>) -> io::Result<BTreeSet<Id>> {
        let (mut own, mut passed) = (BTreeSet::new(), BTreeSet::new());
        while let Some(id) = pending.pop() {
            if !self.came_from_sandbox(id) {
                own.extend((self.objects.kind_of(id)? == Some(Kind::Commit)).then_some(id));
            } else if passed.len() < MOST_COMMITS && passed.insert(id) {
                pending.extend(self.objects.parents(id)?);
            }
        }
        Ok(own)
    }

    /// Whether one of the host's commits has `item` at the real path `path`.
    pub(crate) fn has(&mut self, path: &Path, item: &Item) -> io::Result<bool> {
        let (mode, data) = match item {
            Item::File { content, mode } => {
                (if mode & 0o100 == 0 { FILE } else { EXECUTABLE }, content)
            }
            Item::Link { target } => (SYMLINK, target),
            Item::Directory => return Ok(false),
        };
        let ids = blob_ids(data, self.objects.hash_length);
        let ids = Vec::from_iter(ids.into_iter().filter(|id| !self.came_from_sandbox(*id)));
        let name = below(path, &self.work_tree).unwrap_or(path);
        if self.objects.lacking(ids.iter().copied())?.len() < ids.len() {
            for &commit in self.checked_out.iter().chain(&self.others) {
                if self
                    .objects
                    .entry_at(commit, name)?
                    .is_some_and(|(found, id)| found == mode && ids.contains(&id))
                {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    /// Whether the host's commit that is checked out, or that the command has built on, lacks `path`.
    pub(crate) fn is_checked_out_without(&mut self, path: &Path) -> io::Result<bool> {
        for &commit in &self.checked_out {
            if self
                .objects
                .entry_at(commit, below(path, &self.work_tree).unwrap_or(path))?
                .is_none()
            {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
