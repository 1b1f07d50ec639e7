//! Control groups: v1, hybrid and v2, through cgroupfs or systemd.
//!
//! [`Cgroup::plan`] turns a [`Request`] into a handle and changes nothing. Store the handle, then
//! call [`Cgroup::create`], and bring the first process in through the [`Attacher`]. The handle
//! never changes, so it is stored once.
//!
//! ```no_run
//! use orka_runtime::cgroup::{Cgroup, Limits, Placement, Request};
//!
//! # let pid = rustix::process::getpid();
//! let request = Request {
//!     placement: Placement::Path("/jobs/build".into()),
//!     limits: Limits { pids: Some(64), ..Limits::default() },
//! };
//! let cgroup = Cgroup::plan(&request)?; // Only reads.
//! cgroup.create(&request)?.attach(pid)?; // Makes the directories, and writes pids.max.
//! cgroup.remove()?; // Kills the process.
//! # Ok::<(), orka_runtime::cgroup::Error>(())
//! ```
//!
//! On v2 this makes `/sys/fs/cgroup/jobs/build`, and enables the pids controller in its ancestors.
//! On v1 it makes `jobs/build` in each hierarchy. `jobs` is removed again only if it was made here.
//!
//! Invariants:
//! - A limit that was asked for is enforced, or an error names it.
//! - [`Cgroup::remove`] is right at any moment after `plan`, also after a crash in `create`.
//! - It removes no cgroup that this runtime did not make, and kills in none that another
//!   container has taken over.

mod apply;
mod attach;
mod automatic;
mod controllers;
mod devices;
mod directory;
mod error;
mod file;
mod host;
mod limits;
mod oom;
mod plan;
mod request;
mod requirements;
mod settings;
pub mod stats;
mod systemd;
mod tasks;
#[cfg(test)]
mod tests;
mod update;
mod view;

use std::path::Path;

use rustix::process::{Pid, Uid};
use serde::{Deserialize, Serialize};

pub use attach::Attacher;
use directory::{Directory, Owner};
pub use error::{Error, Result};
use host::Membership;
pub use host::{Host, Version, is_rootless};
pub use limits::{
    BlockIo, Cpu, DeviceKind, DeviceRule, DeviceWeight, Limits, Memory, Network, Rdma, Throttle,
    listed_units,
};
pub use oom::OomWatch;
pub(crate) use oom::{MemoryUse, OomCounter};
pub use request::{Placement, Request, Session};
use requirements::Requirements;
pub use stats::Stats;
pub use view::{View, ViewEntry};

/// One container's cgroup, in every hierarchy. Plain data: dropping it removes nothing.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cgroup {
    version: Version,
    owner: Owner,
    directories: Vec<Directory>,
    scope: Option<systemd::Scope>,
}

impl Cgroup {
    /// Makes the cgroup that was planned from `request` and applies the limits. For a systemd
    /// scope, [`Attacher::attach`] does both. After a failure, call [`remove`](Self::remove).
    pub fn create(&self, request: &Request) -> Result<Attacher> {
        if self.scope.is_some() {
            return Ok(Attacher::through_systemd(self, Some(request.clone())));
        }
        let requirements = self.requirements(&request.limits)?;
        for directory in &self.directories {
            directory.make(&self.owner, false)?;
            if request.placement == Placement::Automatic {
                automatic::sweep(directory);
            } else if self.version == Version::V2 {
                controllers::provide_all(directory, &directory.hierarchy.mount)?;
            }
        }
        // A process that entered would stop before it could report anything.
        if self.is_frozen()? {
            return Err(Error::refused(
                "use the cgroup",
                "it or a parent is frozen: thaw it",
            ));
        }
        self.apply(&requirements)?;
        self.attacher()
    }

    /// Kills what is left in the cgroup, waits for it to exit, and removes the cgroup with its
    /// sub-cgroups. What is already gone is no error.
    pub fn remove(&self) -> Result<()> {
        let mut left: Vec<&Directory> = Vec::new();
        for directory in &self.directories {
            left.extend(directory.belongs_to(&self.owner)?.then_some(directory));
        }
        let was_there = !left.is_empty();
        // The hierarchies that `kill` works through go last.
        left.sort_by_key(|one| !(one.hierarchy.is_v2() || one.hierarchy.has("freezer")));
        file::wait_until(|| {
            while let Some(directory) = left.last() {
                if !directory.try_remove()? {
                    return self.kill().map(|()| false);
                }
                left.pop();
            }
            Ok(true)
        })?;
        if let Some(directory) = left.last() {
            let remedy = "its processes were killed but have not exited yet: try again";
            return Err(Error::refused("remove the cgroup", remedy).at(&directory.path));
        }
        if let Some(scope) = &self.scope {
            scope.stop(was_there)?;
        }
        self.directories.iter().for_each(Directory::remove_parents);
        Ok(())
    }

