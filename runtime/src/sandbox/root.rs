//! What a sandbox's root directory is made from.

use std::path::PathBuf;

use super::{Operation, Propagation};

/// What the root directory is before any operation.
#[derive(Clone, Debug, Default)]
pub enum Root {
    /// An empty directory in memory.
    #[default]
    Empty,
    /// A host directory, built on where it is. It takes no action that keeps files in memory.
    Directory(RootDirectory),
    /// That of a running sandbox: the root of the joined mount namespace, or `directory` there.
    /// Nothing is built, and the sandbox's first process never holds anything of the host's.
    Joined {
        /// A directory in that namespace to change the root to.
        directory: Option<PathBuf>,
    },
}

/// A host directory that becomes the root.
#[derive(Clone, Debug, Default)]
pub struct RootDirectory {
    /// Where it is on the host.
    pub path: PathBuf,
    /// Applied after [`Pause::Mounted`](super::Pause::Mounted) and the hooks that follow it.
    pub last_operations: Vec<Operation>,
    /// Of the new root. Unless it is shared, no mount in the sandbox reaches the host.
    pub propagation: Option<Propagation>,
    /// How the process switches to it.
    pub entry: Entry,
}

/// How a directory becomes the root.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Entry {
    /// With pivot_root(2), which drops the host's tree.
    #[default]
    Pivot,
    /// By moving it over the host's root, for an initramfs, which cannot be pivoted from.
    Cover,
    /// With chroot(2), in the caller's mount namespace. The mounts outlast the sandbox.
    Chroot,
}
