//! Bringing a sandbox into its control group.

use std::os::fd::BorrowedFd;

use rustix::io::Errno;
use rustix::process::Pid;

use super::Launch;
use crate::cgroup::{self, Entrance, Placement, Request};
use crate::failure::{During, Result, Step};
use crate::sandbox::{Cgroup, Kinds};

/// A cgroup that is removed, with whatever is left in it, when this is dropped.
#[derive(Debug)]
pub(super) struct Temporary(cgroup::Cgroup);

impl Drop for Temporary {
    fn drop(&mut self) {
        // What stays is swept away by a later launch.
        let _ = self.0.remove();
    }
}

pub(super) fn prepare(wanted: &Cgroup) -> Result<(Option<Entrance>, Option<Temporary>)> {
    let entrance = match wanted {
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
        Cgroup::Beside(cgroup, pid) => cgroup.entrance_beside(
            Pid::from_raw(*pid)
                .ok_or(Errno::SRCH)
                .during(Step::Cgroup)?,
        )?,
        Cgroup::Below(cgroup, path) => cgroup.entrance_below(path)?,
    };
    Ok((Some(entrance), None))
}

impl Launch<'_> {
    /// The cgroup to clone into.
    pub(super) fn birthplace(&self) -> Option<BorrowedFd<'_>> {
        self.entrance?.v2_directory()
    }

    /// Does nothing where the launcher has to do the moving.
    pub(super) fn enter_cgroup(&self, born_inside: bool) -> Result<()> {
        let entrance = self.entrance.filter(|entrance| !entrance.needs_pid());
        entrance
            .map_or(Ok(()), |entrance| entrance.enter(born_inside))
            .during(Step::Cgroup)
    }

    /// The namespaces that cannot be made by the clone. A cgroup namespace has its root where its
    /// maker is, and clone(2) has no flag for time.
    pub(super) fn late_namespaces(&self) -> Kinds {
        let mut late = crate::sandbox::TIME;
        late.set(Kinds::CLONE_NEWCGROUP, self.entrance.is_some());
        self.plan.sandbox.namespaces.create & late
    }

    pub(super) fn clone_flags(&self) -> i32 {
        self.plan.sandbox.namespaces.create.bits() & !self.late_namespaces().bits()
    }
}
