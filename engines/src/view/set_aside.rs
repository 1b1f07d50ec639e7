//! Disarming what a command put where no mount could stop it.

use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

/// Renames what is at `path`, if anything, to a free `NAME.untrusted`, and returns that.
pub(crate) fn set_aside(path: &Path) -> io::Result<Option<PathBuf>> {
    match (rename(path), path.parent()) {
        // The command may have taken its owner's rights to the directory away.
        (Err(error), Some(parent)) if error.kind() == ErrorKind::PermissionDenied => {
            let mode = parent.metadata()?.permissions().mode();
            fs::set_permissions(parent, fs::Permissions::from_mode(mode | 0o700))?;
            rename(path)
        }
        (other, _) => other,
    }
}

fn rename(path: &Path) -> io::Result<Option<PathBuf>> {
    match path.symlink_metadata() {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            return Ok(None);
        }
        Err(error) => return Err(error),
        Ok(_) => {}
    }
    let mut free = path.with_added_extension("untrusted");
    for number in 2.. {
        if free.symlink_metadata().is_err() {
            break;
        }
        free = path.with_added_extension(format!("untrusted-{number}"));
    }
    fs::rename(path, &free).map(|()| Some(free))
}
