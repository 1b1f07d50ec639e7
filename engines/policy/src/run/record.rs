//! The run record: one locked file that says what a run still has to do when it ends.
//!
//! A run holds an exclusive flock(2) on its record from [`crate::Run::begin`] to
//! [`crate::Run::finish`]. The kernel drops that lock when the run is killed, so the state of each
//! file in `running-v1` can be told from outside:
//!
//! | Lock | Content | Meaning |
//! |---|---|---|
//! | Held | Any | The run is going on |
//! | Free | [`Duties`] | The run was killed. Whoever finds the record finishes the run, and removes it |
//! | Free | No duties | The run has finished. The next one reuses the file, which needs no room on the disk |
//!
//! This is the only way in which one run learns of another.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use orka_host::user_file;
use rustix::fs::{FlockOperation, flock};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use crate::files::{self, record};
use crate::trust::journal::{self, Time};

pub(super) const DIRECTORY: &str = "running-v1";
/// A spare record saves the next of several runs at once its set-up, but every launch has to look at it.
const SPARE_KEPT_FOR: Duration = Duration::from_secs(60);
/// No launch should pay for the whole of a burst.
const MOST_REMOVALS: usize = 2;

/// What has to be done when a run ends, however it ends. All paths are real.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Duties {
    pub(super) start: Time,
    /// The inode numbers of the directories in whose trust journals the run is open.
    pub(super) journals: Vec<u64>,
    /// The directories of the private copies that it uses.
    pub(super) copies: Vec<OsString>,
    /// Only earlier releases write this: paths in an agent's home at which what has appeared is set aside.
    pub(super) must_not_exist: Vec<OsString>,
    /// See [`crate::Job::watched`].
    pub(super) watched: Vec<OsString>,
    /// The directory of its scratch trees, if it has any.
    pub(super) scratch: Option<OsString>,
    /// The names of the entries in our cache that it mounts, which must not be pruned.
    pub(super) caches: Vec<OsString>,
}

/// Finishes a killed run, and returns whether all its duties are done. Several processes may do so
/// at once.
pub(super) type Recover<'a> = &'a dyn Fn(&Duties) -> bool;

/// This run's record, locked.
#[derive(Debug)]
pub(super) struct RunRecord {
    path: PathBuf,
    file: File,
}

enum State {
    /// Its run is going on, or was killed and could not be finished.
    InUse(File),
    Finished(File),
    Gone,
}

impl RunRecord {
    /// Takes a record in `directory`, and recovers the killed runs that it meets. Also returns
    /// whether there was no other run.
    ///
    /// A spare record that has long been unused is removed, after a call of `forget` with its name.
    pub(super) fn claim(
        directory: &Path,
        recover: Recover<'_>,
        forget: &dyn Fn(&OsStr),
    ) -> io::Result<(Self, bool)> {
        let (mut own, mut is_alone, mut removals) = (None, true, 0..MOST_REMOVALS);
        for path in list(directory)? {
            match examine(&path, recover)? {
                State::InUse(_) => is_alone = false,
                State::Finished(file) if own.is_none() => own = Self::take(path, file)?,
                State::Finished(file) => {
                    let unused_for = file.metadata()?.modified()?.elapsed().unwrap_or_default();
                    if unused_for > SPARE_KEPT_FOR
                        && removals.next().is_some()
                        && let Some(spare) = Self::take(path, file)?
                    {
                        forget(spare.name());
                        let _ = fs::remove_file(spare.path);
                    }
                }
                State::Gone => {}
            }
        }
        loop {
            if let Some(own) = own {
                return Ok((own, is_alone));
            }
            user_file::make_private_directory(directory)?;
            let path = directory.join(format!("{:x}", user_file::unique()));
            let file = File::options()
                .read(true)
                .write(true)
                .create_new(true)
                .mode(0o600)
                .open(&path)?;
            own = Self::take(path, file)?;
        }
    }

    /// Takes the record at `path`. `None` if its run is going on, or was killed and is not finished.
    pub(super) fn take_idle(path: PathBuf) -> io::Result<Option<Self>> {
        let file = File::options().read(true).write(true).open(&path)?;
        Self::take(path, file)
    }

