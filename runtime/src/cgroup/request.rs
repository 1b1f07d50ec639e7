//! What a caller asks for: a place for a cgroup, and its limits.

use std::path::PathBuf;

use super::limits::Limits;

/// A cgroup to be made.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Request {
    /// Where it goes.
    pub placement: Placement,
    /// What it enforces.
    pub limits: Limits,
}

/// Where in the hierarchies a new cgroup goes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Placement {
    /// A path in cgroupfs. An absolute one starts at each hierarchy's mount point. A relative one
    /// starts at the caller's cgroup, or on v2, where that one can have no children with limits,
    /// at its parent.
    Path(PathBuf),
    /// A transient systemd scope.
    Systemd {
        /// `slice:prefix:name`, for the unit `prefix-name.scope`. An empty slice is
        /// `system.slice`, or `user.slice` in a user session.
        path: String,
        /// Which manager is asked for the scope.
        session: Session,
        /// Further unit properties: the `org.systemd.property.*` annotations without that
        /// prefix. Values are in GVariant text, such as `uint64 5` or `'text'`.
        properties: Vec<(String, String)>,
        /// The cgroup within the scope that the processes are in, or with `""` the scope itself.
        /// By default it is `container` on v2. On v1 only the devices controller has one by default.
        sub_cgroup: Option<String>,
    },
    /// Wherever the limits can be enforced for this caller: in cgroupfs if that keeps the
    /// caller's own limits in force, else in a systemd scope. Without limits, nothing is made.
    Automatic,
}

/// Which systemd instance manages a scope.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Session {
    /// The machine's manager, PID 1.
    System,
    /// The caller's own `systemd --user`.
    User,
    /// The user's when the caller is unprivileged or root of a rootless engine, else the system's.
    OfCaller,
}
