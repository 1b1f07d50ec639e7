//! The operations that build a sandbox's root.

use std::ffi::OsString;
use std::os::fd::RawFd;
use std::path::PathBuf;
use std::sync::Arc;

use orka_host::tree::TreeEntry;
use rustix::fs::FileType;
use rustix::mount::MountFlags;

use super::{IdRanges, Propagation};

/// Per-mount flags: read-only, nosuid, nodev, noexec and the like.
pub type Attributes = rustix::mount::MountAttrFlags;

#[derive(Clone, Debug)]
pub struct Operation {
    /// A path in the new root. Symbolic links in it resolve within that root.
    pub dest: PathBuf,
    pub action: Action,
    /// The mode of missing parents. With `None` a missing mount point is an error, not created.
    pub parent_mode: Option<u32>,
    /// For [`Action::Bind`], [`Action::Mount`] and [`Action::Restrict`], in order.
    pub changes: Vec<Change>,
    /// Fail if `dest` leads through a symbolic link.
    pub refuse_links: bool,
    /// Skip it if `dest` does not exist, as when the host has removed it since it was found.
    pub is_optional: bool,
}

/// A change to a mount's flags.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Change {
    pub set: Attributes,
    /// To set a mode for access times, clear `MOUNT_ATTR__ATIME`.
    pub clear: Attributes,
    /// One kind or none, without `MS_REC`.
    pub propagation: Propagation,
    /// Also change the mounts below it.
    pub recursive: bool,
}

impl Operation {
    pub fn new(dest: impl Into<PathBuf>, action: Action) -> Self {
        Self {
            dest: dest.into(),
            action,
            parent_mode: Some(0o755),
            changes: Vec::new(),
            refuse_links: false,

            is_optional: false,
        }
    }
}

#[derive(Clone, Debug)]
pub enum Action {
    Bind(Bind),
    Mount(Filesystem),
    Overlay(Overlay),
    /// Mounts an empty writable directory in memory, which costs less than a new tmpfs.
    Scratch {
        mode: u32,
    },
    /// Mounts a file in memory.
    BoundFile {
        mode: u32,
        content: Content,
        read_only: bool,
    },
    /// Makes a directory, unless there is one.
    Directory {
        mode: u32,
    },
    /// Writes a file, over any that is there.
    File {
        mode: u32,
        content: Content,
    },
    /// Makes a symbolic link, unless the same one is there.
    Symlink {
        target: PathBuf,
    },
    /// Makes a symbolic link, unless anything is there.
    DefaultSymlink {
        target: PathBuf,
    },
    /// Makes a device node, unless the same one is there. Where that is not permitted, mounts the
    /// host's node, with its own mode and owner.
    Device(Device),
    Chmod {
        mode: u32,
    },
    /// Adds attributes to the mount at the destination, but not to those below it.
    Restrict(Attributes),
    /// Mounts the destination, if it exists, on itself: it can no longer be renamed or removed.
    Rebind {
        read_only: bool,
    },
    /// [`Action::Rebind`] read-only, but only if the caller could write to the destination.
    ProtectIfWritable,
    /// Makes what the destination leads to, if anything, read-only with all below it.
    ReadOnly,
    /// Covers what the destination leads to, if anything, with the host's `/dev/null` or an empty
    /// read-only directory.
    MaskedPath,
    /// Covers the destination, if it exists, with an empty read-only file. Follows no link.
    EmptyFile,
    /// Covers the directory, if it exists, with a read-only one of empty files. Follows no link.
    EmptyTree(Vec<TreeEntry>),
    /// Keeps these directories below the destination from being renamed or removed, without a
    /// mount boundary in the visible tree. Each comes before its parent.
    Pin(Vec<PathBuf>),
}

#[derive(Clone, Debug)]
pub struct Bind {
    pub source: Source,
    /// Added to the source's own, on every mount of the tree.
    pub attributes: Attributes,
    /// Skip the operation if the source does not exist.
    pub optional: bool,
    /// Include the mounts below the source.
    pub recursive: bool,
    /// Leave out those that the host makes later, which would come without `attributes`.
    pub private: bool,
    /// Show the files' owners as a user namespace with these ids would write them.
    pub id_mapping: Option<IdMapping>,
}

