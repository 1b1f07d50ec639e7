//! What the run records say about our cache and other directories, for a process that removes them.

use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use orka_host::FileError;

use super::record::{self, RunRecord};
use crate::{Caller, Error};

/// The names of the entries in our cache that running sandboxes use.
pub(crate) struct CachesInUse(Vec<OsString>);

impl CachesInUse {
    pub(crate) fn read(caller: &Caller) -> Result<Self, Error> {
        let directory = caller.state_directory().join(record::DIRECTORY);
        // Runs go ahead without a record there, so none of them could be seen.
        if !caller.records().can_be_kept() {
            return Err(FileError {
                remedy: "; without it running sandboxes cannot be seen, so make it writable, or set XDG_STATE_HOME as for them",
                ..FileError::of("use", directory)(ErrorKind::PermissionDenied.into())
            }
            .into());
        }
        let runs = record::running(&directory).map_err(FileError::of("read", &directory))?;
        // A run's scratch trees are named after its record.
        let names = runs
            .into_iter()
            .flat_map(|(name, duties)| duties.caches.into_iter().chain([name]));
        Ok(Self(names.collect()))
    }

    pub(crate) fn has(&self, name: &OsStr) -> bool {
        self.0.iter().any(|used| used == name)
    }
}

/// Whether a running sandbox has the real path `directory` as a writable tree.
pub(crate) fn is_written_to(directory: &Path, caller: &Caller) -> io::Result<bool> {
    let inode = directory.symlink_metadata()?.ino();
    let runs = record::running(&caller.state_directory().join(record::DIRECTORY))?;
    Ok(runs
        .iter()
        .any(|(_, duties)| duties.journals.contains(&inode)))
}

/// Does `work` while no run can take the record `name`. `None` if one has it already.
pub(crate) fn with_idle_record<T>(
    caller: &Caller,
    name: &OsStr,
    work: impl FnOnce() -> T,
) -> Result<Option<T>, Error> {
    let path = caller.state_directory().join(record::DIRECTORY).join(name);
    match RunRecord::take_idle(path.clone()) {
        // A new record never gets a name that was used before.
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Some(work())),
        taken => Ok(taken
            .map_err(FileError::of("read", path))?
            .map(|_locked| work())),
    }
}
