//! Directory trees: describing one by its names, and removing one of any depth without following a
//! link.

use std::ffi::{CString, OsString};
use std::os::fd::{AsFd, OwnedFd};

use rustix::fs::{AtFlags, Dir, Mode, OFlags};
use rustix::io::{Errno, Result};
use rustix::path::Arg;

/// The flags with which the directories of a tree are opened.
pub const DIRECTORY: OFlags = OFlags::DIRECTORY
    .union(OFlags::NOFOLLOW)
    .union(OFlags::CLOEXEC);

/// One name in the listing of a tree. A directory comes before what is in it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TreeEntry {
    /// The number of directories between it and the tree's root.
    pub depth: usize,
    /// The name within its parent.
    pub name: OsString,
    /// Whether it is a directory.
    pub is_directory: bool,
}

/// Removes `name`, if it exists, with all below it.
pub fn remove(parent: impl AsFd, name: impl Arg + Copy) -> Result<()> {
    match rustix::fs::unlinkat(&parent, name, AtFlags::empty()) {
        Err(Errno::NOENT) => Ok(()),
        Err(Errno::ISDIR) => {
            empty(take_over(&parent, name)?)?;
            rustix::fs::unlinkat(&parent, name, AtFlags::REMOVEDIR)
        }
        other => other,
    }
}

/// Removes all that is in `directory`, which no one else may be changing. It climbs back by `..`,
/// since a descriptor or a stack frame for each level would let a deep tree outlast it.
pub fn empty(directory: impl AsFd) -> Result<()> {
    let mut current = enter(directory, c".")?;
    // At each level the subdirectories that are left, of which the last has been entered.
    let mut levels = vec![unlink_files(&current)?];
    while let Some(level) = levels.last() {
        if let Some(name) = level.last() {
            current = take_over(&current, name.as_c_str())?;
            levels.push(unlink_files(&current)?);
            continue;
        }
        levels.pop();
        if let Some(name) = levels.last_mut().and_then(Vec::pop) {
            current = enter(&current, c"..")?;
            rustix::fs::unlinkat(&current, name, AtFlags::REMOVEDIR)?;
        }
    }
    Ok(())
}

fn enter(parent: impl AsFd, name: impl Arg + Copy) -> Result<OwnedFd> {
    rustix::fs::openat(parent, name, DIRECTORY, Mode::empty())
}

/// Enters a directory that is to be removed. Go's module cache, for one, has read-only ones.
fn take_over(parent: impl AsFd, name: impl Arg + Copy) -> Result<OwnedFd> {
    // If it is another user's, what fails next says so.
    let _ = rustix::fs::chmodat(&parent, name, Mode::RWXU, AtFlags::empty());
    enter(parent, name)
}

/// Returns the subdirectories.
fn unlink_files(directory: &OwnedFd) -> Result<Vec<CString>> {
    let mut subdirectories = Vec::new();
    for entry in Dir::read_from(directory)? {
        let entry = entry?;
        let name = entry.file_name();
        if name != c"." && name != c".." {
            match rustix::fs::unlinkat(directory, name, AtFlags::empty()) {
                Err(Errno::ISDIR) => subdirectories.push(name.to_owned()),
                other => other?,
            }
        }
    }
    Ok(subdirectories)
}
