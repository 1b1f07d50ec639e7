//! The matching files that the command has made, which are not shadowed until the host writes to them.
//!
//! inotify does not say who has written. But each time the command opens such a file for writing, the
//! supervisor says so, and each of those opens ends in one event when it is closed. An event more than
//! that is the host's.

use std::collections::{BTreeMap, HashMap};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use orka_host::sync::lock;
use orka_host::waiting;
use rustix::fs::Mode;
use rustix::fs::inotify::{self, ReadFlags};
use rustix::io::Errno;

use super::directories::Directories;
use super::quota::Pool;
use crate::creations::Inode;
use crate::creations::news::{self, Link, News};
use crate::processes;

/// How long to wait for a supervisor that is in the middle of a call. It may have been stopped.
const PATIENCE: Duration = Duration::from_millis(200);
/// The kernel merges two closes in a row into one event, so the count is checked after this long.
const RECOUNT_AFTER: Duration = Duration::from_millis(20);

pub(super) struct OwnFiles<'a> {
    link: &'a Link,
    directories: &'a Directories<'a>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    by_watch: HashMap<i32, OwnFile>,
    watches: BTreeMap<Inode, i32>,
    /// The digest of the name that the supervisor is working on.
    busy_with: Option<u64>,
    has_declined: bool,
    /// The watches whose counts may be too high, and when to check each.
    recounts: BTreeMap<i32, Instant>,
}

struct OwnFile {
    inode: Inode,
    pool: Pool,
    /// Where it was when a search last asked about it.
    path: Option<PathBuf>,
    /// How many of the command's opens for writing have not been closed.
    writers: usize,
    /// Whether the last event was an open. A write without one only sets the file's time or size.
    is_open: bool,
}

impl<'a> OwnFiles<'a> {
    pub(super) fn new(link: &'a Link, directories: &'a Directories<'a>) -> Self {
        Self {
            link,
            directories,
            state: Mutex::default(),
        }
    }

    /// Takes in the supervisor's news. Call it after reading events and before noting them.
    pub(super) fn update(&self) {
        let state = &mut *lock(&self.state);
        self.link.receive(|news| match news {
            News::Busy(name) => state.busy_with = Some(name),
            News::Idle => state.busy_with = None,
            News::Declined => state.has_declined = true,
            News::Made { watch, .. } if state.by_watch.contains_key(&watch) => {}
            News::Made {
                inode,
                watch,
                is_open,
            } => match self.directories.quota().take(Pool::Reserve) {
                Some(pool) => {
                    let writers = usize::from(is_open);
                    state.by_watch.insert(
                        watch,
                        OwnFile {
                            inode,
                            pool,
                            path: None,
                            writers,
                            is_open,
                        },
                    );
                    state.watches.insert(inode, watch);
                }
                None => {
                    state.has_declined = true;
                    self.unwatch(watch);
                }
            },
            News::Opened(inode) => {
                if let Some(&watch) = state.watches.get(&inode) {
                    state
                        .by_watch
                        .entry(watch)
                        .and_modify(|file| file.writers += 1);
                    state
                        .recounts
                        .entry(watch)
                        .and_modify(|due| *due = Instant::now() + RECOUNT_AFTER);
                }
            }
        });
    }

    /// Whether a file that is not among these may still be the command's.
    pub(super) fn are_incomplete(&self) -> bool {
        lock(&self.state).has_declined
    }

    /// It is also true if nothing is at `path`. What comes there next may be the command's, and is
    /// announced by an event of its own.
    pub(super) fn contain(&self, path: &Path) -> bool {
        // The inode comes first. If it is the command's, the supervisor has said by now that it is busy.
        let (inode, name) = match (Inode::at(path), path.file_name()) {
            (Ok(Some(inode)), Some(name)) => (inode, news::digest_of(name)),
            (found, _) => return found == Err(Errno::NOENT),
        };
        let deadline = Instant::now() + PATIENCE;
        loop {
            self.update();
            let mut state = lock(&self.state);
            if let Some(&watch) = state.watches.get(&inode) {
                state
                    .by_watch
                    .entry(watch)
                    .and_modify(|file| file.path = Some(path.to_owned()));
                return true;
            }
            let is_pending = state.busy_with == Some(name) && Instant::now() < deadline;
            drop(state);
            let Some(reader) = self.link.reader().filter(|_| is_pending) else {
                return false;
            };
            // Not for long, since the other thread may take the news.
            let _ = waiting::for_any([reader], Some(Duration::from_micros(200)));
        }
    }

    /// Notes an event on a file's own watch. Returns the file's path if the host has written to it.
    pub(super) fn note(&self, watch: i32, event: ReadFlags) -> Option<PathBuf> {
        let state = &mut *lock(&self.state);
        let file = state.by_watch.get_mut(&watch)?;
        let is_write = event.contains(ReadFlags::CLOSE_WRITE)
            || event.contains(ReadFlags::MODIFY) && file.is_open;
        if event.contains(ReadFlags::IGNORED) {
            self.remove(state, watch);
            return None;
        } else if is_write && file.writers == 0 {
            return self.remove(state, watch);
        }
        if event.intersects(ReadFlags::OPEN | ReadFlags::CLOSE_WRITE | ReadFlags::CLOSE_NOWRITE) {
            file.is_open = event.contains(ReadFlags::OPEN);
        }
        if event.contains(ReadFlags::CLOSE_WRITE) {
            file.writers -= 1;
            match file.writers {
                0 => state.recounts.remove(&watch),
                _ => state.recounts.insert(watch, Instant::now() + RECOUNT_AFTER),
            };
        }
        None
    }

    /// Events have been lost, and a write of the host's may be among them.
    pub(super) fn forget_files(&self) {
        let state = &mut *lock(&self.state);
        let is_file =
            |(_, file): &(&i32, &OwnFile)| !file.path.as_deref().is_some_and(Path::is_dir);
        for watch in Vec::from_iter(
            state
                .by_watch
                .iter()
                .filter(is_file)
                .map(|(&watch, _)| watch),
        ) {
            state.has_declined = true;
            self.remove(state, watch);
        }
    }

    pub(super) fn next_recount(&self) -> Option<Instant> {
        lock(&self.state).recounts.values().min().copied()
    }

    /// Corrects the counts of the files that no process in `procfs` has open for writing. Call it only
    /// when all events have been noted.
    pub(super) fn recount(&self, procfs: &OwnedFd) {
        let state = &mut *lock(&self.state);
        let is_due = |_: &i32, due: &mut Instant| *due <= Instant::now();
        for (watch, _) in state.recounts.extract_if(.., is_due) {
            if let Some(file) = state.by_watch.get_mut(&watch)
                && let Some(Ok(status)) = file.path.as_ref().map(rustix::fs::lstat)
                && !processes::any_has_open(procfs, &status, Mode::WUSR)
            {
                file.writers = 0;
            }
        }
    }

    fn remove(&self, state: &mut State, watch: i32) -> Option<PathBuf> {
        let file = state.by_watch.remove(&watch)?;
        state.watches.remove(&file.inode);
        state.recounts.remove(&watch);
        self.directories.quota().give_back(file.pool);
        self.unwatch(watch);
        file.path
    }

    fn unwatch(&self, watch: i32) {
        let _ = self
            .link
            .inotify()
            .and_then(|inotify| inotify::remove_watch(inotify, watch));
    }
}
