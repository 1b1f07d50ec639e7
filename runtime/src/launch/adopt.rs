//! Supervising a process that another program has made.

use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags};

use super::Child;
use super::channel::Channel;
use super::signals::Blocked;
use crate::failure::{During, Result, Step};
use crate::plan::Plan;

impl Plan {
    /// Takes the process `pid` for this sandbox's first, as when CRIU has restored it. It must be a
    /// child of this process that has not been reaped.
    pub fn adopt(&self, pid: i32) -> Result<Child<'_>> {
        let pid = Pid::from_raw(pid)
            .ok_or(Errno::SRCH)
            .during(Step::Supervise)?;
        let pidfd =
            rustix::process::pidfd_open(pid, PidfdFlags::empty()).during(Step::Supervise)?;
        // With its other end closed, the channel is that of a sandbox whose command runs.
        let (channel, _) = Channel::pair()?;
        let signals = Blocked::new(&self.sandbox.supervision)?;
        Ok(Child::new(self, (pid, pidfd), channel, signals))
    }
}
