//! The mount that a container without a mount namespace makes of its root, among the caller's.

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
    /// The id of the mount that a new container is to cover at `rootfs`, and a lock that holds up
    /// others of its kind. Keep that until its record is stored, or they would not see it.
    pub(crate) fn mount_to_cover(&self, rootfs: &Path) -> Result<(u64, File)> {
        let root_lock = make_private_directory(&self.root)
            .and_then(|()| File::open(&self.root))
            .and_then(|root| root.lock().map(|()| root))
            .on("lock", &self.root)?;
        // Only the top one of two mounts can be entered by `exec`, or taken away.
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
