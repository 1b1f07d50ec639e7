//! How the kernel schedules and limits the command.

/// Resource limits and scheduling. `None` keeps what the launcher has.
#[derive(Clone, Debug, Default)]
pub struct Tuning {
    /// See setrlimit(2).
    pub limits: Vec<ResourceLimit>,
    /// The value for `/proc/PID/oom_score_adj`.
    pub oom_score_adjustment: Option<i32>,
    /// The scheduling policy.
    pub scheduler: Option<Scheduler>,
    /// As ioprio_set(2) takes it: the class and the level in one number.
    pub io_priority: Option<u16>,
    /// The CPUs to run on until the sandbox's cgroup is entered.
    pub first_cpus: Option<Vec<usize>>,
    /// The CPUs that the command may run on.
    pub cpus: Option<Vec<usize>>,
    /// Without `cpus`: let it use all that its cgroup has, whatever the launcher is pinned to.
    pub resets_cpus: bool,
    /// Which NUMA nodes its memory comes from.
    pub memory_policy: Option<MemoryPolicy>,
    /// As personality(2) takes it.
    pub personality: Option<u32>,
    /// See umask(2).
    pub umask: Option<u32>,
}

/// `u64::MAX` is no limit.
#[derive(Clone, Copy, Debug)]
pub struct ResourceLimit {
    /// What is limited.
    pub resource: rustix::process::Resource,
    /// The limit in force.
    pub soft: u64,
    /// How far the command may raise it.
    pub hard: u64,
}

/// The kernel's `struct sched_attr`, without its size. See sched_setattr(2).
#[derive(Clone, Copy, Debug, Default)]
pub struct Scheduler {
    /// A `SCHED_*` value.
    pub policy: u32,
    /// `SCHED_FLAG_*` bits.
    pub flags: u64,
    /// The nice value, for the ordinary policies.
    pub nice: i32,
    /// The static priority, for the real-time policies.
    pub priority: u32,
    /// For `SCHED_DEADLINE`: the nanoseconds to run in each period.
    pub runtime: u64,
    /// For `SCHED_DEADLINE`: how many nanoseconds into a period that must be done.
    pub deadline: u64,
    /// For `SCHED_DEADLINE`: the period in nanoseconds.
    pub period: u64,
}

/// See set_mempolicy(2).
#[derive(Clone, Debug)]
pub struct MemoryPolicy {
    /// With its flags.
    pub mode: i32,
    /// The NUMA nodes, by number.
    pub nodes: Vec<usize>,
}
