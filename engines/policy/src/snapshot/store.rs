//! Where one project's snapshots are kept.
//!
//! ```text
//! snapshots-v1/PROJECT/    named after a digest of the project's path
//!     lock, place          as in a store of private copies
//!     records/NUMBER       a `Snapshot`
//!     listings/NUMBER      a `Listing`, which later snapshots share while nothing changes
//!     copies/ID            the contents that git lacks
//!     git/20, git/32       hard links to git's packs and loose objects, by the length of their hash
//!     lfs/objects/         hard links to the objects of Git LFS
//! ```

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::io::{self, Read, Seek};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use orka_host::{host_path, os_path};
use serde::{Deserialize, Serialize};

use super::content::{self, COPY_HASH_LENGTH, Content};
use super::listing::{Entry, Listing};
use super::scan::Area;
use crate::files::record::{self, Name};
use crate::files::{self, Draft, Stamps, bytes_of};
use crate::git::format::id::Id;
use crate::git::format::refs::{Refs, Value};
use crate::git::repository::Repository;
use crate::store::StoreLock;
use crate::{Caller, SettingsFile};

/// The real path of the directory that holds the snapshots of all projects.
pub(crate) fn root(caller: &Caller) -> Result<PathBuf, host_path::Error> {
    let state = host_path::resolve_as_far_as_it_exists(&caller.state_directory())?;
    Ok(state.real.join("snapshots-v1"))
}

/// What was about to happen when a snapshot was taken.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Cause {
    /// A run of the program with this name.
    Run(OsString),
    /// Going back to the snapshot with this number.
    Undo(u32),
    /// Taking back the undo that made the snapshot with this number.
    Redo(u32),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Snapshot {
    /// It counts up within a project.
    pub number: u32,
    pub time: SystemTime,
    pub cause: Cause,
    pub(crate) listing: u32,
    pub(crate) scope: Scope,
    pub(crate) head: Option<Head>,
    /// For each git directory, the names of the packs that it needs, without their endings.
    pub(crate) packs: BTreeMap<OsString, BTreeSet<OsString>>,
    /// The host's object directories, with the length of their hash, for what could not be linked.
    pub(crate) object_directories: Vec<(OsString, u8)>,
    /// How many bytes it has copied.
    pub(crate) copied: u64,
}

/// What a snapshot covers. All paths are real.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Scope {
    /// See [`Area::only`].
    #[serde(with = "os_path")]
    pub(crate) only: Vec<PathBuf>,
    /// The shadowed paths, and our own directories.
    #[serde(with = "os_path")]
    pub(crate) left_out: Vec<PathBuf>,
    /// The job's own patterns, by which to tell what has been shadowed since.
    pub(crate) shadows: Vec<String>,
    pub(crate) settings_files: Vec<SettingsFile>,
}

impl Scope {
    pub(crate) fn area<'a>(&'a self, project: &'a Path) -> Area<'a> {
        Area {
            project,
            only: &self.only,
            left_out: &self.left_out,
        }
    }
}

/// What a repository has checked out.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Head {
    /// The ref's whole name; `None` if `HEAD` is detached.
    pub(crate) branch: Option<Vec<u8>>,
    pub(crate) commit: Option<Id>,
}

impl Head {
    pub(crate) fn of(repository: &Repository) -> io::Result<Option<Self>> {
        let refs = |git_dir| Refs::read(git_dir, repository.hash_length(), &mut Stamps::default());
        let read = || {
            let own = refs(&repository.git_dir)?;
            let common = repository
                .is_linked()
                .then(|| refs(&repository.common_dir))
                .transpose()?;
            let branch = match own.values.get(&b"HEAD"[..]) {
                Some(Value::Symbolic(branch)) => Some(branch.clone()),
                _ => None,
            };
            Ok(Self {
                branch,
                commit: own.head(common.as_ref().unwrap_or(&own)),
            })
        };
        files::usable(read())
    }
}

#[derive(Debug)]
pub(crate) struct Store {
    pub(crate) directory: PathBuf,
}

impl Store {
    pub(crate) fn of(project: &Path, root: &Path) -> Self {
        Self {
            directory: root.join(Name::of(bytes_of(project)).finish()),
        }
    }

    /// Waits until no other process uses the store, and makes it if need be.
    pub(crate) fn lock(&self) -> io::Result<StoreLock> {
        StoreLock::take(&self.directory)
    }

    pub(crate) fn record_path(&self, number: u32) -> PathBuf {
        self.directory.join(format!("records/{number}"))
    }

    pub(crate) fn listing_path(&self, number: u32) -> PathBuf {
        self.directory.join(format!("listings/{number}"))
    }

    pub(crate) fn copies(&self) -> PathBuf {
        self.directory.join("copies")
    }

    pub(crate) fn copy_path(&self, id: Id) -> PathBuf {
        self.copies().join(id.hex(COPY_HASH_LENGTH))
    }

    pub(crate) fn objects(&self, hash_length: usize) -> PathBuf {
        self.directory.join(format!("git/{hash_length}"))
    }

    /// The numbers in the directory `records` or `listings`, rising.
    pub(crate) fn numbers(&self, directory: &str) -> io::Result<Vec<u32>> {
        let paths = files::list(&self.directory.join(directory))?;
        let mut numbers = Vec::from_iter(
            (paths.iter()).filter_map(|(path, _)| path.file_name()?.to_str()?.parse::<u32>().ok()),
        );
        numbers.sort_unstable();
        Ok(numbers)
    }

    pub(crate) fn next_number(&self) -> io::Result<u32> {
        Ok(self.numbers("records")?.last().map_or(1, |last| last + 1))
    }

    /// Oldest first.
    pub(crate) fn snapshots(&self) -> io::Result<Vec<Snapshot>> {
        let numbers = self.numbers("records")?.into_iter();
        numbers
            .filter_map(|number| record::load(&self.record_path(number)).transpose())
            .collect()
    }

    pub(crate) fn listing(&self, snapshot: &Snapshot) -> io::Result<Listing> {
        let path = self.listing_path(snapshot.listing);
        record::load(&path)?.ok_or_else(|| files::damaged(&path))
    }

    /// Adds `snapshot`, with its `listing` unless it shares an earlier one's.
    pub(crate) fn add(&self, snapshot: &Snapshot, listing: &Listing) -> io::Result<()> {
        if snapshot.listing == snapshot.number {
            record::save(&self.listing_path(snapshot.number), listing)?;
        }
        record::save(&self.record_path(snapshot.number), snapshot)
    }

    /// Copies the file at `path`, and notes that in its `entry`. Returns false if it cannot be read.
    pub(crate) fn copy_in(&self, path: &Path, entry: &mut Entry) -> io::Result<bool> {
        let Some((file, size)) = files::usable(files::open_file(path))?.flatten() else {
            return Ok(false);
        };
        let mut draft = Draft::inside(&self.copies(), 0o400)?;
        // It is the copy that is hashed, since the original can change at any time.
        let mut copy = || {
            let size = io::copy(&mut (&file).take(size), &mut draft.file)?;
            draft.file.rewind()?;
            io::Result::Ok((size, content::name_of_copy(&mut draft.file, size)?))
        };
        let (size, id) = copy().map_err(|error| files::error_at(&self.copies(), error))?;
        draft.replace(&self.copy_path(id))?;
        (entry.size, entry.content) = (size, Some(Content::Copy(id)));
        Ok(true)
    }
}
