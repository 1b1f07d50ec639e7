//! The root of a sandbox that is already running, as seen from inside its mount namespace.

use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::rc::Rc;

use rustix::fs::{AtFlags, CWD, FileType, Mode, Statx, StatxAttributes, StatxFlags};
use rustix::io::Errno;
use rustix::mount::UnmountFlags;
use rustix::process::{chroot, fchdir};

use super::resolve::{Node, kind_of, open_path};
use super::staging::Staging;
use super::{Builder, Resolver, Sources, mount};
use crate::failure::{During, Result, Step};
use crate::landlock::{Enforcement, Rules};
use crate::sandbox::{Action, Kinds, Operation, Sandbox};
use crate::sys;

/// Inspects and adds to the mounts of a running sandbox.
#[allow(missing_debug_implementations)]
pub struct LiveRoot<'a> {
    sandbox: &'a Sandbox,
    resolver: Resolver,
    staging: Option<Staging>,
    /// The device of everything that we made.
    staging_device: (u32, u32),
}

/// The mount at the root of a sandbox that this process has [joined](LiveRoot::join).
#[derive(Debug)]
pub struct RootMount(Rc<OwnedFd>);

impl RootMount {
    /// Unmounts it with all below it. Until then, this process cannot rename or remove a host file
    /// that has a mount on it in the sandbox.
    pub fn detach(self) -> rustix::io::Result<()> {
        fchdir(&self.0)?;
        rustix::mount::unmount(c".", UnmountFlags::DETACH)
    }
}

/// What an operation has left in the staging directory: the copy that holds its pins, or its empty tree.
#[derive(Debug)]
pub struct Staged(std::ops::Range<u64>);

fn status_of(file: &OwnedFd) -> rustix::io::Result<Statx> {
    rustix::fs::statx(file, c"", AtFlags::EMPTY_PATH, StatxFlags::TYPE)
}

impl<'a> LiveRoot<'a> {
    /// Moves this process, which must have one thread, into the sandbox's user and mount namespaces.
    ///
    /// `mounts` and `staging` are the sandbox's [handles](crate::sandbox::Handle) for its mount
    /// namespace and its staging directory. The process keeps its own root directory, so ordinary
    /// paths still name the host's files, while each `dest` below is a path in the sandbox. Its
    /// working directory becomes `/`, and its umask 0.
    pub fn join(sandbox: &'a Sandbox, mounts: OwnedFd, staging: OwnedFd) -> Result<Self> {
        let user = sys::owner_of_namespace(mounts.as_fd()).during_on(Step::Join, "user")?;
        let host_root = open_path(CWD, "/").during(Step::Join)?;
        nix::sched::setns(user, Kinds::CLONE_NEWUSER).during_on(Step::Join, "user")?;
        nix::sched::setns(mounts, Kinds::CLONE_NEWNS).during_on(Step::Join, "mnt")?;
        let root = open_path(CWD, "/").during(Step::Join)?;
        fchdir(host_root)
            .and_then(|()| chroot(c"."))
            .during(Step::Join)?;
        rustix::process::umask(Mode::empty());
        let status = status_of(&staging).during(Step::PrepareRoot)?;
        let staging_device = (status.stx_dev_major, status.stx_dev_minor);
        Ok(Self {
            sandbox,
            resolver: Resolver::new(root),
            staging: Some(Staging::resume(staging)),
            staging_device,
        })
    }

    /// The mount at the sandbox's `/`, to be detached when the sandbox has ended.
    pub fn root_mount(&self) -> RootMount {
        RootMount(self.resolver.root.clone())
    }

    /// The status of the host file at `dest`. `None` if there is nothing, or a file that we made.
    fn host_file(&self, dest: &Path) -> Result<Option<Statx>> {
        let file = match self.resolver.open_exact(dest) {
            Ok(Some(file)) => file,
            // The command cannot reach a path that we have no right to reach.
            Err(failure) if !matches!(failure.errno, libc::ELOOP | libc::EACCES) => {
                return Err(failure);
            }
            _ => return Ok(None),
        };
        let status = status_of(&file).during_on(Step::FindDestination, dest)?;
        Ok(((status.stx_dev_major, status.stx_dev_minor) != self.staging_device).then_some(status))
    }

    /// Whether the command finds a host file at `dest`, and not an empty one that is mounted over it.
    pub fn shows_host_file(&self, dest: &Path) -> Result<bool> {
        Ok(self.host_file(dest)?.is_some())
    }

    /// Whether nothing at all is at `dest`.
    pub fn lacks(&self, dest: &Path) -> bool {
        matches!(self.resolver.open_exact(dest), Ok(None))
    }

