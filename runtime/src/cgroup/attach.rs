//! Gets a new process into a cgroup without the kernel's global thread-group lock.
//!
//! Taking that lock waits for an RCU grace period, which lasts milliseconds. Writing a pid
//! takes it, and on most kernels so does any write to `cgroup.procs`. Two ways do not:
//! `CLONE_INTO_CGROUP` on v2, and (since Linux 6.0) a thread that writes 0 to `tasks` on v1.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;
use rustix::process::Pid;

use super::error::{Error, Result};
use super::host::{Host, Version};
use super::{Cgroup, Request, controllers, file, plan};

/// Descriptors through which a child gets into a cgroup. The default one does nothing.
///
/// If [`needs_pid`](Self::needs_pid), the child waits while the launcher calls
/// [`attach`](Self::attach). Otherwise the launcher clones it into
/// [`v2_directory`](Self::v2_directory), and it calls [`attach_self`](Self::attach_self). Either
/// way the child unshares its cgroup namespace only afterwards, and closes the descriptors (by
/// dropping this, or with `close_range`) before it runs anything untrusted.
#[derive(Debug, Default)]
pub struct Attacher {
    v1_tasks: Vec<OwnedFd>,
    v2: Option<V2>,
    paths: Vec<PathBuf>,
    through_systemd: Option<Box<SystemdJob>>,
}

/// What systemd has to do, once there is a pid.
#[derive(Debug)]
struct SystemdJob {
    cgroup: Cgroup,
    /// Set if the scope is yet to be made.
    request: Option<Request>,
}

#[derive(Debug)]
struct V2 {
    directory: OwnedFd,
    procs: OwnedFd,
}

impl Cgroup {
    /// The attacher for one more process of a cgroup that exists.
    pub fn attacher(&self) -> Result<Attacher> {
        if self.scope.is_some() && self.owner.rootless && !self.is_reachable()? {
            return Ok(Attacher::through_systemd(self, None));
        }
        let mut attacher = Attacher::default();
        for directory in &self.directories {
            let procs = directory.file("cgroup.procs");
            if directory.hierarchy.is_v2() {
                attacher.v2 = Some(V2 {
                    directory: file::open(&directory.path, OFlags::DIRECTORY)?,
                    procs: file::open(&procs, OFlags::WRONLY)?,
                });
            } else {
                let tasks = file::open(&directory.file("tasks"), OFlags::WRONLY)?;
                attacher.v1_tasks.push(tasks);
            }
            attacher.paths.push(procs);
        }
        Ok(attacher)
    }

    /// Makes the v2 cgroup `path` below this one, moves `pid` there, and gives it every controller.
    /// Returns it, for [`delegate_to`](Self::delegate_to). The limits stay on this one.
    pub fn move_below(&self, path: &Path, pid: Pid) -> Result<Self> {
        let (Version::V2, Some(own)) = (self.version, self.v2()) else {
            let remedy = "it needs cgroup v2, and a cgroup of the container's own";
            return Err(Error::refused("delegate a sub-cgroup", remedy));
        };
        let mut directory = own.clone();
        directory.path.push(plan::checked_names(path)?);
        directory.make(&self.owner, false)?;
        let below = Self {
            directories: vec![directory.clone()],
            ..self.clone()
        };
        below.attacher()?.attach(pid)?;
        controllers::provide_all(&directory, &own.path)?;
        Ok(below)
    }

    /// Whether it exists on v2 and passes no controller on, so that processes can still be put in it.
    pub fn is_v2_leaf(&self) -> Result<bool> {
        Ok(self.version == Version::V2
            && self.paths().all(file::exists)
            && self.read("cgroup.subtree_control")?.is_empty())
    }

    /// The directory through which all its processes can be frozen.
    pub fn freezer_path(&self) -> Option<&Path> {
        Some(&self.directory("freezer")?.path)
    }

    fn is_reachable(&self) -> Result<bool> {
        let host = Host::detect()?;
        let own = host.memberships.iter().find(|own| own.hierarchy.is_v2());
        Ok((self.v2().zip(own))
            .is_none_or(|(directory, own)| directory.check_reachable(own).is_ok()))
    }
}

impl Attacher {
    pub(super) fn through_systemd(cgroup: &Cgroup, request: Option<Request>) -> Self {
        let cgroup = cgroup.clone();
        Self {
            through_systemd: Some(Box::new(SystemdJob { cgroup, request })),
            ..Self::default()
        }
    }

    /// Whether the only way in is [`attach`](Self::attach), because systemd does the moving.
    pub fn needs_pid(&self) -> bool {
        self.through_systemd.is_some()
    }

    /// The descriptor for `clone3` with `CLONE_INTO_CGROUP`.
    pub fn v2_directory(&self) -> Option<BorrowedFd<'_>> {
        self.v2.as_ref().map(|v2| v2.directory.as_fd())
    }

    /// Moves the calling process, which must have a single thread. `cloned_into` tells whether it
    /// was born in [`v2_directory`](Self::v2_directory). Allocates nothing.
    pub fn attach_self(&self, cloned_into: bool) -> rustix::io::Result<()> {
        // Succeeding here would let the command run without its limits.
        if self.needs_pid() {
            return Err(rustix::io::Errno::INVAL);
        }
        let v2 = self.v2.iter().filter(|_| !cloned_into).map(|v2| &v2.procs);
        v2.chain(&self.v1_tasks)
            .try_for_each(|file| rustix::io::write(file, b"0").map(drop))
    }

    /// Moves a waiting process from outside. This works for every cgroup, but slowly.
    pub fn attach(&self, pid: Pid) -> Result<()> {
        if let Some(SystemdJob { cgroup, request }) = self.through_systemd.as_deref()
            && let Some(scope) = &cgroup.scope
        {
            return match request {
                Some(request) => scope.start(cgroup, request, pid),
                None => cgroup
                    .v2()
                    .map_or(Ok(()), |directory| scope.attach(&directory.path, pid)),
            };
        }
        self.paths
            .iter()
            .try_for_each(|procs| file::move_process(procs, pid))
    }
}
