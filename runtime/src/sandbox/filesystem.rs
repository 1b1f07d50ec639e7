//! The operations that build a sandbox's root.

use std::ffi::OsString;
use std::os::fd::RawFd;
use std::path::PathBuf;
use std::sync::Arc;

use orka_host::tree::TreeEntry;
use rustix::fs::FileType;
use rustix::mount::MountFlags;

use super::IdRanges;

/// `MS_SHARED` and its kin, with `MS_REC` for a whole tree.
pub type Propagation = rustix::mount::MountPropagationFlags;

/// Per-mount flags: read-only, nosuid, nodev, noexec and the like.
pub type Attributes = rustix::mount::MountAttrFlags;

/// One step in building the root: an action at a path.
#[derive(Clone, Debug)]
pub struct Operation {
    /// A path in the new root. Symbolic links in it resolve within that root.
    pub dest: PathBuf,
    /// What to do there.
    pub action: Action,
    /// The mode of missing parents. With `None` a missing mount point is an error, not created.
    pub parent_mode: Option<u32>,
    /// For [`Action::Bind`], [`Action::Mount`] and [`Action::Restrict`], in order.
    pub changes: Vec<Change>,
    /// Fail if `dest` leads through a symbolic link.
    pub refuse_links: bool,
    /// For [`Action::Bind`]: if `dest` is itself a symbolic link, mount on the link.
    pub covers_link: bool,
    /// Skip it if `dest` does not exist, as when the host has removed it since it was found, or
    /// if it lies in another user's closed directory, where the command cannot reach it either.
    pub is_optional: bool,
    /// For [`Action::EmptyFile`] and [`Action::EmptyTree`]: tell the launcher if it is opened. See
    /// [`crate::Observed::opened`].
    pub reports_opening: bool,
}

/// A change to a mount's flags.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Change {
    /// The flags to turn on.
    pub set: Attributes,
    /// To set a mode for access times, clear `MOUNT_ATTR__ATIME`.
    pub clear: Attributes,
    /// One kind or none, without `MS_REC`.
    pub propagation: Propagation,
    /// Also change the mounts below it.
    pub recursive: bool,
}

impl Operation {
    /// An operation that creates missing parents with mode 0755, and follows links.
    pub fn new(dest: impl Into<PathBuf>, action: Action) -> Self {
        Self {
            dest: dest.into(),
            action,
            parent_mode: Some(0o755),
            changes: Vec::new(),
            refuse_links: false,
            covers_link: false,
            is_optional: false,
            reports_opening: false,
        }
    }
}