    /// Makes an empty file or directory at `dest`, unless something else is in the way.
    pub fn reserve(&self, dest: &Path, is_directory: bool) -> Result<()> {
        let mode = 0o755;
        match self
            .resolver
            .ensure(dest, Node { is_directory, mode }, Some(mode))
        {
            Err(failure) if matches!(failure.errno, libc::ENOTDIR | libc::EISDIR | libc::EROFS) => {
                Ok(())
            }
            other => other.map(drop),
        }
    }

    /// Whether `dest` is a host file with nothing mounted on it.
    pub fn is_bare(&self, dest: &Path) -> Result<bool> {
        let status = self.host_file(dest)?;
        Ok(status
            .is_some_and(|status| !status.stx_attributes.contains(StatxAttributes::MOUNT_ROOT)))
    }

    /// Keeps a copy of the mounts at `dest` in the staging directory, where nothing on the host can
    /// drop it. `None` if there is no mount any more.
    pub fn copy_mounts(&mut self, dest: &Path) -> Result<Option<OwnedFd>> {
        let top = self.resolver.open_exact(dest).ok().flatten();
        let is_mount = |top: &OwnedFd| {
            status_of(top)
                .is_ok_and(|status| status.stx_attributes.contains(StatxAttributes::MOUNT_ROOT))
        };
        let (Some(top), Some(staging)) = (top.filter(is_mount), &mut self.staging) else {
            return Ok(None);
        };
        let mut keep = || {
            let copy = mount::clone_tree(&top, "")?;
            mount::attach(&copy, staging.new_directory(0o700)?).map(|()| copy)
        };
        match keep() {
            // The host has dropped it just now.
            Err(Errno::INVAL | Errno::NOENT) => Ok(None),
            kept => kept.map(Some).during_on(Step::Mount, dest),
        }
    }

    /// Mounts what [`LiveRoot::copy_mounts`] has kept on `dest`, if that is still a directory.
    pub fn mount_again(&self, copy: &OwnedFd, dest: &Path) -> Result<()> {
        let is_directory = |target: &OwnedFd| kind_of(target.as_fd()) == Ok(FileType::Directory);
        let Some(target) = self
            .resolver
            .open_exact(dest)
            .ok()
            .flatten()
            .filter(is_directory)
        else {
            return Ok(());
        };
        match mount::clone_tree(copy, "").and_then(|again| mount::attach(again, target)) {
            Err(Errno::NOENT) => Ok(()),
            mounted => mounted.during_on(Step::Mount, dest),
        }
    }

    /// The sandbox's `/proc`, which lists only its own processes.
    pub fn processes(&self) -> Option<OwnedFd> {
        self.resolver.open_exact(Path::new("/proc")).ok().flatten()
    }

    /// As [`LiveRoot::apply`], for an operation that leaves something in the staging directory.
    pub fn apply_removably(&mut self, operation: &Operation) -> Result<(bool, Staged)> {
        let count = |root: &Self| root.staging.as_ref().map_or(0, Staging::nodes_made);
        let before = count(self);
        Ok((self.apply(operation)?, Staged(before..count(self))))
    }

    /// Frees what an operation has left in the staging directory, when its destination has gone.
    pub fn release(&self, staged: &Staged) -> Result<()> {
        let removed = self
            .staging
            .as_ref()
            .map(|staging| staging.remove_directories(staged.0.clone()));
        removed.transpose().map(drop).during(Step::UpdateMounts)
    }

    /// Carries out `operation`. Returns false if the destination has meanwhile gone, or become
    /// another kind of file.
    pub fn apply(&mut self, operation: &Operation) -> Result<bool> {
        let mut builder = Builder {
            sandbox: self.sandbox,
            sources: &Sources::default(),
            resolver: Resolver::new(self.resolver.root.try_clone().during(Step::PrepareRoot)?),
            rules: &mut Rules::new(Enforcement::default())?,
            staging: self.staging.take(),
            masked_path_mounts: [None, None],
            watched_covers: Default::default(),
            operations_done: 0,
            callers_umask: Mode::empty(),
        };
        let applied = builder.apply(operation);
        self.staging = builder.staging;
        let Err(failure) = applied else {
            return Ok(true);
        };
        let is_directory = self
            .host_file(&operation.dest)?
            .map(|status| FileType::from_raw_mode(status.stx_mode.into()) == FileType::Directory);
        match (failure.errno, &operation.action, is_directory) {
            (libc::ENOENT | libc::ENOTDIR | libc::EISDIR | libc::ELOOP, ..) => Ok(false),
            (libc::EINVAL, Action::EmptyFile, Some(true) | None)
            | (libc::EINVAL, Action::EmptyTree(_), Some(false) | None) => Ok(false),
            _ => Err(failure),
        }
    }
}
