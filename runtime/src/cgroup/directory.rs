//! A container's directory in one hierarchy: making it, knowing whose it is, removing it.
//!
//! Two marks survive a crash at any point. `mkdir` sets the sticky bit, which says atomically
//! that this runtime made the directory. An extended attribute then says for which container.

use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, Mode, XattrFlags};
use rustix::io::Errno;
use rustix::process::Pid;
use serde::{Deserialize, Serialize};

use super::error::{Error, Result, is_gone};
use super::file;
use super::host::{self, Hierarchy, Membership};

/// Identifies one container among all that ever use a path.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Owner {
    pub token: String,
    pub rootless: bool,
}

impl Owner {
    /// The token is `PID-NANOSECONDS`.
    pub fn new() -> Self {
        Self {
            token: format!("{}-{}", std::process::id(), since_epoch().as_nanos()),
            rootless: host::is_rootless(),
        }
    }

    /// Where possible, one that a container with a writable cgroup cannot change.
    fn attribute(&self) -> &'static str {
        if self.rootless {
            "user.orka.owner"
        } else {
            "trusted.orka.owner"
        }
    }
}

pub(super) fn since_epoch() -> std::time::Duration {
    std::time::UNIX_EPOCH.elapsed().unwrap_or_default()
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Directory {
    #[serde(flatten)]
    pub hierarchy: Hierarchy,
    pub path: PathBuf,
    /// How many of the path's last components did not exist when it was planned.
    pub missing: usize,
}

impl Directory {
    /// Checks, changing nothing, that the caller could make and use `path`.
    pub fn plan(hierarchy: &Hierarchy, path: PathBuf) -> Result<Self> {
        let mut missing = 0;
        for ancestor in path.ancestors() {
            match file::check_writable(ancestor) {
                Err(error) if error.is_gone() => missing += 1,
                Err(error) => return Err(error),
                Ok(()) => break,
            }
        }
        Ok(Self {
            hierarchy: hierarchy.clone(),
            path,
            missing,
        })
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.path.join(name)
    }

    /// For a container that lives in a systemd scope or its sub-cgroup, the scope's own directory.
    pub fn scope_path(&self) -> &Path {
        let is_scope = self.path.extension().is_some_and(|kind| kind == "scope");
        self.path
            .parent()
            .filter(|_| !is_scope)
            .unwrap_or(&self.path)
    }

    /// v2 lets a process move only if the caller may write `cgroup.procs` of the nearest cgroup
    /// that holds both ends of the move.
    pub fn check_reachable(&self, from: &Membership) -> Result<()> {
        if !self.hierarchy.is_v2() {
            return Ok(());
        }
        let own = from.directory()?;
        let common = self.path.ancestors().find(|path| own.starts_with(path));
        file::check_writable(&common.unwrap_or(&own).join("cgroup.procs"))
    }

    /// Refuses a cgroup that has processes, which would be killed along with the container.
    pub fn check_unused(&self) -> Result<()> {
        if self.listed_pids()?.is_empty() {
            return Ok(());
        }
        let remedy = "it has processes in it: give each container a cgroup of its own";
        Err(Error::refused("use the cgroup", remedy).at(&self.path))
    }

    /// Makes the directory, or takes an existing one, and marks it as `owner`'s.
    pub fn make(&self, owner: &Owner, shared_with_systemd: bool) -> Result<()> {
        let made = self.make_path(&self.path)?;
        if !made && !shared_with_systemd {
            self.check_unused()?;
        }
        let token = owner.token.as_bytes();
        match rustix::fs::setxattr(&self.path, owner.attribute(), token, XattrFlags::empty()) {
            // The sticky bit alone still identifies a directory that was planned as new.
            Err(Errno::OPNOTSUPP | Errno::PERM) if made => Ok(()),
            result => result.map_err(|errno| Error::os("mark the cgroup", &self.path, errno)),
        }
    }

    /// Returns false if `path` existed.
    fn make_path(&self, path: &Path) -> Result<bool> {
        // A parent can vanish again, when the container that it was made for is removed.
        let mut attempts = 0..8;
        loop {
            let made = match rustix::fs::mkdir(path, Mode::from_raw_mode(0o755) | Mode::SVTX) {
                Ok(()) => self.inherit_cpuset(path).map(|()| true),
                Err(Errno::EXIST) => self.inherit_cpuset(path).map(|()| false),
                Err(errno) => Err(Error::os("make the cgroup", path, errno)),
            };
            match (made, self.parent_of(path)) {
                (Err(error), Some(parent)) if error.is_gone() && attempts.next().is_some() => {
                    self.make_path(parent)?;
                }
                (made, _) => return made,
            }
        }
    }

    pub fn parent_of<'a>(&self, path: &'a Path) -> Option<&'a Path> {
        path.parent()
            .filter(|parent| parent.starts_with(&self.hierarchy.mount))
    }

    /// A new v1 cpuset has no CPUs and no memory nodes, and takes no task until it has both.
    fn inherit_cpuset(&self, path: &Path) -> Result<()> {
        if self.hierarchy.has("cpuset") {
            self.inherit(path, "cpuset.cpus")?;
            self.inherit(path, "cpuset.mems")?;
        }
        Ok(())
    }

    /// Goes up as far as needed, since whoever made a parent may not have filled it in yet.
    fn inherit(&self, path: &Path, name: &str) -> Result<String> {
        let value = file::read(&path.join(name))?;
        match self.parent_of(path) {
            Some(parent) if value.is_empty() => {
                let value = self.inherit(parent, name)?;
                file::write(&path.join(name), &value)?;
                Ok(value)
            }
            _ => Ok(value),
        }
    }

    /// Whether the directory exists and its processes are `owner`'s.
    pub fn belongs_to(&self, owner: &Owner) -> Result<bool> {
        let mut token = [0; 96];
        match rustix::fs::getxattr(&self.path, owner.attribute(), &mut token) {
            Ok(length) => Ok(token[..length] == *owner.token.as_bytes()),
            Err(Errno::NODATA | Errno::OPNOTSUPP) => Ok(self.missing > 0 && is_ours(&self.path)?),
            Err(Errno::ACCESS | Errno::RANGE) => Ok(false),
            Err(errno) if is_gone(errno) => Ok(false),
            Err(errno) => Err(Error::os("examine the cgroup", &self.path, errno)),
        }
    }

    /// Removes the directory and all beneath it, unless someone else made it. Returns false while
    /// it has processes.
    pub fn try_remove(&self) -> Result<bool> {
        if !is_ours(&self.path)? {
            return Ok(self.listed_pids()?.is_empty());
        }
        let removed = rustix::fs::rmdir(&self.path).or_else(|_| {
            file::walk(&self.path, |parent, name| {
                rustix::fs::unlinkat(parent, name, AtFlags::REMOVEDIR)
            })
        });
        match removed {
            Err(Errno::BUSY) => Ok(false),
            Err(errno) if !is_gone(errno) => Err(Error::os("remove the cgroup", &self.path, errno)),
            _ => Ok(true),
        }
    }

    /// Removes the parents that were made for this directory, unless others use them by now.
    pub fn remove_parents(&self) {
        for parent in self.path.ancestors().take(self.missing).skip(1) {
            if is_ours(parent).unwrap_or(false) && rustix::fs::rmdir(parent).is_err() {
                return;
            }
        }
    }

    /// The processes in and beneath the directory that the caller's PID namespace can see.
    pub fn pids(&self) -> Result<Vec<Pid>> {
        let mut pids = self.listed_pids()?;
        pids.sort_unstable();
        pids.dedup();
        Ok(pids.into_iter().filter_map(Pid::from_raw).collect())
    }

    /// v2 lists a process of another PID namespace as 0.
    fn listed_pids(&self) -> Result<Vec<i32>> {
        let mut pids = Vec::new();
        file::walk(&self.path, |parent, name| {
            match file::read_at(parent, &name.join("cgroup.procs")) {
                // A threaded cgroup's processes are listed in its domain.
                Err(Errno::OPNOTSUPP) => {}
                list => {
                    let list = list?;
                    let list = String::from_utf8_lossy(&list);
                    pids.extend(list.lines().filter_map(|pid| pid.parse::<i32>().ok()));
                }
            }
            Ok(())
        })
        .map_err(|errno| Error::os("list the processes of the cgroup", &self.path, errno))?;
        Ok(pids)
    }
}

/// Whether this runtime made the directory.
fn is_ours(path: &Path) -> Result<bool> {
    match rustix::fs::stat(path) {
        Ok(status) => Ok(status.st_mode & Mode::SVTX.bits() != 0),
        Err(errno) if is_gone(errno) => Ok(false),
        Err(errno) => Err(Error::os("examine the cgroup", path, errno)),
    }
}
