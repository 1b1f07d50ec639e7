//! Writes limits to a cgroup that exists.

use std::path::Path;

use rustix::io::Errno;

use super::controllers::provide;
use super::error::{Error, Result};
use super::host::Version;
use super::limits::{MOST_CPUS, listed_units};
use super::requirements::Requirements;
use super::settings::Setting;
use super::{Cgroup, file};

const OUTSIDE_PARENT: &str = "name CPUs and memory nodes that the parent cgroup has";

impl Cgroup {
    pub(super) fn apply(&self, requirements: &Requirements) -> Result<()> {
        if let (Version::V2, Some(directory)) = (self.version, self.v2()) {
            for (limit, controller) in requirements.v2_controllers() {
                provide(directory, &directory.path, controller)
                    .map_err(|error| error.enforcing(limit))?;
            }
            // A scope's own lists are about to change too.
            let top = match self.scope {
                Some(_) => directory.scope_path(),
                None => &directory.path,
            };
            for setting in &requirements.settings {
                check_grantable(setting, top)?;
            }
        }
        // Some values are checked against each other (memory and swap; quota, period and burst),
        // so the order that works depends on the old values. A second round finds it.
        let mut postponed = Vec::new();
        for setting in &requirements.settings {
            match self.write(setting) {
                Err(error) if error.errno == Some(Errno::INVAL) => postponed.push(setting),
                result => result?,
            }
        }
        postponed
            .iter()
            .try_for_each(|setting| self.write(setting))?;
        match (&requirements.devices, self.directory("devices")) {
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
