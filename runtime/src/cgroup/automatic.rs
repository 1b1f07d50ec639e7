//! Finds a place for limits that come without a cgroup path, and clears away what killed launchers
//! left.
//!
//! In cgroupfs, a place is taken only if every limit that binds the caller binds it too.

use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::{AtFlags, OFlags};
use rustix::io::Errno;
use rustix::process::Pid;

use super::controllers::can_have_controllers;
use super::directory::{Directory, since_epoch};
use super::error::{Error, Result};
use super::host::{self, Host, Membership, Version};
use super::request::Session;
use super::requirements::Requirements;
use super::systemd::{self, Instance, Unit};
use super::{Cgroup, file};
use crate::sys::bpf;

const PREFIX: &str = "orka-run-";

const REMEDY: &str = "this user has no cgroup to put it in. Use a login session with a systemd \
     user manager on cgroup v2, or a cgroup delegated to this user, or run as root";

pub(super) fn plan(cgroup: &mut Cgroup, host: &Host, requirements: &Requirements) -> Result<()> {
    let (limit, _) = requirements.restrictions().next().unwrap_or_default();
    // From this name a sweep can tell that the launcher died.
    let name = format!("{PREFIX}{}-{}", pid_namespace(), cgroup.owner.token);
    let in_cgroupfs: Result<Option<Vec<Directory>>> = (host.memberships.iter())
        .filter(|member| requirements.first_in(&member.hierarchy).is_some())
        .map(|member| {
            let Some(parent) = parent_for(member, host.version, requirements)? else {
                return Ok(None);
            };
            let directory = Directory::plan(&member.hierarchy, parent.join(&name))?;
            directory.check_reachable(member).map(|()| Some(directory))
        })
        .collect();
    let obstacle = match in_cgroupfs {
        Ok(Some(directories)) => {
            cgroup.directories = directories;
            return Ok(());
        }
        Err(error) if !error.is_lack_of_rights() && !error.is_gone() => error.enforcing(limit),
        _ => Error::unenforceable(limit, REMEDY),
    };
    let instance = Instance::find(Session::OfCaller).map_err(|_| obstacle)?;
    let unit = Unit {
        name: format!("{name}.scope"),
        slice: instance.slice_of_caller(host),
    };
    instance
        .plan(unit, None, cgroup, host, requirements)
        .map_err(|error| error.remedy(REMEDY))
}

fn parent_for(
    member: &Membership,
    version: Version,
    requirements: &Requirements,
) -> Result<Option<PathBuf>> {
    let own = member.directory()?;
    // In a cgroup namespace whose hierarchy was not mounted anew, the path means another cgroup.
    if host::is_in_cgroup_namespace() {
        let pid = std::process::id().to_string();
        let members = file::read(&own.join("cgroup.procs"))?;
        if !members.lines().any(|line| line == pid) {
            return Ok(None);
        }
    }
    let mount = &member.hierarchy.mount;
    if version == Version::V1 {
        // On v1, systemd pulls a unit's processes back out of sub-cgroups unless it delegated them.
        let is_unit = own
            .extension()
            .is_some_and(|kind| kind == "scope" || kind == "service");
        let is_taken = systemd::manages(&own, mount)
            || is_unit && !host::is_rootless() && systemd::is_running();
        return Ok((!is_taken).then_some(own));
    }
    for candidate in own.ancestors().take_while(|path| path.starts_with(mount)) {
        if systemd::manages(candidate, mount) {
            break;
        }
        let offered = file::read(&candidate.join("cgroup.controllers"))?;
        if (requirements.v2_controllers())
            .all(|(_, controller)| file::has_word(&offered, controller))
            && can_have_controllers(candidate)?
        {
            return Ok(Some(candidate.to_owned()));
        }
        if has_limits(candidate).unwrap_or(true) {
            break;
        }
    }
    Ok(None)
}

/// Whether a process would escape a limit by leaving this v2 cgroup.
fn has_limits(path: &Path) -> Option<bool> {
    for entry in std::fs::read_dir(path).ok()? {
        let entry = entry.ok()?;
        let name = entry.file_name();
        let name = name.to_string_lossy();
        let is_limit = name.ends_with(".max")
            || name.ends_with(".high")
            || matches!(&*name, "cpuset.cpus" | "cpuset.mems");
        if is_limit && entry.file_type().ok()?.is_file() {
            let content = file::read(&entry.path()).ok()?;
            // `cpu.max` is "max PERIOD"; lists by device are "DEVICE max" or "DEVICE KEY=max ...".
            let is_free = |line: &str| {
                let mut values = line.split(' ').skip(1).peekable();
                line.starts_with("max")
                    || values.peek().is_some() && values.all(|value| value.ends_with("max"))
            };
            if !content.lines().all(is_free) {
                return Some(true);
            }
        }
    }
    let directory = file::open(path, OFlags::DIRECTORY).ok()?;
    Some(bpf::device_filters(&directory).is_ok_and(|filters| !filters.is_empty()))
}

/// Removes the empty automatic cgroups beside `directory` whose launchers are gone.
pub(super) fn sweep(directory: &Directory) {
    let Some(Ok(parent)) =
        (directory.path.parent()).map(|path| file::open(path, OFlags::DIRECTORY))
    else {
        return;
    };
    for name in file::subdirectories(&parent).unwrap_or_default() {
        let token = name
            .to_str()
            .ok()
            .and_then(|name| name.strip_prefix(PREFIX));
        if token.and_then(is_abandoned) == Some(true) {
            // This fails, as it should, while the cgroup has processes.
            let _ = rustix::fs::unlinkat(&parent, &name, AtFlags::REMOVEDIR);
        }
    }
}

fn pid_namespace() -> u64 {
    rustix::fs::stat("/proc/self/ns/pid").map_or(0, |namespace| namespace.st_ino)
}

fn is_abandoned(token: &str) -> Option<bool> {
    // A launcher in another PID namespace cannot be asked, but fills its cgroup long before this.
    const GRACE: Duration = Duration::from_secs(600);
    let mut parts = token.splitn(3, '-');
    let namespace: u64 = parts.next()?.parse().ok()?;
    let pid = Pid::from_raw(parts.next()?.parse().ok()?)?;
    let made = Duration::from_nanos(parts.next()?.parse().ok()?);
    Some(if namespace == pid_namespace() {
        rustix::process::test_kill_process(pid) == Err(Errno::SRCH)
    } else {
        since_epoch().saturating_sub(made) > GRACE
    })
}
