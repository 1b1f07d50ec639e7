//! The host trees that the user has shared with a sandbox.

use std::path::{Path, PathBuf};

use orka_host::host_path::is_within;
use serde::{Deserialize, Serialize};

/// A real host path that the sandbox shows.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Tree {
    #[serde(with = "orka_host::os_path")]
    pub path: PathBuf,
    /// Whether the command's writes there reach the host.
    pub writable: bool,
}

#[derive(Clone, Copy)]
pub(crate) struct Trees<'a>(pub(crate) &'a [Tree]);

impl Trees<'_> {
    /// Whether `path` is at or below one of the trees.
    pub(crate) fn contain(self, path: &Path) -> bool {
        self.0.iter().any(|tree| is_within(path, &tree.path))
    }

    /// Whether `path` is in one of the trees, or one of them is below it.
    pub(crate) fn overlap(self, path: &Path) -> bool {
        self.contain(path) || self.0.iter().any(|tree| is_within(&tree.path, path))
    }

    pub(crate) fn can_write(self, path: &Path) -> bool {
        let mut writable = self.0.iter().filter(|tree| tree.writable);
        writable.any(|tree| is_within(path, &tree.path))
    }

    /// Whether the user has shared exactly `path`, writable.
    pub(crate) fn has_writable_root(self, path: &Path) -> bool {
        self.0.iter().any(|tree| tree.writable && tree.path == path)
    }
}
