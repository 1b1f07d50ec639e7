//! Mounts on host paths that show in the new root: empty files and trees, read-only views and pins.
//! The host may remove or replace such a path at any moment, and one that is gone needs no mount.
//!
//! # Pins
//!
//! Say that `/work/config/key` has an empty file mounted on it. If the command renamed `config`,
//! the real file would have a new path, which a later sandbox might not cover. The kernel refuses to
//! rename a directory that is a mount point, but a mount on `/work/config` would make renames into
//! and out of it fail with `EXDEV`.
//!
//! The refusal holds for a mount point anywhere in the namespace, though. So `/work` is bound a
//! second time in the staging directory, which the command cannot see, and an empty placeholder is
//! mounted on `config` there.

use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};

use orka_host::host_path::below;
use rustix::fs::{Access, AtFlags, FileType, OFlags};
use rustix::io::Errno;

use super::resolve::{Target, kind_of};
use super::staging::Staging;
use super::{Builder, READ_ONLY, Resolver, mount};
use crate::failure::{During, Failure, Result, Step};
use crate::sandbox::{Action, Attributes, Operation};

impl Builder<'_> {
    pub(super) fn rebind(&mut self, dest: &Path, read_only: bool) -> Result<()> {
        retry_if_replaced(|| {
            let target = match self.resolver.open(dest, OFlags::PATH | OFlags::NOFOLLOW) {
                Err(Errno::NOENT | Errno::NOTDIR | Errno::ACCESS) => return Ok(()),
                other => other.during_on(Step::FindDestination, dest)?,
            };
            let tree = mount::clone_tree(&target, "").during_on(Step::Mount, dest)?;
            if read_only {
                let inert = Attributes::MOUNT_ATTR_NOSUID | Attributes::MOUNT_ATTR_NODEV;
                mount::restrict(&tree, READ_ONLY | inert, true)
                    .during_on(Step::Attributes, dest)?;
            }
            self.attach_over(&tree, target, dest)
        })
    }

    pub(super) fn protect_if_writable(&mut self, dest: &Path) -> Result<()> {
        let (parent, name) = self.resolver.ensure_parent(dest, None)?;
        match rustix::fs::accessat(parent, name, Access::WRITE_OK, AtFlags::empty()) {
            Ok(()) => self.rebind(dest, true),
            Err(Errno::ACCESS | Errno::NOENT | Errno::ROFS) => Ok(()),
            Err(errno) => Err(errno).during_on(Step::FindDestination, dest),
        }
    }

    pub(super) fn cover(
        &mut self,
        operation: &Operation,
        make_cover: impl Fn(&mut Staging) -> rustix::io::Result<OwnedFd>,
    ) -> Result<()> {
        let dest = operation.dest.as_path();
        retry_if_replaced(|| {
            let target = match self.resolver.open_exact(dest) {
                Err(failure) if failure.errno == libc::EACCES => {
                    return self.cover_closed_parent(dest);
                }
                other => other?,
            };
            let Some(target) = target else {
                return Ok(());
            };
            let cover = match self
                .watched_covers
                .mount_for(self.operations_done, operation)
            {
                Some(watched) => watched,
                None => make_cover(self.staging()?).during_on(Step::Mount, dest)?,
            };
            mount::restrict(&cover, READ_ONLY, false).during_on(Step::Attributes, dest)?;
            self.attach_over(&cover, target, dest)
        })
    }

    /// Root can find a secret in another user's private directory, which is closed to the sandbox. Its
    /// owner could open it during the run, so it is covered whole.
    fn cover_closed_parent(&mut self, dest: &Path) -> Result<()> {
        let parent = dest
            .parent()
            .ok_or(Errno::ACCESS)
            .during_on(Step::FindDestination, dest)?;
        self.cover(
            &Operation::new(parent, Action::EmptyTree(Vec::new())),
            empty_directory,
        )
    }

    /// `target` is `dest` itself, not what a link there leads to, so with a name it is not the root.
    fn attach_over(&mut self, mount: &OwnedFd, target: OwnedFd, dest: &Path) -> Result<()> {
        if dest.file_name().is_none() {
            return self.attach(mount, Target::Found(target), FileType::Directory, dest);
        }
        self.resolver.forget();
        mount::attach(mount, target).during_on(Step::Mount, dest)
    }

    /// The kernel refuses to rename a directory that is a mount point anywhere in the namespace,
    /// so each gets a mount in a copy of the tree in the staging directory, where the command
    /// cannot see it.
    pub(super) fn pin(&mut self, dest: &Path, directories: &[PathBuf]) -> Result<()> {
        let (top, inner) = narrowed(dest, directories);
        retry_if_replaced(|| self.pin_in_copy_of(&top, &inner))
    }

    /// Pins `dest` too.
    fn pin_in_copy_of(&mut self, dest: &Path, directories: &[&Path]) -> Result<()> {
        let Some(tree) = if_reachable(self.resolver.open_exact(dest))? else {
            return Ok(());
        };
        let staging = self.staging()?;
        let mut prepare = || {
            let copy = Resolver::new(mount::clone_tree(&tree, "")?);
            let placeholder = staging.new_directory(0o700)?;
            mount::attach(&copy.root, &placeholder)?;
            Ok::<_, Errno>((copy, placeholder))
        };
        let (copy, placeholder) = match prepare() {
            Err(_) if is_plain_file(&tree) => return Ok(()),
            prepared => prepared.during_on(Step::Mount, dest)?,
        };
        // The last one goes on the top of the copy, to hide the files that the copy leaves uncovered.
        for directory in directories.iter().copied().chain([Path::new("")]) {
            retry_if_replaced(|| {
                let Some(target) = if_reachable(copy.open_exact(directory))? else {
                    return Ok(());
                };
                match mount::clone(&placeholder, "", false)
                    .and_then(|placeholder| mount::attach(placeholder, &target))
                {
                    Err(_) if is_plain_file(&target) => Ok(()),
                    other => other.map_err(|errno| {
                        Failure::new(Step::Mount, dest.join(directory), errno.raw_os_error())
                    }),
                }
            })?;
        }
        Ok(())
    }
}

