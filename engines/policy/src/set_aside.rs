//! Disarming what a command put where no mount could stop it, by renaming it to `NAME.untrusted`.
//! No symbolic link is followed on the way.

use std::io::{self, ErrorKind};
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use orka_host::lookup;
use rustix::fs::{AtFlags, CWD, Mode, OFlags};
use rustix::io::Errno;

const SUFFIX: &str = ".untrusted";

/// Returns its new name.
fn rename(path: &Path) -> io::Result<PathBuf> {
    let (parent, name) = (path.parent().zip(path.file_name())).ok_or(ErrorKind::InvalidInput)?;
    let (parent, name) = (reclaim(parent)?, Path::new(name));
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

/// Gives the owner back the rights to a directory, which the command can take away.
pub fn reclaim(directory: &Path) -> io::Result<OwnedFd> {
    let flags = lookup::HANDLE | OFlags::CLOEXEC;
    let handle = lookup::open_without_links(CWD, directory, flags, Mode::empty())?;
    let mode = Mode::from_raw_mode(rustix::fs::fstat(&handle)?.st_mode);
    if !mode.contains(Mode::RWXU) {
        let mode = mode | Mode::RWXU;
        match rustix::fs::chmodat(&handle, ".", mode, AtFlags::empty()) {
            // Even that name takes the right to search it.
            Err(Errno::ACCESS) => {
                rustix::fs::chmod(format!("/proc/self/fd/{}", handle.as_raw_fd()), mode)
            }
            other => other,
        }?;
    }
    Ok(handle)
}
