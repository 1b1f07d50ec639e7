//! A Task's `resources`, as the limits of a job on this machine.

use orka_policy::Limits;

use crate::Error;
use crate::runner::request::Settings;
use crate::task::Task;

pub(super) const WITHOUT_LIMITS: &str = "to run without the Task's resources, add --no-limits";

/// Refuses the limits that only a cluster knows. A request asks nothing of this machine.
pub(super) fn refuse_others(settings: &Settings, task: &Task) -> Result<(), Error> {
    match task.limits.others.keys().next() {
        Some(name) if !settings.ignores_resources => Err(Error::Refused(format!(
            "a limit on {} is not supported on this machine, only on Kubernetes; {WITHOUT_LIMITS}",
            orka_host::Printable(name)
        ))),
        _ => Ok(()),
    }
}

/// The lower of the Task's own and those of whoever runs it.
pub(super) fn of(settings: &Settings, task: &Task) -> Limits {
    let highest = settings.policy.limits;
    if settings.ignores_resources {
        return highest;
    }
    // The kernel's shortest quota is a hundredth of its period.
    let cpus = task
        .limits
        .millicpus
        .map(|count| count.max(10) as f64 / 1000.0);
    Limits {
        memory: task.limits.memory.into_iter().chain(highest.memory).min(),
        cpus: cpus.into_iter().chain(highest.cpus).reduce(f64::min),
        ..highest
    }
}
