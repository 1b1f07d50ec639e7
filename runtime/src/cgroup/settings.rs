//! Translates [`Limits`] to the control files of cgroup v1 or v2. Makes no system calls.

use super::error::{Error, Result};
use super::host::Version;
use super::limits::{BlockIo, Cpu, Limits, Memory};

/// One write to a control file.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Setting {
    /// The name of the limit in the OCI specification, for messages.
    pub limit: String,
    pub file: String,
    pub value: String,
    /// The file and value to use if the kernel does not take the first.
    pub fallback: Option<(String, String)>,
    /// False for a value that only lifts a limit, and so holds without a controller too.
    pub restricts: bool,
}

impl Setting {
    pub fn controller(&self) -> &str {
        self.file.split('.').next().unwrap_or_default()
    }

    fn or(&mut self, file: impl Into<String>, value: impl ToString) {
        self.fallback = Some((file.into(), value.to_string()));
    }
}

/// The writes for everything in `limits` but the device rules.
pub(super) fn translate(limits: &Limits, version: Version) -> Result<Vec<Setting>> {
    let mut list = List {
        version,
        settings: Vec::new(),
    };
    list.memory(&limits.memory)?;
    list.cpu(&limits.cpu)?;
    if let Some(pids) = given(limits.pids) {
        list.set("pids.limit", "pids.max", or_max(pids)).restricts = pids > 0;
    }
    list.block_io(&limits.block_io)?;
    list.hugepages(limits)?;
    list.network(limits)?;
    list.unified(limits)?;
    Ok(list.settings)
}

/// The value, unless it is the 0 that stands for "unset".
pub(super) fn given<T: Default + PartialEq>(value: Option<T>) -> Option<T> {
    value.filter(|value| *value != T::default())
}

fn or_max(value: i64) -> String {
    if value < 0 {
        "max".to_owned()
    } else {
        value.to_string()
    }
}

/// Maps shares to a weight so that the minimum, default and maximum of v1 (2, 1024, 262144) meet
/// those of v2 (1, 100, 10000): the parabola through these points on logarithmic scales.
fn cpu_weight(shares: u64) -> u64 {
    let x = (shares.clamp(2, 262_144) as f64).log2();
    let exponent = (x - 1.0) * (x + 126.0) / 612.0;
    10_f64.powf(exponent).ceil() as u64
}

/// Maps 10..=1000 linearly to 1..=10000.
fn io_weight(weight: u16) -> u64 {
    1 + u64::from(weight.saturating_sub(10)) * 9999 / 990
}

/// Refuses text that would change the meaning of the line or file name that it goes into.
fn check_word(limit: &str, word: &str) -> Result<()> {
    if word.is_empty() || word.contains(|c: char| c == '/' || c.is_whitespace() || c.is_control()) {
        let remedy = format!("{word:?} is not a name: use one word without a slash");
        return Err(Error::unenforceable(limit, remedy));
    }
    Ok(())
}

struct List {
    version: Version,
    settings: Vec<Setting>,
}

impl List {
    fn set(&mut self, limit: &str, file: impl Into<String>, value: impl ToString) -> &mut Setting {
        let index = self.settings.len();
        self.settings.push(Setting {
            limit: limit.to_owned(),
            file: file.into(),
            value: value.to_string(),
            fallback: None,
            restricts: true,
        });
        &mut self.settings[index]
    }

    fn pick<T>(&self, v1: T, v2: T) -> T {
        match self.version {
            Version::V1 => v1,
            Version::V2 => v2,
        }
    }

    fn v1_only(&mut self, limit: &str, file: &str, value: Option<impl ToString>) -> Result<()> {
        let Some(value) = value else { return Ok(()) };
        if self.version == Version::V2 {
            let remedy = "cgroup v2 has no such setting: remove it";
            return Err(Error::unenforceable(limit, remedy));
        }
        self.set(limit, file, value);
        Ok(())
    }

    fn size(&mut self, limit: &str, v1: &str, v2: &str, bytes: i64) -> Result<()> {
        if bytes < -1 {
            let remedy = format!("{bytes} is not a size: give bytes, or -1 for no limit");
            return Err(Error::unenforceable(limit, remedy));
        }
        let (file, value) = self.pick((v1, bytes.to_string()), (v2, or_max(bytes)));
        self.set(limit, file, value).restricts = bytes != -1;
        Ok(())
    }