    /// `None` if another run has taken, used or removed the file first.
    fn take(path: PathBuf, file: File) -> io::Result<Option<Self>> {
        let is_free = try_lock(&file, FlockOperation::NonBlockingLockExclusive)?
            && file.metadata()?.nlink() > 0
            && duties_in(&file)? == Duties::default();
        Ok(is_free.then_some(Self { path, file }))
    }

    pub(super) fn name(&self) -> &OsStr {
        self.path.file_name().unwrap_or_default()
    }

    pub(super) fn write(&self, duties: &Duties) -> io::Result<()> {
        // What is left of a longer record follows it, and is never decoded.
        self.file.write_all_at(&record::encode(duties)?, 0)
    }

    /// A time that is after every earlier change to a file, and before every later one.
    pub(super) fn stamp(&self) -> io::Result<Time> {
        journal::advance_stamps(&self.file)
    }

    /// The duties of the other runs that are going on. Those that were killed are recovered.
    pub(super) fn others(&self, recover: Recover<'_>) -> io::Result<Vec<Duties>> {
        let mut others = Vec::new();
        for path in list(self.path.parent().unwrap_or(&self.path))? {
            if path != self.path
                && let State::InUse(file) = examine(&path, recover)?
            {
                others.push(duties_in(&file)?);
            }
        }
        Ok(others)
    }

    /// Lets go of the record. Unless the run `is_finished`, the next launch takes it for killed.
    pub(super) fn release(&self, is_finished: bool) {
        if is_finished && self.write(&Duties::default()).is_err() {
            let _ = fs::remove_file(&self.path);
        }
        // Closing is not enough, since a forked process may have the file open too.
        let _ = flock(&self.file, FlockOperation::Unlock);
    }
}

impl AsFd for RunRecord {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

/// Recovers the killed runs that have a record in `directory`.
pub(super) fn recover_all(directory: &Path, recover: Recover<'_>) -> io::Result<()> {
    list(directory)?
        .iter()
        .try_for_each(|path| examine(path, recover).map(drop))
}

/// The name and the duties of each record in `directory` whose run is going on. This changes nothing.
pub(super) fn running(directory: &Path) -> io::Result<Vec<(OsString, Duties)>> {
    let mut runs = Vec::new();
    for path in list(directory)? {
        let file = match File::open(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => continue,
            file => file?,
        };
        if !try_lock(&file, FlockOperation::NonBlockingLockShared)? {
            runs.push((
                path.file_name().unwrap_or_default().to_owned(),
                duties_in(&file)?,
            ));
        }
    }
    Ok(runs)
}

fn list(directory: &Path) -> io::Result<Vec<PathBuf>> {
    match fs::read_dir(directory) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
        entries => entries?.map(|entry| Ok(entry?.path())).collect(),
    }
}

fn examine(path: &Path, recover: Recover<'_>) -> io::Result<State> {
    let file = match File::options().read(true).write(true).open(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(State::Gone),
        file => file?,
    };
    // The lock is shared, so that a second launch does not take a killed run for a live one while
    // the first is still recovering it.
    if !try_lock(&file, FlockOperation::NonBlockingLockShared)? {
        return Ok(State::InUse(file));
    }
    let duties = duties_in(&file)?;
    if duties == Duties::default() {
        Ok(State::Finished(file))
    } else if recover(&duties) {
        let _ = fs::remove_file(path);
        Ok(State::Gone)
    } else {
        Ok(State::InUse(file))
    }
}

fn try_lock(file: &File, how: FlockOperation) -> io::Result<bool> {
    match flock(file, how) {
        Err(Errno::WOULDBLOCK) => Ok(false),
        locked => Ok(locked.map(|()| true)?),
    }
}

/// A file that is new, or that a power cut has damaged, has none.
fn duties_in(file: &File) -> io::Result<Duties> {
    let content = user_file::read_regular(file, file.metadata()?.len(), files::LARGEST_DATA)?;
    Ok(record::decode(&content).unwrap_or_default())
}
