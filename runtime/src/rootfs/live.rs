//! The root of a sandbox that is already running, as seen from inside its mount namespace.

use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use rustix::fs::{AtFlags, FileType, Mode, Statx, StatxAttributes, StatxFlags};

use rustix::io::Errno;

use super::mount;
use super::resolve::{Node, kind_of};
use super::stage::Stage;
use super::{Builder, Resolver, Sources};
use crate::failure::{During, Result, Step};
use crate::landlock::{Enforcement, Rules};
use crate::sandbox::{Action, Operation, Sandbox};

#[allow(missing_debug_implementations)]
pub struct LiveRoot<'a> {
    sandbox: &'a Sandbox,
    resolver: Resolver,
    stage: Option<Stage>,
    /// The device of everything that we made.
    stage_device: (u32, u32),
}

fn status_of(file: &OwnedFd) -> rustix::io::Result<Statx> {
    rustix::fs::statx(file, c"", AtFlags::EMPTY_PATH, StatxFlags::TYPE)
}

impl<'a> LiveRoot<'a> {
    pub fn new(sandbox: &'a Sandbox, root: OwnedFd, stage: OwnedFd) -> Result<Self> {
        rustix::process::umask(Mode::empty());
        let status = status_of(&stage).during(Step::PrepareRoot)?;
        let stage_device = (status.stx_dev_major, status.stx_dev_minor);
        Ok(Self {
            sandbox,
            resolver: Resolver::new(root),
            stage: Some(Stage::resume(stage)),
            stage_device,
        })
    }

    /// What is at `dest`, unless that is nothing, or a cover of ours.
    fn host_file(&self, dest: &Path) -> Result<Option<Statx>> {
        let file = match self.resolver.open_exact(dest) {
            Ok(Some(file)) => file,
            // What is closed to us is closed to the command.
            Err(failure) if !matches!(failure.errno, libc::ELOOP | libc::EACCES) => {
                return Err(failure);
            }
            _ => return Ok(None),
        };
        let status = status_of(&file).during_on(Step::FindDestination, dest)?;
        Ok(((status.stx_dev_major, status.stx_dev_minor) != self.stage_device).then_some(status))
    }

    pub fn shows_host_file(&self, dest: &Path) -> Result<bool> {
        Ok(self.host_file(dest)?.is_some())
    }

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

    /// Keeps a copy of the mounts at `dest` on the stage, where nothing on the host can drop it.
    /// `None` if there is no mount any more.
    pub fn copy_mounts(&mut self, dest: &Path) -> Result<Option<OwnedFd>> {
        let top = self.resolver.open_exact(dest).ok().flatten();
        let is_mount = |top: &OwnedFd| {
            status_of(top)
                .is_ok_and(|status| status.stx_attributes.contains(StatxAttributes::MOUNT_ROOT))
        };
        let (Some(top), Some(stage)) = (top.filter(is_mount), &mut self.stage) else {
            return Ok(None);
        };
        let mut keep = || {
            let copy = mount::clone_tree(&top, "")?;
            mount::attach(&copy, stage.new_directory(0o700)?).map(|()| copy)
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

    /// Returns false if the destination has meanwhile gone, or become another kind of file.
    pub fn apply(&mut self, operation: &Operation) -> Result<bool> {
        let mut builder = Builder {
            sandbox: self.sandbox,
            sources: &Sources::default(),
            resolver: Resolver::new(self.resolver.root.try_clone().during(Step::PrepareRoot)?),
            rules: &mut Rules::new(Enforcement::default())?,
            stage: self.stage.take(),
            masks: [None, None],
            operations_done: 0,
            callers_umask: Mode::empty(),
        };
        let applied = builder.apply(operation);
        self.stage = builder.stage;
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
