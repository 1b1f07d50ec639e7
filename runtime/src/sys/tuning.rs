//! Settings of the calling process.

use rustix::io::Result;

use super::check;
use crate::sandbox::{MemoryPolicy, Scheduler};

pub(crate) fn set_scheduler(scheduler: &Scheduler) -> Result<()> {
    let attributes = libc::sched_attr {
        size: size_of::<libc::sched_attr>() as u32,
        sched_policy: scheduler.policy,
        sched_flags: scheduler.flags,
        sched_nice: scheduler.nice,
        sched_priority: scheduler.priority,
        sched_runtime: scheduler.runtime,
        sched_deadline: scheduler.deadline,
        sched_period: scheduler.period,
    };
    // SAFETY: the structure states its own size, and one of that size the kernel only reads.
    check(unsafe { libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0) }).map(drop)
}

pub(crate) fn set_io_priority(priority: u16) -> Result<()> {
    const OF_PROCESS: i32 = 1;
    // SAFETY: takes integers only.
    check(unsafe { libc::syscall(libc::SYS_ioprio_set, OF_PROCESS, 0, i32::from(priority)) })
        .map(drop)
}

pub(crate) fn set_personality(personality: u32) -> Result<()> {
    // SAFETY: takes an integer, and changes how later programs are loaded, not this one.
    check(unsafe { libc::personality(personality.into()) }).map(drop)
}

pub(crate) fn set_memory_policy(policy: &MemoryPolicy) -> Result<()> {
    let mut mask = vec![0u64; policy.nodes.iter().max().map_or(0, |last| last / 64 + 1)];
    for node in &policy.nodes {
        mask[node / 64] |= 1 << (node % 64);
    }
    // The kernel reads one bit less than it is told.
    let bits = mask.len() * 64 + 1;
    // SAFETY: the mask has as many bits as the kernel reads.
    check(unsafe { libc::syscall(libc::SYS_set_mempolicy, policy.mode, mask.as_ptr(), bits) })
        .map(drop)
}

/// The keyring has no name, by which another process could join it.
pub(crate) fn join_new_keyring() -> Result<()> {
    // SAFETY: a null name is allowed, and nothing else is read.
    check(unsafe { libc::syscall(libc::SYS_keyctl, libc::KEYCTL_JOIN_SESSION_KEYRING, 0usize) })
        .map(drop)
}
