//! Cgroups as transient, delegated systemd scopes.
//!
//! systemd makes the scope around a waiting process. From then on the cgroupfs code does the
//! work, and systemd is told the limits too, so that it shows them and keeps them on a reload.
//! On v2, and for v1's device rules, the container lives in a sub-cgroup of the scope, where
//! systemd never writes.

mod annotation;
mod bus;
mod properties;
mod unit;
mod wire;

use std::path::{Path, PathBuf};

use rustix::io::Errno;
use rustix::process::Pid;
use serde::{Deserialize, Serialize};

use super::directory::Directory;
use super::error::{Error, Result};
use super::file::{self, move_process};
use super::host::{Host, Version};
use super::request::{Placement, Request, Session};
use super::requirements::Requirements;
use super::{Cgroup, controllers};
use bus::Manager;
use wire::Value;

pub(super) use unit::Unit;

const SUB_CGROUP: &str = "container";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Scope {
    unit: String,
    slice: String,
    /// Kept because later commands may run without the environment that named it.
    socket: PathBuf,
}

/// A manager that answered.
#[derive(Debug)]
pub(super) struct Instance {
    socket: PathBuf,
    cgroup: PathBuf,
    default_slice: &'static str,
}

impl Instance {
    pub fn find(session: Session) -> Result<Self> {
        // To root of a rootless engine, the system manager's files belong to nobody.
        let is_roots = |status: rustix::fs::Stat| status.st_uid == 0;
        let is_system = match session {
            Session::OfCaller => {
                rustix::process::geteuid().is_root()
                    && rustix::fs::stat("/run/systemd").map_or(true, is_roots)
            }
            session => session == Session::System,
        };
        let (directory, bus, default_slice) = if is_system {
            ("/run".into(), "dbus/system_bus_socket", "system.slice")
        } else {
            (runtime_directory(), "bus", "user.slice")
        };
        let ask = |name| {
            let socket = directory.join(name);
            Ok(Self {
                cgroup: Manager::connect(&socket)?.control_group()?,
                socket,
                default_slice,
            })
        };
        // The manager's own socket serves machines without a message bus.
        ask(bus).or_else(|error: Error| ask("systemd/private").map_err(|_: Error| error))
    }

    /// The caller's slice, if this manager has it. A scope there shares that slice's limits.
    pub fn slice_of_caller(&self, host: &Host) -> Option<String> {
        let mut members = host.memberships.iter();
        let own = members.find(|own| own.hierarchy.is_v2() || own.hierarchy.has("name=systemd"))?;
        unit::slice_of(own.cgroup.strip_prefix(&self.cgroup).ok()?)
    }

    pub fn plan(
        self,
        unit: Unit,
        sub_cgroup: Option<&str>,
        cgroup: &mut Cgroup,
        host: &Host,
        requirements: &Requirements,
    ) -> Result<()> {
        let is_odd = |name: &&str| {
            name.contains(['/', '\n', '\0']) || name.starts_with('.') || name.ends_with(".scope")
        };
        if let Some(name) = sub_cgroup.filter(is_odd) {
            let remedy = "give one name, which is not that of a scope";
            return Err(Error::refused(
                format!("use the sub-cgroup {name:?}"),
                remedy,
            ));
        }
        let slice = unit.slice.unwrap_or_else(|| self.default_slice.to_owned());
        let scope = unit::cgroup_of(&slice, &unit.name);
        cgroup.add_directories(host, requirements, |member| {
            let hierarchy = &member.hierarchy;
            // In a hierarchy that systemd does not use, its cgroup does not exist.
            let literal = self.cgroup.strip_prefix("/").unwrap_or(&self.cgroup);
            let top =
                (hierarchy.locate(&self.cgroup)).unwrap_or_else(|_| hierarchy.mount.join(literal));
            let mut path = top.join(&scope);
            let name = match sub_cgroup {
                // systemd would overwrite v1's device rules in the scope itself.
                None | Some("") if hierarchy.has("devices") => SUB_CGROUP,
                None if host.version == Version::V2 => SUB_CGROUP,
                name => name.unwrap_or_default(),
            };
            path.extend(Path::new(name));
            Directory::plan(hierarchy, path)
        })?;
        cgroup.scope = (!cgroup.is_empty()).then_some(Scope {
            unit: unit.name,
            slice,
            socket: self.socket,
        });
        Ok(())
    }
}

fn runtime_directory() -> PathBuf {
    let given = std::env::var_os("XDG_RUNTIME_DIR").map(PathBuf::from);
    (given.filter(|path| path.is_absolute()))
        .unwrap_or_else(|| format!("/run/user/{}", rustix::process::geteuid().as_raw()).into())
}

