//! Writes limits to a cgroup that exists.

use std::path::Path;

use rustix::io::Errno;

use super::devices::Policy;
use super::directory::Directory;
use super::error::{Error, Result};
use super::host::{Hierarchy, Version};
use super::limits::{Cpu, Limits, MOST_CPUS, Memory, listed_units};
use super::settings::{self, Setting, given};
use super::{Cgroup, file, systemd};

pub(super) const NO_CONTROLLER: &str = "the kernel lacks the controller, or it is not mounted \
     under /sys/fs/cgroup, or it is not delegated to this user (see Delegate= in \
     systemd.resource-control(5))";

const OUTSIDE_PARENT: &str = "name CPUs and memory nodes that the parent cgroup has";

/// [`Limits`], checked and translated for one cgroup version.
#[derive(Debug)]
pub(super) struct Demands {
    version: Version,
    pub settings: Vec<Setting>,
    devices: Option<Policy>,
}

impl Demands {
    pub fn new(limits: &Limits, version: Version, rootless: bool) -> Result<Self> {
        // Engines send an allow-list with every container, though only real root can install
        // one. A rootless container can open no device that its user could not.
        let devices =
            Policy::from_rules(&limits.devices)?.filter(|policy| !rootless || policy.has_denials());
        Ok(Self {
            version,
            settings: settings::translate(limits, version)?,
            devices,
        })
    }

    /// The name and the controller of each limit that must be enforced.
    pub fn restrictions(&self) -> impl Iterator<Item = (&str, &str)> {
        let devices = self.devices.iter().filter(|policy| policy.restricts());
        (self.settings.iter().filter(|setting| setting.restricts))
            .map(|setting| (setting.limit.as_str(), setting.controller()))
            .chain(devices.map(|_| ("devices", "devices")))
    }

    /// The first limit that needs `hierarchy`.
    pub fn first_in(&self, hierarchy: &Hierarchy) -> Option<&str> {
        self.restrictions()
            .find(|(_, controller)| self.version == Version::V2 || hierarchy.has(controller))
            .map(|(limit, _)| limit)
    }

    /// The same for v2's `cgroup.subtree_control`, in which two of the names have no part.
    pub fn v2_controllers(&self) -> impl Iterator<Item = (&str, &str)> {
        self.restrictions()
            .filter(|(_, controller)| !matches!(*controller, "cgroup" | "devices"))
    }
}

impl Limits {
    /// The name of a limit that needs a cgroup, if there is one.
    pub fn first_restriction(&self) -> Result<Option<String>> {
        let demands = Demands::new(self, Version::of_host(), false)?;
        Ok(demands
            .restrictions()
            .next()
            .map(|(limit, _)| limit.to_owned()))
    }
}

impl Cgroup {
    /// Changes the limits that `limits` gives and leaves the others. Device rules, if there are
    /// any, replace the old ones.
    pub fn update(&self, limits: &Limits) -> Result<()> {
        self.check_memory_usage(limits)?;
        let mut limits = limits.clone();
        self.complete_bandwidth(&mut limits.cpu)?;
        self.complete_swap(&mut limits.memory)?;
        let demands = self.demands(&limits)?;
        let was_idle = self.scope.is_some() && self.read("cpu.idle")? == "1";
        self.apply(&demands)?;
        if let Some(scope) = &self.scope {
            scope.update(&demands, was_idle)?;
            // On v1 systemd has just written its rounded values to the same files.
            if self.version == Version::V1 {
                self.apply(&demands)?;
            }
        }
        Ok(())
    }

    pub(super) fn demands(&self, limits: &Limits) -> Result<Demands> {
        let demands = Demands::new(limits, self.version, self.owner.rootless)?;
        self.check_controllers(&demands)?;
        Ok(demands)
    }

    pub(super) fn check_controllers(&self, demands: &Demands) -> Result<()> {
        let mut restrictions = demands.restrictions();
        match restrictions.find(|(_, controller)| self.directory(controller).is_none()) {
            Some((limit, _)) => Err(Error::unenforceable(limit, NO_CONTROLLER)),
            None => Ok(()),
        }
    }

    pub(super) fn apply(&self, demands: &Demands) -> Result<()> {
        if let (Version::V2, Some(directory)) = (self.version, self.v2()) {
            for (limit, controller) in demands.v2_controllers() {
                provide(directory, &directory.path, controller)
                    .map_err(|error| error.enforcing(limit))?;
            }
            // A scope's own lists are about to change too.
            let top = match self.scope {
                Some(_) => systemd::scope_directory(directory),
                None => &directory.path,
            };
            for setting in &demands.settings {
                check_grantable(setting, top)?;
            }
        }
        // Some values are checked against each other (memory and swap; quota, period and burst),
        // so the order that works depends on the old values. A second round finds it.
        let mut postponed = Vec::new();
        for setting in &demands.settings {
            match self.write(setting) {
                Err(error) if error.errno == Some(Errno::INVAL) => postponed.push(setting),
                result => result?,
            }
        }
        postponed
            .iter()
            .try_for_each(|setting| self.write(setting))?;
        match (&demands.devices, self.directory("devices")) {
            (Some(policy), Some(directory)) => policy.install(directory),
            _ => Ok(()),
        }
    }

