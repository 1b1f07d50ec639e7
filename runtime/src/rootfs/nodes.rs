//! Device nodes, the console, and masked paths. What is mounted for them comes from the host and is
//! checked by its numbers, never from a path that the new root's author chose.

use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use rustix::fs::{AtFlags, CWD, FileType, Gid, Mode, OFlags, Stat, Uid};
use rustix::io::Errno;

use super::resolve::{Node, Target, kind_of};
use super::{Builder, READ_ONLY, mount};
use crate::failure::{During, Failure, Result, Step};
use crate::sandbox::{Device, Filesystem, Operation};

const NULL: Device = Device {
    kind: FileType::CharacterDevice,
    major: 1,
    minor: 3,
    mode: 0o666,
    owner: None,
};

fn is_node_of(device: &Device, status: &Stat) -> bool {
    FileType::from_raw_mode(status.st_mode) == device.kind
        && (device.kind == FileType::Fifo
            || status.st_rdev == rustix::fs::makedev(device.major, device.minor))
}

/// A detached mount of the host's node for `device`, which is likely to be at `path`.
fn host_node(device: &Device, path: &Path) -> Result<OwnedFd> {
    let clone = |path: &Path| {
        let node = mount::clone_tree(CWD, path)?;
        if is_node_of(device, &rustix::fs::fstat(&node)?) {
            Ok(node)
        } else {
            Err(Errno::NODEV)
        }
    };
    let by_numbers = || {
        let class = if device.kind == FileType::BlockDevice {
            "block"
        } else {
            "char"
        };
        let event = std::fs::read_to_string(format!(
            "/sys/dev/{class}/{}:{}/uevent",
            device.major, device.minor
        ))
        .ok()?;
        clone(
            &Path::new("/dev").join(
                event
                    .lines()
                    .find_map(|line| line.strip_prefix("DEVNAME="))?,
            ),
        )
        .ok()
    };
    clone(path)
        .or_else(|errno| by_numbers().ok_or(errno))
        .during_on(Step::FindSource, path)
}

impl Builder<'_> {
    pub(super) fn device(&mut self, device: &Device, operation: &Operation) -> Result<()> {
        let dest = operation.dest.as_path();
        let (parent, name) = self.resolver.ensure_parent(dest, operation.parent_mode)?;
        let numbers = rustix::fs::makedev(device.major, device.minor);
        match rustix::fs::mknodat(
            &parent,
            name,
            device.kind,
            Mode::from_raw_mode(device.mode),
            numbers,
        ) {
            Ok(()) => {
                let chown = |(user, group)| {
                    let (user, group) = (
                        Uid::from_raw_unchecked(user),
                        Gid::from_raw_unchecked(group),
                    );
                    rustix::fs::chownat(
                        &parent,
                        name,
                        Some(user),
                        Some(group),
                        AtFlags::SYMLINK_NOFOLLOW,
                    )
                };
                return device
                    .owner
                    .map_or(Ok(()), chown)
                    .during_on(Step::MakeDestination, dest);
            }
            Err(Errno::PERM) => Node::file(0o444).create(&parent, name),
            Err(Errno::EXIST) => Ok(()),
            Err(errno) => Err(errno),
        }
        .during_on(Step::MakeDestination, dest)?;

        let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let target = rustix::fs::openat(&parent, name, flags, Mode::empty())
            .during_on(Step::FindDestination, dest)?;
        let found = rustix::fs::fstat(&target).during_on(Step::FindDestination, dest)?;
        if is_node_of(device, &found) {
            return Ok(());
        }
        // An empty file is a mount point, made just now or by an earlier launch.
        if (FileType::from_raw_mode(found.st_mode), found.st_size) != (FileType::RegularFile, 0) {
            return Err(Failure::new(Step::MakeDestination, dest, libc::EEXIST)
                .explained("it is not that device"));
        }
        mount::attach(host_node(device, dest)?, target).during_on(Step::Mount, dest)
    }

    pub(crate) fn show_console(&mut self, terminal: &OwnedFd) -> Result<()> {
        let dest = Path::new("/dev/console");
        self.refuse_links(dest)?;
        let target = self.resolver.ensure(dest, Node::file(0o444), Some(0o755))?;
        mount::clone_tree(terminal, "")
            .and_then(|node| mount::attach(node, target.open()?))
            .during_on(Step::Mount, dest)
    }

    /// What `dest` leads to, if anything.
    fn find(&self, dest: &Path) -> Result<Option<(OwnedFd, FileType)>> {
        match self.resolver.open(dest, OFlags::PATH) {
            Err(Errno::NOENT | Errno::NOTDIR) => Ok(None),
            found => found.and_then(|found| kind_of(found.as_fd()).map(|kind| Some((found, kind)))),
        }
        .during_on(Step::FindDestination, dest)
    }

    pub(super) fn make_read_only(&mut self, dest: &Path) -> Result<()> {
        let Some((target, kind)) = self.find(dest)? else {
            return Ok(());
        };
        let tree = mount::clone_tree(&target, "").during_on(Step::Mount, dest)?;
        mount::restrict(&tree, READ_ONLY, true).during_on(Step::Attributes, dest)?;
        self.attach(&tree, Target::Found(target), kind, dest)
    }

    pub(super) fn mount_masked_path(&mut self, dest: &Path) -> Result<()> {
        let Some((target, kind)) = self.find(dest)? else {
            return Ok(());
        };
        let is_directory = kind == FileType::Directory;
        let cover = match &self.masked_path_mounts[usize::from(is_directory)] {
            Some(first) => mount::clone_tree(first, "").during_on(Step::Mount, dest)?,
            None if is_directory => {
                let mut empty = Filesystem::tmpfs(0o555);
                // Read-only as a filesystem, since all masked directories share it.
                empty.options.push(("ro".to_owned(), None));
                empty.attributes |= READ_ONLY;
                mount::instantiate(&empty, self.sandbox.file_label.as_ref(), dest)?
            }
            None => {
                let null = host_node(&NULL, Path::new("/dev/null"))?;
                // Writes still work, but the mode and owner of the host's node cannot be changed.
                mount::restrict(&null, READ_ONLY, false).during_on(Step::Attributes, dest)?;
                null
            }
        };
        self.attach(&cover, Target::Found(target), kind, dest)?;
        self.masked_path_mounts[usize::from(is_directory)].get_or_insert(cover);
        Ok(())
    }
}