/// The properties that the user gave, checked.
pub(super) fn extra_properties(request: &Request) -> Result<Vec<Value>> {
    let Placement::Systemd { properties, .. } = &request.placement else {
        return Ok(Vec::new());
    };
    (properties.iter())
        .map(|(name, text)| annotation::property(name, text))
        .collect()
}

fn pid_list(pid: Pid) -> Value {
    Value::Array("u", vec![Value::U32(pid.as_raw_pid().cast_unsigned())])
}

impl Scope {
    /// Makes the scope around `pid`, and then `cgroup` in it.
    pub fn start(&self, cgroup: &Cgroup, request: &Request, pid: Pid) -> Result<()> {
        let requirements = cgroup.requirements(&request.limits)?;
        let mut properties = vec![
            Value::entry("Description", "orka-run container".into()),
            Value::entry("Slice", self.slice.as_str().into()),
            Value::entry("PIDs", pid_list(pid)),
            Value::entry("Delegate", Value::Bool(true)),
            Value::entry("DefaultDependencies", Value::Bool(false)),
            // With this, a killed launcher leaves no unit behind.
            Value::entry("CollectMode", "inactive-or-failed".into()),
        ];
        properties.extend(properties::of_limits(&requirements.settings));
        properties.extend(extra_properties(request)?);
        let values = [
            self.name(),
            "fail".into(),
            Value::Array("(sv)", properties),
            Value::Array("(sa(sv))", Vec::new()),
        ];
        let mut manager = Manager::connect(&self.socket)?;
        match manager.run_job("StartTransientUnit", &values) {
            // A failed unit keeps its name until it is reset. A running one is not affected.
            Err(error) if error.errno == Some(Errno::EXIST) => {
                let _ = manager.call("ResetFailedUnit", &[self.name()]);
                manager.run_job("StartTransientUnit", &values)?;
            }
            result => result?,
        }
        for directory in &cgroup.directories {
            directory.make(&cgroup.owner, true)?;
            move_process(&directory.file("cgroup.procs"), pid)?;
        }
        if let (Version::V2, Some(directory)) = (cgroup.version, cgroup.v2()) {
            controllers::provide_all(directory, directory.scope_path())?;
        }
        cgroup.apply(&requirements)
    }

    /// Has systemd move `pid` to `directory`, a cgroup in the scope, which a user in a login
    /// session may not do.
    pub fn attach(&self, directory: &Path, pid: Pid) -> Result<()> {
        let scope = unit::cgroup_of("-.slice", &self.unit);
        let inside = directory.iter().skip_while(|&name| name != scope).skip(1);
        let sub_cgroup = Path::new("/").join(inside.collect::<PathBuf>());
        let values = [
            self.name(),
            (*sub_cgroup.to_string_lossy()).into(),
            pid_list(pid),
        ];
        Manager::connect(&self.socket)?.call("AttachProcessesToUnit", &values)
    }

    pub fn update(&self, requirements: &Requirements, was_idle: bool) -> Result<()> {
        let properties = Value::Array(
            "(sv)",
            properties::of_update(&requirements.settings, was_idle),
        );
        let until_reboot = Value::Bool(true);
        Manager::connect(&self.socket)?.call(
            "SetUnitProperties",
            &[self.name(), until_reboot, properties],
        )
    }

    /// `is_ours` is false if the scope has ended by itself, or is another container's.
    pub fn stop(&self, is_ours: bool) -> Result<()> {
        // A manager that is gone has taken its units along.
        let Ok(mut manager) = Manager::connect(&self.socket) else {
            return Ok(());
        };
        if is_ours {
            // After a failed start a process may be left, for which stopping would wait.
            let _ = manager.call(
                "KillUnit",
                &[self.name(), "all".into(), Value::I32(libc::SIGKILL)],
            );
            match manager.run_job("StopUnit", &[self.name(), "replace".into()]) {
                Err(error) if error.is_gone() => return Ok(()),
                result => result?,
            }
        }
        // This fails in the usual case, that the unit is no longer loaded.
        let _ = manager.call("ResetFailedUnit", &[self.name()]);
        Ok(())
    }

    fn name(&self) -> Value {
        self.unit.as_str().into()
    }
}

/// Whether systemd is this machine's init, by the test that sd_booted(3) makes.
pub(super) fn is_running() -> bool {
    file::exists(Path::new("/run/systemd/system"))
}

/// Whether systemd decides about the children of `cgroup`, and may take their controllers away.
pub(super) fn manages(cgroup: &Path, mount: &Path) -> bool {
    let name = cgroup.file_name().unwrap_or_default().to_string_lossy();
    (cgroup == mount || name.ends_with(".slice") || name.starts_with("user@")) && is_running()
}
