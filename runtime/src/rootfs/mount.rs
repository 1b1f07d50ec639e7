//! Detached mounts: making them, restricting them and attaching them, all by descriptor.

use std::ffi::{OsStr, OsString};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{CWD, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;
use rustix::mount::{FsMountFlags, FsOpenFlags, MoveMountFlags, OpenTreeFlags};

use crate::failure::{During, Failure, Result, Step};
use crate::sandbox::{
    Action, Attributes, Bind, Change, Filesystem, Operation, Propagation, Source,
};
use crate::sys;

/// A copy of the mounts at and below `path`; of `directory` itself if `path` is empty.
pub(super) fn clone_tree(
    directory: impl AsFd,
    path: impl AsRef<Path>,
) -> rustix::io::Result<OwnedFd> {
    clone(directory, path, true)
}

pub(super) fn clone(
    directory: impl AsFd,
    path: impl AsRef<Path>,
    recursive: bool,
) -> rustix::io::Result<OwnedFd> {
    let mut flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC;
    flags.set(OpenTreeFlags::AT_RECURSIVE, recursive);
    flags.set(
        OpenTreeFlags::AT_EMPTY_PATH,
        directory.as_fd().as_raw_fd() != CWD.as_raw_fd(),
    );
    rustix::mount::open_tree(directory, path.as_ref(), flags)
}

pub(super) fn clone_source(bind: &Bind) -> Result<OwnedFd> {
    match &bind.source {
        Source::Path(path) => clone(CWD, path, bind.recursive).during_on(Step::FindSource, path),
        Source::Resolved(path) => {
            let flags = OFlags::PATH | OFlags::CLOEXEC;
            rustix::fs::openat2(CWD, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)
                .and_then(|found| clone(found, "", bind.recursive))
                .during_on(Step::FindSource, path)
        }
        Source::Unfollowed(path) => {
            let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
            rustix::fs::open(path, flags, Mode::empty())
                .and_then(|found| clone(found, "", bind.recursive))
                .during_on(Step::FindSource, path)
        }
        Source::Descriptor(number) => {
            // The descriptor belongs to the caller's mount namespace, from which nothing can be
            // cloned. Its path is followed in ours, and must lead to the same file.
            let link = format!("/proc/self/fd/{number}");
            let by_path = || {
                let tree = clone(
                    CWD,
                    OsStr::from_bytes(rustix::fs::readlink(&link, Vec::new())?.as_bytes()),
                    bind.recursive,
                )?;
                let (wanted, found) = (
                    sys::with_inherited(*number, |file| rustix::fs::fstat(file))??,
                    rustix::fs::fstat(&tree)?,
                );
                let same = (wanted.st_dev, wanted.st_ino) == (found.st_dev, found.st_ino);
                if same { Ok(tree) } else { Err(Errno::STALE) }
            };
            by_path().during_on(Step::FindSource, &link)
        }
    }
}

pub(super) fn restrict(
    mount: impl AsFd,
    attributes: Attributes,
    recursive: bool,
) -> rustix::io::Result<()> {
    if attributes.is_empty() {
        return Ok(());
    }
    let (clear, propagation) = (Attributes::empty(), Propagation::empty());
    change(
        mount,
        &Change {
            set: attributes,
            clear,
            propagation,
            recursive,
        },
    )
}

/// One call does both, for the whole tree.
pub(super) fn restrict_bind(tree: impl AsFd, bind: &Bind) -> rustix::io::Result<()> {
    if !bind.private {
        return restrict(tree, bind.attributes, true);
    }
    let private = Change {
        set: bind.attributes,
        clear: Attributes::empty(),
        propagation: Propagation::PRIVATE,
        recursive: true,
    };
    change(tree, &private)
}

pub(super) fn change(mount: impl AsFd, change: &Change) -> rustix::io::Result<()> {
    let request = libc::mount_attr {
        attr_set: change.set.bits().into(),
        attr_clr: change.clear.bits().into(),
        propagation: change.propagation.bits().into(),
        userns_fd: 0,
    };
    sys::mount_setattr(mount.as_fd(), change.recursive, &request)
}

pub(super) fn change_all(mount: &OwnedFd, operation: &Operation) -> Result<()> {
    if let Action::Bind(bind) = &operation.action {
        clear_unlocked(mount, bind.dropped).during_on(Step::Attributes, &operation.dest)?;
    }
    let mut changes = operation.changes.iter();
    changes
        .try_for_each(|one| change(mount, one))
        .during_on(Step::Attributes, &operation.dest)
}

/// The kernel refuses a whole request if one of its flags is locked, so each is asked for alone.
fn clear_unlocked(mount: &OwnedFd, flags: Attributes) -> rustix::io::Result<()> {
    flags.iter().try_for_each(|clear| {
        let one = Change {
            set: Attributes::empty(),
            clear,
            propagation: Propagation::empty(),
            recursive: false,
        };
        match change(mount, &one) {
            Err(Errno::PERM) => Ok(()),
            outcome => outcome,
        }
    })
}

pub(super) fn attach(mount: impl AsFd, target: impl AsFd) -> rustix::io::Result<()> {
    let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    rustix::mount::move_mount(mount, c"", target, c"", flags)
}

/// Follows no link: one that has taken the name's place is itself covered.
pub(super) fn attach_at(
    mount: impl AsFd,
    parent: impl AsFd,
    name: &OsStr,
) -> rustix::io::Result<()> {
    rustix::mount::move_mount(
        mount,
        c"",
        parent,
        name,
        MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH,
    )
}

/// A detached mount of a new filesystem. `label` is the SELinux context that a tmpfs gets.
pub(super) fn instantiate(
    filesystem: &Filesystem,
    label: Option<&OsString>,
    dest: &Path,
) -> Result<OwnedFd> {
    let context = rustix::mount::fsopen(&filesystem.kind, FsOpenFlags::FSOPEN_CLOEXEC)
        .during_on(Step::Mount, dest)?;
    let has_context = || {
        filesystem
            .options
            .iter()
            .any(|(key, _)| key.ends_with("context"))
    };
    let create = || {
        let source = filesystem
            .source
            .as_deref()
            .unwrap_or(filesystem.kind.as_ref());
        rustix::mount::fsconfig_set_string(&context, c"source", source)?;
        for (key, value) in &filesystem.options {
            match value {
                Some(value) => rustix::mount::fsconfig_set_string(&context, key, value)?,
                None => rustix::mount::fsconfig_set_flag(&context, key)?,
            }
        }
        if let Some(label) = label.filter(|_| filesystem.kind == "tmpfs" && !has_context()) {
            rustix::mount::fsconfig_set_string(&context, c"context", label)?;
        }
        rustix::mount::fsconfig_create(&context)?;
        rustix::mount::fsmount(
            &context,
            FsMountFlags::FSMOUNT_CLOEXEC,
            filesystem.attributes,
        )
    };
    create().map_err(|errno| {
        Failure::new(Step::Mount, dest, errno.raw_os_error()).explained(kernel_message(&context))
    })
}

/// The filesystem's own explanation of an error, which reads "e TEXT".
fn kernel_message(context: &OwnedFd) -> OsString {
    let mut buffer = [0; 512];
    let length = rustix::io::read(context, &mut buffer).unwrap_or(0);
    OsStr::from_bytes(buffer[..length].get(2..).unwrap_or(&[]).trim_ascii()).to_owned()
}
