//! What a container sees at `/sys/fs/cgroup`.

use std::path::PathBuf;

use super::Cgroup;
use super::host::{Host, Version};

/// The host directories behind the OCI `cgroup` mount.
///
/// Binding them is right with or without a cgroup namespace, and needs no right to mount cgroupfs.
/// The directories of a systemd scope exist only once its first process is placed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum View {
    /// cgroup v2: this directory is the whole mount.
    Unified(PathBuf),
    /// v1 and hybrid: a tmpfs holding these. Empty if the host has no cgroups mounted.
    Hierarchies(Vec<ViewEntry>),
}

/// One hierarchy in a [`View`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ViewEntry {
    /// The mount point's name in the tmpfs: `memory`, `cpu,cpuacct`, `systemd`, `unified`.
    pub name: String,
    /// The host directory to bind there.
    pub directory: PathBuf,
    /// Symbolic links to `name`, one for each of several co-mounted controllers.
    pub links: Vec<String>,
}

impl Cgroup {
    /// Where the container has no cgroup of its own, it sees the caller's, in which it stays.
    pub fn view(&self, host: &Host) -> View {
        let mut entries = host.memberships.iter().filter_map(|member| {
            let own = (self.directories.iter()).find(|one| one.hierarchy == member.hierarchy);
            let name = match member.hierarchy.controllers.as_str() {
                "" => "unified".to_owned(),
                controllers => controllers.replace("name=", ""),
            };
            let links = name.split(',').filter(|&link| link != name);
            Some(ViewEntry {
                directory: own
                    .map_or_else(|| member.directory().ok(), |own| Some(own.path.clone()))?,
                links: links.map(str::to_owned).collect(),
                name,
            })
        });
        if host.version == Version::V2
            && let Some(entry) = entries.next()
        {
            return View::Unified(entry.directory);
        }
        View::Hierarchies(entries.collect())
    }
}
