//! How the kernel schedules and limits the command.

#[derive(Clone, Debug, Default)]
pub struct Tuning {
    pub limits: Vec<ResourceLimit>,
    pub oom_score_adjustment: Option<i32>,
    pub scheduler: Option<Scheduler>,
    /// As ioprio_set(2) takes it: the class and the level in one number.
    pub io_priority: Option<u16>,
    /// The CPUs to run on until the sandbox's cgroup is entered.
    pub first_cpus: Option<Vec<usize>>,
    pub cpus: Option<Vec<usize>>,
    pub memory_policy: Option<MemoryPolicy>,
    /// As personality(2) takes it.
    pub personality: Option<u32>,
    pub umask: Option<u32>,
}

/// `u64::MAX` is no limit.
#[derive(Clone, Copy, Debug)]
pub struct ResourceLimit {
    pub resource: rustix::process::Resource,
    pub soft: u64,
    pub hard: u64,
}

/// The kernel's `struct sched_attr`, without its size. See sched_setattr(2).
#[derive(Clone, Copy, Debug, Default)]
pub struct Scheduler {
    pub policy: u32,
    pub flags: u64,
    pub nice: i32,
    pub priority: u32,
    pub runtime: u64,
    pub deadline: u64,
    pub period: u64,
}

/// See set_mempolicy(2).
#[derive(Clone, Debug)]
pub struct MemoryPolicy {
    /// With its flags.
    pub mode: i32,
    pub nodes: Vec<usize>,
}
