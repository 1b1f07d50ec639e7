//! Waiting for processes and descriptors, through interruptions.

use std::os::fd::AsFd;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::{Errno, Result, retry_on_intr};
use rustix::process::{Pid, WaitOptions, WaitStatus};

/// Waits until `child` has ended, and collects it.
pub fn reap(child: Pid) -> Result<WaitStatus> {
    let ended = retry_on_intr(|| rustix::process::waitpid(Some(child), WaitOptions::empty()))?;
    ended.map(|(_, status)| status).ok_or(Errno::CHILD)
}

/// Which of `sources` have input or, as pidfds, have ended. None has, if `limit` passes first.
pub fn for_any<const N: usize>(
    sources: [impl AsFd; N],
    limit: Option<Duration>,
) -> Result<[bool; N]> {
    let limit = limit.and_then(|limit| Timespec::try_from(limit).ok());
    let mut polled = sources
        .each_ref()
        .map(|source| PollFd::new(source, PollFlags::IN));
    retry_on_intr(|| rustix::event::poll(&mut polled, limit.as_ref()))?;
    Ok(polled.map(|source| !source.revents().is_empty()))
}
