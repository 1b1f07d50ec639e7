//! Resource limits, scheduling, and the other numbers that the kernel keeps for a process.

use oci_spec::runtime::{
    IOPriorityClass, LinuxIOPriority, LinuxPersonalityDomain, LinuxSchedulerPolicy,
    MemoryPolicyFlagType, MemoryPolicyModeType, PosixRlimit, PosixRlimitType,
};
use orka_runtime::cgroup::listed_units;
use orka_runtime::sandbox::{MemoryPolicy, ResourceLimit, Scheduler, Tuning};
use rustix::process::Resource;

use crate::config::{self, Linux, Process, given, items};
use crate::error::{Error, Result};

/// The scheduler flags, in the order of their bits. The two utilisation clamps are left out,
/// because the configuration has no field for their values.
const SCHEDULER_FLAGS: [&str; 5] = [
    "SCHED_FLAG_RESET_ON_FORK",
    "SCHED_FLAG_RECLAIM",
    "SCHED_FLAG_DL_OVERRUN",
    "SCHED_FLAG_KEEP_POLICY",
    "SCHED_FLAG_KEEP_PARAMS",
];

/// The most CPUs and memory nodes that a list can name.
const MOST_UNITS: usize = 1024;

pub(super) fn lower(process: &Process) -> Result<Tuning> {
    if process
        .oom_score_adj
        .is_some_and(|adjustment| !(-1000..=1000).contains(&adjustment))
    {
        return Err(Error::field(
            "process.oomScoreAdj",
            "give a number from -1000 to 1000",
        ));
    }
    Ok(Tuning {
        limits: limits(items(&process.rlimits))?,
        oom_score_adjustment: process.oom_score_adj,
        scheduler: process.scheduler.as_ref().map(scheduler).transpose()?,
        io_priority: process.io_priority.as_ref().map(io_priority).transpose()?,
        umask: Some(process.user.umask().unwrap_or(0o022)),
        resets_cpus: true,
        ..Tuning::default()
    })
}

fn limits(wanted: &[PosixRlimit]) -> Result<Vec<ResourceLimit>> {
    let mut limits: Vec<ResourceLimit> = Vec::new();
    for (index, limit) in wanted.iter().enumerate() {
        let (field, resource) = (
            format_args!("process.rlimits[{index}]"),
            resource(limit.typ()),
        );
        if limits.iter().any(|earlier| earlier.resource == resource) {
            return Err(Error::field(
                field,
                format_args!("{} is listed twice", limit.typ()),
            ));
        }
        if limit.soft() > limit.hard() {
            return Err(Error::field(field, "the soft limit is above the hard one"));
        }
        limits.push(ResourceLimit {
            resource,
            soft: limit.soft(),
            hard: limit.hard(),
        });
    }
    Ok(limits)
}

fn resource(kind: PosixRlimitType) -> Resource {
    match kind {
        PosixRlimitType::RlimitCpu => Resource::Cpu,
        PosixRlimitType::RlimitFsize => Resource::Fsize,
        PosixRlimitType::RlimitData => Resource::Data,
        PosixRlimitType::RlimitStack => Resource::Stack,
        PosixRlimitType::RlimitCore => Resource::Core,
        PosixRlimitType::RlimitRss => Resource::Rss,
        PosixRlimitType::RlimitNproc => Resource::Nproc,
        PosixRlimitType::RlimitNofile => Resource::Nofile,
        PosixRlimitType::RlimitMemlock => Resource::Memlock,
        PosixRlimitType::RlimitAs => Resource::As,
        PosixRlimitType::RlimitLocks => Resource::Locks,
        PosixRlimitType::RlimitSigpending => Resource::Sigpending,
        PosixRlimitType::RlimitMsgqueue => Resource::Msgqueue,
        PosixRlimitType::RlimitNice => Resource::Nice,
        PosixRlimitType::RlimitRtprio => Resource::Rtprio,
        PosixRlimitType::RlimitRttime => Resource::Rttime,
    }
}