    /// Whether the container has no cgroup of its own and stays in the caller's.
    pub fn is_empty(&self) -> bool {
        self.directories.is_empty()
    }

    /// The cgroup's directory in each hierarchy.
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.directories.iter().map(|one| one.path.as_path())
    }

    /// The attacher for the cgroup that `pid` is in now, for `exec`: a container's init may have
    /// moved to a sub-cgroup. It leads outside this cgroup only where that has been removed.
    pub fn attacher_beside(&self, pid: Pid) -> Result<Attacher> {
        let cgroups = host::cgroups_of(Some(pid))?;
        let mut current = self.clone();
        for directory in &mut current.directories {
            let path = (cgroups.iter())
                .find(|(controllers, _)| *controllers == directory.hierarchy.controllers)
                .and_then(|(_, cgroup)| directory.hierarchy.locate(cgroup).ok());
            if let Some(path) = path
                && (path.starts_with(&directory.path) || !file::exists(&directory.path))
            {
                directory.path = path;
            }
        }
        current.attacher()
    }

    /// The attacher for the existing sub-cgroup at `path`, in every hierarchy that has it.
    pub fn attacher_below(&self, path: &Path) -> Result<Attacher> {
        let mut below = self.clone();
        if path
            .components()
            .any(|part| part != std::path::Component::RootDir)
        {
            let names = plan::checked_names(path)?;
            let paths = below
                .directories
                .iter_mut()
                .map(|directory| &mut directory.path);
            let mut found = paths
                .filter(|path| file::exists(&path.join(&names)))
                .peekable();
            if found.peek().is_none() {
                return Err(Error::os(
                    "find the sub-cgroup",
                    path,
                    rustix::io::Errno::NOENT,
                ));
            }
            found.for_each(|path| path.push(&names));
        }
        below.attacher()
    }

    /// Lets `owner` manage sub-cgroups but not change the limits, as the OCI specification asks
    /// for a container with a cgroup namespace and a writable v2 mount. Does nothing on v1.
    pub fn delegate_to(&self, owner: Uid) -> Result<()> {
        let (Version::V2, Some(directory)) = (self.version, self.v2()) else {
            return Ok(());
        };
        let listed = file::read_or_empty(Path::new("/sys/kernel/cgroup/delegate"))?;
        // These are the specification's fallback, and every kernel's list has them.
        let always = [
            "cgroup.procs",
            "cgroup.subtree_control",
            "cgroup.threads",
            ".",
        ];
        let more = listed.lines().filter(|name| !always.contains(name));
        for path in more.chain(always).map(|name| directory.file(name)) {
            match rustix::fs::chown(&path, Some(owner), None) {
                Ok(()) | Err(rustix::io::Errno::NOENT) => {}
                Err(errno) => return Err(Error::os("delegate the cgroup", &path, errno)),
            }
        }
        Ok(())
    }

    /// Adds a directory in each hierarchy. Failing is an error only where a limit needs it.
    fn add_directories(
        &mut self,
        host: &Host,
        requirements: &Requirements,
        plan: impl Fn(&Membership) -> Result<Directory>,
    ) -> Result<()> {
        for member in &host.memberships {
            match (plan(member), requirements.first_in(&member.hierarchy)) {
                (Ok(directory), _) => self.directories.push(directory),
                (Err(error), Some(limit)) => return Err(error.enforcing(limit)),
                (Err(error), None) if error.is_lack_of_rights() => {}
                (Err(error), None) => return Err(error),
            }
        }
        Ok(())
    }

    /// The directory that holds the files of `controller`.
    fn directory(&self, controller: &str) -> Option<&Directory> {
        match self.version {
            Version::V1 => (self.directories.iter()).find(|one| one.hierarchy.has(controller)),
            Version::V2 => self.v2(),
        }
    }

    /// The v2 directory, which a hybrid machine has too.
    fn v2(&self) -> Option<&Directory> {
        self.directories.iter().find(|one| one.hierarchy.is_v2())
    }

    /// The content of a control file, or nothing if the cgroup lacks it.
    fn read(&self, name: &str) -> Result<String> {
        match self.directory(name.split('.').next().unwrap_or_default()) {
            Some(directory) => file::read_or_empty(&directory.file(name)),
            None => Ok(String::new()),
        }
    }
}
