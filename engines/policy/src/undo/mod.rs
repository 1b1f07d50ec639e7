//! Comparing the project with one of its [snapshots](crate::snapshot), and going back to it.
//!
//! [`changes`] lists the project again by the ignore rules that the snapshot has recorded, so nothing
//! that a command writes later, such as a `.gitignore` or an index, can hide a change. [`restore`]
//! first saves what it will replace, as a snapshot of just those paths, so an undo can be undone.

mod changes;
mod commits;
mod error;
mod reader;
mod restore;

use std::collections::BTreeMap;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use orka_host::host_path::{self, below, is_within};

use crate::shadow::{PATTERN_FILE, Shadows};
use crate::snapshot::listing::{Directory, Entry, Listing};
use crate::snapshot::store::{self, Cause, Snapshot, Store};
use crate::trust::journal::{self, Journal};
use crate::{Caller, Job, files, view};
use restore::Restorer;

pub use changes::{Change, Comparison};
pub use commits::Commits;
pub use error::Error;
pub use reader::{Reader, Unavailable};
pub use restore::Restored;

const CONFINING_FILES: [&str; 2] = [PATTERN_FILE, ".orka.yaml"];

/// A snapshot, and the paths in it that the user means.
#[derive(Debug)]
pub struct Selection<'a> {
    pub snapshot: &'a Snapshot,
    /// Relative to the project. With none, all of it is meant.
    paths: Vec<PathBuf>,
}

#[derive(Debug)]
pub struct History<'a> {
    /// A real path.
    pub project: PathBuf,
    /// Oldest first.
    pub snapshots: Vec<Snapshot>,
    store: Store,
    caller: &'a Caller,
}

impl<'a> History<'a> {
    /// The history of the current directory, or of the one above it that has the latest snapshot.
    pub fn find(caller: &'a Caller) -> Result<Self, Error> {
        let (root, directory) = (store::root(caller)?, &caller.current_directory);
        let mut found = Vec::new();
        for project in directory.ancestors().map(Path::to_owned) {
            let store = Store::of(&project, &root);
            let snapshots = store.snapshots()?;
            found.push(Self {
                project,
                snapshots,
                store,
                caller,
            });
        }
        let time = |history: &Self| history.snapshots.last().map(|last| last.time);
        if let Some(latest) = found
            .into_iter()
            .max_by_key(time)
            .filter(|one| time(one).is_some())
        {
            return Ok(latest);
        }
        let stores = files::directories(files::list(&root)?);
        let mut projects = stores.filter_map(|store| crate::store::host_path_of(&store).ok()?);
        let below = projects.find(|project| is_within(project, directory));
        Err(Error::NoSnapshot {
            directory: directory.clone(),
            below,
        })
    }