    fn memory(&mut self, memory: &Memory) -> Result<()> {
        let limit = given(memory.limit);
        if let Some(bytes) = limit {
            self.size("memory.limit", "memory.limit_in_bytes", "memory.max", bytes)?;
        }
        // v1 keeps memory + swap at or above memory, so lifting one has to lift the other.
        if let Some(total) = given(memory.swap).or(limit.filter(|&bytes| bytes == -1)) {
            let bytes = match (limit, self.version) {
                _ if total < 0 => total,
                (Some(limit), _) if total < limit => {
                    let remedy = "it counts memory and swap together: make it memory.limit or more";
                    return Err(Error::unenforceable("memory.swap", remedy));
                }
                (_, Version::V1) | (Some(-1), Version::V2) => total,
                (Some(limit), Version::V2) => total - limit,
                (None, Version::V2) => {
                    return Err(Error::unenforceable("memory.swap", "set memory.limit too"));
                }
            };
            let v1 = "memory.memsw.limit_in_bytes";
            self.size("memory.swap", v1, "memory.swap.max", bytes)?;
        }
        if let Some(bytes) = given(memory.reservation) {
            // memory.low protects, so "no reservation" is 0 there.
            let bytes = if bytes == -1 { self.pick(-1, 0) } else { bytes };
            let v1 = "memory.soft_limit_in_bytes";
            self.size("memory.reservation", v1, "memory.low", bytes)?;
        }
        if memory.kernel.is_some_and(|bytes| bytes > 0) {
            let remedy = "Linux dropped this limit: use memory.limit, which counts kernel memory";
            return Err(Error::unenforceable("memory.kernel", remedy));
        }
        let is_v1 = self.version == Version::V1;
        let tcp = given(memory.kernel_tcp).filter(|&bytes| bytes > 0 || is_v1);
        self.v1_only("memory.kernelTCP", "memory.kmem.tcp.limit_in_bytes", tcp)?;
        // Docker's -1 for "unset" arrives as an unsigned number.
        let swappiness = memory.swappiness.filter(|&value| value != u64::MAX);
        self.v1_only("memory.swappiness", "memory.swappiness", swappiness)?;
        let flat = (memory.use_hierarchy == Some(false)).then_some(0);
        self.v1_only("memory.useHierarchy", "memory.use_hierarchy", flat)?;
        let (name, file) = ("memory.disableOOMKiller", "memory.oom_control");
        match memory.disable_oom_killer {
            Some(true) => self.v1_only(name, file, Some(1))?,
            Some(false) if is_v1 => self.set(name, file, 0).restricts = false,
            _ => {}
        }
        Ok(())
    }

    fn cpu(&mut self, cpu: &Cpu) -> Result<()> {
        if let Some(shares) = given(cpu.shares) {
            let (file, value) =
                self.pick(("cpu.shares", shares), ("cpu.weight", cpu_weight(shares)));
            self.set("cpu.shares", file, value);
        }
        let (quota, period) = (given(cpu.quota), given(cpu.period));
        let restricts = quota.is_some_and(|quota| quota > 0);
        if self.version == Version::V1 {
            if let Some(period) = period {
                self.set("cpu.period", "cpu.cfs_period_us", period)
                    .restricts = restricts;
            }
            if let Some(quota) = quota {
                self.set("cpu.quota", "cpu.cfs_quota_us", quota).restricts = restricts;
            }
        } else if quota.is_some() || period.is_some() {
            let mut value = or_max(quota.unwrap_or(-1));
            value.extend(period.map(|period| format!(" {period}")));
            self.set("cpu.quota", "cpu.max", value).restricts = restricts;
        }
        if let Some(burst) = cpu.burst {
            let file = self.pick("cpu.cfs_burst_us", "cpu.max.burst");
            self.set("cpu.burst", file, burst).restricts = burst != 0;
        }
        if let Some(idle) = cpu.idle {
            self.set("cpu.idle", "cpu.idle", idle).restricts = idle != 0;
        }
        let (runtime, period) = (given(cpu.realtime_runtime), given(cpu.realtime_period));
        self.v1_only("cpu.realtimePeriod", "cpu.rt_period_us", period)?;
        self.v1_only("cpu.realtimeRuntime", "cpu.rt_runtime_us", runtime)?;
        if let Some(cpus) = given(cpu.cpus.as_deref()) {
            self.set("cpu.cpus", "cpuset.cpus", cpus);
        }
        if let Some(mems) = given(cpu.mems.as_deref()) {
            self.set("cpu.mems", "cpuset.mems", mems);
        }
        Ok(())
    }

