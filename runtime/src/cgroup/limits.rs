//! Resource limits as plain data, in the terms and units of the OCI runtime specification.
//!
//! `None` leaves a value as it is. So does 0 for sizes, weights, quotas, periods and the number
//! of processes, since Docker sends it for "unset". -1 lifts a limit.

use std::collections::BTreeMap;

/// Everything in `linux.resources`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Limits {
    /// Limits of the memory controller.
    pub memory: Memory,
    /// Limits of the cpu and cpuset controllers.
    pub cpu: Cpu,
    /// The most processes and threads.
    pub pids: Option<i64>,
    /// Limits of the blkio (v1) or io (v2) controller.
    pub block_io: BlockIo,
    /// Bytes by page size, which is spelled as the kernel does: `2MB`, `1GB`.
    pub hugepages: Vec<(String, u64)>,
    /// Settings of v1's net_cls and net_prio controllers.
    pub network: Network,
    /// By device name.
    pub rdma: BTreeMap<String, Rdma>,
    /// cgroup v2 files and their content, written last.
    pub unified: BTreeMap<String, String>,
    /// Applied in order. Unless the list is empty, rules follow it that allow `mknod` and the
    /// devices that every container has (null, zero, full, random, urandom, tty, ptmx, pts).
    pub devices: Vec<DeviceRule>,
}

/// Sizes are in bytes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Memory {
    /// The hard limit.
    pub limit: Option<i64>,
    /// The amount that is spared when the machine is short of memory.
    pub reservation: Option<i64>,
    /// Memory and swap together.
    pub swap: Option<i64>,
    /// The limit on kernel memory.
    pub kernel: Option<i64>,
    /// The limit on TCP buffers.
    pub kernel_tcp: Option<i64>,
    /// How readily the kernel swaps, from 0 to 100.
    pub swappiness: Option<u64>,
    /// Make processes wait at the limit, where they would be killed.
    pub disable_oom_killer: Option<bool>,
    /// Count the usage of sub-cgroups too.
    pub use_hierarchy: Option<bool>,
    /// Refuse an update to a limit below the current usage.
    pub check_before_update: bool,
}

/// Times are in microseconds.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Cpu {
    /// The weight against sibling cgroups, on v1's scale, where 1024 is the default.
    pub shares: Option<u64>,
    /// The time that may be used in each period.
    pub quota: Option<i64>,
    /// How much unused quota may be carried into a later period.
    pub burst: Option<u64>,
    /// The length of the period that `quota` applies to.
    pub period: Option<u64>,
    /// The time that real-time tasks may use in each real-time period.
    pub realtime_runtime: Option<i64>,
    /// The length of that period.
    pub realtime_period: Option<u64>,
    /// With 1, the cgroup is scheduled as `SCHED_IDLE` tasks are.
    pub idle: Option<i64>,
    /// A list such as `0-3,7`.
    pub cpus: Option<String>,
    /// Memory nodes, in the same form.
    pub mems: Option<String>,
}

/// The largest `NR_CPUS` of any architecture.
pub(super) const MOST_CPUS: usize = 8192;

/// The CPUs or memory nodes in a list such as `0-3,7`, in ascending order. All must be below `end`.
pub fn listed_units(list: &str, end: usize) -> Option<Vec<usize>> {
    let mut is_named = vec![false; end];
    for range in list.split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let (first, last): (usize, usize) = (first.trim().parse().ok()?, last.trim().parse().ok()?);
        let named = is_named.get_mut(first..=last);
        named.filter(|named| !named.is_empty())?.fill(true);
    }
    Some((0..end).filter(|&unit| is_named[unit]).collect())
}

/// Weights and rate limits for block devices.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct BlockIo {
    /// The weight against sibling cgroups, from 10 to 1000.
    pub weight: Option<u16>,
    /// The weight of the cgroup's own tasks against its sub-cgroups.
    pub leaf_weight: Option<u16>,
    /// Weights that replace those two for single devices.
    pub device_weights: Vec<DeviceWeight>,
    /// Limits on bytes read.
    pub read_bps: Vec<Throttle>,
    /// Limits on bytes written.
    pub write_bps: Vec<Throttle>,
    /// Limits on read operations.
    pub read_iops: Vec<Throttle>,
    /// Limits on write operations.
    pub write_iops: Vec<Throttle>,
}

/// The weights for one block device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DeviceWeight {
    /// The device's major number.
    pub major: u32,
    /// The device's minor number.
    pub minor: u32,
    /// Replaces [`BlockIo::weight`].
    pub weight: Option<u16>,
    /// Replaces [`BlockIo::leaf_weight`].
    pub leaf_weight: Option<u16>,
}

/// A rate limit for one block device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Throttle {
    /// The device's major number.
    pub major: u32,
    /// The device's minor number.
    pub minor: u32,
    /// Per second. 0 lifts the limit.
    pub rate: u64,
}

/// How the cgroup's packets are marked.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Network {
    /// The class that traffic control and firewall rules can match.
    pub class_id: Option<u32>,
    /// By interface name.
    pub priorities: Vec<(String, u32)>,
}

/// Limits for one RDMA device.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Rdma {
    /// The most handles of the host channel adapter.
    pub hca_handles: Option<u32>,
    /// The most objects of the host channel adapter.
    pub hca_objects: Option<u32>,
}

/// One line of a device allow-list. `None` matches everything.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeviceRule {
    /// Whether the rule allows or denies.
    pub allow: bool,
    /// The kind of device.
    pub kind: Option<DeviceKind>,
    /// The major number.
    pub major: Option<u32>,
    /// The minor number.
    pub minor: Option<u32>,
    /// Any of `r`, `w` and `m`. It may be empty only in a rule that matches every device.
    pub access: String,
}

impl DeviceRule {
    /// The rule for all access to all devices, which overrides every rule before it.
    pub fn for_all(allow: bool) -> Self {
        Self {
            allow,
            kind: None,
            major: None,
            minor: None,
            access: "rwm".into(),
        }
    }
}

/// The two kinds of device node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeviceKind {
    /// A block device.
    Block,
    /// A character device.
    Char,
}
