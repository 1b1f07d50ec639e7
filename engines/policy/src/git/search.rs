//! Searching the writable trees after a run for repositories that had no private copy.
//!
//! A directory that the run changed is always read if its parent was, which costs less than
//! changing it did. The other directories, nearest first, get a small share of the time that the
//! run took.

use std::collections::VecDeque;
use std::fs::Metadata;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use rustix::fs::FileType;

use crate::files::{self, cost_of_listing};

const SHARE_OF_THE_RUN: u32 = 50;
const SHORTEST_SEARCH: Duration = Duration::from_micros(200);
const LONGEST_SEARCH: Duration = Duration::from_secs(3);

/// A file's time lags by up to one tick of the kernel's clock.
const LONGEST_TICK: Duration = Duration::from_millis(10);
/// A file server's clock may be ahead. A time beyond this is from before the clock was set back.
const MOST_SKEW: Duration = Duration::from_secs(60);

/// The time from a launch until now.
#[derive(Clone, Copy)]
pub(crate) struct Period {
    start: SystemTime,
    end: SystemTime,
}

impl Period {
    pub(crate) fn since(start: SystemTime) -> Self {
        let end = SystemTime::now();
        Self { start, end }
    }

    fn contains(self, time: SystemTime) -> bool {
        let since_epoch = time.duration_since(SystemTime::UNIX_EPOCH);
        let grain = match since_epoch.unwrap_or_default().subsec_nanos() {
            // Some filesystems keep only every other second.
            0 => Duration::from_secs(2),
            _ => LONGEST_TICK,
        };
        (self.start - grain..self.end + MOST_SKEW).contains(&time)
    }

    pub(crate) fn saw_change(self, path: &Path) -> io::Result<bool> {
        Ok(files::status(path)?.is_some_and(|found| self.saw_change_of(&found)))
    }

    pub(crate) fn saw_change_of(self, found: &Metadata) -> bool {
        let time = Duration::new(found.ctime().max(0) as u64, found.ctime_nsec() as u32);
        self.contains(SystemTime::UNIX_EPOCH + time)
    }

    /// Whether `path` was created in this period. It is false on a filesystem that keeps no birth
    /// times.
    pub(crate) fn saw_birth(self, path: &Path) -> io::Result<bool> {
        let born = files::status(path)?.and_then(|found| found.created().ok());
        Ok(born.is_some_and(|born| self.contains(born)))
    }

    fn allowance(self) -> Duration {
        let share = self.end.duration_since(self.start).unwrap_or_default() / SHARE_OF_THE_RUN;
        let share = Some(share).filter(|&share| share >= SHORTEST_SEARCH);
        share.unwrap_or_default().min(LONGEST_SEARCH)
    }
}

/// The directories at or below `roots` that may have a `.git` or be a git directory, and the errors
/// on the way. A directory that `is_protected` is not entered.
pub(crate) fn find_repositories<'a>(
    roots: impl Iterator<Item = &'a Path>,
    period: Period,
    is_protected: impl Fn(&Path) -> bool,
) -> Vec<io::Result<PathBuf>> {
    let mut search = Search {
        period,
        pending: VecDeque::new(),
        found: Vec::new(),
    };
    roots.for_each(|root| search.add(root.to_owned()));
    let mut allowance = period.allowance();
    while let Some((directory, has_changed)) = search.pending.pop_front() {
        if !has_changed && allowance.is_zero() {
            break;
        }
        let entries = search.read(&directory);
        if !has_changed {
            allowance = allowance.saturating_sub(cost_of_listing(entries.len()));
        }
        for (path, kind) in entries {
            if kind == FileType::Directory && !path.ends_with(".git") && !is_protected(&path) {
                search.add(path);
            }
        }
    }
    search.found
}

struct Search {
    period: Period,
    /// The directories to read, each with whether it has changed. The changed ones are at the
    /// front.
    pending: VecDeque<(PathBuf, bool)>,
    found: Vec<io::Result<PathBuf>>,
}

impl Search {
    fn add(&mut self, directory: PathBuf) {
        match self.period.saw_change(&directory) {
            Ok(true) => self.pending.push_front((directory, true)),
            Ok(false) => self.pending.push_back((directory, false)),
            Err(error) => self.found.push(Err(error)),
        }
    }

    fn read(&mut self, directory: &Path) -> Vec<(PathBuf, FileType)> {
        let suggests_git = |(path, _): &(PathBuf, _)| {
            let path = files::bytes_of(path);
            path.ends_with(b"/.git") || path.ends_with(b"/HEAD")
        };
        match files::usable(files::list(directory)) {
            Ok(Some(entries)) if !entries.iter().any(suggests_git) => entries,
            // A directory that cannot be listed counts too, because git can still open a name in
            // it.
            Ok(entries) => {
                self.found.push(Ok(directory.to_owned()));
                entries.unwrap_or_default()
            }
            Err(error) => {
                self.found.push(Err(error));
                Vec::new()
            }
        }
    }
}
