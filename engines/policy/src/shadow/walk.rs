//! Walking directories: `getdents64` and no `stat`, on more threads once the tree proves large.

use std::ffi::CStr;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

use orka_host::lookup::{self, Entries};
use rustix::fs::{AtFlags, FileType, Mode, OFlags};
use rustix::io::Errno;

use crate::threads::on_each_processor;

/// Directories to read before threads repay their cost.
const READ_WITHOUT_THREADS: usize = 100;

pub(crate) struct Entry<'a> {
    pub(crate) name: &'a CStr,
    pub(crate) kind: FileType,
    pub(crate) inode: u64,
}

/// Follows no link, so that a sandbox cannot lead the walk out of its tree.
pub(crate) fn open_directory(
    parent: impl AsFd,
    name: impl rustix::path::Arg,
) -> rustix::io::Result<OwnedFd> {
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
    lookup::open_without_links(parent, name, flags, Mode::empty())
}

/// Calls `each` for what is in `directory`. The outer error is the kernel's, the inner is `each`'s.
pub(crate) fn list<E>(
    directory: impl AsFd,
    mut each: impl FnMut(Entry<'_>) -> Result<(), E>,
) -> rustix::io::Result<Result<(), E>> {
    let mut buffer = Box::<[u8]>::new_uninit_slice(32 * 1024);
    let mut entries = Entries::new(directory.as_fd(), &mut buffer as &mut [MaybeUninit<u8>]);
    while let Some(entry) = entries.next() {
        let entry = match entry {
            // The directory was removed meanwhile.
            Err(Errno::NOENT) => break,
            other => other?,
        };
        let name = entry.file_name();
        if matches!(name.to_bytes(), b"." | b"..") {
            continue;
        }
        let kind = match entry.file_type() {
            FileType::Unknown => {
                match rustix::fs::statat(&directory, name, AtFlags::SYMLINK_NOFOLLOW) {
                    Err(Errno::NOENT) => continue,
                    other => FileType::from_raw_mode(other?.st_mode),
                }
            }
            known => known,
        };
        if let Err(error) = each(Entry {
            name,
            kind,
            inode: entry.ino(),
        }) {
            return Ok(Err(error));
        }
    }
    Ok(Ok(()))
}

/// Runs `visit` on `first` and on every job that a visit adds, and returns all that they found.
pub(crate) fn run<Job: Send, Found: Send, E: Send>(
    first: Job,
    uses_threads: bool,
    visit: impl Fn(Job, &mut Vec<Job>, &mut Vec<Found>) -> Result<(), E> + Sync,
) -> Result<Vec<Found>, E> {
    let (mut jobs, mut found) = (vec![first], Vec::new());
    for _ in 0..if uses_threads {
        READ_WITHOUT_THREADS
    } else {
        usize::MAX
    } {
        match jobs.pop() {
            Some(job) => visit(job, &mut jobs, &mut found)?,
            None => return Ok(found),
        }
    }
    let queue = Queue {
        state: Mutex::new(State {
            jobs,
            busy: 0,
            found,
            error: None,
        }),
        changed: Condvar::new(),
    };
    on_each_processor(|| queue.work(&visit));
    let state = queue
        .state
        .into_inner()
        .unwrap_or_else(PoisonError::into_inner);
    state.error.map_or(Ok(state.found), Err)
}

struct Queue<Job, Found, E> {
    state: Mutex<State<Job, Found, E>>,
    changed: Condvar,
}

struct State<Job, Found, E> {
    jobs: Vec<Job>,
    busy: usize,
    found: Vec<Found>,
    error: Option<E>,
}

impl<Job, Found, E> Queue<Job, Found, E> {
    fn lock(&self) -> MutexGuard<'_, State<Job, Found, E>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn work(&self, visit: &impl Fn(Job, &mut Vec<Job>, &mut Vec<Found>) -> Result<(), E>) {
        let (mut added, mut found) = (Vec::new(), Vec::new());
        let mut state = self.lock();
        while state.error.is_none() {
            let Some(job) = state.jobs.pop() else {
                if state.busy == 0 {
                    break;
                }
                state = self
                    .changed
                    .wait(state)
                    .unwrap_or_else(PoisonError::into_inner);
                continue;
            };
            state.busy += 1;
            drop(state);
            let visited = visit(job, &mut added, &mut found);
            state = self.lock();
            state.busy -= 1;
            state.error = state.error.take().or(visited.err());
            if state.jobs.is_empty() && added.len() > 1 {
                self.changed.notify_all();
            }
            state.jobs.append(&mut added);
        }
        state.found.append(&mut found);
        self.changed.notify_all();
    }
}
