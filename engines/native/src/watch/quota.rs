//! How many inotify watches this sandbox may take, so that all of them together leave the host half.
//!
//! The kernel has one limit for each user, and does not say how much of it is used. So watchers count
//! among themselves, in blocks. A watcher claims a block by locking one byte of the limit's own file in
//! procfs, and the kernel frees that lock when the watcher ends, however it does.

use std::fs::File;
use std::ops::Range;
use std::time::{Duration, Instant};

use nix::fcntl::{FcntlArg, fcntl};

const LIMIT: &str = "/proc/sys/fs/inotify/max_user_watches";
/// A user namespace can have a lower limit.
const LIMIT_IN_NAMESPACE: &str = "/proc/sys/user/max_inotify_watches";
const RETRY_AFTER: Duration = Duration::from_secs(1);

/// The parts of the limit. The 5% that is left of our half is for the few watches on git's files.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Pool {
    /// For any directory: 35%.
    Common,
    /// For the directories that hold secrets, and for single files: 10%.
    Reserve,
}

pub(super) struct Quota([Claims; 2]);

struct Claims {
    file: Option<File>,
    /// The bytes that stand for this pool's blocks.
    bytes: Range<i64>,
    block: usize,
    free: usize,
    claimed: Vec<i64>,
    refused: Option<Instant>,
}

impl Quota {
    /// Call this in the launcher's user namespace, whose limit is the one that counts.
    pub(super) fn new() -> Self {
        let read = |path| {
            std::fs::read_to_string(path)
                .ok()?
                .trim()
                .parse::<usize>()
                .ok()
        };
        let limit = [LIMIT, LIMIT_IN_NAMESPACE]
            .into_iter()
            .filter_map(read)
            .min()
            .unwrap_or(8192);
        let first = i64::from(rustix::process::getuid().as_raw()) << 24;
        let pool = |start: i64, watches: usize, block: usize| Claims {
            file: File::open(LIMIT).ok(),
            bytes: start..start + (watches / block) as i64,
            block,
            free: 0,
            claimed: Vec::new(),
            refused: None,
        };
        Self([
            pool(first, limit / 100 * 35, (limit / 2048).max(16)),
            pool(first + (1 << 23), limit / 10, (limit / 16384).max(4)),
        ])
    }

    /// Takes one watch from `pool`, or else from the common one. Returns where it is from.
    pub(super) fn take(&mut self, pool: Pool) -> Option<Pool> {
        [pool, Pool::Common]
            .into_iter()
            .find(|&pool| self.0[pool as usize].take())
    }

    pub(super) fn give_back(&mut self, pool: Pool) {
        let claims = &mut self.0[pool as usize];
        claims.free += 1;
        if claims.free > 2 * claims.block
            && let Some(byte) = claims.claimed.pop()
        {
            claims.set_lock(byte, libc::F_UNLCK);
            claims.free -= claims.block;
        }
    }
}

impl Claims {
    fn take(&mut self) -> bool {
        if self.free == 0 && self.refused.is_none_or(|when| when.elapsed() > RETRY_AFTER) {
            let byte = self.claim();
            self.refused = byte.is_none().then(Instant::now);
            self.free += byte.map_or(0, |_| self.block);
            self.claimed.extend(byte);
        }
        self.free
            .checked_sub(1)
            .map(|left| self.free = left)
            .is_some()
    }

    /// The file can only be opened for reading, and read locks do not exclude each other. So a claim
    /// holds only if nobody else has the byte once we have it. Each watcher starts at a place of its
    /// own, or two could go through all the bytes in step, and each give way to the other every time.
    fn claim(&self) -> Option<i64> {
        let Range { start, end } = self.bytes;
        let own_place = start + i64::from(std::process::id()) % (end - start).max(1);
        let first = self.claimed.last().map_or(own_place, |last| last + 1);
        let mut taken_until = start;
        for byte in (first..end).chain(start..first) {
            if byte == start {
                taken_until = start;
            }
            if byte < taken_until || self.claimed.contains(&byte) {
                continue;
            }
            if let Some(end) = self.end_of_others_lock(byte) {
                taken_until = end;
                continue;
            }
            self.set_lock(byte, libc::F_RDLCK);
            if self.end_of_others_lock(byte).is_none() {
                return Some(byte);
            }
            self.set_lock(byte, libc::F_UNLCK);
        }
        None
    }

    fn set_lock(&self, byte: i64, kind: i32) {
        self.file
            .as_ref()
            .map(|file| fcntl(file, FcntlArg::F_OFD_SETLK(&lock_on(byte, kind))));
    }

    fn end_of_others_lock(&self, byte: i64) -> Option<i64> {
        let mut lock = lock_on(byte, libc::F_WRLCK);
        fcntl(self.file.as_ref()?, FcntlArg::F_OFD_GETLK(&mut lock)).ok()?;
        (i32::from(lock.l_type) != libc::F_UNLCK)
            .then(|| lock.l_start.saturating_add(lock.l_len).max(byte + 1))
    }
}

fn lock_on(byte: i64, kind: i32) -> libc::flock {
    libc::flock {
        l_type: kind as i16,
        l_whence: libc::SEEK_SET as i16,
        l_start: byte,
        l_len: 1,
        l_pid: 0,
    }
}
