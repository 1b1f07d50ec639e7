//! Renaming a file to `NAME.untrusted`, so that no program on the host obeys it.
//!
//! This is for paths that no mount can protect, such as one that did not exist at the launch. No
//! symbolic link in the path is followed.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use rustix::fs::AtFlags;
use rustix::io::Errno;

use crate::files;

const SUFFIX: &str = ".untrusted";

/// Returns its new name.
fn rename(path: &Path) -> io::Result<PathBuf> {
    let (parent, name) = (path.parent().zip(path.file_name())).ok_or(ErrorKind::InvalidInput)?;
    let (parent, name) = (files::restore_owner_access(parent)?, Path::new(name));
    let mut new_name = name.with_added_extension(&SUFFIX[1..]);
    if rustix::fs::statat(&parent, &new_name, AtFlags::SYMLINK_NOFOLLOW).err() != Some(Errno::NOENT)
    {
        new_name = name.with_added_extension(format!("{}{SUFFIX}", orka_host::user_file::unique()));
    }
    rustix::fs::renameat(&parent, name, &parent, &new_name)?;
    Ok(new_name)
}

/// Returns its new name, if anything is at `path`.
pub fn rename_if_present(path: &Path) -> io::Result<Option<PathBuf>> {
    if let Err(Errno::NOENT | Errno::NOTDIR) = rustix::fs::lstat(path) {
        return Ok(None);
    }
    match rename(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        renamed => renamed.map(Some),
    }
}
