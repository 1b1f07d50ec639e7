//! Decides where a cgroup goes. Nothing here changes the machine.

use std::path::{Component, Path, PathBuf};

use super::directory::{Directory, Owner};
use super::error::{Error, Result};
use super::host::{Host, Membership, Version};
use super::request::{Placement, Request};
use super::requirements::Requirements;
use super::systemd::{self, Instance, Unit};
use super::{Cgroup, automatic};

impl Cgroup {
    /// For a container that stays in the caller's cgroup.
    pub fn none(host: &Host) -> Self {
        Self {
            version: host.version,
            owner: Owner::new(),
            directories: Vec::new(),
            scope: None,
        }
    }

    /// Works out the cgroup for `request` and refuses what cannot work, making nothing yet.
    ///
    /// If no limit is asked for, hierarchies that the caller has no rights to are left out. The
    /// result can then be [empty](Self::is_empty).
    pub fn plan(request: &Request) -> Result<Self> {
        Self::plan_on(&Host::detect()?, request)
    }

    /// [`plan`](Self::plan), for a caller that has looked at the host already.
    pub fn plan_on(host: &Host, request: &Request) -> Result<Self> {
        let mut cgroup = Self::none(host);
        let version = cgroup.version;
        let rootless = cgroup.owner.rootless;
        let requirements = Requirements::new(&request.limits, version, rootless)?;
        let is_limited = requirements.restrictions().next().is_some();
        if request.placement == Placement::Automatic && !is_limited {
            return Ok(cgroup);
        }
        match &request.placement {
            Placement::Path(path) => {
                let names = checked_names(path)?;
                cgroup.add_directories(host, &requirements, |member| {
                    let base = base_of(path, member, host.version)?;
                    let directory = Directory::plan(&member.hierarchy, base.join(&names))?;
                    if rootless {
                        directory.check_reachable(member)?;
                    }
                    Ok(directory)
                })?;
            }
            Placement::Systemd {
                path,
                session,
                sub_cgroup,
                ..
            } => {
                let unit = Unit::parse(path)?;
                let has_properties = !systemd::extra_properties(request)?.is_empty();
                let needs_scope = !rootless || has_properties || is_limited;
                match Instance::find(*session) {
                    Ok(instance) => instance.plan(
                        unit,
                        sub_cgroup.as_deref(),
                        &mut cgroup,
                        host,
                        &requirements,
                    )?,
                    Err(error) if needs_scope => return Err(error),
                    Err(_) => {}
                }
            }
            Placement::Automatic => automatic::plan(&mut cgroup, host, &requirements)?,
        }
        cgroup.check_controllers(&requirements)?;
        let mut existing = cgroup.directories.iter().filter(|one| one.missing == 0);
        existing.try_for_each(Directory::check_unused)?;
        Ok(cgroup)
    }
}

/// The components of `path`, which must lead to a cgroup beneath where it starts.
pub(super) fn checked_names(path: &Path) -> Result<PathBuf> {
    let names: PathBuf = (path.components())
        .filter(|part| !matches!(part, Component::RootDir | Component::CurDir))
        .collect();
    let bytes = names.as_os_str().as_encoded_bytes();
    let remedy = if bytes.is_empty() {
        "name a cgroup beneath the root"
    } else if names.components().any(|part| part == Component::ParentDir) {
        "give a path without \"..\""
    } else if bytes.contains(&b'\n') || bytes.contains(&0) {
        "give a path without a newline or NUL"
    } else {
        return Ok(names);
    };
    Err(Error::refused(
        format!("use the cgroup path {path:?}"),
        remedy,
    ))
}

fn base_of(path: &Path, member: &Membership, version: Version) -> Result<PathBuf> {
    if path.is_absolute() {
        return Ok(member.hierarchy.mount.clone());
    }
    let mut own = member.directory()?;
    if version == Version::V2 && own != member.hierarchy.mount {
        own.pop();
    }
    // systemd turns off the controllers that its units do not need, and limits go with them. The
    // kernel refuses that while a child passes them on, so there has to be one in between.
    if version == Version::V2 && systemd::manages(&own, &member.hierarchy.mount) {
        own.push("orka-run");
    }
    Ok(own)
}
