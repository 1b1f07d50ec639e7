//! `linux.devices`, and the nodes and links that every container has.

use std::path::Path;

use oci_spec::runtime::{LinuxDevice, LinuxDeviceType};
use orka_runtime::devices::{LINKS, NODES};
use orka_runtime::sandbox::{Action, Device, Operation};
use rustix::fs::FileType;

use super::absolute;
use crate::config::{Linux, items};
use crate::error::{Error, Result};

/// If `/dev` is bound from the host (`has_hosts_dev`), the default nodes and links are left out,
/// because they would appear on the host.
pub(super) fn lower(linux: &Linux<'_>, has_hosts_dev: bool) -> Result<Vec<Operation>> {
    let dev = Path::new("/dev");
    let listed = items(&linux.devices);
    // The host's multiplexer would hand out terminals that are not in the container's `/dev/pts`.
    let wanted = listed
        .iter()
        .enumerate()
        .filter(|(_, device)| device.path() != Path::new("/dev/ptmx"));
    let mut operations = wanted
        .map(|(index, device)| node(index, device))
        .collect::<Result<Vec<_>>>()?;
    if has_hosts_dev {
        return Ok(operations);
    }
    // Check that `/dev` is not a symbolic link before anything is made in it.
    operations.insert(
        0,
        Operation {
            refuse_links: true,
            ..Operation::new(dev, Action::Directory { mode: 0o755 })
        },
    );
    let nodes = NODES.iter().map(|&(name, major, minor)| {
        (
            name,
            Action::Device(Device {
                kind: FileType::CharacterDevice,
                major,
                minor,
                mode: 0o666,
                owner: None,
            }),
        )
    });
    let links = LINKS.iter().map(|&(name, target)| {
        (
            name,
            Action::DefaultSymlink {
                target: target.into(),
            },
        )
    });
    let defaults = nodes
        .chain(links)
        .map(|(name, action)| Operation::new(dev.join(name), action));
    let is_listed = |path: &Path| {
        path != Path::new("/dev/ptmx") && listed.iter().any(|device| device.path() == path)
    };
    operations.extend(defaults.filter(|default| !is_listed(&default.dest)));
    Ok(operations)
}

fn node(index: usize, device: &LinuxDevice) -> Result<Operation> {
    let field = format_args!("linux.devices[{index}]");
    let kind = match device.typ() {
        LinuxDeviceType::C | LinuxDeviceType::U => FileType::CharacterDevice,
        LinuxDeviceType::B => FileType::BlockDevice,
        LinuxDeviceType::P => FileType::Fifo,
        LinuxDeviceType::A => return Err(Error::field(field, "the type is none of c, u, b and p")),
    };
    // The kernel would truncate larger numbers, and so make a node for another device.
    let (major @ 0..0x1000, minor @ 0..0x10_0000) = (device.major(), device.minor()) else {
        return Err(Error::field(field, "the device's numbers are out of range"));
    };
    let lowered = Device {
        kind,
        major: major as u32,
        minor: minor as u32,
        mode: device.file_mode().map_or(0o666, |mode| mode & 0o7777),
        owner: Some((device.uid().unwrap_or(0), device.gid().unwrap_or(0))),
    };
    Ok(Operation::new(
        absolute(field, device.path())?,
        Action::Device(lowered),
    ))
}