/// What an [`Operation`] does at its destination.
#[derive(Clone, Debug)]
pub enum Action {
    /// Mounts a file or directory of the host.
    Bind(Bind),
    /// Mounts a new filesystem.
    Mount(Filesystem),
    /// Mounts an overlay of host directories.
    Overlay(Overlay),
    /// Mounts an empty writable directory in memory, which costs less than a new tmpfs.
    Scratch {
        /// The directory's permissions.
        mode: u32,
    },
    /// Mounts a file in memory.
    BoundFile {
        /// The file's permissions.
        mode: u32,
        /// What the file holds.
        content: Content,
        /// Whether the mount is read-only.
        read_only: bool,
    },
    /// Mounts a Unix socket that only this sandbox can reach. The inherited descriptor is an unbound
    /// stream socket, which is bound there and made to listen, for its other holder to accept on.
    Socket(RawFd),
    /// Makes a directory, unless there is one.
    Directory {
        /// The permissions of a new directory.
        mode: u32,
    },
    /// Writes a file, over any that is there.
    File {
        /// The permissions of a new file.
        mode: u32,
        /// What to write.
        content: Content,
    },
    /// Makes a symbolic link, unless the same one is there.
    Symlink {
        /// What the link points to.
        target: PathBuf,
    },
    /// Makes a symbolic link, unless anything is there.
    DefaultSymlink {
        /// What the link points to.
        target: PathBuf,
    },
    /// Makes a device node, unless the same one is there. Where that is not permitted, mounts the
    /// host's node, with its own mode and owner.
    Device(Device),
    /// Changes the permissions of what the destination leads to.
    Chmod {
        /// The new permissions.
        mode: u32,
    },
    /// Adds attributes to the mount at the destination, but not to those below it.
    Restrict(Attributes),
    /// Mounts the destination, if it exists, on itself: it can no longer be renamed or removed.
    Rebind {
        /// Also make it read-only, without set-id programs or devices.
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

/// A bind mount from the host.
#[derive(Clone, Debug)]
pub struct Bind {
    /// What to mount.
    pub source: Source,
    /// Added to the source's own, on every mount of the tree.
    pub attributes: Attributes,
    /// Those of the source's own to turn off on the top mount, unless the kernel has locked them.
    pub dropped: Attributes,
    /// Skip the operation if the source does not exist.
    pub optional: bool,
    /// Include the mounts below the source.
    pub recursive: bool,
    /// Leave out those that the host makes later, which would come without `attributes`.
    pub private: bool,
    /// Show the files' owners as a user namespace with these ids would write them.
    pub id_mapping: Option<IdMapping>,
}

/// The ids of an id-mapped mount.
#[derive(Clone, Debug)]
pub struct IdMapping {
    /// The user and group maps.
    pub ranges: IdRanges,
    /// Also for the mounts below the source.
    pub recursive: bool,
}

/// A device node to make.
#[derive(Clone, Copy, Debug)]
pub struct Device {
    /// A character or block device, or a FIFO.
    pub kind: FileType,
    /// The major number.
    pub major: u32,
    /// The minor number.
    pub minor: u32,
    /// The node's permissions.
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
            dropped: Attributes::empty(),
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

    /// Whether the bind leaves a writable source writable.
    pub fn is_writable(&self) -> bool {
        !self.attributes.contains(Attributes::MOUNT_ATTR_RDONLY)
    }
}

/// What goes into a file.
#[derive(Clone, Debug)]
pub enum Content {
    /// These bytes.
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
    /// A path, which may lead through symbolic links.
    Path(PathBuf),
    /// A path that had no symbolic link in it when it was vetted, and must still have none.
    Resolved(PathBuf),
    /// A path whose last component is mounted as it is, even if it is a symbolic link.
    Unfollowed(PathBuf),
    /// The file or directory that this descriptor is open on.
    Descriptor(RawFd),
}

/// A new instance of a filesystem.
#[derive(Clone, Debug)]
pub struct Filesystem {
    /// The type, such as `tmpfs`.
    pub kind: String,
    /// Passed to the kernel one by one, so that no value needs quoting.
    pub options: Vec<(String, Option<OsString>)>,
    /// The flags of the mount.
    pub attributes: Attributes,
    /// A device or a name; by default `kind`.
    pub source: Option<OsString>,
    /// Those of mount(2) that belong to the filesystem and not to the mount.
    pub flags: MountFlags,
    /// What it copies from the directory that it covers.
    pub inherit: Inherit,
    /// A host tree to bind, with the same attributes, if the kernel permits no new instance.
    pub fallback: Option<PathBuf>,
}

/// What a new filesystem takes over from the directory that it covers, if there was one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Inherit {
    /// Take the directory's permissions.
    pub mode: bool,
    /// Take a copy of all that is in it.
    pub content: bool,
}

impl Filesystem {
    /// A filesystem of this type, without options.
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

    /// Adds the option `key=value`.
    pub fn with(mut self, key: &str, value: impl Into<OsString>) -> Self {
        self.options.push((key.to_owned(), Some(value.into())));
        self
    }

    /// A tmpfs without set-id programs or devices, whose root has these permissions.
    pub fn tmpfs(mode: u32) -> Self {
        Self::new(
            "tmpfs",
            Attributes::MOUNT_ATTR_NOSUID | Attributes::MOUNT_ATTR_NODEV,
        )
        .with("mode", format!("{mode:o}"))
    }

    /// A procfs of the sandbox's PID namespace.
    pub fn proc() -> Self {
        let inert = Attributes::MOUNT_ATTR_NOSUID | Attributes::MOUNT_ATTR_NODEV;
        Self::new("proc", inert | Attributes::MOUNT_ATTR_NOEXEC)
    }

    /// A new set of pseudo-terminals, which any user may open.
    pub fn devpts() -> Self {
        Self::new(
            "devpts",
            Attributes::MOUNT_ATTR_NOSUID | Attributes::MOUNT_ATTR_NOEXEC,
        )
        .with("ptmxmode", "0666")
        .with("mode", "620")
    }
}

/// An overlay filesystem.
#[derive(Clone, Debug)]
pub struct Overlay {
    /// Host directories, the topmost first.
    pub lower: Vec<PathBuf>,
    /// Where writes go.
    pub upper: Upper,
}

/// Where an overlay's writes go.
#[derive(Clone, Debug)]
pub enum Upper {
    /// Nowhere: the overlay is read-only.
    ReadOnly,
    /// To memory, lost when the sandbox ends. The overlay's root gets this mode.
    Discarded {
        /// The permissions of the overlay's root.
        mode: u32,
    },
    /// To memory, and by set-up alone. These empty files and directories are there from the start,
    /// and cover whatever else the lower layers have under their names.
    Seeded(Vec<TreeEntry>),
    /// To a host directory that is of no further use, and so is never synced. If there is none, or
    /// its filesystem cannot hold an overlay's writes, they go to memory.
    Throwaway {
        /// An empty directory, which the caller removes afterwards.
        directory: Option<PathBuf>,
        /// As in [`Upper::Seeded`].
        seed: Vec<TreeEntry>,
    },
    /// To a host directory, where they stay.
    Host {
        /// The overlay's `upperdir`.
        writes: PathBuf,
        /// The overlay's `workdir`, on the same filesystem.
        work: PathBuf,
    },
}
