//! A Secret's files for an engine that can only mount host paths.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use orka_policy::Caller;

use crate::Error;
use crate::runner::temporary::TemporaryDirectory;
use crate::task::Secret;

/// A directory in memory, which is removed when this is dropped.
pub(super) struct SecretDirectory(TemporaryDirectory);

impl SecretDirectory {
    pub(super) fn new(secret: &Secret, caller: &Caller) -> Result<Self, Error> {
        const TMPFS: u64 = 0x0102_1994;
        let places = caller
            .variable("XDG_RUNTIME_DIR")
            .map(Path::new)
            .into_iter()
            .chain([Path::new("/dev/shm")]);
        let mut in_memory = places.filter(|place| {
            rustix::fs::statfs(*place).is_ok_and(|found| found.f_type as u64 == TMPFS)
        });
        let place = in_memory.next().ok_or_else(|| {
            Error::Refused("the Secret would be written to disk: neither XDG_RUNTIME_DIR nor /dev/shm is a tmpfs; use --engine native".into())
        })?;
        let write = || {
            let staged = Self(TemporaryDirectory::new(place, "orka-secret-", caller)?);
            fs::create_dir(staged.path())?;
            fs::set_permissions(staged.path(), Permissions::from_mode(0o755))?;
            for (name, content) in &secret.files {
                let file = staged.path().join(name);
                fs::write(&file, content)?;
                fs::set_permissions(&file, Permissions::from_mode(0o444))?;
            }
            Ok(staged)
        };
        write().map_err(Error::io("write to", place))
    }

    /// Open to the Task's user, inside a directory that is closed to all but the caller.
    pub(super) fn path(&self) -> PathBuf {
        self.0.path().join("files")
    }
}
