//! The root mount of a container that has no mount namespace.
//!
//! Such a container mounts its root in the caller's own namespace, so `delete` has to unmount it.
//! The record holds the id of the mount that `rootfs` was on before. Only a mount whose parent has
//! that id is taken to be the container's.

use std::fs::File;
use std::io;
use std::path::Path;

use orka_host::user_file::make_private_directory;
use rustix::fs::{AtFlags, CWD, StatxAttributes, StatxFlags};
use rustix::io::Errno;
use rustix::mount::UnmountFlags;

use crate::error::{Attempt, Error, Result};
use crate::{Container, Runtime};

impl Runtime<'_> {
    /// Returns the id of the mount that a new container will cover at `rootfs`, and a lock on the
    /// state root. Hold the lock until the record is stored, or a second container could pass this
    /// check with the same `rootfs`.
    pub(crate) fn mount_to_cover(&self, rootfs: &Path) -> Result<(u64, File)> {
        let root_lock = make_private_directory(&self.root)
            .and_then(|()| File::open(&self.root))
            .and_then(|root| root.lock().map(|()| root))
            .on("lock", &self.root)?;
        // Two containers cannot share a `rootfs`, because only the upper of two mounts can be
        // entered by `exec` or unmounted.
        let covers = |other: Container| {
            other.record.covered_mount.is_some() && other.record.rootfs == rootfs
        };
        let ids = self.ids()?;
        if let Some(id) = ids.iter().find(|id| self.container(id).is_ok_and(covers)) {
            return Err(Error::field(
                "root.path",
                format_args!(
                    "container {id} has its mounts there; delete it, or add a mount namespace"
                ),
            ));
        }
        let status = rustix::fs::statx(CWD, rootfs, AtFlags::empty(), StatxFlags::MNT_ID);
        Ok((status.on("examine", rootfs)?.stx_mnt_id, root_lock))
    }
}

/// Unmounts `rootfs` if its mount lies directly on `covered`. Any other is not the container's: in
/// another mount namespace, for one, the ids all differ.
pub(crate) fn uncover(rootfs: &Path, covered: u64) -> io::Result<()> {
    let top = match rustix::fs::statx(CWD, rootfs, AtFlags::SYMLINK_NOFOLLOW, StatxFlags::MNT_ID) {
        Err(Errno::NOENT) => return Ok(()),
        other => other?,
    };
    let own_and_parent = format!("{} {covered} ", top.stx_mnt_id);
    let table = std::fs::read("/proc/self/mountinfo")?;
    let mut lines = table.split(|&byte| byte == b'\n');
    if top.stx_attributes.contains(StatxAttributes::MOUNT_ROOT)
        && lines.any(|line| line.starts_with(own_and_parent.as_bytes()))
    {
        rustix::mount::unmount(rootfs, UnmountFlags::DETACH | UnmountFlags::NOFOLLOW)?;
    }
    Ok(())
}
