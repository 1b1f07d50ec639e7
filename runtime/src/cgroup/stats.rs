//! Usage figures. [`Stats`] serializes to the `data` object of `runc events`.
//!
//! A figure that this kernel or cgroup does not keep is 0 or empty.

use std::collections::BTreeMap;

use serde::Serialize;

use super::error::Result;
use super::host::Version;
use super::{Cgroup, file};

/// What a cgroup has used.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Stats {
    /// Processor time.
    pub cpu: CpuStats,
    /// Memory and swap.
    pub memory: MemoryStats,
    /// Processes and threads.
    pub pids: PidsStats,
    /// Traffic of block devices.
    pub blkio: IoStats,
    /// By page size.
    pub hugetlb: BTreeMap<String, Counter>,
}

/// The figures of the cpu and cpuacct controllers.
#[derive(Clone, Debug, Default, Serialize)]
pub struct CpuStats {
    /// The time used.
    pub usage: CpuUsage,
    /// How often the quota ran out.
    pub throttling: Throttling,
}

/// In nanoseconds.
#[derive(Clone, Debug, Default, Serialize)]
pub struct CpuUsage {
    /// All time used.
    pub total: u64,
    /// The time on each processor, which only v1 keeps.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub percpu: Vec<u64>,
    /// The time in the kernel.
    pub kernel: u64,
    /// The time in user space.
    pub user: u64,
}

/// The effect of a CPU quota.
#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Throttling {
    /// The periods that have passed.
    pub periods: u64,
    /// The periods in which the quota ran out.
    pub throttled_periods: u64,
    /// In nanoseconds.
    pub throttled_time: u64,
}

/// The figures of the memory controller.
#[derive(Clone, Debug, Default, Serialize)]
pub struct MemoryStats {
    /// The bytes in the page cache.
    pub cache: u64,
    /// Memory without swap.
    pub usage: Counter,
    /// Memory and swap together.
    pub swap: Counter,
    /// Kernel memory.
    pub kernel: Counter,
    /// TCP buffers.
    #[serde(rename = "kernelTCP")]
    pub kernel_tcp: Counter,
    /// All of `memory.stat`.
    pub raw: BTreeMap<String, u64>,
}

/// In bytes. No limit is `u64::MAX` on v2, and nearly `i64::MAX` on v1.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Counter {
    /// The limit in force.
    pub limit: u64,
    /// The present usage.
    pub usage: u64,
    /// The highest usage so far.
    pub max: u64,
    /// How often the limit was hit.
    pub failcnt: u64,
}

/// The figures of the pids controller.
#[derive(Clone, Debug, Default, Serialize)]
pub struct PidsStats {
    /// How many processes and threads there are.
    pub current: u64,
    /// 0 for none.
    pub limit: u64,
}

/// The figures of the blkio or io controller.
#[derive(Clone, Debug, Default, Serialize)]
pub struct IoStats {
    /// The bytes transferred.
    #[serde(rename = "ioServiceBytesRecursive")]
    pub bytes: Vec<IoEntry>,
    /// The number of operations.
    #[serde(rename = "ioServicedRecursive")]
    pub operations: Vec<IoEntry>,
}

/// One figure for one block device.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct IoEntry {
    /// The device's major number.
    pub major: u64,
    /// The device's minor number.
    pub minor: u64,
    /// The kind of operation, such as `Read` or `Write`.
    pub op: String,
    /// The count.
    pub value: u64,
}

impl Cgroup {
    /// Reads the present figures.
    pub fn stats(&self) -> Result<Stats> {
        let mut stats = match self.version {
            Version::V1 => self.v1_stats()?,
            Version::V2 => self.v2_stats()?,
        };
        let memory = self.read("memory.stat")?;
        let cache = file::field(&memory, "cache").or(file::field(&memory, "file"));
        stats.memory.cache = cache.unwrap_or(0);
        stats.memory.raw =
            (file::fields(&memory).map(|(key, value)| (key.into(), value))).collect();
        stats.pids.current = self.number("pids.current")?;
        stats.pids.limit = self.read("pids.max")?.parse().unwrap_or(0);
        for size in self.hugepage_sizes() {
            let counter = self.counter(&format!("hugetlb.{size}"))?;
            stats.hugetlb.insert(size, counter);
        }
        Ok(stats)
    }

    pub(super) fn memory_usage(&self) -> Result<u64> {
        Ok(self.counter("memory")?.usage)
    }

    fn v1_stats(&self) -> Result<Stats> {
        let mut stats = Stats::default();
        let percpu = self.read("cpuacct.usage_percpu")?;
        stats.cpu.usage = CpuUsage {
            total: self.number("cpuacct.usage")?,
            percpu: percpu
                .split(' ')
                .filter_map(|time| time.parse().ok())
                .collect(),
            kernel: self.number("cpuacct.usage_sys")?,
            user: self.number("cpuacct.usage_user")?,
        };
        stats.cpu.throttling = throttling(&self.read("cpu.stat")?);
        stats.memory.usage = self.counter("memory")?;
        stats.memory.swap = self.counter("memory.memsw")?;
        stats.memory.kernel = self.counter("memory.kmem")?;
        stats.memory.kernel_tcp = self.counter("memory.kmem.tcp")?;
        stats.blkio = IoStats {
            bytes: v1_io(&self.read("blkio.throttle.io_service_bytes_recursive")?),
            operations: v1_io(&self.read("blkio.throttle.io_serviced_recursive")?),
        };
        Ok(stats)
    }