fn empty_directory(staging: &mut Staging) -> rustix::io::Result<OwnedFd> {
    staging.new_directory_mount(0o555)
}

/// What is closed to the set-up is closed to the command too, which so cannot rename it.
fn if_reachable(opened: Result<Option<OwnedFd>>) -> Result<Option<OwnedFd>> {
    opened.or_else(|failure| {
        if failure.errno == libc::EACCES {
            Ok(None)
        } else {
            Err(failure)
        }
    })
}

/// What to copy, and the directories in it. Where one of them holds all the others, a copy that
/// starts there saves a mount.
fn narrowed<'a>(dest: &Path, directories: &'a [PathBuf]) -> (PathBuf, Vec<&'a Path>) {
    if let Some((last, others)) = directories.split_last()
        && let Some(inner) = others.iter().map(|other| below(other, last)).collect()
    {
        return (dest.join(last), inner);
    }
    (
        dest.to_owned(),
        directories.iter().map(PathBuf::as_path).collect(),
    )
}

/// Looks a host path up again if it is removed or replaced between the lookup and the mount.
fn retry_if_replaced(mut mount: impl FnMut() -> Result<()>) -> Result<()> {
    const ATTEMPTS: u32 = 20;
    for _ in 1..ATTEMPTS {
        match mount() {
            Err(failure) if failure.errno == libc::ENOENT => {}
            other => return other,
        }
    }
    mount()
}

/// A regular file that has taken a directory's place holds nothing, and needs no pin.
fn is_plain_file(file: &OwnedFd) -> bool {
    kind_of(file.as_fd()).is_ok_and(|kind| kind == FileType::RegularFile)
}
