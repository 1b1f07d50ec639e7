//! What lasts only while some run is going on, however many runs share it and however they end.
//!
//! Each run holds a shared `flock`. Whoever can get an exclusive one is alone.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rustix::fs::{FlockOperation, OFlags, flock};
use rustix::io::Errno;

use super::repository::Repository;
use super::{files, staging};

/// All that one run holds. It is released once: after the audit, which may be made by a forked
/// process that drops nothing, or else by the drop.
#[derive(Debug, Default)]
pub(super) struct Leases {
    pub(super) vouchers: Vec<Voucher>,
    pub(super) journal: Option<Journal>,
    are_released: AtomicBool,
}

impl Leases {
    pub(super) fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        let vouchers = self.vouchers.iter().map(|held| held.work_tree.as_fd());
        let journal = self.journal.iter().flat_map(|held| &held.file);
        vouchers.chain(journal.map(AsFd::as_fd))
    }

    /// Unless all `is_checked`, the journal stays open, and the next launch makes the audit again.
    pub(super) fn release(&self, is_checked: bool) {
        if !self.are_released.swap(true, Ordering::Relaxed) {
            self.vouchers.iter().for_each(Voucher::release);
            self.journal
                .iter()
                .filter(|_| is_checked)
                .for_each(Journal::close);
        }
    }
}

impl Drop for Leases {
    fn drop(&mut self) {
        self.release(true);
    }
}

fn is_alone(file: impl AsFd) -> bool {
    flock(file, FlockOperation::NonBlockingLockExclusive).is_ok()
}

/// Waits for a run that is tidying up, but not for ever: anybody who can read a file can lock it.
fn share(file: impl AsFd) -> io::Result<()> {
    for _ in 0..2000 {
        match flock(&file, FlockOperation::NonBlockingLockShared) {
            Err(Errno::WOULDBLOCK) => std::thread::sleep(Duration::from_millis(1)),
            // Where there are no locks nobody is ever alone, and nothing is taken away.
            _ => return Ok(()),
        }
    }
    Err(io::Error::other("another program keeps it locked"))
}

/// The marks that [`staging::vouch`] puts in an index.
#[derive(Debug)]
pub(super) struct Voucher {
    /// The git directory's own lock is shared with other worktrees.
    work_tree: OwnedFd,
    git_dir: PathBuf,
    hash_length: usize,
}

impl Voucher {
    pub(super) fn of(repository: &Repository) -> io::Result<Self> {
        let path = &repository.work_tree;
        let work_tree =
            files::open(path, OFlags::DIRECTORY).map_err(|errno| files::about(path, errno))?;
        share(&work_tree)?;
        Ok(Self {
            work_tree,
            git_dir: repository.git_dir.clone(),
            hash_length: repository.hash_length(),
        })
    }

    pub(super) fn release(&self) {
        if is_alone(&self.work_tree) {
            // Failing that, the host's git drops them when it next writes the index.
            let _ = staging::unvouch(&self.git_dir, self.hash_length);
        }
    }
}

/// Keeps what an audit needs until the audit has been made, if need be by the next launch.
#[derive(Debug)]
pub(super) struct Journal {
    path: PathBuf,
    file: Option<File>,
    /// The file's content, if no other run was using it.
    earlier: Option<Vec<u8>>,
    /// Whether the file keeps the record of another run, which was going on when this one began.
    has_joined: bool,
}

impl Journal {
    const OPEN: u8 = b'o';
    const CLOSED: u8 = b'c';

    pub(super) fn find(path: PathBuf) -> io::Result<Self> {
        let about = |error| files::about(&path, error);
        let file = files::usable(
            File::options()
                .read(true)
                .write(true)
                .open(&path)
                .map_err(about),
        )?;
        let alone = file.as_ref().filter(|file| is_alone(file));
        let earlier = files::usable(alone.map(Self::read).transpose().map_err(about))?.flatten();
        Ok(Self {
            path,
            file,
            earlier,
            has_joined: false,
        })
    }

    fn read(file: &File) -> io::Result<Vec<u8>> {
        crate::user_file::read_to_limit(file, 4000, files::LARGEST_TEXT)
    }

    /// Whether no run has had these writable trees before.
    pub(super) fn is_new(&self) -> bool {
        self.file.is_none()
    }

    /// Removes the journal at `path`, unless a run is using it or has yet to be audited.
    pub(super) fn remove_if_closed(path: PathBuf) -> io::Result<()> {
        let journal = Self::find(path)?;
        match journal.earlier.as_deref() {
            Some([Self::CLOSED, ..]) => std::fs::remove_file(&journal.path),
            _ => Ok(()),
        }
    }

    /// What a run that was killed left.
    pub(super) fn unfinished(&self) -> Option<&[u8]> {
        self.earlier.as_ref()?.strip_prefix(&[Self::OPEN])
    }

    pub(super) fn begin(&mut self, record: &[u8]) -> io::Result<()> {
        let file = match self.file.take() {
            Some(file) => file,
            None => (File::options().read(true).write(true))
                .create(true)
                .truncate(false)
                .mode(0o600)
                .open(&self.path)?,
        };
        share(&file)?;
        // The run that made us wait may have been the last, and have closed it.
        if self.earlier.is_none() {
            let mut state = [Self::CLOSED];
            file.read_at(&mut state, 0)?;
            self.has_joined = state == [Self::OPEN];
        }
        if !self.has_joined {
            file.write_all_at(&[&[Self::OPEN], record].concat(), 0)?;
        }
        self.file = Some(file);
        Ok(())
    }

    /// The record of the first of the runs that overlapped, if this is the last. One of them may
    /// have been killed, and what it left is no news to those that began after it.
    pub(super) fn inherited(&self) -> io::Result<Option<Vec<u8>>> {
        let Some(file) = (self.file.as_ref()).filter(|file| self.has_joined && is_alone(file))
        else {
            return Ok(None);
        };
        let content = Self::read(file)?;
        // No launch is to wait for the audit.
        share(file)?;
        Ok(content.strip_prefix(&[Self::OPEN]).map(Vec::from))
    }

    pub(super) fn close(&self) {
        if let Some(file) = self.file.as_ref().filter(|file| is_alone(file)) {
            let _ = file.write_all_at(&[Self::CLOSED], 0);
        }
    }
}