    fn v2_stats(&self) -> Result<Stats> {
        let mut stats = Stats::default();
        let cpu = self.read("cpu.stat")?;
        let nanoseconds = |key| file::field(&cpu, key).unwrap_or(0).saturating_mul(1000);
        stats.cpu.usage = CpuUsage {
            total: nanoseconds("usage_usec"),
            percpu: Vec::new(),
            kernel: nanoseconds("system_usec"),
            user: nanoseconds("user_usec"),
        };
        stats.cpu.throttling = Throttling {
            throttled_time: nanoseconds("throttled_usec"),
            ..throttling(&cpu)
        };
        let (memory, swap) = (self.counter("memory")?, self.counter("memory.swap")?);
        stats.memory.usage = memory;
        stats.memory.swap = Counter {
            limit: swap.limit.saturating_add(memory.limit),
            usage: swap.usage.saturating_add(memory.usage),
            // The two peaks need not have come at the same time.
            max: 0,
            failcnt: swap.failcnt,
        };
        let io = self.read("io.stat")?;
        stats.blkio = IoStats {
            bytes: v2_io(&io, "bytes"),
            operations: v2_io(&io, "ios"),
        };
        Ok(stats)
    }

    fn number(&self, name: &str) -> Result<u64> {
        Ok(match self.read(name)?.as_str() {
            "max" => u64::MAX,
            text => text.parse().unwrap_or(0),
        })
    }

    fn counter(&self, prefix: &str) -> Result<Counter> {
        let number = |suffix| self.number(&format!("{prefix}.{suffix}"));
        Ok(match self.version {
            Version::V1 => Counter {
                limit: number("limit_in_bytes")?,
                usage: number("usage_in_bytes")?,
                max: number("max_usage_in_bytes")?,
                failcnt: number("failcnt")?,
            },
            Version::V2 => Counter {
                limit: number("max")?,
                usage: number("current")?,
                max: number("peak")?,
                failcnt: file::field(&self.read(&format!("{prefix}.events"))?, "max").unwrap_or(0),
            },
        })
    }

    fn hugepage_sizes(&self) -> std::collections::BTreeSet<String> {
        (self.directory("hugetlb").into_iter())
            .flat_map(|directory| std::fs::read_dir(&directory.path))
            .flat_map(Iterator::flatten)
            .filter_map(|entry| {
                let name = entry.file_name().into_string().ok()?;
                let (size, _) = name.strip_prefix("hugetlb.")?.split_once('.')?;
                Some(size.to_owned())
            })
            .collect()
    }
}

fn throttling(cpu_stat: &str) -> Throttling {
    let field = |key| file::field(cpu_stat, key).unwrap_or(0);
    Throttling {
        periods: field("nr_periods"),
        throttled_periods: field("nr_throttled"),
        throttled_time: field("throttled_time"),
    }
}

fn io_entry(device: &str, op: &str, value: &str) -> Option<IoEntry> {
    let (major, minor) = device.split_once(':')?;
    Some(IoEntry {
        major: major.parse().ok()?,
        minor: minor.parse().ok()?,
        op: op.to_owned(),
        value: value.parse().ok()?,
    })
}

/// Lines are `8:0 Read 4096`.
fn v1_io(text: &str) -> Vec<IoEntry> {
    let entry = |line: &str| {
        let mut words = line.split(' ');
        io_entry(words.next()?, words.next()?, words.next()?)
    };
    text.lines().filter_map(entry).collect()
}

/// Lines are `8:0 rbytes=4096 wbytes=0 rios=1 wios=0 ...`.
fn v2_io(text: &str, unit: &str) -> Vec<IoEntry> {
    let mut entries = Vec::new();
    for (device, counts) in text.lines().filter_map(|line| line.split_once(' ')) {
        entries.extend(counts.split(' ').filter_map(|count| {
            let (key, value) = count.split_once('=')?;
            match key.strip_suffix(unit)? {
                "r" => io_entry(device, "Read", value),
                "w" => io_entry(device, "Write", value),
                _ => None,
            }
        }));
    }
    entries
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_versions_give_the_same_io_entries() {
        let v1 = v1_io("8:16 Read 4096\n8:16 Write 512\nTotal 4608");
        let v2 = "8:16 rbytes=4096 wbytes=512 rios=2 wios=1 dbytes=0 dios=0";
        assert_eq!(v1, v2_io(v2, "bytes"));
        assert_eq!((v1[1].major, v1[1].minor, v1[1].value), (8, 16, 512));
        assert_eq!(v2_io(v2, "ios")[0].value, 2);
    }
}
