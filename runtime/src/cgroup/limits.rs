//! Resource limits as plain data, in the terms and units of the OCI runtime specification.
//!
//! `None` leaves a value as it is. So does 0 for sizes, weights, quotas, periods and the number
//! of processes, since Docker sends it for "unset". -1 lifts a limit.

use std::collections::BTreeMap;

/// Everything in `linux.resources`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Limits {
    pub memory: Memory,
    pub cpu: Cpu,
    /// The most processes and threads.
    pub pids: Option<i64>,
    pub block_io: BlockIo,
    /// Bytes by page size, which is spelled as the kernel does: `2MB`, `1GB`.
    pub hugepages: Vec<(String, u64)>,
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
    pub limit: Option<i64>,
    pub reservation: Option<i64>,
    /// Memory and swap together.
    pub swap: Option<i64>,
    pub kernel: Option<i64>,
    pub kernel_tcp: Option<i64>,
    pub swappiness: Option<u64>,
    pub disable_oom_killer: Option<bool>,
    pub use_hierarchy: Option<bool>,
    /// Refuse an update to a limit below the current usage.
    pub check_before_update: bool,
}

/// Times are in microseconds.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Cpu {
    pub shares: Option<u64>,
    pub quota: Option<i64>,
    pub burst: Option<u64>,
    pub period: Option<u64>,
    pub realtime_runtime: Option<i64>,
    pub realtime_period: Option<u64>,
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

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct BlockIo {
    pub weight: Option<u16>,
    pub leaf_weight: Option<u16>,
    pub device_weights: Vec<DeviceWeight>,
    pub read_bps: Vec<Throttle>,
    pub write_bps: Vec<Throttle>,
    pub read_iops: Vec<Throttle>,
    pub write_iops: Vec<Throttle>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DeviceWeight {
    pub major: u32,
    pub minor: u32,
    pub weight: Option<u16>,
    pub leaf_weight: Option<u16>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Throttle {
    pub major: u32,
    pub minor: u32,
    /// Per second. 0 lifts the limit.
    pub rate: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Network {
    pub class_id: Option<u32>,
    /// By interface name.
    pub priorities: Vec<(String, u32)>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Rdma {
    pub hca_handles: Option<u32>,
    pub hca_objects: Option<u32>,
}

/// One line of a device allow-list. `None` matches everything.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeviceRule {
    pub allow: bool,
    pub kind: Option<DeviceKind>,
    pub major: Option<u32>,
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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeviceKind {
    Block,
    Char,
}
