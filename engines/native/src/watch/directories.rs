//! inotify: which host directories are watched, and what has arrived in them.

use std::collections::HashMap;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use orka_host::host_path;
use orka_runtime::failure::os_str;
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;

#[derive(Debug)]
pub(super) struct Directories {
    instance: rustix::io::Result<OwnedFd>,
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct State {
    /// A watch is on an inode, which bind mounts can give several paths.
    paths: HashMap<i32, Vec<PathBuf>>,
    /// Why a directory could not be watched, the first time that happened.
    shortfall: Option<Errno>,
}

impl Directories {
    pub(super) fn new() -> Self {
        let instance = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK);
        let state = State {
            shortfall: instance.as_ref().err().copied(),
            ..State::default()
        };
        Self {
            instance,
            state: Mutex::new(state),
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Readable when something has arrived.
    pub(super) fn events(&self) -> Option<BorrowedFd<'_>> {
        self.instance.as_ref().ok().map(AsFd::as_fd)
    }

    pub(super) fn shortfall(&self) -> Option<Errno> {
        self.state().shortfall
    }

    pub(super) fn watch(&self, directory: &Path) {
        let Ok(instance) = &self.instance else {
            return;
        };
        let flags = WatchFlags::CREATE
            | WatchFlags::MOVED_TO
            | WatchFlags::ONLYDIR
            | WatchFlags::DONT_FOLLOW;
        match inotify::add_watch(instance, directory, flags) {
            Ok(number) => {
                let mut state = self.state();
                let paths = state.paths.entry(number).or_default();
                // A directory that was moved keeps its number, and loses its old path here.
                paths.retain(|other| other != directory && may_be_the_same(other, directory));
                paths.push(directory.to_owned());
            }
            // Gone again; or closed to us, and then hidden whole.
            Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP | Errno::ACCESS) => {}
            Err(errno) => drop(self.state().shortfall.get_or_insert(errno)),
        }
    }

    /// The paths that have arrived since the last call; `None` if the kernel lost count.
    pub(super) fn arrivals(&self) -> rustix::io::Result<Option<Vec<PathBuf>>> {
        let (mut arrivals, mut buffer) = (Some(Vec::new()), vec![MaybeUninit::uninit(); 64 * 1024]);
        let Ok(instance) = &self.instance else {
            return Ok(arrivals);
        };
        let mut reader = inotify::Reader::new(instance, &mut buffer);
        let mut state = self.state();
        // One buffer at a time, so that a flood of events cannot put off the first.
        loop {
            let event = match reader.next() {
                Err(Errno::AGAIN) => return Ok(arrivals),
                other => other?,
            };
            if event.events().contains(ReadFlags::QUEUE_OVERFLOW) {
                arrivals = None;
            } else if event.events().contains(ReadFlags::IGNORED) {
                state.paths.remove(&event.wd());
            } else if let (Some(arrivals), Some(directories), Some(name)) = (
                &mut arrivals,
                state.paths.get(&event.wd()),
                event.file_name(),
            ) {
                arrivals.extend(
                    directories
                        .iter()
                        .map(|directory| directory.join(os_str(name))),
                );
            }
            if reader.is_buffer_empty() {
                return Ok(arrivals);
            }
        }
    }

    /// Closing the last descriptor of an instance with watches blocks for many milliseconds.
    pub(super) fn discard(self) {
        self.instance
            .into_iter()
            .for_each(orka_host::dispose::in_background);
    }
}

fn may_be_the_same(one: &Path, other: &Path) -> bool {
    let inode =
        |path| host_path::status(path).map(|found| found.map(|found| (found.dev(), found.ino())));
    !matches!((inode(one), inode(other)), (Ok(one), Ok(other)) if one != other)
}
