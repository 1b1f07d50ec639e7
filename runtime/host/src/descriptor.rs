//! Naming an open file, and telling whether two files are one.

use std::os::fd::{AsFd, AsRawFd};

use rustix::fs::Stat;

/// A path to `file` in Linux's procfs, for the calls that take no descriptor.
pub fn path_of(file: impl AsFd) -> String {
    format!("/proc/self/fd/{}", file.as_fd().as_raw_fd())
}

/// Whether both have the same device and inode.
pub fn is_same_file(one: &Stat, other: &Stat) -> bool {
    (one.st_dev, one.st_ino) == (other.st_dev, other.st_ino)
}
