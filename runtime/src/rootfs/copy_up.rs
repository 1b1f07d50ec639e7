//! Copies a directory's content into a new filesystem, by descriptor and following no link.

use std::ffi::CStr;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};

use rustix::fs::{AtFlags, Dir, FileType, Gid, Mode, OFlags, Uid};
use rustix::io::Errno;

/// Each level holds three descriptors.
const DEEPEST: usize = 256;

pub(super) fn copy_content(from: impl AsFd, to: impl AsFd) -> io::Result<()> {
    copy_entries(open_directory(from, c".")?, &open_directory(to, c".")?, 0)
}

fn open_directory(parent: impl AsFd, name: &CStr) -> rustix::io::Result<OwnedFd> {
    rustix::fs::openat(
        parent,
        name,
        OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC,
        Mode::empty(),
    )
}

fn copy_entries(from: OwnedFd, to: &OwnedFd, depth: usize) -> io::Result<()> {
    if depth > DEEPEST {
        return Err(Errno::NAMETOOLONG.into());
    }
    for entry in Dir::read_from(&from)? {
        let entry = entry?;
        if ![c".", c".."].contains(&entry.file_name()) {
            copy_entry(&from, to, entry.file_name(), depth)?;
        }
    }
    Ok(())
}

fn copy_entry(from: &OwnedFd, to: &OwnedFd, name: &CStr, depth: usize) -> io::Result<()> {
    let status = rustix::fs::statat(from, name, AtFlags::SYMLINK_NOFOLLOW)?;
    let (kind, mode) = (
        FileType::from_raw_mode(status.st_mode),
        Mode::from_raw_mode(status.st_mode),
    );
    match kind {
        FileType::Directory => {
            rustix::fs::mkdirat(to, name, Mode::RWXU)?;
            copy_entries(
                open_directory(from, name)?,
                &open_directory(to, name)?,
                depth + 1,
            )?;
        }
        FileType::RegularFile => {
            let open = |parent, flags| {
                let flags =
                    flags | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
                rustix::fs::openat(parent, name, flags, Mode::RUSR).map(File::from)
            };
            let mut copy = open(to, OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL)?;
            io::copy(&mut open(from, OFlags::RDONLY)?, &mut copy)?;
        }
        FileType::Symlink => {
            rustix::fs::symlinkat(rustix::fs::readlinkat(from, name, Vec::new())?, to, name)?
        }
        _ => match rustix::fs::mknodat(to, name, kind, mode, status.st_rdev) {
            // A device, which would not work in a user namespace anyway.
            Err(Errno::PERM) => return Ok(()),
            other => other?,
        },
    }
    let (user, group) = (
        Uid::from_raw_unchecked(status.st_uid),
        Gid::from_raw_unchecked(status.st_gid),
    );
    let mode =
        match rustix::fs::chownat(to, name, Some(user), Some(group), AtFlags::SYMLINK_NOFOLLOW) {
            // The owner has no id in this user namespace, and the copy must not run as ours.
            Err(Errno::INVAL) => mode - Mode::SUID - Mode::SGID,
            other => other.map(|()| mode)?,
        };
    if kind != FileType::Symlink {
        rustix::fs::chmodat(to, name, mode, AtFlags::empty())?;
    }
    Ok(())
}
