//! A job's limits as a cgroup.

use orka_policy::Limits;
use orka_runtime::cgroup;
use orka_runtime::sandbox::Cgroup;

/// The kernel's default, in microseconds.
const CPU_PERIOD: u64 = 100_000;

pub(super) fn cgroup(limits: &Limits) -> Cgroup {
    if *limits == Limits::default() {
        return Cgroup::Callers;
    }
    let mut wanted = cgroup::Limits::default();
    let bytes = limits
        .memory
        .map(|bytes| i64::try_from(bytes).unwrap_or(i64::MAX));
    // Without the second, the command would go on in swap.
    (wanted.memory.limit, wanted.memory.swap) = (bytes, bytes);
    if let Some(cpus) = limits.cpus {
        wanted.cpu.quota = Some((cpus * CPU_PERIOD as f64).round().max(1.0) as i64);
        wanted.cpu.period = Some(CPU_PERIOD);
    }
    // One more for the sandbox's init.
    wanted.pids = limits.pids.map(|count| i64::from(count) + 1);
    Cgroup::Temporary(wanted)
}
