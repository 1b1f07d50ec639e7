//! Mounting a new instance of a filesystem.

use std::ffi::CString;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use orka_host::descriptor::path_of;
use rustix::fs::{AtFlags, CWD, FileType, Mode, OFlags, XattrFlags};
use rustix::io::Errno;
use rustix::mount::MountFlags;

use super::{Builder, READ_ONLY, copy_up, mount};
use crate::failure::{During, Result, Step};
use crate::landlock::Grant;
use crate::sandbox::{Attributes, Filesystem, Inherit, Kinds, Operation};

/// The longest text that fsconfig(2) takes.
const LONGEST_VALUE: usize = 255;

impl Builder<'_> {
    pub(super) fn mount_new(
        &mut self,
        filesystem: &Filesystem,
        operation: &Operation,
    ) -> Result<()> {
        let dest = operation.dest.as_path();
        let covered = (filesystem.inherit != Inherit::default())
            .then(|| self.resolver.open(dest, OFlags::PATH));
        let target = self.mount_point(operation, FileType::Directory)?;
        let (mount, pending) = if needs_old_call(filesystem) {
            let target = target.open().during_on(Step::MakeDestination, dest)?;
            self.check_target(&target, dest)?;
            mount_with_old_call(filesystem, &target).during_on(Step::Mount, dest)?;
            self.refresh_root()?;
            (self.existing(dest)?, None)
        } else {
            (self.instantiate(filesystem, dest)?, Some(target))
        };
        if let Some(Ok(covered)) = covered {
            inherit(filesystem.inherit, &covered, &mount).during_on(Step::Write, dest)?;
        }
        self.label_queues(filesystem, &mount)?;
        mount::change_all(&mount, operation)?;
        if !filesystem.attributes.contains(READ_ONLY) {
            self.rules
                .allow(&mount, FileType::Directory, Grant::Write)?;
        }
        pending.map_or(Ok(()), |target| {
            self.attach(&mount, target, FileType::Directory, dest)
        })
    }

    /// An IPC namespace has its mqueue instance already, so no option of the mount can label that.
    fn label_queues(&self, filesystem: &Filesystem, mount: &OwnedFd) -> Result<()> {
        let is_own = filesystem.kind == "mqueue"
            && !filesystem.attributes.contains(READ_ONLY)
            && self.sandbox.namespaces.create.contains(Kinds::CLONE_NEWIPC);
        let Some(label) = self.sandbox.file_label.as_ref().filter(|_| is_own) else {
            return Ok(());
        };
        let (name, flags) = (c"security.selinux", XattrFlags::empty());
        rustix::fs::setxattr(path_of(mount), name, label.as_bytes(), flags)
            .during_on(Step::Label, label)
    }

    fn instantiate(&self, filesystem: &Filesystem, dest: &Path) -> Result<OwnedFd> {
        match (
            mount::instantiate(filesystem, self.sandbox.file_label.as_ref(), dest),
            &filesystem.fallback,
        ) {
            (Err(failure), Some(host)) if failure.errno == libc::EPERM => {
                let tree = mount::clone_tree(CWD, host).during_on(Step::FindSource, host)?;
                // The host's choice of access times is locked.
                let attributes = filesystem.attributes
                    - Attributes::MOUNT_ATTR__ATIME
                    - Attributes::MOUNT_ATTR_NODIRATIME;
                mount::restrict(&tree, attributes, true).during_on(Step::Attributes, dest)?;
                Ok(tree)
            }
            (other, _) => other,
        }
    }
}

fn inherit(what: Inherit, covered: &OwnedFd, mount: &OwnedFd) -> std::io::Result<()> {
    if what.content {
        copy_up::copy_content(covered, mount)?;
    }
    if what.mode {
        let mode = Mode::from_raw_mode(rustix::fs::fstat(covered)?.st_mode);
        rustix::fs::chmodat(mount, c".", mode, AtFlags::empty())?;
    }
    Ok(())
}

/// The new calls take no long value, such as an overlay's list of layers, and not every flag.
fn needs_old_call(filesystem: &Filesystem) -> bool {
    let values = filesystem
        .options
        .iter()
        .filter_map(|(_, value)| value.as_ref());
    !filesystem.flags.is_empty()
        || values
            .chain(&filesystem.source)
            .any(|value| value.len() > LONGEST_VALUE)
}

fn mount_with_old_call(filesystem: &Filesystem, target: &OwnedFd) -> rustix::io::Result<()> {
    let mut options = Vec::new();
    for (key, value) in &filesystem.options {
        options.push(match value.as_ref().map(|value| value.as_bytes()) {
            None => key.as_bytes().to_vec(),
            Some(value) if key.ends_with("context") && !value.contains(&b'"') => {
                [key.as_bytes(), b"=\"", value, b"\""].concat()
            }
            Some(value) if value.contains(&b',') => return Err(Errno::INVAL),
            Some(value) => [key.as_bytes(), b"=", value].concat(),
        });
    }
    let options = CString::new(options.join(&b',')).map_err(|_| Errno::INVAL)?;
    // The kernel cuts the options off at one page.
    if options.count_bytes() >= rustix::param::page_size() {
        return Err(Errno::TOOBIG);
    }
    let mut flags = filesystem.flags;
    for (attribute, flag) in [
        (READ_ONLY, MountFlags::RDONLY),
        (Attributes::MOUNT_ATTR_NOSUID, MountFlags::NOSUID),
        (Attributes::MOUNT_ATTR_NODEV, MountFlags::NODEV),
        (Attributes::MOUNT_ATTR_NOEXEC, MountFlags::NOEXEC),
        (Attributes::MOUNT_ATTR_NOATIME, MountFlags::NOATIME),
        (Attributes::MOUNT_ATTR_STRICTATIME, MountFlags::STRICTATIME),
        (Attributes::MOUNT_ATTR_NODIRATIME, MountFlags::NODIRATIME),
        (Attributes::MOUNT_ATTR_NOSYMFOLLOW, MountFlags::NOSYMFOLLOW),
    ] {
        flags.set(
            flag,
            flags.contains(flag) || filesystem.attributes.contains(attribute),
        );
    }
    let source = filesystem
        .source
        .as_deref()
        .unwrap_or(filesystem.kind.as_ref());
    rustix::mount::mount(
        source,
        path_of(target),
        &filesystem.kind,
        flags,
        options.as_c_str(),
    )
}
