//! Putting paths back as they were, after saving what is there now.
//!
//! No file is written to: a new one takes its name. So neither a symbolic nor a hard link that a
//! command has planted can lead a write elsewhere.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use orka_host::describe;
use rustix::fs::{AtFlags, Gid, Mode, RawMode, Uid};

use super::changes::Change;
use super::reader::{Reader, Unavailable};
use crate::files::{self, Draft};
use crate::snapshot::listing::{Entry, Kind, Listing};
use crate::snapshot::store::Store;

const OWNER_ACCESS: u32 = 0o700;
const SET_ID: u32 = 0o6000;
const NOT_EMPTY: &str = "the directory there holds files that undo leaves alone";

/// What has come of an undo.
#[derive(Debug, Default)]
pub struct Restored {
    /// The changes that were taken back.
    pub changes: Vec<Change>,
    /// The paths that are not as they were, relative to the project, each with the reason.
    pub failures: BTreeMap<PathBuf, String>,
    /// The number of the snapshot that has what was replaced, if anything was.
    pub saved_as: Option<u32>,
}

pub(super) struct Restorer<'a> {
    project: &'a Path,
    restored: Restored,
    /// The modes that directories get at the end. Until then they stay open to us.
    modes: BTreeMap<PathBuf, u32>,
}

impl<'a> Restorer<'a> {
    pub(super) fn new(project: &'a Path) -> Self {
        Self {
            project,
            restored: Restored::default(),
            modes: BTreeMap::new(),
        }
    }

    /// Gives the owner all rights to the directory at the real `path`, until the end. Returns
    /// whether that has changed anything.
    pub(super) fn open_up(&mut self, path: &Path) -> bool {
        let found = path.symlink_metadata().ok().filter(|found| found.is_dir());
        let closed = found
            .map(|found| found.mode() & 0o7777)
            .filter(|mode| mode & OWNER_ACCESS != OWNER_ACCESS);
        let opened = closed.filter(|mode| files::set_mode(path, mode | OWNER_ACCESS).is_ok());
        self.modes
            .extend(opened.map(|mode| (path.to_owned(), mode)));
        opened.is_some()
    }

    /// The mode that the directory at the real `path` had, if it has been opened up.
    pub(super) fn closed_mode(&self, path: &Path) -> Option<u32> {
        self.modes.get(path).copied()
    }

    /// Copies what is at the paths of `changes` now, and keeps only those changes for which that
    /// has worked and there is something to go back to. Returns the listing of the copies.
    pub(super) fn save(&mut self, changes: Vec<Change>, store: &Store) -> io::Result<Listing> {
        let mut saved = Vec::new();
        for mut change in changes {
            let path = self.project.join(&change.path);
            if change
                .before
                .as_ref()
                .is_some_and(|before| before.kind == Kind::File && before.content.is_none())
            {
                self.fail(&change.path, Unavailable::NotKept.to_string());
                continue;
            }
            if let Some(now) = change.now.as_mut().filter(|now| now.kind == Kind::File)
                && !save_file(&path, now, store)?
            {
                self.fail(
                    &change.path,
                    "it cannot be read, so it could not be saved first".into(),
                );
                continue;
            }
            let now = change.now.clone().filter(|now| now.kind != Kind::Special);
            saved.push((change.path.clone().into(), now));
            self.restored.changes.push(change);
        }
        Ok(Listing::Paths(saved))
    }

    /// Takes back the changes that were saved.
    pub(super) fn restore(mut self, reader: &mut Reader<'_>) -> Restored {
        let mut changes = std::mem::take(&mut self.restored.changes);
        for parent in BTreeSet::from_iter(changes.iter().filter_map(|change| change.path.parent()))
        {
            self.open_up(&orka_host::host_path::join(self.project, parent));
        }
        for change in changes.iter().rev().filter(|change| is_in_the_way(change)) {
            if let Err(error) = self.remove(change) {
                self.fail(&change.path, reason_of(&error));
            }
        }
        for change in &changes {
            if let Some(before) = &change.before
                && !self.restored.failures.contains_key(&change.path)
                && let Err(error) = self.put_back(change, before, reader)
            {
                self.fail(&change.path, reason_of(&error));
            }
        }
        self.set_modes();
        changes.retain(|change| !self.restored.failures.contains_key(&change.path));
        // A directory stays if something in it has, which needs no word of its own.
        let failed = Vec::from_iter(self.restored.failures.keys().cloned());
        for pair in failed
            .windows(2)
            .filter(|pair| pair[1].starts_with(&pair[0]))
        {
            if self.restored.failures[&pair[0]] == NOT_EMPTY {
                self.restored.failures.remove(&pair[0]);
            }
        }
        Restored {
            changes,
            ..std::mem::take(&mut self.restored)
        }
    }

