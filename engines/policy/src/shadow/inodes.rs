//! The inodes of the hidden files, by which a watcher knows a new hard link to one.

use std::collections::HashMap;
use std::path::PathBuf;

use super::Reason;
use super::select::Finding;

/// A path of each hidden file, by inode number.
#[derive(Clone, Debug, Default)]
pub(super) struct SecretInodes(pub(super) HashMap<u64, PathBuf>);

impl SecretInodes {
    /// Hides `path`, whose inode number is `inode`, if it is another name of a hidden file.
    pub(super) fn other_name(&self, inode: u64, path: impl FnOnce() -> PathBuf) -> Option<Finding> {
        let (secret, path) = (self.0.get(&inode)?, path());
        // The number may be of another filesystem, or may have gone to a new file.
        let identity = |path| {
            rustix::fs::lstat(path)
                .map(|found| (found.st_dev, found.st_ino))
                .ok()
        };
        (*secret != path && identity(secret)? == identity(&path)?)
            .then(|| Finding::Hide(path, Reason::Alias(secret.clone())))
    }

    /// Forgets the files that are gone.
    pub(super) fn prune(&mut self) {
        self.0.retain(|&inode, path| {
            rustix::fs::lstat(&*path).is_ok_and(|found| found.st_ino == inode)
        });
    }
}
