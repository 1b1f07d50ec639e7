//! What the launcher can tell of a sandbox that has ended, besides its status.

use std::os::fd::AsFd;
use std::time::Duration;

use orka_host::Outcome;

use super::Child;
use crate::cgroup::OomCounter;
use crate::failure::Result;
use crate::{rootfs, sys};

/// A sandbox that ends sooner has hardly filled the memory, and is spared the reading of a counter.
pub(super) const COUNT_KILLS_AFTER: Duration = Duration::from_millis(20);

/// What [`Child::wait_and_observe`] has seen.
#[derive(Clone, Debug, Default)]
pub struct Observed {
    /// `None` if the kernel has killed nothing for lack of memory, as far as we can tell.
    pub oom_kills: Option<OomKills>,
    /// `None` if the kernel has no figure.
    pub peak_memory: Option<PeakMemory>,
    /// The indices of the operations with [`reports_opening`](crate::sandbox::Operation::reports_opening)
    /// whose files were opened, in the order of their first opening.
    pub opened: Vec<usize>,
}

/// How many processes the kernel has killed for lack of memory during the run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OomKills {
    /// In the sandbox's own cgroup.
    InSandbox(u64),
    /// In the launcher's cgroup, or on the whole machine, so they may have been other programs'.
    Nearby(u64),
}

/// The most memory that was in use at once, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PeakMemory {
    /// All that was charged to the sandbox's own cgroup, which includes the page cache.
    Cgroup(u64),
    /// The largest resident set of any one process that was waited for.
    LargestProcess(u64),
}

/// What has to be noted while the sandbox still exists.
#[derive(Debug, Default)]
pub(super) struct Readings {
    pub(super) kills_nearby: Option<OomCounter>,
    pub(super) largest_process: Option<u64>,
}

impl Child<'_> {
    /// As [`Child::wait`], and also says what became of the sandbox's memory and watched files.
    pub fn wait_and_observe(mut self) -> Result<(Outcome, Observed)> {
        let mut readings = Readings::default();
        let outcome = self.supervise(Some(&mut readings))?;
        let own = self.cgroup.as_ref().and_then(|cgroup| cgroup.memory_use());
        let oom_kills = match own {
            Some(own) => (own.oom_kills > 0).then_some(OomKills::InSandbox(own.oom_kills)),
            // A command that has succeeded was not hurt by a kill that may have been another's.
            None if outcome == Outcome::Exited(0) => None,
            None => (readings.kills_nearby)
                .and_then(|counter| counter.increase())
                .map(OomKills::Nearby),
        };
        // The processes that a timeout kills are never waited for, so the figure would lack them.
        let largest_process = (readings.largest_process)
            .filter(|_| outcome != Outcome::TimedOut)
            .map(PeakMemory::LargestProcess);
        let in_cgroup = own.and_then(|own| own.peak).map(PeakMemory::Cgroup);
        let observed = Observed {
            oom_kills,
            peak_memory: in_cgroup.or(largest_process),
            opened: (self.open_events.as_ref())
                .map(|events| rootfs::opened::read(events, &self.plan.sandbox.filesystem))
                .unwrap_or_default(),
        };
        Ok((outcome, observed))
    }

    /// Call this when the first process has ended, and before it is reaped.
    pub(super) fn largest_process(&self) -> Option<u64> {
        sys::largest_resident_set(self.pidfd.as_fd()).ok()
    }
}