fn scheduler(wanted: &config::Scheduler) -> Result<Scheduler> {
    let policy = match wanted.policy {
        LinuxSchedulerPolicy::SchedOther => libc::SCHED_OTHER,
        LinuxSchedulerPolicy::SchedFifo => libc::SCHED_FIFO,
        LinuxSchedulerPolicy::SchedRr => libc::SCHED_RR,
        LinuxSchedulerPolicy::SchedBatch => libc::SCHED_BATCH,
        LinuxSchedulerPolicy::SchedIdle => libc::SCHED_IDLE,
        LinuxSchedulerPolicy::SchedDeadline => libc::SCHED_DEADLINE,
        LinuxSchedulerPolicy::SchedIso => {
            return Err(Error::field(
                "process.scheduler.policy",
                "Linux has no SCHED_ISO",
            ));
        }
    };
    let nice = wanted.nice.unwrap_or(0);
    // The kernel would silently clamp a value that is out of range.
    if !(-20..=19).contains(&nice) {
        return Err(Error::field(
            "process.scheduler.nice",
            "give a number from -20 to 19",
        ));
    }
    let flags = items(&wanted.flags).iter().try_fold(0, |flags, name| {
        let bit = SCHEDULER_FLAGS.iter().position(|known| known == name);
        bit.map(|bit| flags | 1 << bit).ok_or_else(|| {
            Error::field(
                "process.scheduler.flags",
                format_args!("{name:?} is not supported"),
            )
        })
    })?;
    Ok(Scheduler {
        policy: policy as u32,
        flags,
        nice,
        priority: wanted.priority.unwrap_or(0),
        runtime: wanted.runtime.unwrap_or(0),
        deadline: wanted.deadline.unwrap_or(0),
        period: wanted.period.unwrap_or(0),
    })
}

fn io_priority(wanted: &LinuxIOPriority) -> Result<u16> {
    let class = match wanted.class() {
        IOPriorityClass::IoprioClassRt => 1,
        IOPriorityClass::IoprioClassBe => 2,
        IOPriorityClass::IoprioClassIdle => 3,
    };
    match wanted.priority() {
        level @ 0..=7 => Ok(class << 13 | level as u16),
        _ => Err(Error::field(
            "process.ioPriority.priority",
            "give a number from 0 to 7",
        )),
    }
}

pub(super) fn personality(linux: &Linux<'_>) -> Result<Option<u32>> {
    let Some(personality) = &linux.personality else {
        return Ok(None);
    };
    if !items(personality.flags()).is_empty() {
        return Err(Error::field(
            "linux.personality.flags",
            "the specification defines none",
        ));
    }
    Ok(Some(match personality.domain() {
        LinuxPersonalityDomain::PerLinux => 0,
        LinuxPersonalityDomain::PerLinux32 => 8,
    }))
}

pub(super) fn memory_policy(linux: &Linux<'_>) -> Result<Option<MemoryPolicy>> {
    let Some(policy) = &linux.memory_policy else {
        return Ok(None);
    };
    let mode = match policy.mode() {
        MemoryPolicyModeType::MpolDefault => 0,
        MemoryPolicyModeType::MpolPreferred => 1,
        MemoryPolicyModeType::MpolBind => 2,
        MemoryPolicyModeType::MpolInterleave => 3,
        MemoryPolicyModeType::MpolLocal => 4,
        MemoryPolicyModeType::MpolPreferredMany => 5,
        MemoryPolicyModeType::MpolWeightedInterleave => 6,
    };
    let flags = items(policy.flags()).iter().map(|flag| match flag {
        MemoryPolicyFlagType::MpolFNumaBalancing => 1 << 13,
        MemoryPolicyFlagType::MpolFRelativeNodes => 1 << 14,
        MemoryPolicyFlagType::MpolFStaticNodes => 1 << 15,
    });
    Ok(Some(MemoryPolicy {
        mode: flags.fold(mode, |mode, flag| mode | flag),
        nodes: units("linux.memoryPolicy.nodes", policy.nodes())?.unwrap_or_default(),
    }))
}

/// The numbers in a list such as `0-3,7`, in ascending order.
pub(crate) fn units(field: &str, list: &Option<String>) -> Result<Option<Vec<usize>>> {
    let problem = || Error::field(field, "give numbers below 1024 in a list such as 0-3,7");
    given(list)
        .map(|list| listed_units(list, MOST_UNITS).ok_or_else(problem))
        .transpose()
}
