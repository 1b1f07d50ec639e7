//! Changes the limits of a cgroup that is in use.

use super::Cgroup;
use super::error::{Error, Result};
use super::host::Version;
use super::limits::{Cpu, Limits, Memory};
use super::settings::given;

impl Cgroup {
    /// Changes the limits that `limits` gives and leaves the others. Device rules, if there are
    /// any, replace the old ones.
    pub fn update(&self, limits: &Limits) -> Result<()> {
        self.check_memory_usage(limits)?;
        let mut limits = limits.clone();
        self.complete_bandwidth(&mut limits.cpu)?;
        self.complete_swap(&mut limits.memory)?;
        let requirements = self.requirements(&limits)?;
        let was_idle = self.scope.is_some() && self.read("cpu.idle")? == "1";
        self.apply(&requirements)?;
        if let Some(scope) = &self.scope {
            scope.update(&requirements, was_idle)?;
            // On v1 systemd has just written its rounded values to the same files.
            if self.version == Version::V1 {
                self.apply(&requirements)?;
            }
        }
        Ok(())
    }

    fn check_memory_usage(&self, limits: &Limits) -> Result<()> {
        let limit = limits
            .memory
            .limit
            .and_then(|bytes| u64::try_from(bytes).ok());
        if let Some(limit) = given(limit).filter(|_| limits.memory.check_before_update) {
            let usage = self.memory_usage()?;
            if limit < usage {
                let remedy = format!("{usage} bytes are in use, which is more than {limit}");
                return Err(Error::unenforceable("memory.limit", remedy));
            }
        }
        Ok(())
    }

    /// v2 and systemd take quota and period together, so the one not given has to be read.
    fn complete_bandwidth(&self, cpu: &mut Cpu) -> Result<()> {
        let (quota, period) = (given(cpu.quota), given(cpu.period));
        if quota.is_some() != period.is_some() {
            let current = match self.version {
                Version::V1 => {
                    self.read("cpu.cfs_quota_us")? + " " + &self.read("cpu.cfs_period_us")?
                }
                Version::V2 => self.read("cpu.max")?,
            };
            if let Some((old_quota, old_period)) = current.split_once(' ') {
                cpu.quota = quota.or(old_quota.parse().ok());
                cpu.period = period.or(old_period.parse().ok());
            }
        }
        Ok(())
    }

    /// v2 counts swap apart from memory, so a new total needs the present memory limit.
    fn complete_swap(&self, memory: &mut Memory) -> Result<()> {
        if self.version == Version::V2 && memory.swap > Some(0) && given(memory.limit).is_none() {
            memory.limit = self.read("memory.max")?.parse().ok();
        }
        Ok(())
    }
}