    fn block_io(&mut self, io: &BlockIo) -> Result<()> {
        if let Some(weight) = given(io.weight) {
            let file = self.pick("blkio.bfq.weight", "io.bfq.weight");
            let (other, value) = self.pick(
                ("blkio.weight", weight.into()),
                ("io.weight", io_weight(weight)),
            );
            self.set("blockIO.weight", file, weight).or(other, value);
        }
        let leaf = given(io.leaf_weight);
        self.v1_only("blockIO.leafWeight", "blkio.leaf_weight", leaf)?;
        for device in &io.device_weights {
            let line = |value: u64| format!("{}:{} {value}", device.major, device.minor);
            if let Some(weight) = given(device.weight) {
                let file = self.pick("blkio.bfq.weight_device", "io.bfq.weight");
                let (other, value) = self.pick(
                    ("blkio.weight_device", weight.into()),
                    ("io.weight", io_weight(weight)),
                );
                self.set("blockIO.weightDevice", file, line(weight.into()))
                    .or(other, line(value));
            }
            let leaf = given(device.leaf_weight).map(|weight| line(weight.into()));
            let name = "blockIO.weightDevice.leafWeight";
            self.v1_only(name, "blkio.leaf_weight_device", leaf)?;
        }
        for (throttles, name, v1, v2) in [
            (&io.read_bps, "ReadBps", "read_bps", "rbps"),
            (&io.write_bps, "WriteBps", "write_bps", "wbps"),
            (&io.read_iops, "ReadIOPS", "read_iops", "riops"),
            (&io.write_iops, "WriteIOPS", "write_iops", "wiops"),
        ] {
            for throttle in throttles {
                let (file, rate) = match (self.version, throttle.rate) {
                    (Version::V1, rate) => {
                        // It would keep the low 32 bits of a number of operations. v2 saturates.
                        let most = if v1.ends_with("iops") {
                            u32::MAX.into()
                        } else {
                            u64::MAX
                        };
                        (
                            format!("blkio.throttle.{v1}_device"),
                            rate.min(most).to_string(),
                        )
                    }
                    (Version::V2, 0) => ("io.max".to_owned(), format!("{v2}=max")),
                    (Version::V2, rate) => ("io.max".to_owned(), format!("{v2}={rate}")),
                };
                let line = format!("{}:{} {rate}", throttle.major, throttle.minor);
                self.set(&format!("blockIO.throttle{name}Device"), file, line)
                    .restricts = throttle.rate != 0;
            }
        }
        Ok(())
    }

    fn hugepages(&mut self, limits: &Limits) -> Result<()> {
        let suffix = self.pick("limit_in_bytes", "max");
        for (size, bytes) in &limits.hugepages {
            check_word("hugepageLimits", size)?;
            // Limiting reservations too makes `mmap` fail, rather than a later access.
            for kind in ["", "rsvd."] {
                let file = format!("hugetlb.{size}.{kind}{suffix}");
                self.set("hugepageLimits", file, bytes);
            }
        }
        Ok(())
    }

    fn network(&mut self, limits: &Limits) -> Result<()> {
        let class = given(limits.network.class_id);
        self.v1_only("network.classID", "net_cls.classid", class)?;
        for (interface, priority) in &limits.network.priorities {
            check_word("network.priorities", interface)?;
            let line = format!("{interface} {priority}");
            self.v1_only("network.priorities", "net_prio.ifpriomap", Some(line))?;
        }
        for (device, rdma) in &limits.rdma {
            check_word("rdma", device)?;
            for (key, count) in [
                ("hca_handle", rdma.hca_handles),
                ("hca_object", rdma.hca_objects),
            ] {
                if let Some(count) = count {
                    self.set("rdma", "rdma.max", format!("{device} {key}={count}"));
                }
            }
        }
        Ok(())
    }

    fn unified(&mut self, limits: &Limits) -> Result<()> {
        for (file, content) in &limits.unified {
            let limit = format!("unified {file:?}");
            check_word(&limit, file)?;
            let refusal = match file.split_once('.') {
                _ if self.version == Version::V1 => {
                    "invalid configuration for this machine, which has cgroup v1; it needs cgroup v2"
                }
                None | Some(("", _)) => "name a file of the form CONTROLLER.PARAMETER",
                // Processes moved in from outside would be killed along with the container.
                Some(("cgroup", "procs" | "threads" | "kill" | "freeze")) => {
                    "that file is not a limit: remove it"
                }
                Some(_) => {
                    let lines = content.lines().filter(|line| !line.trim().is_empty());
                    let mut lines: Vec<&str> = lines.collect();
                    if lines.is_empty() {
                        // The kernel never sees a write of no bytes.
                        lines.push("\n");
                    }
                    for line in lines {
                        self.set(&limit, file, line);
                    }
                    continue;
                }
            };
            return Err(Error::unenforceable(&limit, refusal));
        }
        Ok(())
    }
}
