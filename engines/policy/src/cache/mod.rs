//! Listing and removing what runs leave in `~/.cache/orka`.
//!
//! The run records say what is in use. A launch may begin at any moment, so an entry that sandboxes
//! mount is first renamed, and the records are then read again. A launch writes its record before it
//! mounts anything. So either that second look finds the launch and the entry gets its name back,
//! or the launch never sees the entry.

mod usage;

use std::ffi::OsStr;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use orka_host::{FileError, host_path, user_file};
use rustix::fs::{CWD, RenameFlags};

use crate::run::{CachesInUse, with_idle_record};
use crate::{Caller, Error, Run, etc, files, git, package_cache, scratch, task_cache, toolchain};
use usage::Usage;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A project's package caches.
    Packages,
    /// What one Task keeps with `--cache`.
    Task,
    Toolchains,
    Etc,
    /// The scratch trees of one run record.
    Scratch,
    Git,
    /// What 0.2 had in place of [`Kind::Git`].
    ObsoleteGit,
}

impl Kind {
    const ALL: [Self; 7] = [
        Self::Packages,
        Self::Task,
        Self::Toolchains,
        Self::Etc,
        Self::Scratch,
        Self::Git,
        Self::ObsoleteGit,
    ];

    /// The directory in `~/.cache/orka` that holds the entries of this kind.
    pub fn directory(self) -> &'static str {
        match self {
            Self::Packages => package_cache::DIRECTORY,
            Self::Task => task_cache::DIRECTORY,
            Self::Toolchains => toolchain::CACHE_DIRECTORY,
            Self::Etc => etc::CACHE_DIRECTORY,
            Self::Scratch => scratch::CACHE_DIRECTORY,
            Self::Git => git::CACHE_DIRECTORY,
            Self::ObsoleteGit => "git-v1",
        }
    }
}

/// A file or a tree that can be removed by itself.
#[derive(Debug)]
pub struct Entry {
    pub kind: Kind,
    /// Its directory is a real path.
    pub path: PathBuf,
    /// The project of a Task's cache or of a package cache, unless it was last used by 0.2.
    pub project: Option<PathBuf>,
    pub task: Option<String>,
    /// The room that it takes on the disk.
    pub bytes: u64,
    pub unused_for: Duration,
    /// Whether no run is going to ask for it again, as when its project is gone.
    pub is_orphaned: bool,
    pub is_in_use: bool,
}

/// All entries by kind, the most recently used first. This changes nothing.
pub fn list(caller: &Caller) -> Result<Vec<Entry>, Error> {
    let root = host_path::resolve_as_far_as_it_exists(&caller.cache_home().join("orka"))?.real;
    let in_use = CachesInUse::read(caller)?;
    let mut entries = Vec::new();
    for kind in Kind::ALL {
        let directory = root.join(kind.directory());
        // A link in its place leads to files that may not be ours.
        let paths = match host_path::status(&directory)? {
            None => continue,
            Some(_) if kind == Kind::ObsoleteGit => vec![directory],
            Some(found) if !found.is_dir() => continue,
            Some(_) => {
                let listed = files::list(&directory).map_err(FileError::of("list", &directory))?;
                listed.into_iter().map(|(path, _)| path).collect()
            }
        };
        let first = entries.len();
        entries.extend(
            paths
                .into_iter()
                .map(|path| Entry::examine(kind, path, &in_use)),
        );
        entries[first..].sort_by_key(|entry| entry.unused_for);
    }
    Ok(entries)
}

/// The name that an entry had before it was renamed for removal. No name of ours has a dot.
fn original_name(path: &Path) -> &OsStr {
    path.file_prefix().unwrap_or_default()
}

impl Entry {
    fn examine(kind: Kind, path: PathBuf, in_use: &CachesInUse) -> Self {
        let (usage, name) = (Usage::of(&path), original_name(&path));
        let note = (kind == Kind::Packages).then(|| package_cache::read_note(&path));
        let about = (kind == Kind::Task).then(|| task_cache::read_about(&path));
        let about = about
            .flatten()
            .map(|(project, task, time)| (task, (project, time)));
        let (task, task_note) = about.unzip();
        let (project, noted_use) = note.flatten().or(task_note).unzip();
        let is_gone = |project: &Path| matches!(host_path::target_status(project), Ok(None));
        let is_left_from_removal = path.is_dir() && path.extension() == Some("lock".as_ref());
        let last_use = noted_use.unwrap_or(usage.last_use);
        Self {
            kind,
            bytes: usage.bytes,
            unused_for: last_use.elapsed().unwrap_or_default(),
            is_orphaned: kind == Kind::ObsoleteGit
                || is_left_from_removal
                || project.as_deref().is_some_and(is_gone),
            is_in_use: in_use.has(name) || (kind == Kind::Task && task_cache::is_in_use(&path)),
            project,
            task,
            path,
        }
    }

    /// Removes it, and follows no link. Returns false if a run has begun to use it.
    pub fn remove(&self, caller: &Caller) -> Result<bool, Error> {
        let remove =
            |path: &Path| files::remove_tree(path).map_err(FileError::of("remove", &self.path));
        match self.kind {
            // A launch reads such a file at once, and does without it if it is missing.
            Kind::Toolchains | Kind::Git | Kind::ObsoleteGit => {
                Ok(remove(&self.path).map(|()| true)?)
            }
            Kind::Task => {
                Ok(task_cache::remove(&self.path).map_err(FileError::of("remove", &self.path))?)
            }
            Kind::Scratch => {
                // A killed run's record cannot be taken until its duties are done.
                Run::finish_killed(caller)?;
                let removed =
                    with_idle_record(caller, original_name(&self.path), || remove(&self.path))?;
                Ok(removed.transpose()?.is_some())
            }
            Kind::Packages | Kind::Etc => {
                let is_in_use = || {
                    CachesInUse::read(caller).map(|in_use| in_use.has(original_name(&self.path)))
                };
                if is_in_use()? {
                    return Ok(false);
                }
                let aside =
                    user_file::draft_of(self.path.with_file_name(original_name(&self.path)));
                match std::fs::rename(&self.path, &aside) {
                    Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(true),
                    renamed => renamed.map_err(FileError::of("remove", &self.path))?,
                }
                // A launch that the second look misses then finds no note, and makes the cache anew.
                if self.kind == Kind::Packages {
                    package_cache::remove_note(&self.path);
                }
                let verdict = is_in_use();
                if !matches!(verdict, Ok(false)) {
                    // If the launch has made a new one meanwhile, the old is left for the next time.
                    let _ = rustix::fs::renameat_with(
                        CWD,
                        &aside,
                        CWD,
                        &self.path,
                        RenameFlags::NOREPLACE,
                    );
                    return verdict.map(|_| false);
                }

                Ok(remove(&aside).map(|()| true)?)
            }
        }
    }
}
