//! Bringing a sandbox into its control group.

use std::os::fd::BorrowedFd;

use rustix::io::Errno;
use rustix::process::Pid;

use super::Launch;
use super::namespaces::NAMES;
use crate::cgroup::{self, Attacher, Placement, Request};
use crate::failure::{During, Result, Step};
use crate::sandbox::{Cgroup, Kinds};

/// A cgroup that is removed, with whatever is left in it, when this is dropped.
#[derive(Debug)]
pub(super) struct Temporary(cgroup::Cgroup);

impl Temporary {
    pub(super) fn memory_use(&self) -> Option<cgroup::MemoryUse> {
        self.0.memory_use()
    }
}

impl Drop for Temporary {
    fn drop(&mut self) {
        // What stays is swept away by a later launch.
        let _ = self.0.remove();
    }
}

pub(super) fn prepare(wanted: &Cgroup) -> Result<(Option<Attacher>, Option<Temporary>)> {
    let attacher = match wanted {
        Cgroup::Callers => return Ok((None, None)),
        Cgroup::Temporary(limits) => {
            let request = Request {
                placement: Placement::Automatic,
                limits: limits.clone(),
            };
            let temporary = Temporary(cgroup::Cgroup::plan(&request)?);
            return Ok((Some(temporary.0.create(&request)?), Some(temporary)));
        }
        Cgroup::Planned(cgroup, request) => cgroup.create(request)?,
        Cgroup::Beside(cgroup, pid) => cgroup.attacher_beside(
            Pid::from_raw(*pid)
                .ok_or(Errno::SRCH)
                .during(Step::Cgroup)?,
        )?,
        Cgroup::Below(cgroup, path) => cgroup.attacher_below(path)?,
    };
    Ok((Some(attacher), None))
}

impl Launch<'_> {
    /// The cgroup to clone into.
    pub(super) fn cgroup_to_clone_into(&self) -> Option<BorrowedFd<'_>> {
        self.attacher?.v2_directory()
    }

    /// Does nothing where the launcher has to do the moving.
    pub(super) fn enter_cgroup(&self, cloned_into: bool) -> Result<()> {
        let attacher = self.attacher.filter(|attacher| !attacher.needs_pid());
        attacher
            .map_or(Ok(()), |attacher| attacher.attach_self(cloned_into))
            .during(Step::Cgroup)
    }

    /// The namespaces that cannot be made by the clone. A cgroup namespace has its root where its
    /// maker is, and clone(2) has no flag for time.
    pub(super) fn late_namespaces(&self) -> Kinds {
        let mut late = crate::sandbox::TIME;
        late.set(Kinds::CLONE_NEWCGROUP, self.attacher.is_some());
        self.plan.sandbox.namespaces.create & late
    }

    /// Only `CLONE_NEW*` flags. [`Kinds`] can hold others, which would share memory or descriptors.
    pub(super) fn clone_flags(&self) -> i32 {
        let namespaces = NAMES
            .iter()
            .fold(Kinds::empty(), |all, &(kind, _)| all | kind);
        let mut later = self.late_namespaces();
        later.set(
            Kinds::CLONE_NEWNET,
            super::network::is_made_by_launcher(&self.plan.sandbox),
        );
        (self.plan.sandbox.namespaces.create & namespaces).bits() & !later.bits()
    }
}
