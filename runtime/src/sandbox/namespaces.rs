//! Which namespaces a sandbox lives in.

use std::os::fd::RawFd;

/// A set of namespace kinds, as their `CLONE_NEW*` flags.
pub type Kinds = nix::sched::CloneFlags;

#[derive(Clone, Debug)]
pub struct Namespaces {
    /// Existing namespaces, joined in order before any is made.
    pub join: Vec<(Kinds, RawFd)>,
    /// Made new. A new network namespace has its loopback interface up.
    pub create: Kinds,
    pub id_maps: IdMaps,
    /// A second user namespace, entered once the mounts are made.
    pub nested_user: Option<NestedUser>,
    /// Refuse to run if the command could make a user namespace.
    pub require_no_user_namespaces: bool,
}

impl Default for Namespaces {
    fn default() -> Self {
        Self {
            join: Vec::new(),
            create: Kinds::CLONE_NEWNS,
            id_maps: IdMaps::External,
            nested_user: None,
            require_no_user_namespaces: false,
        }
    }
}

/// The ids of a new user namespace.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum IdMaps {
    /// The caller's ids appear as these, and no others exist.
    Caller { uid: u32, gid: u32 },
    /// Another process writes the maps, during [`super::Pause::Cloned`].
    External,
}

/// Capabilities held in a nested user namespace give no power over the sandbox's mounts.
#[derive(Clone, Copy, Debug)]
pub enum NestedUser {
    Join(RawFd),
    /// With the same ids. If `last`, no further user namespace can be made.
    Create {
        last: bool,
    },
}
