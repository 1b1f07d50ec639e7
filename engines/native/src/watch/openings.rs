//! Whether a new file was opened before it got its cover.
//!
//! In a directory that holds a secret, inotify reports each open and close, though not by whom. Whoever
//! saves a file opens it once, for writing. Any further open may be the command's, and the count follows
//! the file when it is renamed. An open of a covered file goes to the cover, and so is never counted.
//!
//! The kernel drops a cover shortly before it renames the new file over the old one. So an open of the
//! old file counts too, if it comes just before that rename. The directory is locked for both
//! steps, so an open that is followed by the creation of a file there, such as the draft, was earlier.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::fs::inotify::ReadFlags;

/// Only the newest files can be drafts of a save, so when there are this many, the older half go.
const MOST_FILES: usize = 4096;

/// How long before a rename is reported the old file may have lost its cover.
const EARLY: Duration = Duration::from_millis(1);

#[derive(Clone, Copy, Default)]
pub(super) struct Count {
    /// It starts at -1 for a file that has been created, because of its maker's open.
    opens: isize,
    /// The kernel merges two opens in a row into one event, but a reader's close is of its own kind.
    reads: isize,
}

impl Count {
    pub(super) fn has_stranger(self) -> bool {
        self.opens > 0 || self.reads > 0
    }

    /// Whether a reader has closed it that had not opened it since `earlier`.
    pub(super) fn had_reader_at(self, earlier: Self) -> bool {
        self.reads - earlier.reads > self.opens - earlier.opens
    }
}

#[derive(Default)]
pub(super) struct Openings {
    newer: HashMap<PathBuf, Count>,
    older: HashMap<PathBuf, Count>,
    /// The file that is being renamed, with the number that joins the two events.
    renamed: Option<(u32, Count)>,
    /// For each directory, the file that was opened last, until it is closed.
    open: BTreeMap<PathBuf, PathBuf>,
    /// The older files that have just been opened.
    recent: VecDeque<(PathBuf, Instant)>,
}

impl Openings {
    pub(super) fn note(&mut self, path: &Path, event: ReadFlags, cookie: u32) {
        let directory = path.parent().unwrap_or(path);
        while self
            .recent
            .front()
            .is_some_and(|(_, when)| when.elapsed() > EARLY)
        {
            self.recent.pop_front();
        }
        if event.contains(ReadFlags::CREATE) {
            self.recent
                .retain(|(opened, _)| opened.parent() != Some(directory));
            self.insert(
                path,
                Count {
                    opens: -1,
                    reads: 0,
                },
            );
        } else if event.contains(ReadFlags::MOVED_FROM) {
            self.renamed = self.take(path).map(|count| (cookie, count));
        } else if event.contains(ReadFlags::MOVED_TO) {
            let renamed = self.renamed.take().filter(|(known, _)| *known == cookie);
            let (_, mut count) = renamed.unwrap_or_default();
            let was_opened = self.recent.iter().any(|(opened, _)| opened == path);
            count.reads += isize::from(was_opened);
            self.insert(path, count);
        } else if let Some(count) = self.newer.get_mut(path).or(self.older.get_mut(path)) {
            count.opens += isize::from(event.contains(ReadFlags::OPEN));
            count.reads += isize::from(event.contains(ReadFlags::CLOSE_NOWRITE));
        } else if event.contains(ReadFlags::OPEN) {
            self.open.insert(directory.to_owned(), path.to_owned());
            self.recent.push_back((path.to_owned(), Instant::now()));
        } else {
            self.open.remove(directory);
        }
    }

    /// Forgets the opens so far of a file that has only now become a secret.
    pub(super) fn restart(&mut self, path: &Path) {
        if self.take(path).is_some() {
            self.insert(path, Count::default());
        }
    }

    /// The older file that is open in `directory`, which a new one there may be a draft of.
    pub(super) fn open_in(&self, directory: &Path) -> Option<&Path> {
        self.open.get(directory).map(PathBuf::as_path)
    }

    /// `None` if the file did not arrive under our eyes.
    pub(super) fn count(&self, path: &Path) -> Option<Count> {
        self.newer.get(path).or(self.older.get(path)).copied()
    }

    pub(super) fn take(&mut self, path: &Path) -> Option<Count> {
        let older = self.older.remove(path);
        self.newer.remove(path).or(older)
    }

    fn insert(&mut self, path: &Path, count: Count) {
        if self.newer.len() >= MOST_FILES / 2 {
            self.older = std::mem::take(&mut self.newer);
        }
        self.newer.insert(path.to_owned(), count);
    }
}
