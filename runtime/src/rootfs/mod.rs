//! Builds the new root from a sandbox's operations and enters it. Runs in the child.
//!
//! Most operations take three steps, all by descriptor. To bind `/usr` read-only, for example:
//!
//! 1. `mount` clones the host's `/usr` as a detached mount, and makes that read-only.
//! 2. `resolve` creates `usr` in the new root, where no link can lead the look-up to the host.
//! 3. `mount` attaches the clone there.
//!
//! So a mount never shows in the new root with fewer restrictions than were asked for. An empty
//! root is built in the tmpfs that `staging` describes, and a host directory as `in_place` does.

mod copy_up;
mod covers;
mod filesystem;
mod in_place;
mod live;
mod mount;
mod nodes;
pub(crate) mod opened;
mod overlay;
mod resolve;
mod sources;
mod staging;

use std::fs::File;
use std::io::Write;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use orka_host::descriptor::path_of;
use rustix::fs::{FileType, Mode, OFlags};
use rustix::io::Errno;

use crate::failure::{During, Failure, Result, Step, os_str};
use crate::landlock::{Grant, Rules};
use crate::sandbox::{
    Action, Attributes, Bind, Content, Filesystem, Operation, Root, Sandbox, Upper,
};
pub use live::{LiveRoot, RootMount, Staged};
use opened::WatchedCovers;
pub(crate) use resolve::Resolver;
use resolve::{Node, Target, kind_of};
pub(crate) use sources::Sources;
use staging::Staging;

const READ_ONLY: Attributes = Attributes::MOUNT_ATTR_RDONLY;

/// A new procfs that is mounted nowhere.
pub(crate) fn detached_procfs() -> Result<OwnedFd> {
    mount::instantiate(&Filesystem::proc(), None, Path::new("/proc"))
}

/// Carries out operations, adding the Landlock rules that mirror them.
pub(crate) struct Builder<'a> {
    sandbox: &'a Sandbox,
    sources: &'a Sources,
    /// `None` for a root that is built in place.
    staging: Option<Staging>,
    resolver: Resolver,
    rules: &'a mut Rules,
    /// The first [`Action::MaskedPath`] mount for a file and for a directory. Later ones are clones.
    masked_path_mounts: [Option<OwnedFd>; 2],
    watched_covers: WatchedCovers,
    operations_done: usize,
    callers_umask: Mode,
}

impl<'a> Builder<'a> {
    pub(crate) fn new(
        sandbox: &'a Sandbox,
        sources: &'a Sources,
        rules: &'a mut Rules,
    ) -> Result<Self> {
        let callers_umask = rustix::process::umask(Mode::empty());
        let (root, staging) = match &sandbox.root {
            Root::Directory(directory) => (in_place::prepare(directory)?, None),
            _ => {
                let staging = Staging::new(sandbox.file_label.as_ref())?;
                (staging.root()?, Some(staging))
            }
        };
        Ok(Self {
            sandbox,
            sources,
            staging,
            resolver: Resolver::new(root),
            rules,
            masked_path_mounts: [None, None],
            watched_covers: Default::default(),
            operations_done: 0,
            callers_umask,
        })
    }

    pub(crate) fn resolver(&self) -> &Resolver {
        &self.resolver
    }

    /// For a process that is about to lose the ids with which it can reach the host's paths.
    pub(crate) fn open_sources(&self) -> Result<()> {
        self.sources.add_rest(self.sandbox)
    }

    /// Has the inotify instance `events` hear when a cover that asks for it is opened.
    pub(crate) fn report_opening_to(&mut self, events: Option<BorrowedFd<'_>>) {
        if let (Some(events), Some(staging)) = (events, &mut self.staging) {
            self.watched_covers = WatchedCovers::new(events, staging, &self.sandbox.filesystem);
        }
    }

    pub(crate) fn apply_all(&mut self, operations: &[Operation]) -> Result<()> {
        for operation in operations {
            if let Err(failure) = self.apply(operation)
                && !(operation.is_optional
                    && matches!(
                        self.resolver
                            .open(&operation.dest, OFlags::PATH | OFlags::NOFOLLOW),
                        Err(Errno::NOENT | Errno::ACCESS)
                    ))
            {
                return Err(Failure {
                    operation: Some(self.operations_done),
                    ..failure
                });
            }
            self.operations_done += 1;
        }
        Ok(())
    }

    /// Readies a child process to run a program in the unfinished root's directory.
    pub(crate) fn enter_for_hook(&self) -> Result<()> {
        rustix::process::umask(self.callers_umask);
        rustix::process::fchdir(&self.resolver.root).during(Step::EnterRoot)
    }