    fn fail(&mut self, path: &Path, reason: String) {
        self.restored.failures.insert(path.to_owned(), reason);
    }

    fn remove(&mut self, change: &Change) -> io::Result<()> {
        let path = self.project.join(&change.path);
        if !change.now.as_ref().is_some_and(Entry::is_directory) {
            return check_unchanged(&path, change.now.as_ref()).and_then(|()| files::remove(&path));
        }
        let (parent, name) = files::parent_of(&path)?;
        rustix::fs::unlinkat(parent, name, AtFlags::REMOVEDIR)?;
        self.modes.remove(&path);
        Ok(())
    }

    fn put_back(
        &mut self,
        change: &Change,
        before: &Entry,
        reader: &mut Reader<'_>,
    ) -> io::Result<()> {
        let path = self.project.join(&change.path);
        let now = change.now.as_ref().filter(|_| !is_in_the_way(change));
        match &before.kind {
            Kind::Directory => {
                let directory = files::make_directory(&path)?;
                give_to(before.owner, |user, group| {
                    rustix::fs::chownat(directory, c".", user, group, AtFlags::empty())
                });
                self.modes.insert(path, before.mode);
                Ok(())
            }
            Kind::Link(target) => {
                check_unchanged(&path, now).and_then(|()| files::replace_with_link(&path, target))
            }
            Kind::File => {
                let mut draft = Draft::inside(path.parent().unwrap_or(&path), 0o600)?;
                reader
                    .copy(before, &mut draft.file)?
                    .map_err(io::Error::other)?;
                let is_owners = give_to(before.owner, |user, group| {
                    rustix::fs::fchown(&draft.file, user, group)
                });
                let mode = if is_owners {
                    before.mode
                } else {
                    before.mode & !SET_ID
                };
                // A filesystem that has no modes refuses this, which does no harm.
                let _ = rustix::fs::fchmod(&draft.file, Mode::from_raw_mode(mode as RawMode));
                check_unchanged(&path, now).and_then(|()| draft.replace(&path))
            }
            Kind::Special => Err(io::Error::other("it was no file")),
        }
    }

    fn set_modes(&mut self) {
        while let Some((path, mode)) = self.modes.pop_last() {
            if let Err(error) = files::set_mode(&path, mode) {
                self.fail(
                    path.strip_prefix(self.project).unwrap_or(&path),
                    reason_of(&error),
                );
            }
        }
    }
}

impl Drop for Restorer<'_> {
    /// After an error, the directories that were opened up are closed again.
    fn drop(&mut self) {
        self.set_modes();
    }
}

/// Whether what is there now has to be removed, because nothing can be renamed over it.
fn is_in_the_way(change: &Change) -> bool {
    let is_directory = |side: &Option<Entry>| side.as_ref().map(Entry::is_directory);
    change.now.is_some() && is_directory(&change.before) != is_directory(&change.now)
}

/// Copies the file at `path`, even if a command has taken away its owner's right to read it.
fn save_file(path: &Path, entry: &mut Entry, store: &Store) -> io::Result<bool> {
    if store.copy_in(path, entry)? {
        return Ok(true);
    } else if files::set_mode(path, entry.mode | 0o400).is_err() {
        return Ok(false);
    }
    let copied = store.copy_in(path, entry);
    files::set_mode(path, entry.mode)?;
    entry.stamp = files::stamp(path);
    copied
}

/// Fails if what is at `path` is not what was `saved`, because an editor or a running command has been quicker.
fn check_unchanged(path: &Path, saved: Option<&Entry>) -> io::Result<()> {
    let is_same = match (saved, Entry::at(path)?) {
        (_, None) => true,
        (None, Some(_)) => false,
        (Some(saved), Some(now)) => {
            // Removing another name of the file changes its stamp too.
            let has_content = || {
                saved
                    .content
                    .map_or(Ok(false), |content| content.is_in(path))
            };
            saved.kind == now.kind && (saved.stamp.looks_like(now.stamp) || has_content()?)
        }
    };
    is_same
        .then_some(())
        .ok_or_else(|| io::Error::other("it has changed just now"))
}

/// Returns whether `chown` could set the user and the group. As a rule, only root can change them.
fn give_to(
    (user, group): (u32, u32),
    chown: impl FnOnce(Option<Uid>, Option<Gid>) -> rustix::io::Result<()>,
) -> bool {
    chown(Some(Uid::from_raw(user)), Some(Gid::from_raw(group))).is_ok()
}

fn reason_of(error: &io::Error) -> String {
    match error.kind() {
        io::ErrorKind::DirectoryNotEmpty => NOT_EMPTY.into(),
        _ => describe(error),
    }
}
