//! Naming an open file, and telling whether two files are one.

use std::os::fd::{AsFd, AsRawFd};

use rustix::fs::Stat;
use rustix::io::Result;

/// A path to `file` in Linux's procfs, for the calls that take no descriptor.
pub fn path_of(file: impl AsFd) -> String {
    format!("/proc/self/fd/{}", file.as_fd().as_raw_fd())
}

/// Whether two calls of the stat(2) family have both succeeded, with the same device and inode.
pub fn are_same_file(one: Result<Stat>, other: Result<Stat>) -> bool {
    let identity = |status: Stat| (status.st_dev, status.st_ino);
    one.is_ok() && one.map(identity) == other.map(identity)
}
