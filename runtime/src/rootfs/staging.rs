//! The staging directory: a tmpfs that holds the host's root, the new root and the files that
//! set-up makes.
//!
//! During set-up it is the mount namespace's root, and looks like this:
//!
//! ```text
//! host/    the host's tree; the process is chrooted here, so host paths work as before
//! root/    the new root, on which the operations are carried out
//! 1, 2...  files and directories that are mounted into the new root, such as an empty file
//! ```
//!
//! Neither tree is inside the other, so a recursive bind of `/` cannot pick up the new root, and
//! `..` never crosses between them. At the end `root` is moved on top of the tmpfs and `host` is
//! unmounted. The numbered files can then be reached only through the mounts made of them.

use std::ffi::OsString;
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

use orka_host::descriptor::path_of;
use orka_host::tree::{self, TreeEntry};
use rustix::fs::{AtFlags, CWD, Mode, OFlags};
use rustix::mount::{MountPropagationFlags, UnmountFlags};
use rustix::process::{chroot, fchdir};

use super::mount;
use super::resolve::{Node, open_path};
use crate::failure::{During, Result, Step};
use crate::sandbox::{Content, Filesystem};

/// After this many entries, the files of an empty tree are hard links to one file, to save inodes.
const SEPARATE_FILES: usize = 1000;

pub(super) struct Staging {
    directory: OwnedFd,
    nodes_made: u64,
    empty_file: Option<OsString>,
}

impl Staging {
    /// Mounts the tmpfs and pivots into it. Host paths, relative ones too, resolve as they did before.
    pub(super) fn new(label: Option<&OsString>) -> Result<Self> {
        // Mounts that the host makes still arrive; none of ours reaches it.
        rustix::mount::mount_change(
            c"/",
            MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC,
        )
        .during(Step::Propagation)?;
        let directory = mount::instantiate(&Filesystem::tmpfs(0o755), label, Path::new("/"))?;
        let set = || {
            let host = open_path(CWD, "/")?;
            // A directory that cannot be searched is of no use for relative paths anyway.
            let workdir = open_path(CWD, ".").ok();
            for name in ["host", "root"] {
                Node::directory(0o755).create(&directory, name.as_ref())?;
            }
            mount::attach(&directory, &host)?;
            mount::attach(
                mount::clone_tree(&directory, "root")?,
                open_path(&directory, "root")?,
            )?;
            fchdir(&directory)?;
            rustix::process::pivot_root(c".", c"host")?;
            fchdir(&host)?;
            chroot(c".")?;
            workdir.map_or(Ok(()), fchdir)
        };
        set().during(Step::PrepareRoot)?;
        Ok(Self {
            directory,
            nodes_made: 0,
            empty_file: None,
        })
    }

    /// Takes over the staging directory of a running sandbox, to make more files in it.
    pub(super) fn resume(directory: OwnedFd) -> Self {
        // Far past the names that its launch took.
        Self {
            directory,
            nodes_made: 1 << 32,
            empty_file: None,
        }
    }

    /// The topmost mount of the new root.
    pub(super) fn root(&self) -> Result<OwnedFd> {
        open_path(&self.directory, "root").during(Step::PrepareRoot)
    }

    /// Makes `root` the process's root and drops the host's tree. Returns the staging directory.
    pub(super) fn enter_root(self, root: impl AsFd) -> Result<OwnedFd> {
        let leave = || {
            fchdir(&self.directory)?;
            mount::attach(&root, &self.directory)?;
            rustix::mount::unmount(c"host", UnmountFlags::DETACH)?;
            fchdir(&root)?;
            chroot(c".")
        };
        leave().during(Step::EnterRoot)?;
        Ok(self.directory)
    }

    pub(super) fn nodes_made(&self) -> u64 {
        self.nodes_made
    }

    /// Unmounts and removes the directories among `nodes`. This changes the working directory.
    pub(super) fn remove_directories(&self, nodes: Range<u64>) -> rustix::io::Result<()> {
        fchdir(&self.directory)?;
        for name in nodes.map(|node| OsString::from((node + 1).to_string())) {
            if self.empty_file.as_ref() != Some(&name) {
                while rustix::mount::unmount(&name, UnmountFlags::DETACH).is_ok() {}
                tree::remove(&self.directory, &name)?;
            }
        }
        Ok(())
    }

    /// Makes a new file or directory, and returns its name.
    fn make(&mut self, node: Node) -> rustix::io::Result<OsString> {
        self.nodes_made += 1;
        let name = OsString::from(self.nodes_made.to_string());
        node.create(&self.directory, &name)?;
        Ok(name)
    }

    pub(super) fn new_directory(&mut self, mode: u32) -> rustix::io::Result<OwnedFd> {
        let name = self.make(Node::directory(mode))?;
        open_path(&self.directory, name)
    }

    pub(super) fn new_directory_mount(&mut self, mode: u32) -> rustix::io::Result<OwnedFd> {
        let name = self.make(Node::directory(mode))?;
        mount::clone_tree(&self.directory, name)
    }

    pub(super) fn new_file(&mut self, mode: u32, content: &Content) -> std::io::Result<OwnedFd> {
        let name = self.make(Node::file(mode))?;
        let file = rustix::fs::openat(
            &self.directory,
            name,
            OFlags::WRONLY | OFlags::CLOEXEC,
            Mode::empty(),
        )?;
        super::write_all(file, content)
    }

    /// Makes `socket` listen at a new name, and returns a detached mount of that.
    pub(super) fn listen(&mut self, socket: BorrowedFd<'_>) -> rustix::io::Result<OwnedFd> {
        self.nodes_made += 1;
        let name = self.nodes_made.to_string();
        let path = format!("{}/{name}", path_of(&self.directory));
        rustix::net::bind(socket, &rustix::net::SocketAddrUnix::new(path)?)?;
        rustix::net::listen(socket, libc::SOMAXCONN)?;
        mount::clone_tree(&self.directory, name)
    }

    /// A detached mount of the one empty file that each unwatched `Action::EmptyFile` shares.
    pub(super) fn empty_file_mount(&mut self) -> rustix::io::Result<OwnedFd> {
        let name = match self.empty_file.take() {
            Some(name) => name,
            None => self.make(Node::file(0o444))?,
        };
        mount::clone_tree(&self.directory, self.empty_file.insert(name))
    }

    pub(super) fn new_empty_tree(&mut self, entries: &[TreeEntry]) -> rustix::io::Result<OwnedFd> {
        let mut directories = vec![self.new_directory(0o755)?];
        let mut empty = None;
        for (count, entry) in entries.iter().enumerate() {
            directories.truncate(entry.depth + 1);
            let parent = &directories[directories.len() - 1];
            if entry.is_directory {
                Node::directory(0o755).create(parent, &entry.name)?;
                directories.push(open_path(parent, &entry.name)?);
            } else if count < SEPARATE_FILES {
                Node::file(0o444).create(parent, &entry.name)?;
            } else {
                let empty = match &empty {
                    Some(name) => name,
                    None => empty.insert(self.make(Node::file(0o444))?),
                };
                rustix::fs::linkat(
                    &self.directory,
                    empty,
                    parent,
                    &entry.name,
                    AtFlags::empty(),
                )?;
            }
        }
        Ok(directories.swap_remove(0))
    }
}
