//! Settings of the calling process.

use rustix::io::Result;

use super::check;

pub(crate) fn set_scheduler(mut attributes: libc::sched_attr) -> Result<()> {
    attributes.size = size_of_val(&attributes) as u32;
    // SAFETY: the structure states its own size, and one of that size the kernel only reads.
    check(unsafe { libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0) }).map(drop)
}

/// How soon a thread should run when it wakes. Its share of the processor stays the same.
#[derive(Clone, Copy, Debug)]
pub enum Urgency {
    /// It asks for the shortest time slice, which from Linux 6.12 lets it preempt other threads.
    High,
    /// It never preempts another thread.
    Low,
}

/// Sets that for the calling thread.
pub fn set_urgency(urgency: Urgency) -> Result<()> {
    let (policy, slice_in_nanoseconds) = match urgency {
        Urgency::High => (libc::SCHED_OTHER, 100_000),
        Urgency::Low => (libc::SCHED_BATCH, 0),
    };
    set_scheduler(libc::sched_attr {
        size: 0,
        sched_policy: policy as u32,
        sched_flags: 0,
        sched_nice: rustix::process::getpriority_process(None)?,
        sched_priority: 0,
        sched_runtime: slice_in_nanoseconds,
        sched_deadline: 0,
        sched_period: 0,
    })
}

/// Lets the calling thread run on every CPU. The kernel narrows that to its cpuset.
pub(crate) fn allow_all_cpus() -> Result<()> {
    // The largest `NR_CPUS` of any architecture is 8,192, and a `cpu_set_t` has only 1,024 bits.
    static ALL: [u8; 1024] = [u8::MAX; _];
    // SAFETY: the kernel only reads the mask, and no more of it than the length that it is given.
    check(unsafe { libc::syscall(libc::SYS_sched_setaffinity, 0, ALL.len(), ALL.as_ptr()) })
        .map(drop)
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

pub(crate) fn set_memory_policy(mode: i32, nodes: &[usize]) -> Result<()> {
    let mut mask = vec![0u64; nodes.iter().max().map_or(0, |last| last / 64 + 1)];
    for node in nodes {
        mask[node / 64] |= 1 << (node % 64);
    }
    // The kernel reads one bit less than it is told.
    let bits = mask.len() * 64 + 1;
    // SAFETY: the mask has as many bits as the kernel reads.
    check(unsafe { libc::syscall(libc::SYS_set_mempolicy, mode, mask.as_ptr(), bits) }).map(drop)
}

/// The keyring has no name, by which another process could join it.
pub(crate) fn join_new_keyring() -> Result<()> {
    // SAFETY: a null name is allowed, and nothing else is read.
    check(unsafe { libc::syscall(libc::SYS_keyctl, libc::KEYCTL_JOIN_SESSION_KEYRING, 0usize) })
        .map(drop)
}
