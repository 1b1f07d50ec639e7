//! A Task's `resources`, as the limits of a job on this machine.

use orka_policy::Limits;

use crate::runner::request::{Request, Settings};
use crate::task::Task;
use crate::{Engine, Error};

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

/// The other engines know of such a kill, and say so. A container engine gives only the status.
pub(in crate::runner) fn name_kill_for_memory(request: Request<'_>, was_killed: bool) {
    let Request { settings, task, .. } = request;
    let is_silent = was_killed && matches!(settings.engine, Engine::Container(_));
    if let Some(bytes) = of(settings, task).memory.filter(|_| is_silent) {
        request.notify(&format!(
            "{}: it was killed, most likely for reaching its memory limit of {} MiB; raise that",
            task.name,
            bytes >> 20
        ));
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
