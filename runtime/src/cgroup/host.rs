//! The cgroup hierarchies of this machine, and where a process is in each.
//!
//! `statfs` and `/proc/PID/cgroup` tell nearly everything. The mount table is read only when a
//! hierarchy is mounted from below its root, as in a container without a cgroup namespace.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use rustix::process::Pid;
use serde::{Deserialize, Serialize};

use super::error::{Error, Result};
use super::file;

pub(super) const ROOT: &str = "/sys/fs/cgroup";

/// The interface through which limits are set. A hybrid machine counts as v1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Version {
    /// A hierarchy for each controller, or group of controllers.
    V1,
    /// One unified hierarchy.
    V2,
}

impl Version {
    /// What this machine has at `/sys/fs/cgroup`.
    pub fn of_host() -> Self {
        Self::of_mount(Path::new(ROOT)).unwrap_or(Self::V1)
    }

    fn of_mount(path: &Path) -> Option<Self> {
        match rustix::fs::statfs(path).ok()?.f_type {
            0x6367_7270 => Some(Self::V2),
            0x0027_e0eb => Some(Self::V1),
            _ => None,
        }
    }
}

/// One mounted hierarchy.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Hierarchy {
    /// As in `/proc/PID/cgroup`: `cpu,cpuacct` or `name=systemd`, and empty for v2.
    pub controllers: String,
    pub mount: PathBuf,
}

impl Hierarchy {
    pub fn is_v2(&self) -> bool {
        self.controllers.is_empty()
    }

    /// Whether this is the v1 hierarchy of `controller`.
    pub fn has(&self, controller: &str) -> bool {
        file::has_word(&self.controllers, controller)
    }

    /// The directory of `cgroup`, a path as `/proc/PID/cgroup` gives it.
    pub fn locate(&self, cgroup: &Path) -> Result<PathBuf> {
        let beneath = |root: &Path| {
            let rest = cgroup.strip_prefix(root).ok()?;
            let inside = rest.components().all(|part| part != Component::ParentDir);
            let directory: PathBuf = self.mount.components().chain(rest.components()).collect();
            (inside && file::exists(&directory)).then_some(directory)
        };
        beneath(Path::new("/"))
            .or_else(|| beneath(&self.mounted_root()?))
            .ok_or_else(|| {
                Error::refused(
                    format!("find the cgroup {}", cgroup.display()),
                    "it is outside the part of the hierarchy that is mounted there",
                )
                .at(&self.mount)
            })
    }

    fn mounted_root(&self) -> Option<PathBuf> {
        let table = std::fs::read("/proc/self/mountinfo").ok()?;
        table.rsplit(|&byte| byte == b'\n').find_map(|line| {
            let mut columns = line.split(|&byte| byte == b' ').skip(3);
            let (root, mount) = (columns.next()?, columns.next()?);
            (mount == self.mount.as_os_str().as_bytes()).then(|| unescape(root))
        })
    }
}

/// Undoes the mount table's `\ooo` escapes.
fn unescape(column: &[u8]) -> PathBuf {
    let mut pieces = column.split(|&byte| byte == b'\\');
    let mut bytes = pieces.next().unwrap_or_default().to_vec();
    for (digits, rest) in pieces.filter_map(|piece| piece.split_at_checked(3)) {
        bytes.push(digits.iter().fold(0, |sum, digit| sum << 3 | digit & 7));
        bytes.extend(rest);
    }
    OsStr::from_bytes(&bytes).into()
}

/// A hierarchy and the caller's cgroup in it.
#[derive(Debug)]
pub(super) struct Membership {
    pub hierarchy: Hierarchy,
    pub cgroup: PathBuf,
}

impl Membership {
    pub fn directory(&self) -> Result<PathBuf> {
        self.hierarchy.locate(&self.cgroup)
    }
}

/// The hierarchies that are mounted in the usual places, and where the caller is in each.
#[derive(Debug)]
pub struct Host {
    /// Which version has the controllers.
    pub version: Version,
    pub(super) memberships: Vec<Membership>,
}

impl Host {
    /// Looks at `/sys/fs/cgroup` and at the caller's own cgroups.
    pub fn detect() -> Result<Self> {
        let version = Version::of_host();
        let cgroups = match cgroups_of(None) {
            // A kernel without cgroups.
            Err(error) if error.is_gone() => Vec::new(),
            other => other?,
        };
        let memberships = cgroups
            .into_iter()
            .filter_map(|(controllers, cgroup)| {
                let mount = mount_point(version, &controllers)?;
                let hierarchy = Hierarchy { controllers, mount };
                Some(Membership { hierarchy, cgroup })
            })
            .collect();
        Ok(Self {
            version,
            memberships,
        })
    }
}

fn mount_point(host: Version, controllers: &str) -> Option<PathBuf> {
    let mounted = |name: &str, version| {
        let path = Path::new(ROOT).join(name);
        (Version::of_mount(&path) == Some(version)).then_some(path)
    };
    match (host, controllers) {
        (Version::V2, "") => Some(ROOT.into()),
        (Version::V2, _) => None,
        (Version::V1, "") => mounted("unified", Version::V2),
        // Co-mounted controllers may be listed in another order, with a link for each.
        (Version::V1, _) => std::iter::once(controllers)
            .chain(controllers.split(','))
            .find_map(|name| mounted(name.trim_start_matches("name="), Version::V1)),
    }
}

/// The controllers and the cgroup of each line of `/proc/PID/cgroup`, by default the caller's.
pub(super) fn cgroups_of(pid: Option<Pid>) -> Result<Vec<(String, PathBuf)>> {
    let path = match pid {
        Some(pid) => format!("/proc/{}/cgroup", pid.as_raw_nonzero()),
        None => "/proc/self/cgroup".to_owned(),
    };
    let table = file::read_bytes(Path::new(&path))?;
    let entries = table.split(|&byte| byte == b'\n').filter_map(|line| {
        let mut columns = line.splitn(3, |&byte| byte == b':').skip(1);
        let controllers = String::from_utf8_lossy(columns.next()?).into_owned();
        Some((controllers, OsStr::from_bytes(columns.next()?).into()))
    });
    Ok(entries.collect())
}

/// Whether the caller is anyone but root of the initial user namespace.
pub fn is_rootless() -> bool {
    !rustix::process::geteuid().is_root() || has_left_initial("/proc/self/ns/user", 0xEFFF_FFFD)
}

pub(super) fn is_in_cgroup_namespace() -> bool {
    has_left_initial("/proc/self/ns/cgroup", 0xEFFF_FFFB)
}

/// The kernel gives the initial namespaces fixed inode numbers (`PROC_*_INIT_INO`).
fn has_left_initial(namespace: &str, initial: u64) -> bool {
    rustix::fs::stat(namespace).is_ok_and(|status| status.st_ino != initial)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mount_table_escapes_are_undone() {
        assert_eq!(unescape(br"/a\040b/c\134x2d"), Path::new(r"/a b/c\x2d"));
    }
}
