//! The lock that lets concurrent runs share a store.

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{FlockOperation, OFlags, flock};

use super::HostPathRecord;
use crate::files::{self, StagingLog, record};

/// Lets one process at a time change a store, or the host on its behalf.
pub(crate) struct StoreLock {
    store: PathBuf,
    file: File,
}

impl StoreLock {
    pub(crate) fn take(store: &Path) -> io::Result<Self> {
        Self::open(store, FlockOperation::LockExclusive)
    }

    /// As [`StoreLock::take`], but fails if the lock is held, which may be by this very process.
    pub(crate) fn take_if_free(store: &Path) -> io::Result<Self> {
        Self::open(store, FlockOperation::NonBlockingLockExclusive)
    }

    /// Waits until no process is changing the store.
    pub(crate) fn wait_for(store: &Path) -> io::Result<()> {
        Self::open(store, FlockOperation::LockShared).map(drop)
    }

    fn open(store: &Path, how: FlockOperation) -> io::Result<Self> {
        let file = open_locked(&store.join("lock"), how)?;
        Ok(Self {
            store: store.to_owned(),
            file,
        })
    }

    pub(crate) fn record_host_path(&self, host: &Path) -> io::Result<()> {
        record::save(&self.store.join("place"), &HostPathRecord(host.to_owned()))
    }

    pub(crate) fn record_project(&self, project: &Path) -> io::Result<()> {
        record::save(
            &self.store.join("project"),
            &HostPathRecord(project.to_owned()),
        )
    }

    pub(crate) fn staging_log(&self) -> io::Result<StagingLog> {
        StagingLog::open(self.store.join("journal"))
    }
}

impl Drop for StoreLock {
    /// Closing is not enough: a process that was forked meanwhile has the file open too.
    fn drop(&mut self) {
        let _ = flock(&self.file, FlockOperation::Unlock);
    }
}

/// Opens `path`, which is made if need be, and locks it.
pub(super) fn open_locked(path: &Path, how: FlockOperation) -> io::Result<File> {
    let open = || {
        files::open(path, OFlags::RDWR | OFlags::CREATE)
            .map_err(|errno| files::error_at(path, errno))
    };
    loop {
        let file = File::from(open().or_else(|_| {
            files::make_own_directory(path.parent().unwrap_or(path))?;
            open()
        })?);
        rustix::io::retry_on_intr(|| flock(&file, how))
            .map_err(|errno| files::error_at(path, errno))?;
        // The previous holder may have pruned the store, and this file with it.
        if file.metadata()?.nlink() > 0 {
            return Ok(file);
        }
    }
}
