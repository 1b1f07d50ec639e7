//! Where private copies and held changes are kept on disk.
//!
//! Each git directory or held directory on the host has a *store*. A store has one copy for each
//! set of options that makes the directory look different in a sandbox. An agent's home has a store,
//! with one copy, for each project.
//!
//! ```text
//! private-v2/STORE/
//!     place                 the host path that the store is for
//!     project               for an agent's home, the project that the store is for
//!     lock, journal         see `StoreLock` and `StagingLog`
//!     held/                 the held changes, which all the copies share
//!     undelivered/NAME      exists if the copy NAME may have work that the host lacks
//!     NAME/
//!         copy/             what is mounted over the host path
//!         objects/          for a git directory, the host's objects that the command may read
//!         about, summary    see `Manifest` and `Checkpoint`
//! ```
//!
//! A sandbox sees only the `copy` and `objects` that are mounted for it. The run records say which
//! copies are in use.

mod changes;
mod late;
mod lock;
mod prune;

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use orka_host::{os_path, user_file};
use serde::{Deserialize, Serialize};

use crate::files::record::{self, Name};
use crate::files::{self, bytes_of};

pub(crate) use changes::{Change, Changes, Content, KeyChange, digest_of};
pub(crate) use lock::StoreLock;
pub(crate) use prune::prune;

pub(crate) const ROOT: &str = "private-v2";
pub(crate) const UNDELIVERED: &str = "undelivered";

/// The paths of one copy: its store, and its own directory in that store.
#[derive(Clone, Debug)]
pub(crate) struct Layout {
    pub(crate) store: PathBuf,
    pub(crate) directory: PathBuf,
}

impl Layout {
    pub(crate) fn copy(&self) -> PathBuf {
        self.directory.join("copy")
    }

    /// The directory that is mounted on [`crate::git::HOST_OBJECTS`] in the copy.
    pub(crate) fn visible_objects(&self) -> PathBuf {
        self.directory.join("objects")
    }

    pub(crate) fn manifest(&self) -> PathBuf {
        self.directory.join("about")
    }

    pub(crate) fn checkpoint(&self) -> PathBuf {
        self.directory.join("summary")
    }

    /// The layout of the copy that is kept in `directory`.
    pub(crate) fn of(directory: &Path) -> Self {
        Self {
            store: directory.parent().unwrap_or(directory).to_owned(),
            directory: directory.to_owned(),
        }
    }

    fn marker(&self) -> PathBuf {
        self.store
            .join(UNDELIVERED)
            .join(self.directory.file_name().unwrap_or_default())
    }

    /// Makes the next launch that uses the store deliver this copy's work, and keeps the copy from
    /// being pruned.
    pub(crate) fn mark_undelivered(&self) -> io::Result<()> {
        if files::exists(&self.directory)? {
            user_file::create(&self.marker(), b"")
                .map_err(|error| files::error_at(&self.marker(), error))?;
        }
        Ok(())
    }

    pub(crate) fn mark_delivered(&self) -> io::Result<()> {
        files::remove(&self.marker())
    }
}

/// The copies in `store` that [`Layout::mark_undelivered`] has marked.
pub(crate) fn undelivered_in(store: &Path) -> io::Result<Vec<Layout>> {
    let markers = files::list(&store.join(UNDELIVERED))?.into_iter();
    Ok(markers
        .map(|(marker, _)| Layout::of(&store.join(marker.file_name().unwrap_or_default())))
        .collect())
}

/// The name of the store for the git directory `host`. It changes if another repository takes that path.
pub(crate) fn name_for_git_dir(host: &Path) -> io::Result<String> {
    store_name(host, host)
}

/// The name of the store for the held directory `host`. A checkout may remove and recreate the directory itself, so the name changes only if its parent is replaced.
pub(crate) fn name_for_directory(host: &Path) -> io::Result<String> {
    store_name(host, host.parent().unwrap_or(host))
}

/// The name of the store for the agent's home `host` in `project`. It changes if another directory takes the project's path.
pub(crate) fn name_for_home(host: &Path, project: &Path) -> io::Result<String> {
    Ok(Name::of(bytes_of(host))
        .add(store_name(project, project)?)
        .finish())
}

/// A digest of the path `host` and of the inode that is now at `lasting`.
fn store_name(host: &Path, lasting: &Path) -> io::Result<String> {
    let identity = files::status(lasting)?
        .map(|found| [found.ino(), files::birth_time(&found) as u64].map(u64::to_be_bytes));
    Ok(Name::of(bytes_of(host))
        .add(identity.unwrap_or_default().as_flattened())
        .finish())
}

/// A file that exists if a sandboxed command added the linked worktree whose git directory on the
/// host is `git_dir`.
pub(crate) fn worktree_record(store: &Path, git_dir: &Path) -> io::Result<PathBuf> {
    Ok(store.join("worktrees").join(name_for_git_dir(git_dir)?))
}

#[derive(Serialize, Deserialize)]
struct HostPathRecord(#[serde(with = "os_path")] PathBuf);

/// The host path that `store` is for.
pub(crate) fn host_path_of(store: &Path) -> io::Result<Option<PathBuf>> {
    Ok(record::load(&store.join("place"))?.map(|HostPathRecord(path)| path))
}

/// The project that `store` is for, if it is one of an agent's home.
pub(crate) fn project_of(store: &Path) -> io::Result<Option<PathBuf>> {
    Ok(record::load(&store.join("project"))?.map(|HostPathRecord(path)| path))
}

/// Whether the directory that `store` was made for is gone, replaced or out of reach.
pub(crate) fn is_orphaned(store: &Path) -> io::Result<bool> {
    let Some(host) = host_path_of(store)? else {
        return Ok(true);
    };
    if let Some(project) = project_of(store)? {
        return Ok(!store.ends_with(name_for_home(&host, &project)?));
    }
    let names = [name_for_git_dir(&host)?, name_for_directory(&host)?];
    Ok(!names.iter().any(|name| store.ends_with(name)))
}
