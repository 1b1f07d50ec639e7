//! Applies [`Tuning`], each part at the last moment at which it can be.

use rustix::fs::Mode;
use rustix::io::Errno;
use rustix::process::{Rlimit, getrlimit, setrlimit};
use rustix::thread::CpuSet;

use super::procfs::Procfs;
use crate::failure::{During, Result, Step};
use crate::sandbox::{ResourceLimit, Tuning};
use crate::sys;

/// Whether [`apply_outside`] has anything to do.
pub(super) fn needs_host(tuning: &Tuning) -> bool {
    tuning.oom_score_adjustment.is_some()
        || tuning.limits.iter().any(|limit| raised(limit).is_some())
}

/// Applies the settings that need privileges which no process in a user namespace has.
pub(super) fn apply_outside(tuning: &Tuning) -> Result<()> {
    if let Some(adjustment) = tuning.oom_score_adjustment {
        Procfs::open()?
            .write("self/oom_score_adj", adjustment.to_string())
            .during_on(Step::Tune, "OOM score adjustment")?;
    }
    for limit in &tuning.limits {
        raised(limit).map_or(Ok(()), |raised| set_limit(limit, raised))?;
    }
    Ok(())
}

/// The present limit with room for `limit`, if it has none.
fn raised(limit: &ResourceLimit) -> Option<Rlimit> {
    let present = getrlimit(limit.resource);
    (present.maximum? < limit.hard).then_some(Rlimit {
        maximum: Some(limit.hard),
        ..present
    })
}

/// Applies the settings that need the capabilities which set-up is about to drop.
pub(super) fn apply_inside(tuning: &Tuning) -> Result<()> {
    if tuning.resets_cpus {
        // If an outer sandbox forbids this, the command merely keeps the launcher's CPUs.
        let _ = sys::allow_all_cpus();
    }
    if let Some(scheduler) = &tuning.scheduler {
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
        sys::set_scheduler(attributes).during_on(Step::Tune, "scheduler")?;
    }
    if let Some(priority) = tuning.io_priority {
        sys::set_io_priority(priority).during_on(Step::Tune, "I/O priority")?;
    }
    set_cpus(tuning.cpus.as_deref())?;
    if let Some(policy) = &tuning.memory_policy {
        sys::set_memory_policy(policy.mode, &policy.nodes)
            .during_on(Step::Tune, "memory policy")?;
    }
    if let Some(personality) = tuning.personality {
        sys::set_personality(personality).during_on(Step::Tune, "personality")?;
    }
    if let Some(umask) = tuning.umask {
        rustix::process::umask(Mode::from_raw_mode(umask));
    }
    Ok(())
}

pub(super) fn set_cpus(cpus: Option<&[usize]>) -> Result<()> {
    let set = |cpus: &[usize]| {
        let mut set = CpuSet::new();
        for &cpu in cpus {
            if cpu >= CpuSet::MAX_CPU {
                return Err(Errno::INVAL);
            }
            set.set(cpu);
        }
        rustix::thread::sched_setaffinity(None, &set)
    };
    cpus.map_or(Ok(()), set)
        .during_on(Step::Tune, "CPU affinity")
}

/// Comes last, since set-up might not fit within the limits.
pub(super) fn apply_limits(tuning: &Tuning) -> Result<()> {
    tuning.limits.iter().try_for_each(|limit| {
        set_limit(
            limit,
            Rlimit {
                current: Some(limit.soft),
                maximum: Some(limit.hard),
            },
        )
    })
}

fn set_limit(limit: &ResourceLimit, value: Rlimit) -> Result<()> {
    setrlimit(limit.resource, value).or_else(|errno| {
        let name = format!("{:?}", limit.resource).to_uppercase();
        Err(errno).during_on(Step::Tune, format!("RLIMIT_{name}"))
    })
}