#[derive(Clone, Debug)]
pub struct IdMapping {
    pub ranges: IdRanges,
    /// Also for the mounts below the source.
    pub recursive: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Device {
    /// A character or block device, or a FIFO.
    pub kind: FileType,
    pub major: u32,
    pub minor: u32,
    pub mode: u32,
    /// A user and a group other than those who build the root.
    pub owner: Option<(u32, u32)>,
}

impl Bind {
    /// A host path without set-id programs or devices.
    pub fn of(source: impl Into<PathBuf>, writable: bool) -> Self {
        let mut attributes = Attributes::MOUNT_ATTR_NOSUID | Attributes::MOUNT_ATTR_NODEV;
        attributes.set(Attributes::MOUNT_ATTR_RDONLY, !writable);
        Self {
            source: Source::Path(source.into()),
            attributes,
            optional: false,
            recursive: true,
            private: false,
            id_mapping: None,
        }
    }

    /// A host path whose device nodes work. A read-only mount does not stop writes to a device,
    /// only changes to its node.
    pub fn device(source: impl Into<PathBuf>, writable: bool) -> Self {
        let mut bind = Self::of(source, writable);
        bind.attributes.remove(Attributes::MOUNT_ATTR_NODEV);
        bind
    }

    pub fn is_writable(&self) -> bool {
        !self.attributes.contains(Attributes::MOUNT_ATTR_RDONLY)
    }
}

/// What goes into a file.
#[derive(Clone, Debug)]
pub enum Content {
    Bytes(Arc<[u8]>),
    /// All that can be read from this descriptor.
    Descriptor(RawFd),
}

impl<T: Into<Arc<[u8]>>> From<T> for Content {
    fn from(bytes: T) -> Self {
        Self::Bytes(bytes.into())
    }
}

/// Something on the host.
#[derive(Clone, Debug)]
pub enum Source {
    Path(PathBuf),
    /// A path that had no symbolic link in it when it was vetted, and must still have none.
    Resolved(PathBuf),
    /// The file or directory that this descriptor is open on.
    Descriptor(RawFd),
}

/// A new instance of a filesystem.
#[derive(Clone, Debug)]
pub struct Filesystem {
    pub kind: String,
    /// Passed to the kernel one by one, so that no value needs quoting.
    pub options: Vec<(String, Option<OsString>)>,
    pub attributes: Attributes,
    /// A device or a name; by default `kind`.
    pub source: Option<OsString>,
    /// Those of mount(2) that belong to the filesystem and not to the mount.
    pub flags: MountFlags,
    pub inherit: Inherit,
    /// A host tree to bind, with the same attributes, if the kernel permits no new instance.
    pub fallback: Option<PathBuf>,
}

/// What a new filesystem takes over from the directory that it covers, if there was one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Inherit {
    pub mode: bool,
    pub content: bool,
}

impl Filesystem {
    pub fn new(kind: &str, attributes: Attributes) -> Self {
        Self {
            kind: kind.to_owned(),
            options: Vec::new(),
            source: None,
            flags: MountFlags::empty(),
            inherit: Inherit::default(),
            fallback: None,
            attributes,
        }
    }

    pub fn with(mut self, key: &str, value: impl Into<OsString>) -> Self {
        self.options.push((key.to_owned(), Some(value.into())));
        self
    }

    pub fn tmpfs(mode: u32) -> Self {
        Self::new(
            "tmpfs",
            Attributes::MOUNT_ATTR_NOSUID | Attributes::MOUNT_ATTR_NODEV,
        )
        .with("mode", format!("{mode:o}"))
    }

    pub fn proc() -> Self {
        let inert = Attributes::MOUNT_ATTR_NOSUID | Attributes::MOUNT_ATTR_NODEV;
        Self::new("proc", inert | Attributes::MOUNT_ATTR_NOEXEC)
    }

    pub fn devpts() -> Self {
        Self::new(
            "devpts",
            Attributes::MOUNT_ATTR_NOSUID | Attributes::MOUNT_ATTR_NOEXEC,
        )
        .with("ptmxmode", "0666")
        .with("mode", "620")
    }
}

#[derive(Clone, Debug)]
pub struct Overlay {
    /// Host directories, the topmost first.
    pub lower: Vec<PathBuf>,
    pub upper: Upper,
}

/// Where an overlay's writes go.
#[derive(Clone, Debug)]
pub enum Upper {
    ReadOnly,
    /// To memory, lost when the sandbox ends. The overlay's root gets this mode.
    Discarded {
        mode: u32,
    },
    /// To memory, and by set-up alone. These empty files and directories are there from the start,
    /// and cover whatever else the lower layers have under their names.
    Seeded(Vec<TreeEntry>),
    Host {
        writes: PathBuf,
        work: PathBuf,
    },
}