    /// Returns the staging directory, if there is one.
    pub(crate) fn finish_and_enter(mut self) -> Result<Option<OwnedFd>> {
        self.rules
            .allow(&self.resolver.root, FileType::Directory, Grant::Read)?;
        if let Root::Directory(directory) = &self.sandbox.root {
            self.apply_all(&directory.last_operations)?;
            in_place::enter(directory, &self.resolver.root)?;
        }
        rustix::process::umask(self.callers_umask);
        self.staging
            .map(|staging| staging.enter_root(&self.resolver.root))
            .transpose()
    }

    fn staging(&mut self) -> Result<&mut Staging> {
        self.staging
            .as_mut()
            .ok_or(Errno::OPNOTSUPP)
            .during(Step::PrepareRoot)
    }

    fn apply(&mut self, operation: &Operation) -> Result<()> {
        let dest = operation.dest.as_path();
        if operation.refuse_links {
            self.refuse_links(dest)?;
        }
        match &operation.action {
            Action::Bind(bind) => self.bind(bind, operation),
            Action::Mount(filesystem) => self.mount_new(filesystem, operation),
            Action::Overlay(overlay) => {
                let target = self.mount_point(operation, FileType::Directory)?;
                let target = target.open().during_on(Step::MakeDestination, dest)?;
                overlay::mount(overlay, self.staging()?, &target, dest)?;
                self.refresh_root()?;
                if matches!(overlay.upper, Upper::ReadOnly | Upper::Seeded(_)) {
                    return Ok(());
                }
                self.rules
                    .allow(self.existing(dest)?, FileType::Directory, Grant::Write)
            }
            Action::Scratch { mode } => {
                let directory = self
                    .staging()?
                    .new_directory_mount(*mode)
                    .during_on(Step::Mount, dest)?;
                self.mount_own(directory, FileType::Directory, false, operation)
            }
            Action::BoundFile {
                mode,
                content,
                read_only,
            } => {
                let file = self
                    .staging()?
                    .new_file(*mode, content)
                    .during_on(Step::Write, dest)?;
                let file = mount::clone_tree(file, "").during_on(Step::Mount, dest)?;
                self.mount_own(file, FileType::RegularFile, *read_only, operation)
            }
            Action::Socket(number) => {
                let staging = self.staging()?;
                let socket = crate::sys::with_inherited(*number, |socket| staging.listen(socket));
                let socket = socket.flatten().during_on(Step::Listen, dest)?;
                self.rules.allow(&socket, FileType::Socket, Grant::Use)?;
                self.mount_own(socket, FileType::Socket, true, operation)
            }
            Action::Directory { mode } => self
                .resolver
                .ensure(dest, Node::directory(*mode), operation.parent_mode)
                .map(drop),
            Action::File { mode, content } => {
                let file = self.open_to_write(operation, *mode)?;
                write_all(file, content)
                    .map(drop)
                    .during_on(Step::Write, dest)
            }
            Action::Symlink { target } => self.symlink(target, operation),
            Action::DefaultSymlink { target } => match self.symlink(target, operation) {
                Err(failure) if failure.errno == libc::EEXIST => Ok(()),
                other => other,
            },
            Action::Device(device) => self.device(device, operation),
            Action::ReadOnly => self.make_read_only(dest),
            Action::MaskedPath => self.mount_masked_path(dest),
            Action::Chmod { mode } => {
                // fchmod(2) does not take a descriptor that is open only as a path.
                let file = self.existing(dest)?;
                rustix::fs::chmod(path_of(&file), Mode::from_raw_mode(*mode))
                    .during_on(Step::Chmod, dest)
            }
            Action::Restrict(attributes) => {
                let mount = self.existing(dest)?;
                mount::restrict(&mount, *attributes, false).during_on(Step::Attributes, dest)?;
                mount::change_all(&mount, operation)
            }
            Action::Rebind { read_only } => self.rebind(dest, *read_only),
            Action::ProtectIfWritable => self.protect_if_writable(dest),
            Action::EmptyFile => self.cover(operation, Staging::empty_file_mount),
            Action::EmptyTree(entries) => self.cover(operation, |staging| {
                mount::clone_tree(staging.new_empty_tree(entries)?, "")
            }),
            Action::Pin(directories) => self.pin(dest, directories),
        }
    }

    fn existing(&self, dest: &Path) -> Result<OwnedFd> {
        self.resolver
            .open(dest, OFlags::PATH)
            .during_on(Step::FindDestination, dest)
    }

    fn mount_point(&self, operation: &Operation, kind: FileType) -> Result<Target> {
        if operation.covers_link
            && let Ok(found) =
                (self.resolver).open(&operation.dest, OFlags::PATH | OFlags::NOFOLLOW)
        {
            // The last parent may have been reached through this link.
            self.resolver.forget();
            return Ok(Target::Found(found));
        }
        let node = if kind == FileType::Directory {
            Node::directory(0o755)
        } else {
            Node::file(0o444)
        };
        self.resolver
            .ensure(&operation.dest, node, operation.parent_mode)
    }

