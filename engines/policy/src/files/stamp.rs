//! Telling that a file is unchanged without reading it.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;
use std::time::{Duration, SystemTime};

use rustix::fs::Stat;
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

use super::{bytes_of, path_of};
use crate::threads;

/// A digest of a file's inode number, size and ctime. Unlike the mtime, no program can set the
/// ctime back.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Stamp {
    digest: u64,
    /// Whether the ctime is old enough that the next change is certain to give a different one.
    /// Otherwise the file is what git calls "racily clean".
    is_old_enough: bool,
}

impl Stamp {
    /// `now` is a time from just before `status` was read.
    pub(crate) fn of(status: &Stat, now: SystemTime) -> Self {
        let changed = (status.st_ctime, status.st_ctime_nsec as u32);
        Self::new(status.st_ino, status.st_size, changed, now)
    }

    /// As [`Stamp::of`]. The ctime is in seconds and nanoseconds.
    pub(crate) fn new(inode: u64, size: i64, ctime: (i64, u32), now: SystemTime) -> Self {
        let changed = Duration::new(ctime.0.max(0) as u64, ctime.1);
        // Timestamps advance by the kernel's tick, or on some filesystems by whole seconds.
        let grain = Duration::from_millis(if ctime.1 == 0 { 2000 } else { 12 });
        // A time well ahead is from before the clock was set back, and a change will replace it.
        let recent = now - grain..now + Duration::from_secs(60);
        Self {
            digest: digest_of((inode, size, changed)),
            is_old_enough: !recent.contains(&(SystemTime::UNIX_EPOCH + changed)),
        }
    }

    /// Whether the file, whose stamp is `now`, is certain to be as it was.
    pub(crate) fn proves_unchanged(self, now: Self) -> bool {
        self.is_old_enough && self.looks_like(now)
    }

    /// Whether it can ever [prove](Stamp::proves_unchanged) anything.
    pub(crate) fn is_settled(self) -> bool {
        self.is_old_enough
    }

    /// Whether the stamps are equal. This can miss a change within the same tick of the clock.
    pub(crate) fn looks_like(self, now: Self) -> bool {
        self.digest == now.digest
    }
}

pub(crate) fn stamp(path: &Path) -> Stamp {
    let now = SystemTime::now();
    match rustix::fs::lstat(path) {
        Ok(status) => Stamp::of(&status, now),
        Err(errno) => Stamp {
            digest: digest_of(errno.raw_os_error()),
            is_old_enough: matches!(errno, rustix::io::Errno::NOENT | rustix::io::Errno::NOTDIR),
        },
    }
}

/// The indices of the files that cannot be shown to be as they were.
pub(crate) fn changed_among<T: Sync>(
    files: &[T],
    describe: impl Fn(&T) -> (&Path, Option<Stamp>) + Sync,
) -> Vec<usize> {
    threads::failing(files, || {
        |file: &T| {
            let (path, known) = describe(file);
            known.is_some_and(|known| known.proves_unchanged(stamp(path)))
        }
    })
}

fn digest_of(value: impl Hash) -> u64 {
    let mut hash = DefaultHasher::new();
    value.hash(&mut hash);
    hash.finish()
}

/// The files that a result depends on, each as it was before it was read.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Stamps(Vec<(Vec<u8>, Stamp)>);

impl Stamps {
    pub(crate) fn add(&mut self, path: &Path) {
        self.take(path);
    }

    /// As [`Stamps::add`], for a caller that needs the stamp too.
    pub(crate) fn take(&mut self, path: &Path) -> Stamp {
        let found = stamp(path);
        self.0.push((bytes_of(path).to_vec(), found));
        found
    }

    /// As [`Stamps::add`], for a path that usually does not exist. Its parent is then stamped
    /// instead, which shows when the path appears and is usually checked anyway.
    pub(crate) fn add_nearest(&mut self, path: &Path) {
        let before = path
            .parent()
            .map(|parent| (bytes_of(parent).to_vec(), stamp(parent)));
        match path.symlink_metadata() {
            Ok(_) => self.add(path),
            Err(_) => self.0.extend(before),
        }
    }

    /// Adds those of `others` that are `wanted`.
    pub(crate) fn extend(&mut self, others: Self, wanted: impl Fn(&Path) -> bool) {
        self.0.extend(
            others
                .0
                .into_iter()
                .filter(|(path, _)| wanted(path_of(path))),
        );
    }

    pub(crate) fn paths(&self) -> impl Iterator<Item = &Path> {
        self.0.iter().map(|(path, _)| path_of(path))
    }

    pub(crate) fn are_unchanged(&self) -> bool {
        Self::all_unchanged([self], |_| true)
    }

    /// Whether those of the files in `sets` that are `wanted` are certain to be as they were.
    pub(crate) fn all_unchanged<'a>(
        sets: impl IntoIterator<Item = &'a Self>,
        wanted: impl Fn(&Path) -> bool,
    ) -> bool {
        let all = sets.into_iter().flat_map(|set| &set.0);
        let mut all = Vec::from_iter(all.filter(|(path, _)| wanted(path_of(path))));
        // Several results may depend on one file.
        all.sort_unstable_by_key(|(_, known)| known.digest);
        all.dedup();
        changed_among(&all, |(path, known)| (path_of(path), Some(*known))).is_empty()
    }
}

/// When the machine last started, in seconds since 1970.
pub(crate) fn boot_time() -> u64 {
    // Each of the two counts the time in which the machine sleeps.
    #[cfg(target_os = "linux")]
    const UPTIME: ClockId = ClockId::Boottime;
    #[cfg(not(target_os = "linux"))]
    const UPTIME: ClockId = ClockId::Monotonic;
    (clock_gettime(ClockId::Realtime).tv_sec - clock_gettime(UPTIME).tv_sec) as u64
}
