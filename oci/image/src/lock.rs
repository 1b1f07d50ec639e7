//! Locks on the store's directories: shared to use one, and exclusive to build or remove it.
//!
//! They are flock(2) locks on the directory itself, so they follow a rename and end with their
//! holder. Only the holder of an exclusive lock may rename or remove the directory.
//!
//! For example, a pull builds `tmp/images-ID` under an exclusive lock, renames it to `images/ID`,
//! and keeps a shared lock while the image is in use. A prune cannot get the exclusive lock
//! meanwhile, and so leaves the image alone.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

use orka_host::tree;
use orka_runtime::sandbox::User;
use orka_runtime::subordinate::SubordinateIds;
use rustix::fs::{self, CWD, FlockOperation, Mode};
use rustix::io::Errno;

use crate::error::if_present;

#[derive(Debug)]
pub struct DirectoryLock {
    directory: OwnedFd,
    pub path: PathBuf,
}

impl DirectoryLock {
    /// `None` if there is no such directory.
    pub fn shared(path: &Path) -> io::Result<Option<Self>> {
        Self::take(path, FlockOperation::LockShared)
    }

    /// `None` if there is no such directory, or it is in use.
    pub fn exclusive(path: &Path) -> io::Result<Option<Self>> {
        Self::take(path, FlockOperation::NonBlockingLockExclusive)
    }

    /// `None` if there is no such directory.
    pub fn exclusive_when_free(path: &Path) -> io::Result<Option<Self>> {
        Self::take(path, FlockOperation::LockExclusive)
    }

    fn take(path: &Path, operation: FlockOperation) -> io::Result<Option<Self>> {
        loop {
            let Some(directory) = if_present(fs::open(path, tree::DIRECTORY, Mode::empty()))?
            else {
                return Ok(None);
            };
            match rustix::io::retry_on_intr(|| fs::flock(&directory, operation)) {
                Err(Errno::WOULDBLOCK) => return Ok(None),
                other => other?,
            }
            // The previous holder may have renamed the directory while we waited. If so, try again.
            let (held, named) = (fs::fstat(&directory)?, if_present(fs::lstat(path))?);
            if named.is_some_and(|named| (named.st_dev, named.st_ino) == (held.st_dev, held.st_ino))
            {
                return Ok(Some(Self {
                    directory,
                    path: path.to_owned(),
                }));
            }
        }
    }

    /// Moves an exclusively held directory, over nothing or an empty directory.
    pub fn move_to(&mut self, path: PathBuf) -> io::Result<()> {
        fs::rename(&self.path, &path)?;
        self.path = path;
        Ok(())
    }

    /// Removes an exclusively held directory.
    pub fn remove(&self) -> io::Result<()> {
        whoever_owns_it(|| tree::remove(CWD, &self.path))
    }
}

/// Carries out a removal. Files that belong to subordinate ids take a user namespace with those ids.
fn whoever_owns_it(remove: impl Fn() -> Result<(), Errno>) -> io::Result<()> {
    match remove() {
        Err(errno @ (Errno::ACCESS | Errno::PERM)) => SubordinateIds::of_caller()
            .map_err(|_| errno)?
            .with_privilege(&User { uid: 0, gid: 0 }, || Ok(remove()?))
            .map_err(io::Error::other),
        other => Ok(other?),
    }
}

impl AsFd for DirectoryLock {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.directory.as_fd()
    }
}

/// A directory under construction, which is removed unless it is published.
#[derive(Debug)]
pub struct StagingDirectory(Option<DirectoryLock>);

impl StagingDirectory {
    /// Makes `path` an empty directory and locks it. If another process holds it, this calls
    /// `waiting` and waits.
    pub fn begin(path: &Path, waiting: impl Fn()) -> io::Result<Self> {
        loop {
            match fs::mkdir(path, Mode::RWXU) {
                Ok(()) | Err(Errno::EXIST) => {}
                Err(errno) => return Err(errno.into()),
            }
            if let Some(lock) = DirectoryLock::exclusive(path)? {
                // A process that was killed may have left something.
                whoever_owns_it(|| tree::empty(&lock))?;
                return Ok(Self(Some(lock)));
            }
            waiting();
            // Wait with a shared lock. The other process keeps a shared one after it has published
            // the directory, so waiting for an exclusive lock could last as long as it runs.
            DirectoryLock::shared(path)?;
        }
    }

    pub fn lock(&self) -> &DirectoryLock {
        self.0.as_ref().expect("only publishing takes it")
    }

    /// Renames the directory to `path`, and makes the lock shared. Linux converts a lock that
    /// nothing conflicts with in one step, so no one can remove the directory in between.
    pub fn publish(mut self, path: PathBuf) -> io::Result<DirectoryLock> {
        let lock = self.0.as_mut().expect("only publishing takes it");
        lock.move_to(path)?;
        let lock = self.0.take().expect("it was just used");
        fs::flock(&lock, FlockOperation::LockShared)?;
        Ok(lock)
    }
}

impl Drop for StagingDirectory {
    fn drop(&mut self) {
        if let Some(lock) = &self.0 {
            // What is left is removed by the next pull or prune.
            let _ = lock.remove();
        }
    }
}