    /// The snapshot `number`, or else the last run's, with `paths` as the user has typed them.
    pub fn select(&self, number: Option<u32>, paths: &[PathBuf]) -> Result<Selection<'_>, Error> {
        let mut newest_first = self.snapshots.iter().rev();
        let snapshot = match number {
            Some(number) => newest_first
                .find(|one| one.number == number)
                .ok_or(Error::NoSuchNumber(number)),
            None => (newest_first.find(|one| matches!(one.cause, Cause::Run(_)))).ok_or(
                Error::NoSnapshot {
                    directory: self.project.clone(),
                    below: None,
                },
            ),
        }?;
        let paths = paths
            .iter()
            .map(|path| self.relative(path))
            .collect::<Result<_, _>>()?;
        Ok(Selection { snapshot, paths })
    }

    /// What the latest undo that has not been taken back has replaced.
    pub fn select_undone(&self) -> Result<Selection<'_>, Error> {
        let is_redone = |number| {
            self.snapshots
                .iter()
                .any(|one| one.cause == Cause::Redo(number))
        };
        let is_open =
            |one: &&Snapshot| matches!(one.cause, Cause::Undo(_)) && !is_redone(one.number);
        let snapshot = self
            .snapshots
            .iter()
            .rfind(is_open)
            .ok_or(Error::NothingToRedo)?;
        Ok(Selection {
            snapshot,
            paths: Vec::new(),
        })
    }

    /// Links are followed only on the way to the project, since a command may have made those in it.
    fn relative(&self, typed: &Path) -> Result<PathBuf, Error> {
        let path = files::normalize(&self.caller.current_directory.join(typed));
        let is_project =
            |above: &&Path| above.canonicalize().is_ok_and(|real| real == self.project);
        let relative = path
            .ancestors()
            .filter(is_project)
            .last()
            .and_then(|top| below(&path, top));
        relative.map(Path::to_owned).ok_or_else(|| Error::Outside {
            path: typed.to_owned(),
            project: self.project.clone(),
        })
    }

    /// What has changed in `selection`.
    pub fn compare(&self, selection: &Selection<'_>) -> Result<Comparison, Error> {
        let Selection { snapshot, paths } = selection;
        let listing = self.store.listing(snapshot)?;
        let mut comparison = Comparison::of(&listing, &snapshot.scope.area(&self.project))?;
        for path in paths {
            let has_changed = comparison
                .changes
                .iter()
                .any(|change| change.path.starts_with(path));
            if !has_changed && !has(&listing, path) {
                return Err(Error::NotCovered(path.clone()));
            }
        }
        let is_meant =
            |path: &Path| paths.is_empty() || paths.iter().any(|meant| path.starts_with(meant));
        let is_above = |path: &Path| paths.iter().any(|meant| meant.starts_with(path));
        // A file can come back only with the directories that it was in.
        let is_directory = |side: &Option<Entry>| side.as_ref().is_some_and(Entry::is_directory);
        comparison.changes.retain(|Change { path, before, now }| {
            is_meant(path) || is_above(path) && is_directory(before) && !is_directory(now)
        });
        comparison
            .unlisted
            .retain(|path| is_meant(path) || is_above(path));
        comparison.new_repositories.retain(|path| is_meant(path));
        if !comparison.changes.is_empty()
            && let Some(shadows) = self.shadows_now(snapshot)
        {
            comparison.shadowed = comparison.set_aside(|change| {
                let (path, hidden) = shadows.covering(&self.project.join(&change.path))?;
                let secret = below(path, &self.project).filter(|_| hidden.reason.is_secret());
                secret.map(Path::to_owned)
            });
        }
        Ok(comparison)
    }

    /// What [`History::restore`] would take back.
    pub fn compare_for_undo(&self, selection: &Selection<'_>) -> Result<Comparison, Error> {
        let mut comparison = self.compare(selection)?;
        // If the user has added a pattern since, taking that back would show a secret to the next run.
        if matches!(selection.snapshot.cause, Cause::Run(_)) {
            comparison.confining = comparison.set_aside(|Change { path, now, .. }| {
                let confines = CONFINING_FILES.iter().any(|name| path.ends_with(name));
                let is_file = now.as_ref().is_some_and(|now| !now.is_directory());
                (confines && is_file && !selection.paths.contains(path)).then(|| path.clone())
            });
        }
        Ok(comparison)
    }

    /// A command can write a pattern file that is refused, which must not keep its run from being undone.
    fn shadows_now(&self, snapshot: &Snapshot) -> Option<Shadows> {
        let job = Job {
            shadows: snapshot.scope.shadows.clone(),
            settings_files: snapshot.scope.settings_files.clone(),
            ..Job::default()
        };
        let tell = |error: &crate::Error| {
            (self.caller.notify)(&format!(
                "only what was shadowed at the snapshot is left out: {error}"
            ))
        };
        view::shadows_in(&self.project, &job, self.caller)
            .inspect_err(tell)
            .ok()
    }

    /// For the contents that `snapshot` has kept.
    pub fn reader<'b>(&'b self, snapshot: &'b Snapshot) -> Reader<'b> {
        Reader::new(&self.store, snapshot)
    }

    /// What the file at the relative `path` has now, if that is at most `limit` bytes. No link is followed.
    pub fn read_now(&self, path: &Path, limit: u64) -> io::Result<Vec<u8>> {
        Ok(files::read(&self.project.join(path), limit)?.unwrap_or_default())
    }

    /// Puts `selection` back, after saving what it replaces as a new snapshot with `cause`. The
    /// comparison that is returned has only what was left alone.
    pub fn restore(
        &self,
        selection: &Selection<'_>,
        cause: Cause,
    ) -> Result<(Restored, Comparison), Error> {
        let _lock = self.store.lock()?;
        let mut restorer = Restorer::new(&self.project);
        let mut comparison = self.compare_for_undo(selection)?;
        let real = |path: &Path| host_path::join(&self.project, path);
        while comparison
            .unlisted
            .iter()
            .filter(|path| restorer.open_up(&real(path)))
            .count()
            > 0
        {
            comparison = self.compare_for_undo(selection)?;
        }
        let mut changes = std::mem::take(&mut comparison.changes);
        for change in &mut changes {
            if let Some((now, mode)) = change
                .now
                .as_mut()
                .zip(restorer.closed_mode(&real(&change.path)))
            {
                now.mode = mode;
            }
        }
        let listing = restorer.save(changes, &self.store)?;
        let (number, has_work) = (
            self.store.next_number()?,
            listing != Listing::Paths(Vec::new()),
        );
        let snapshot = Snapshot {
            number,
            time: SystemTime::now(),
            listing: number,
            scope: selection.snapshot.scope.clone(),
            head: None,
            packs: BTreeMap::new(),
            object_directories: Vec::new(),
            copied: 0,
            cause,
        };
        // A redo is recorded even if it has nothing to do, so that the next one goes further back.
        if has_work || matches!(snapshot.cause, Cause::Redo(_)) {
            self.store.add(&snapshot, &listing)?;
        }
        // A command may have written what comes back, so it must not pass for the user's writing.
        let inode = self.project.metadata()?.ino();
        let journal = Journal::open(self.caller.records().journal_of(inode))?;
        let start = journal::advance_stamps(&journal.file)?.min(journal::now());
        journal.begin(start, None)?;
        let restored = restorer.restore(&mut self.reader(selection.snapshot));
        let end = journal::now();
        // A failure leaves the journal open, which can only make later runs hide more.
        let _ = journal::advance_stamps(&journal.file).and_then(|_| journal.end(start, end));
        Ok((
            Restored {
                saved_as: has_work.then_some(number),
                ..restored
            },
            comparison,
        ))
    }
}

/// Whether `listing` knows the relative `path`.
fn has(listing: &Listing, path: &Path) -> bool {
    match (listing, path.parent().zip(path.file_name())) {
        (_, None) => true,
        (Listing::Tree(directories), Some((parent, name))) => {
            Directory::find(directories, parent.as_os_str())
                .is_some_and(|parent| parent.entry(name).is_some())
        }
        (Listing::Paths(paths), _) => paths
            .iter()
            .any(|(known, _)| Path::new(known).starts_with(path)),
    }
}
