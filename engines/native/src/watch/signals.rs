//! Watching a few directories when inotify has no room left.
//!
//! The kernel then sends a signal for each arrival. That takes no quota and no time while nothing
//! happens, but it needs a descriptor for each directory, and does not say which name has arrived.

use std::collections::BTreeSet;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use nix::sys::signal::SigSet;
use nix::sys::signalfd::{SfdFlags, SignalFd};
use orka_host::descriptor::are_same_file;
use orka_host::sync::lock;
use orka_runtime::sys::dnotify;
use rustix::fs::{Mode, OFlags, fstat};

/// Well within the usual limit of 1,024 descriptors.
const MOST_DIRECTORIES: usize = 500;

pub(super) struct Signals {
    incoming: Option<SignalFd>,
    directories: Mutex<Vec<(OwnedFd, PathBuf)>>,
}

impl Signals {
    /// Call this before any other thread is started, which would be killed by such a signal.
    pub(super) fn new() -> Self {
        let (all, flags) = (
            SigSet::all(),
            SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK,
        );
        Self {
            incoming: all
                .thread_block()
                .and_then(|()| SignalFd::with_flags(&all, flags))
                .ok(),
            directories: Mutex::default(),
        }
    }

    /// Readable when a signal is pending.
    pub(super) fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.incoming.as_ref().map(AsFd::as_fd)
    }

    /// Returns whether `directory` is now watched.
    pub(super) fn watch(&self, directory: &Path) -> bool {
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let opened = rustix::fs::open(directory, flags, Mode::empty())
            .ok()
            .filter(|handle| {
                self.incoming.is_some()
                    && dnotify::signal_on_arrival(handle.as_fd(), libc::SIGRTMIN()).is_ok()
            });
        let Some(handle) = opened else {
            return false;
        };
        let mut directories = lock(&self.directories);
        if let Some((known, _)) = directories.iter_mut().find(|(_, path)| path == directory) {
            // The number has to stay, since a signal that carries it may be pending.
            if !are_same_file(fstat(&*known), fstat(&handle)) {
                *known = handle;
            }
            return true;
        }
        if directories.len() == MOST_DIRECTORIES {
            directories.retain(|(_, path)| path.is_dir());
        }
        let has_room = directories.len() < MOST_DIRECTORIES;
        directories.extend(has_room.then(|| (handle, directory.to_owned())));
        has_room
    }

    pub(super) fn is_watched(&self, directory: &Path) -> bool {
        (lock(&self.directories).iter()).any(|(_, path)| path == directory)
    }

    /// The directories in which something has arrived since the last call.
    pub(super) fn changed(&self) -> Vec<PathBuf> {
        let (mut descriptors, mut has_overflowed) = (BTreeSet::new(), false);
        while let Some(Ok(Some(signal))) = self.incoming.as_ref().map(SignalFd::read_signal) {
            has_overflowed |= signal.ssi_signo == libc::SIGIO as u32;
            descriptors.insert(signal.ssi_fd);
        }
        let directories = lock(&self.directories);
        let changed = directories
            .iter()
            .filter(|(handle, _)| has_overflowed || descriptors.contains(&handle.as_raw_fd()));
        changed.map(|(_, path)| path.clone()).collect()
    }
}
