//! `linux.cgroupsPath`, and who manages and owns the cgroup there.

use std::path::Path;

use orka_runtime::cgroup::{Limits, Placement, Request, Session};
use orka_runtime::sandbox::Kinds;

use super::mount_options::Options;
use super::namespaces::Isolation;
use crate::annotations;
use crate::config::{Config, Linux, given, items};
use crate::error::{Error, Result};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum CgroupManager {
    #[default]
    Cgroupfs,
    Systemd(Session),
    /// The container stays in the caller's cgroup.
    Disabled,
}

/// `None` if the container is to stay in the caller's cgroup.
pub(crate) fn request(
    id: &str,
    manager: CgroupManager,
    config: &Config<'_>,
    linux: &Linux<'_>,
) -> Result<Option<Request>> {
    let mut limits = linux
        .resources
        .as_ref()
        .map_or_else(|| Ok(Limits::default()), |resources| resources.limits())?;
    // Before version 1.3, zero meant "unset". Since then it means no further process, which is a
    // limit of one because the first process counts.
    if limits.pids == Some(0) && config.minor_version() >= Some(3) {
        limits.pids = Some(1);
    }
    let path = given(&linux.cgroups_path);
    let placement = match manager {
        CgroupManager::Cgroupfs => Placement::Path(path.unwrap_or(id).into()),
        CgroupManager::Systemd(session) => {
            let annotations = config.annotations.iter().flatten();
            let property = |(name, value): (&String, &String)| {
                Some((
                    name.strip_prefix("org.systemd.property.")?.to_owned(),
                    value.clone(),
                ))
            };
            Placement::Systemd {
                path: path.map_or_else(|| format!(":oci:{id}"), Into::into),
                session,
                properties: annotations.filter_map(property).collect(),
                sub_cgroup: config.annotation(annotations::SUB_CGROUP).map(Into::into),
            }
        }
        // Limits are refused without a cgroup. Device rules are not, because engines always send
        // them.
        CgroupManager::Disabled => {
            return match (Limits {
                devices: Vec::new(),
                ..limits
            })
            .first_restriction()?
            {
                Some(limit) => Err(Error::field(
                    format_args!("linux.resources.{limit}"),
                    "it cannot be enforced with cgroups disabled",
                )),
                None => Ok(None),
            };
        }
    };
    Ok(Some(Request { placement, limits }))
}

/// The user to delegate the cgroup to. The specification asks for that if the container has a
/// cgroup namespace and a writable cgroup mount.
pub(crate) fn delegate(config: &Config<'_>, isolation: &Isolation) -> Option<u32> {
    let is_writable = items(&config.mounts).iter().any(|mount| {
        matches!(given(mount.typ()), Some("cgroup" | "cgroup2"))
            && mount.destination() == Path::new("/sys/fs/cgroup")
            && !Options::parse(items(mount.options())).is_read_only()
    });
    let owner = isolation.host_user(config.process.as_ref()?.user.uid())?;
    (is_writable
        && isolation.namespaces.create.contains(Kinds::CLONE_NEWCGROUP)
        && owner != 0
        && rustix::process::geteuid().is_root())
    .then_some(owner)
}
