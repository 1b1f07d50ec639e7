//! What a set of limits requires of a cgroup: which controllers, and which writes.

use super::Cgroup;
use super::controllers::NO_CONTROLLER;
use super::devices::Policy;
use super::error::{Error, Result};
use super::host::{Hierarchy, Version};
use super::limits::Limits;
use super::settings::{self, Setting};

/// [`Limits`], checked and translated for one cgroup version.
#[derive(Debug)]
pub(super) struct Requirements {
    version: Version,
    pub settings: Vec<Setting>,
    pub devices: Option<Policy>,
}

impl Requirements {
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
        let requirements = Requirements::new(self, Version::of_host(), false)?;
        Ok(requirements
            .restrictions()
            .next()
            .map(|(limit, _)| limit.to_owned()))
    }
}

impl Cgroup {
    pub(super) fn requirements(&self, limits: &Limits) -> Result<Requirements> {
        let requirements = Requirements::new(limits, self.version, self.owner.rootless)?;
        self.check_controllers(&requirements)?;
        Ok(requirements)
    }

    pub(super) fn check_controllers(&self, requirements: &Requirements) -> Result<()> {
        let mut restrictions = requirements.restrictions();
        match restrictions.find(|(_, controller)| self.directory(controller).is_none()) {
            Some((limit, _)) => Err(Error::unenforceable(limit, NO_CONTROLLER)),
            None => Ok(()),
        }
    }
}