    fn attach(
        &mut self,
        mount: &OwnedFd,
        target: Target,
        kind: FileType,
        dest: &Path,
    ) -> Result<()> {
        let target = &match target {
            Target::Made { parent, name } => {
                return mount::attach_at(mount, parent, &name).during_on(Step::Mount, dest);
            }
            Target::Found(target) => target,
        };
        if kind != FileType::Directory {
            return mount::attach(mount, target).during_on(Step::Mount, dest);
        }
        self.check_target(target, dest)?;
        mount::attach(mount, target).during_on(Step::Mount, dest)?;
        self.refresh_root()
    }

    fn check_target(&self, target: &OwnedFd, dest: &Path) -> Result<()> {
        match self.staging {
            Some(_) => Ok(()),
            None => in_place::refuse_root(&self.resolver.root, target, dest),
        }
    }

    /// The last mount's target may have been the root, under any name.
    fn refresh_root(&mut self) -> Result<()> {
        self.resolver.forget();
        if let Some(staging) = &self.staging {
            self.resolver = Resolver::new(staging.root()?);
        }
        Ok(())
    }

    fn refuse_links(&self, dest: &Path) -> Result<()> {
        if self.resolver.leads_through_link(dest) {
            return Err(Failure::new(Step::Mount, dest, 0)
                .explained("it must not be a symbolic link, or lie behind one"));
        }
        Ok(())
    }

    fn bind(&mut self, bind: &Bind, operation: &Operation) -> Result<()> {
        let dest = operation.dest.as_path();
        let tree = match self
            .sources
            .take(self.operations_done)
            .map_or_else(|| mount::clone_source(bind), Ok)
        {
            Err(failure) if bind.optional && failure.errno == libc::ENOENT => return Ok(()),
            other => other?,
        };
        mount::restrict_bind(&tree, bind).during_on(Step::Attributes, dest)?;
        mount::change_all(&tree, operation)?;
        let kind = kind_of(tree.as_fd()).during_on(Step::Mount, dest)?;
        if bind.is_writable() {
            self.rules.allow(&tree, kind, Grant::Write)?;
        } else if kind == FileType::Socket
            || !bind.attributes.contains(Attributes::MOUNT_ATTR_NODEV)
        {
            self.rules.allow(&tree, kind, Grant::Use)?;
        }
        let target = self.mount_point(operation, kind)?;
        self.attach(&tree, target, kind, dest)
    }

    /// Attaches a mount of a file or directory of the staging directory.
    fn mount_own(
        &mut self,
        mount: OwnedFd,
        kind: FileType,
        read_only: bool,
        operation: &Operation,
    ) -> Result<()> {
        let dest = operation.dest.as_path();

        if read_only {
            mount::restrict(&mount, READ_ONLY, false).during_on(Step::Attributes, dest)?;
        } else {
            self.rules.allow(&mount, kind, Grant::Own)?;
        }
        let target = self.mount_point(operation, kind)?;
        self.attach(&mount, target, kind, dest)
    }

    fn open_to_write(&self, operation: &Operation, mode: u32) -> Result<OwnedFd> {
        let (dest, flags) = (operation.dest.as_path(), OFlags::WRONLY | OFlags::NOCTTY);
        if operation.parent_mode.is_some() {
            let (parent, name) = self.resolver.ensure_parent(dest, operation.parent_mode)?;
            // With EXCL it follows no link.
            let new = flags | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
            if let Ok(file) = rustix::fs::openat(parent, name, new, Mode::from_raw_mode(mode)) {
                return Ok(file);
            }
        }
        self.resolver
            .ensure(dest, Node::file(mode), operation.parent_mode)?;
        self.resolver
            .open(dest, flags | OFlags::TRUNC)
            .during_on(Step::MakeDestination, dest)
    }

    fn symlink(&self, target: &Path, operation: &Operation) -> Result<()> {
        let dest = operation.dest.as_path();
        let (parent, name) = self.resolver.ensure_parent(dest, operation.parent_mode)?;
        let made = rustix::fs::symlinkat(target, &parent, name).during_on(Step::Symlink, dest);
        made.or_else(
            |failure| match rustix::fs::readlinkat(&parent, name, Vec::new()) {
                Ok(existing) if existing.as_bytes() == target.as_os_str().as_bytes() => Ok(()),
                Ok(existing) => Err(failure.explained(os_str(&existing))),
                Err(_) => Err(failure),
            },
        )
    }
}

fn write_all(file: OwnedFd, content: &Content) -> std::io::Result<OwnedFd> {
    let mut file = File::from(file);
    match content {
        Content::Bytes(bytes) => file.write_all(bytes)?,
        Content::Descriptor(number) => {
            let source =
                crate::sys::with_inherited(*number, |source| source.try_clone_to_owned())??;
            std::io::copy(&mut File::from(source), &mut file)?;
        }
    }
    Ok(file.into())
}
