//! Which host directories are watched, and how.
//!
//! Each gets an inotify watch while the [quota](super::quota) lasts. After that, one that holds a
//! secret is watched with [signals](super::signals), and any other is polled.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ffi::OsStr;
use std::os::fd::BorrowedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, SystemTime};

use orka_host::descriptor::are_same_file;
use orka_host::sync::lock;
use rustix::fs::inotify::{self, WatchFlags};
use rustix::fs::lstat;
use rustix::io::Errno;

use super::pace::Turn;
use super::quota::{Pool, Quota};
use super::signals::Signals;

/// How closely a directory is watched.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Level {
    /// For the names that arrive in it.
    Ordinary,
    /// It has a pattern file or a mount, so its events come first, and writes count too.
    Guarded,
    /// It holds a secret, so it also matters who opens what.
    Secret,
}

impl Level {
    fn events(self) -> WatchFlags {
        let arrivals = WatchFlags::CREATE | WatchFlags::MOVED_TO;
        match self {
            Self::Ordinary => arrivals,
            Self::Guarded => arrivals | WatchFlags::CLOSE_WRITE,
            Self::Secret => {
                arrivals | WatchFlags::MOVED_FROM | WatchFlags::OPEN | WatchFlags::CLOSE
            }
        }
    }
}

/// A directory's inode and change time. `None` if it is missing, or changed so lately that a further
/// change might not show.
type Stamp = Option<(u64, i64, i64)>;

/// Both of the watcher's threads use this. No lock is held during a lookup.
pub(super) struct Directories<'a> {
    inotify: rustix::io::Result<BorrowedFd<'a>>,
    pub(super) signals: Signals,
    state: Mutex<State>,
    quota: Mutex<Quota>,
}

#[derive(Default)]
struct State {
    /// A hash table would keep the lock for milliseconds each time that it grew.
    watches: BTreeMap<i32, Watch>,
    polled: BTreeMap<PathBuf, Stamp>,
    /// Why a directory could not be watched, the first time that happened.
    shortage: Option<Errno>,
}

struct Watch {
    /// A watch is on an inode, which bind mounts can give several paths.
    paths: Vec<PathBuf>,
    /// `None` for a secret file, which is watched for new hard links.
    level: Option<Level>,
    pool: Pool,
}

impl<'a> Directories<'a> {
    pub(super) fn new(inotify: rustix::io::Result<BorrowedFd<'a>>, quota: Quota) -> Self {
        Self {
            inotify,
            signals: Signals::new(),
            state: Mutex::default(),
            quota: Mutex::new(quota),
        }
    }

