//! The refs and reflogs of one git directory, in files or in reftables.
//!
//! A linked worktree's git directory has refs of its own, such as `HEAD`, and is read the same way.

mod in_files;
mod reftable;
pub(crate) mod table;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::id::Id;
use super::object_store::ObjectStore;
use crate::files::{self, StagingLog, Stamps};

/// The refs that lie outside `refs/`. `FETCH_HEAD` and `MERGE_HEAD` are lists, and always files.
pub(crate) const ROOT_REFS: [&str; 9] = [
    "HEAD",
    "ORIG_HEAD",
    "AUTO_MERGE",
    "BISECT_EXPECTED_REV",
    "BISECT_HEAD",
    "CHERRY_PICK_HEAD",
    "MERGE_AUTOSTASH",
    "REBASE_HEAD",
    "REVERT_HEAD",
];

pub(crate) type Name = Vec<u8>;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Value {
    Direct(Id),
    Symbolic(Name),
}

impl Value {
    pub(crate) fn id(&self) -> Option<Id> {
        match self {
            Self::Direct(id) => Some(*id),
            Self::Symbolic(_) => None,
        }
    }

    fn is_valid(&self) -> bool {
        match self {
            Self::Direct(id) => !id.is_null(),
            Self::Symbolic(target) => target.starts_with(b"refs/") && is_valid_name(target),
        }
    }
}

/// As git-check-ref-format(1) has it.
pub(crate) fn is_valid_name(name: &[u8]) -> bool {
    let is_plain = |byte: &u8| *byte > b' ' && !b"\x7f~^:?*[\\".contains(byte);
    let is_component =
        |part: &[u8]| !part.is_empty() && !part.starts_with(b".") && !part.ends_with(b".lock");
    ROOT_REFS.iter().any(|root| root.as_bytes() == name)
        || name.starts_with(b"refs/")
            && name.len() < 2048
            && !name.ends_with(b".")
            && name.iter().all(is_plain)
            && name.split(|&byte| byte == b'/').all(is_component)
            && !name.windows(2).any(|pair| matches!(pair, b".." | b"@{"))
}

/// One entry of a reflog.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct LogEntry {
    pub(crate) old: Id,
    pub(crate) new: Id,
    /// As in a file: `NAME <EMAIL> TIME ZONE`, then a tab and the message if there is one.
    pub(crate) rest: Vec<u8>,
}

/// A ref's new state. Without a value it is deleted, with its log.
#[derive(Clone)]
pub(crate) struct Update {
    pub(crate) name: Name,
    pub(crate) value: Option<Value>,
    /// The whole log, if that changes.
    pub(crate) log: Option<Vec<LogEntry>>,
}

/// The refs at one moment.
pub(crate) struct Refs {
    git_dir: PathBuf,
    hash_length: usize,
    pub(crate) values: BTreeMap<Name, Value>,
    /// Those whose value git could not read. They are not in `values`.
    pub(crate) broken: BTreeSet<Name>,
    backend: Backend,
}

enum Backend {
    Files(in_files::Snapshot),
    Reftable(reftable::Stack),
}

pub(crate) fn uses_reftable(git_dir: &Path) -> io::Result<bool> {
    files::exists(&git_dir.join("reftable"))
}

/// Makes what git expects of a git directory that has no refs yet.
pub(crate) fn initialize(git_dir: &Path, is_reftable: bool) -> io::Result<()> {
    files::make_directory(&git_dir.join("refs"))?;
    if is_reftable && !uses_reftable(git_dir)? {
        // These make a git that knows no reftables fail, where it would see an empty repository.
        files::replace(
            &git_dir.join("refs/heads"),
            b"this repository uses the reftable format\n",
        )?;
        files::replace(&git_dir.join("HEAD"), b"ref: refs/heads/.invalid\n")?;
        files::replace(&git_dir.join("reftable/tables.list"), b"")?;
    }
    Ok(())
}

impl Refs {
    pub(crate) fn read(
        git_dir: &Path,
        hash_length: usize,
        stamps: &mut Stamps,
    ) -> io::Result<Self> {
        let mut values = BTreeMap::new();
        let backend = if uses_reftable(git_dir)? {
            reftable::Stack::read(git_dir, hash_length, &mut values, stamps).map(Backend::Reftable)
        } else {
            in_files::Snapshot::read(git_dir, hash_length, &mut values, stamps).map(Backend::Files)
        }?;
        values.retain(|name, _| is_valid_name(name));
        let broken = values
            .extract_if(.., |_, value| !value.is_valid())
            .map(|(name, _)| name)
            .collect();
        Ok(Self {
            git_dir: git_dir.to_owned(),
            hash_length,
            values,
            broken,
            backend,
        })
    }

    /// The commit that `HEAD` leads to. `common` has the branches, and may be these refs themselves.
    pub(crate) fn head(&self, common: &Self) -> Option<Id> {
        match self.values.get(&b"HEAD"[..])? {
            Value::Direct(id) => Some(*id),
            Value::Symbolic(branch) => common.values.get(branch)?.id(),
        }
    }

    /// The file that a change of the ref `name` replaces.
    pub(crate) fn file_of(&self, name: &[u8]) -> PathBuf {
        match self.backend {
            Backend::Files(_) => self.git_dir.join(files::path_of(name)),
            Backend::Reftable(_) => self.git_dir.join(reftable::LIST),
        }
    }

    /// A number that changes when the log of `name` does; zero if there is none.
    pub(crate) fn log_version(&self, name: &[u8]) -> u64 {
        match &self.backend {
            Backend::Files(snapshot) => snapshot.log_version(name),
            Backend::Reftable(stack) => stack.log_version(name),
        }
    }

    /// Oldest first.
    pub(crate) fn log(&self, name: &[u8]) -> io::Result<Vec<LogEntry>> {
        match &self.backend {
            _ if self.log_version(name) == 0 => Ok(Vec::new()),
            Backend::Files(_) => in_files::read_log(&self.git_dir, name, self.hash_length),
            Backend::Reftable(stack) => Ok(stack.log(name)),
        }
    }

    /// Makes the `updates` under git's locks. It fails as busy if a ref is no longer as it was read.
    /// `objects` has what they name.
    pub(crate) fn apply(
        &self,
        updates: &[Update],
        objects: &mut ObjectStore,
        staging: &StagingLog,
    ) -> io::Result<()> {
        match &self.backend {
            _ if updates.is_empty() => Ok(()),
            Backend::Files(snapshot) => snapshot.apply(self, updates, objects, staging),
            Backend::Reftable(stack) => stack.apply(&self.git_dir, updates, objects, staging),
        }
    }
}
