//! A root that is built on a host directory, where hooks find it under its own path.

use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{AtFlags, CWD, StatxFlags};
use rustix::io::Errno;
use rustix::mount::{UnmountFlags, mount_change, unmount};
use rustix::process::{chroot, fchdir};

use super::mount;
use super::resolve::open_path;
use crate::failure::{During, Failure, Result, Step};
use crate::sandbox::{Attributes, Change, Entry, Filesystem, Propagation, RootDirectory};

const SLAVES: Propagation = Propagation::DOWNSTREAM.union(Propagation::REC);

fn is_shared(root: &RootDirectory) -> bool {
    root.propagation
        .is_some_and(|propagation| propagation.contains(Propagation::SHARED))
}

/// Mounts the directory on itself, and returns that mount.
pub(super) fn prepare(root: &RootDirectory) -> Result<OwnedFd> {
    let is_private = root
        .propagation
        .is_some_and(|propagation| propagation.contains(Propagation::PRIVATE));
    match root.entry {
        Entry::Chroot => Ok(()),
        // Volumes stay peers of the host's mounts. Only the one that holds the root must not.
        _ if is_shared(root) => (root.path.ancestors())
            .map(|path| mount_change(path, Propagation::DOWNSTREAM))
            .find(|changed| *changed != Err(Errno::INVAL))
            .unwrap_or(Err(Errno::INVAL)),
        _ if is_private => mount_change(c"/", Propagation::PRIVATE | Propagation::REC),
        _ => mount_change(c"/", SLAVES),
    }
    .during(Step::Propagation)?;

    let directory = open_path(CWD, &root.path).during_on(Step::FindSource, &root.path)?;
    let bind = || {
        let tree = mount::clone_tree(&directory, "")?;
        if root.entry == Entry::Chroot {
            let detach = Change {
                set: Attributes::empty(),
                clear: Attributes::empty(),
                propagation: Propagation::DOWNSTREAM,
                recursive: true,
            };
            mount::change(&tree, &detach)?;
        }
        mount::attach(&tree, &directory).map(|()| tree)
    };
    bind().during(Step::PrepareRoot)
}

/// A mount on the root itself would be seen by those who join the sandbox, and not by the command.
pub(super) fn refuse_root(root: &OwnedFd, target: &OwnedFd, dest: &Path) -> Result<()> {
    let place = |file| {
        let status = rustix::fs::statx(
            file,
            c"",
            AtFlags::EMPTY_PATH,
            StatxFlags::INO | StatxFlags::MNT_ID,
        );
        status
            .map(|status| (status.stx_mnt_id, status.stx_ino))
            .during_on(Step::FindDestination, dest)
    };
    if place(root)? == place(target)? {
        return Err(
            Failure::new(Step::Mount, dest, 0).explained("it leads to the root directory itself")
        );
    }
    Ok(())
}

pub(super) fn enter(root: &RootDirectory, tree: &OwnedFd) -> Result<()> {
    if root.entry == Entry::Cover {
        ["/proc", "/sys"].into_iter().try_for_each(hide)?;
    }
    let enter = || {
        match root.entry {
            Entry::Pivot => {
                let host = is_shared(root).then(|| open_path(CWD, "/")).transpose()?;
                fchdir(tree)?;
                // This leaves the host's tree on top of the new root.
                rustix::process::pivot_root(c".", c".")?;
                if let Some(host) = host {
                    // Or the unmounting would be passed on to the host.
                    fchdir(host)?;
                    mount_change(c".", SLAVES)?;
                }
                unmount(c".", UnmountFlags::DETACH)?;
                fchdir(tree)?;
            }
            Entry::Cover => {
                mount_change(c"/", Propagation::DOWNSTREAM)?;
                mount::attach(tree, open_path(CWD, "/")?)?;
                fchdir(tree).and_then(|()| chroot(c"."))?;
            }
            Entry::Chroot => fchdir(tree).and_then(|()| chroot(c"."))?,
        }
        // Private and slave mounts are so already, and a volume may have asked for something else.
        let is_new = |propagation: &Propagation| {
            propagation.intersects(Propagation::SHARED | Propagation::UNBINDABLE)
        };
        root.propagation
            .filter(is_new)
            .map_or(Ok(()), |propagation| mount_change(c"/", propagation))
    };
    enter().during(Step::EnterRoot)
}

/// While a whole procfs or sysfs is anywhere in the namespace, the kernel lets a nested user
/// namespace mount a new one, in which no path is masked.
fn hide(path: &str) -> Result<()> {
    let hidden = mount_change(path, SLAVES).and_then(|()| unmount(path, UnmountFlags::DETACH));
    match hidden {
        Ok(()) | Err(Errno::NOENT) => Ok(()),
        // Locked, in a user namespace.
        Err(_) => {
            let placeholder = mount::instantiate(&Filesystem::tmpfs(0), None, Path::new(path))?;
            open_path(CWD, path)
                .and_then(|target| mount::attach(placeholder, target))
                .during_on(Step::Mount, path)
        }
    }
}
