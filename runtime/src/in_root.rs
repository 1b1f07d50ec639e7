//! Looking a path up as if a directory were `/`.

use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use rustix::fs::{Mode, OFlags, ResolveFlags};
use rustix::io::{Errno, Result};

const ATTEMPTS: u32 = 10_000;

/// Opens `path`, which no link or `..` can lead out of `root`. An empty one is `root` itself.
pub fn open(root: impl AsFd, path: &Path, flags: OFlags, resolve: ResolveFlags) -> Result<OwnedFd> {
    let path = if path == "" { Path::new("/") } else { path };
    let (flags, resolve) = (flags | OFlags::CLOEXEC, resolve | ResolveFlags::IN_ROOT);
    let attempt = || rustix::fs::openat2(&root, path, flags, Mode::empty(), resolve);
    for _ in 1..ATTEMPTS {
        match attempt() {
            // The kernel gives up on `..` whenever anything on the machine is renamed or mounted,
            // and on a mount that is detached meanwhile, as by the removal of what it was on.
            Err(Errno::AGAIN | Errno::XDEV) => {}
            other => return other,
        }
    }
    attempt()
}
