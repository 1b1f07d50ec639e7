//! Which namespaces a sandbox lives in.

use std::os::fd::RawFd;
use std::path::PathBuf;

use super::User;
use crate::identity::Identity;

/// A set of namespace kinds, as their `CLONE_NEW*` flags.
pub type Kinds = nix::sched::CloneFlags;

/// The time namespace, which has no name among the [`Kinds`].
pub const TIME: Kinds = Kinds::from_bits_retain(libc::CLONE_NEWTIME);

/// The namespaces to join and to create. The default is a new mount namespace and no other.
#[derive(Clone, Debug)]
pub struct Namespaces {
    /// Existing namespaces, joined in order before any is made.
    pub join: Vec<(Kinds, RawFd)>,
    /// More of them, joined after `join` in whichever order the kernel permits.
    pub existing: Vec<(Kinds, Existing)>,
    /// Made new. A new network namespace has its loopback interface up.
    pub create: Kinds,
    /// For a new user namespace.
    pub id_maps: IdMaps,
    /// Who builds the root, in a user namespace where the caller's ids are not the right ones.
    pub builder: Option<User>,
    /// For a new time namespace.
    pub time_offsets: Vec<TimeOffset>,
    /// A second user namespace, entered once the mounts are made.
    pub nested_user: Option<NestedUser>,
    /// Refuse to run if the command could make a user namespace.
    pub require_no_user_namespaces: bool,
}

impl Default for Namespaces {
    fn default() -> Self {
        Self {
            join: Vec::new(),
            existing: Vec::new(),
            builder: None,
            time_offsets: Vec::new(),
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
    Caller {
        /// The user id inside.
        uid: u32,
        /// The group id inside.
        gid: u32,
    },
    /// Another process writes the maps, during [`super::Pause::Cloned`].
    External,
    /// The launcher writes these, through newuidmap(1) and newgidmap(1) if it lacks the right.
    Ranges(IdRanges),
}

/// The content of `uid_map` and `gid_map`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct IdRanges {
    /// The lines of `uid_map`.
    pub users: Vec<IdRange>,
    /// The lines of `gid_map`.
    pub groups: Vec<IdRange>,
}

/// One line of an id map.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IdRange {
    /// The first id, as the sandbox sees it.
    pub inside: u32,
    /// The first id, as the launcher sees it.
    pub outside: u32,
    /// How many ids follow each other from there.
    pub count: u32,
}

/// Where to find a namespace.
#[derive(Clone, Debug)]
pub enum Existing {
    /// A file such as `/proc/PID/ns/net`.
    Path(PathBuf),
    /// Those of this process, all joined at once.
    Process(Identity),
}

/// How far one clock of a new time namespace is from the host's.
#[derive(Clone, Copy, Debug)]
pub struct TimeOffset {
    /// `CLOCK_MONOTONIC` or `CLOCK_BOOTTIME`.
    pub clock: i32,
    /// The whole seconds to add.
    pub seconds: i64,
    /// The nanoseconds to add to those.
    pub nanoseconds: u32,
}

/// Capabilities held in a nested user namespace give no power over the sandbox's mounts.
#[derive(Clone, Copy, Debug)]
pub enum NestedUser {
    /// The existing one that this descriptor is open on.
    Join(RawFd),
    /// With the same ids. If `last`, no further user namespace can be made.
    Create {
        /// Forbid further user namespaces.
        last: bool,
    },
}