    pub(super) fn quota(&self) -> MutexGuard<'_, Quota> {
        lock(&self.quota)
    }

    pub(super) fn shortage(&self) -> Option<Errno> {
        lock(&self.state).shortage
    }

    pub(super) fn watch(&self, directory: &Path, level: Level) {
        let errno = match self.add(directory, level.events() | WatchFlags::ONLYDIR, Some(level)) {
            Ok(()) => {
                lock(&self.state).polled.remove(directory);
                return;
            }
            // Gone again; or closed to us, and then hidden whole.
            Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP | Errno::ACCESS) => return,
            Err(errno) => errno,
        };
        if level > Level::Ordinary && self.signals.watch(directory) {
            return;
        }
        let stamp = stamp_of(directory);
        let mut state = lock(&self.state);
        state.polled.insert(directory.to_owned(), stamp);
        state.shortage.get_or_insert(errno);
    }

    /// A new hard link changes the file's attributes, wherever it is made.
    pub(super) fn watch_secret(&self, file: &Path) {
        let _ = self.add(file, WatchFlags::ATTRIB, None);
    }

    fn add(&self, path: &Path, events: WatchFlags, level: Option<Level>) -> rustix::io::Result<()> {
        let inotify = self.inotify?;
        let wanted = if level == Some(Level::Ordinary) {
            Pool::Common
        } else {
            Pool::Reserve
        };
        let pool = self.quota().take(wanted);
        // The inode may have a watch already, which costs nothing. Only adding it can tell, and for
        // thousands of directories, taking it away again would flood the queue of events.
        if pool.is_none() && wanted == Pool::Common {
            return Err(Errno::NOSPC);
        }
        let give_back = || {
            pool.into_iter()
                .for_each(|pool| self.quota().give_back(pool))
        };
        let number = inotify::add_watch(
            inotify,
            path,
            events | WatchFlags::DONT_FOLLOW | WatchFlags::MASK_ADD,
        )
        .inspect_err(|_| give_back())?;
        let known = match (lock(&self.state).watches.entry(number), pool) {
            (Entry::Occupied(known), _) => Some(known.get().paths.clone()),
            (Entry::Vacant(new), Some(pool)) => {
                new.insert(Watch {
                    paths: vec![path.to_owned()],
                    level,
                    pool,
                });
                return Ok(());
            }
            (Entry::Vacant(_), None) => None,
        };
        let Some(mut paths) = known else {
            let _ = inotify::remove_watch(inotify, number);
            return Err(Errno::NOSPC);
        };
        give_back();
        // A directory that was moved keeps its number, and loses its old path here.
        paths.retain(|other| other != path && are_same_file(lstat(other), lstat(path)));
        paths.push(path.to_owned());
        if let Some(watch) = lock(&self.state).watches.get_mut(&number) {
            (watch.paths, watch.level) = (paths, watch.level.max(level));
        }
        Ok(())
    }

    /// The paths of `name` in the directory with this watch, or without a name, those of the secret file.
    pub(super) fn paths_of(
        &self,
        watch: i32,
        name: Option<&OsStr>,
    ) -> Option<(Vec<PathBuf>, Level)> {
        let state = lock(&self.state);
        let Watch { paths, level, .. } = state.watches.get(&watch)?;
        match (name, *level) {
            (Some(name), Some(level)) => {
                Some((paths.iter().map(|path| path.join(name)).collect(), level))
            }
            (None, None) => Some((paths.clone(), Level::Guarded)),
            _ => None,
        }
    }

    /// The kernel has removed this watch.
    pub(super) fn forget(&self, watch: i32) {
        let removed = lock(&self.state).watches.remove(&watch);
        removed
            .into_iter()
            .for_each(|removed| self.quota().give_back(removed.pool));
    }

    /// The directories whose events come first.
    pub(super) fn guarded(&self) -> Vec<PathBuf> {
        let state = lock(&self.state);
        let guarded = state
            .watches
            .values()
            .filter(|watch| watch.level > Some(Level::Ordinary));
        guarded.flat_map(|watch| watch.paths.clone()).collect()
    }

    pub(super) fn is_polled(&self, directory: &Path) -> bool {
        lock(&self.state).polled.contains_key(directory)
    }

    /// The polled directories that have changed. Each is polled again once it has been read again.
    pub(super) fn poll(&self) -> Vec<PathBuf> {
        let (mut polled, mut changed) = (std::mem::take(&mut lock(&self.state).polled), Vec::new());
        let mut turn = Turn::default();
        polled.retain(|directory, known| {
            turn.end_if_long();
            let is_unchanged = known.is_some() && *known == stamp_of(directory);
            changed.extend((!is_unchanged).then(|| directory.clone()));
            is_unchanged
        });
        let added = std::mem::replace(&mut lock(&self.state).polled, polled);
        lock(&self.state).polled.extend(added);
        changed
    }
}

fn stamp_of(directory: &Path) -> Stamp {
    const TICK: Duration = Duration::from_millis(12);
    let found = directory.symlink_metadata().ok()?;
    let changed = SystemTime::UNIX_EPOCH
        + Duration::new(found.ctime().max(0) as u64, found.ctime_nsec() as u32);
    (!changed.elapsed().is_ok_and(|age| age < TICK))
        .then(|| (found.ino(), found.ctime(), found.ctime_nsec()))
}