    fn write(&self, setting: &Setting) -> Result<()> {
        let Some(directory) = self.directory(setting.controller()) else {
            return Ok(());
        };
        let mut result = file::write(&directory.file(&setting.file), &setting.value);
        if let (Err(error), Some((name, value))) = (&result, &setting.fallback)
            && matches!(error.errno, Some(Errno::NOENT | Errno::OPNOTSUPP))
        {
            result = file::write(&directory.file(name), value);
        }
        let Err(mut error) = result else {
            return Ok(());
        };
        error.operation = format!("enforce {} ({:?})", setting.limit, setting.value);
        Err(match error.errno {
            Some(Errno::NOENT) if !file::exists(&directory.path) => error,
            Some(Errno::NOENT) if !setting.restricts => return Ok(()),
            Some(Errno::NOENT) if setting.limit == "memory.swap" && !has_swap() => return Ok(()),
            Some(Errno::NOENT) => error.remedy("this kernel does not offer that setting"),
            Some(Errno::INVAL | Errno::RANGE) => error.remedy("give a value that the kernel takes"),
            // v1's answer to a list that is no subset of the parent's.
            Some(Errno::ACCESS)
                if setting.controller() == "cpuset"
                    && file::check_writable(&directory.file(&setting.file)).is_ok() =>
            {
                error.remedy(OUTSIDE_PARENT)
            }
            Some(Errno::NODEV) if matches!(setting.controller(), "blkio" | "io") => {
                error.remedy("give the numbers of a whole disk, not of a partition")
            }
            Some(Errno::BUSY) => error.remedy("more than that is in use"),
            _ => error,
        })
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

/// v2 takes a list of CPUs or nodes of which it can grant none, and then grants all the parent's.
pub(super) fn check_grantable(setting: &Setting, cgroup: &Path) -> Result<()> {
    if !matches!(&*setting.file, "cpuset.cpus" | "cpuset.mems") {
        return Ok(());
    }
    let Some(wanted) = listed_units(&setting.value, MOST_CPUS) else {
        return Ok(());
    };
    // A partition's own CPUs are missing from its parent's list.
    for holder in cgroup.ancestors().take(2) {
        let list = file::read_or_empty(&holder.join(format!("{}.effective", setting.file)))?;
        let granted = listed_units(&list, MOST_CPUS).unwrap_or_default();
        if wanted
            .iter()
            .any(|unit| granted.binary_search(unit).is_ok())
        {
            return Ok(());
        }
    }
    Err(Error::unenforceable(&setting.limit, OUTSIDE_PARENT))
}

fn has_swap() -> bool {
    rustix::system::sysinfo().totalswap != 0
}

/// Gives a v2 cgroup every controller that it can get, for statistics and nested containers.
pub(super) fn provide_all(directory: &Directory, top: &Path) -> Result<()> {
    let present = file::read(&directory.file("cgroup.controllers"))?;
    for controller in file::read(&top.join("cgroup.controllers"))?.split_whitespace() {
        if !file::has_word(&present, controller) {
            // Those that a limit needs are asked for again, and then a failure counts.
            let _ = provide(directory, &directory.path, controller);
        }
    }
    Ok(())
}

/// Makes a v2 controller available in `path`, by enabling it in the ancestors that lack it.
fn provide(directory: &Directory, path: &Path, controller: &str) -> Result<()> {
    if file::has_word(&file::read(&path.join("cgroup.controllers"))?, controller) {
        return Ok(());
    }
    let unavailable = || Error::refused(format!("enable {controller}"), NO_CONTROLLER).at(path);
    let parent = directory.parent_of(path).ok_or_else(unavailable)?;
    let control = parent.join("cgroup.subtree_control");
    file::check_writable(&control).map_err(|_| unavailable())?;
    // For cpu and pids the kernel would accept the write, and turn the parent into a threaded
    // domain in whose children no process can live.
    if !can_have_controllers(parent)? {
        let remedy = "cgroup v2 gives no controller to the children of a cgroup that has \
             processes: move these to a sub-cgroup, or choose another parent";
        return Err(Error::refused(format!("enable {controller}"), remedy).at(parent));
    }
    provide(directory, parent, controller)?;
    file::write(&control, &format!("+{controller}"))
}

/// Only the true root, which has no `cgroup.type`, may both hold processes and distribute.
pub(super) fn can_have_controllers(parent: &Path) -> Result<bool> {
    Ok(!file::exists(&parent.join("cgroup.type"))
        || file::read(&parent.join("cgroup.procs"))?.is_empty())
}
