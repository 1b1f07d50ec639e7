//! Sleeping until a file that a pass has read may have changed.

use std::collections::BTreeSet;
use std::io::PipeReader;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use orka_host::waiting;

/// Git changes several files for one command. A pass waits until they have been quiet for so long.
const QUIET: Duration = Duration::from_millis(15);
/// But no longer than this, or a busy command would keep its work from the host.
const LONGEST_DELAY: Duration = Duration::from_millis(300);
/// Where the kernel does not tell of changes, the stamps are checked this often.
const POLL_INTERVAL: Duration = Duration::from_millis(200);
/// Otherwise only for what it misses, such as another machine's writes to a network filesystem.
const RARE_INTERVAL: Duration = Duration::from_secs(10);

pub(crate) struct Wakeup {
    /// Ends when the run does.
    stop: PipeReader,
    events: Option<OwnedFd>,
    is_complete: bool,
}

impl Wakeup {
    /// `None` if the run ends at once, and so needs no watches.
    pub(crate) fn new(stop: PipeReader) -> Option<Self> {
        let mut wakeup = Self {
            stop,
            events: None,
            is_complete: false,
        };
        wakeup.rest(Duration::from_millis(50))?;
        wakeup.events = system::open();
        Some(wakeup)
    }

    /// Returns whether a directory is watched that was not before.
    pub(crate) fn watch<'a>(
        &mut self,
        paths: impl Iterator<Item = &'a Path>,
        known: &mut BTreeSet<i32>,
    ) -> bool {
        let Some(events) = &self.events else {
            return false;
        };
        // A directory's watch tells of its files, and of those that are yet to be made.
        let nearest = |path: &'a Path| {
            path.ancestors()
                .find(|path| path.is_dir())
                .map(PathBuf::from)
        };
        let directories: BTreeSet<PathBuf> = paths.filter_map(nearest).collect();
        let watches: Vec<Option<i32>> = directories
            .iter()
            .map(|directory| system::watch(events, directory))
            .collect();
        self.is_complete = !watches.contains(&None);
        let before = std::mem::replace(known, watches.into_iter().flatten().collect());
        !known.is_subset(&before)
    }

    /// `None` once the run has ended.
    pub(crate) fn rest(&self, time: Duration) -> Option<()> {
        (waiting::for_any([&self.stop], Some(time)) == Ok([false])).then_some(())
    }

    /// Waits for a change, or with `limit` for no longer than that. `None` once the run has ended.
    pub(crate) fn wait(&self, limit: Option<Duration>) -> Option<()> {
        let interval = if self.is_complete {
            RARE_INTERVAL
        } else {
            POLL_INTERVAL
        };
        let (mut pause, mut first) = (limit.map_or(interval, |limit| limit.min(interval)), None);
        loop {
            let events = self.events.as_ref().map_or(self.stop.as_fd(), AsFd::as_fd);
            match waiting::for_any([self.stop.as_fd(), events], Some(pause)).ok()? {
                [true, _] => return None,
                [_, false] => return Some(()),
                _ => while rustix::io::read(events, &mut [0u8; 16384]).is_ok() {},
            }
            if first.get_or_insert_with(Instant::now).elapsed() > LONGEST_DELAY {
                return Some(());
            }
            // Sleeping through the events keeps us off the processor while git works.
            self.rest(QUIET)?;
            pause = Duration::ZERO;
        }
    }
}

impl Drop for Wakeup {
    fn drop(&mut self) {
        self.events.take().into_iter().for_each(system::close);
    }
}

#[cfg(target_os = "linux")]
mod system {
    use std::os::fd::OwnedFd;
    use std::path::Path;

    use rustix::fs::inotify::{self, CreateFlags, WatchFlags};

    /// Closing an instance that has watches blocks for many milliseconds.
    pub(super) use orka_host::dispose::in_background as close;

    pub(super) fn open() -> Option<OwnedFd> {
        inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok()
    }

    pub(super) fn watch(events: &OwnedFd, directory: &Path) -> Option<i32> {
        let changes = WatchFlags::CREATE
            | WatchFlags::DELETE
            | WatchFlags::MOVE
            | WatchFlags::MODIFY
            | WatchFlags::ATTRIB;
        inotify::add_watch(
            events,
            directory,
            changes | WatchFlags::ONLYDIR | WatchFlags::DONT_FOLLOW,
        )
        .ok()
    }
}

#[cfg(not(target_os = "linux"))]
mod system {
    use std::os::fd::OwnedFd;
    use std::path::Path;

    pub(super) fn open() -> Option<OwnedFd> {
        None
    }

    pub(super) fn watch(_: &OwnedFd, _: &Path) -> Option<i32> {
        None
    }

    pub(super) fn close(_: OwnedFd) {}
}
