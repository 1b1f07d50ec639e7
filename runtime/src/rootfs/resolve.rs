//! The one resolver for paths in the new root.
//!
//! Every lookup is an `openat2` confined to the root, and everything is created relative to a
//! descriptor that came from one. No symbolic link, whoever planted it, leads to the host.

use std::cell::RefCell;
use std::ffi::{OsStr, OsString};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use orka_host::host_path::MOST_LINKS;
use rustix::fs::{FileType, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;

use crate::failure::{During, Failure, Result, Step};
use crate::in_root;

/// What to make at a path that does not exist.
#[derive(Clone, Copy)]
pub(super) struct Node {
    pub(super) is_directory: bool,
    pub(super) mode: u32,
}

impl Node {
    pub(super) fn directory(mode: u32) -> Self {
        Self {
            is_directory: true,
            mode,
        }
    }

    pub(super) fn file(mode: u32) -> Self {
        Self {
            is_directory: false,
            mode,
        }
    }

    pub(super) fn create(self, parent: impl AsFd, name: &OsStr) -> rustix::io::Result<()> {
        let mode = Mode::from_raw_mode(self.mode);
        if self.is_directory {
            rustix::fs::mkdirat(parent, name, mode)
        } else {
            rustix::fs::mknodat(parent, name, FileType::RegularFile, mode, 0)
        }
    }
}

/// Something in the new root to mount on or write to.
pub(super) enum Target {
    /// It was made just now, so no other path leads through it.
    Made {
        parent: Rc<OwnedFd>,
        name: OsString,
    },
    Found(OwnedFd),
}

impl Target {
    pub(super) fn open(self) -> rustix::io::Result<OwnedFd> {
        match self {
            Self::Made { parent, name } => {
                let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
                rustix::fs::openat(parent, name, flags, Mode::empty())
            }
            Self::Found(file) => Ok(file),
        }
    }
}

pub(crate) struct Resolver {
    pub(super) root: Rc<OwnedFd>,
    /// Operations come in runs within one directory, so the last parent is kept open.
    last_parent: RefCell<Option<(PathBuf, Rc<OwnedFd>)>>,
}

impl Resolver {
    pub(super) fn new(root: OwnedFd) -> Self {
        Self {
            root: Rc::new(root),
            last_parent: RefCell::default(),
        }
    }

    /// To be called after a mount that can have changed where other paths lead.
    pub(super) fn forget(&self) {
        self.last_parent.take();
    }

    /// For a process that has entered the root.
    pub(crate) fn of_own_root() -> Result<Self> {
        let root = open_path(rustix::fs::CWD, "/").during(Step::EnterRoot)?;
        Ok(Self::new(root))
    }

    pub(crate) fn open(&self, path: &Path, flags: OFlags) -> rustix::io::Result<OwnedFd> {
        in_root::open(&self.root, path, flags, ResolveFlags::NO_MAGICLINKS)
    }

    /// Opens exactly `path`, which may itself be a link, or nothing if it is not there.
    pub(super) fn open_exact(&self, path: &Path) -> Result<Option<OwnedFd>> {
        // It may be a link on the way to the last parent, about to be covered.
        self.forget();
        match in_root::open(
            &self.root,
            path,
            OFlags::PATH | OFlags::NOFOLLOW,
            ResolveFlags::NO_SYMLINKS,
        ) {
            Err(Errno::NOENT | Errno::NOTDIR) => Ok(None),
            other => other.map(Some).during_on(Step::FindDestination, path),
        }
    }

    pub(super) fn leads_through_link(&self, path: &Path) -> bool {
        matches!(
            in_root::open(&self.root, path, OFlags::PATH, ResolveFlags::NO_SYMLINKS),
            Err(Errno::LOOP)
        )
    }

    /// Opens `path`, making it and its parents if `parent_mode` allows, and checks its kind.
    pub(super) fn ensure(
        &self,
        path: &Path,
        node: Node,
        parent_mode: Option<u32>,
    ) -> Result<Target> {
        let ensured = self.ensure_following(path, node, parent_mode, MOST_LINKS);
        ensured.map_err(|failure| Failure {
            subject: path.into(),
            ..failure
        })
    }

    fn ensure_following(
        &self,
        path: &Path,
        node: Node,
        parent_mode: Option<u32>,
        links_left: usize,
    ) -> Result<Target> {
        if parent_mode.is_none() || path.parent().is_none() {
            return of_kind(
                self.open(path, OFlags::PATH)
                    .during(Step::FindDestination)?,
                node.is_directory,
            );
        }
        // In a new root most things are missing, so trying to make one is the quickest test.
        let (parent, name) = self.ensure_parent_following(path, parent_mode, links_left)?;
        let Err(refusal) = node.create(&parent, name) else {
            let name = name.to_owned();
            return Ok(Target::Made { parent, name });
        };
        match self.open(path, OFlags::PATH) {
            Ok(found) => return of_kind(found, node.is_directory),
            Err(Errno::NOENT | Errno::NOTDIR) => {}
            Err(errno) => return Err(errno).during(Step::FindDestination),
        }
        // A dangling link: make what it points at.
        let target = rustix::fs::readlinkat(&parent, name, Vec::new())
            .map_err(|_| refusal)
            .during(Step::MakeDestination)?;
        let links_left = links_left
            .checked_sub(1)
            .ok_or(Errno::LOOP)
            .during(Step::MakeDestination)?;
        self.ensure_following(
            &path.with_file_name(OsStr::from_bytes(target.as_bytes())),
            node,
            parent_mode,
            links_left,
        )
    }

    /// The directory that `path` is in, made if need be, and the name within it.
    pub(super) fn ensure_parent<'a>(
        &self,
        path: &'a Path,
        mode: Option<u32>,
    ) -> Result<(Rc<OwnedFd>, &'a OsStr)> {
        let ensured = self.ensure_parent_following(path, mode, MOST_LINKS);
        ensured.map_err(|failure| Failure {
            subject: path.into(),
            ..failure
        })
    }

    fn ensure_parent_following<'a>(
        &self,
        path: &'a Path,
        mode: Option<u32>,
        links_left: usize,
    ) -> Result<(Rc<OwnedFd>, &'a OsStr)> {
        // "/" and ".." name a directory that exists once its parent does, as "." does.
        let (parent, name) = (
            path.parent().unwrap_or(Path::new("/")),
            path.file_name().unwrap_or(OsStr::new(".")),
        );
        if parent.as_os_str() == "/" {
            return Ok((self.root.clone(), name));
        }
        if let Some((last, directory)) = &*self.last_parent.borrow()
            && last.as_os_str() == parent.as_os_str()
        {
            return Ok((directory.clone(), name));
        }
        let make = |_| {
            self.ensure_following(parent, Node::directory(mode.unwrap_or(0)), mode, links_left)?
                .open()
                .during(Step::MakeParents)
        };
        let directory = self
            .open(parent, OFlags::PATH | OFlags::DIRECTORY)
            .or_else(make);
        let directory = Rc::new(directory.map_err(|failure| Failure {
            step: Step::MakeParents,
            ..failure
        })?);
        self.last_parent
            .replace(Some((parent.to_owned(), directory.clone())));
        Ok((directory, name))
    }
}

pub(super) fn kind_of(file: BorrowedFd<'_>) -> rustix::io::Result<FileType> {
    rustix::fs::fstat(file).map(|status| FileType::from_raw_mode(status.st_mode))
}

fn of_kind(found: OwnedFd, want_directory: bool) -> Result<Target> {
    let kind = kind_of(found.as_fd()).during(Step::FindDestination)?;
    match (want_directory, kind == FileType::Directory) {
        (true, false) => Err(Errno::NOTDIR).during(Step::FindDestination),
        (false, true) => Err(Errno::ISDIR).during(Step::FindDestination),
        _ => Ok(Target::Found(found)),
    }
}

/// Opens `path` only as a location, without confining the look-up to any root.
pub(super) fn open_path(
    directory: impl AsFd,
    path: impl AsRef<OsStr>,
) -> rustix::io::Result<OwnedFd> {
    rustix::fs::openat(
        directory,
        path.as_ref(),
        OFlags::PATH | OFlags::CLOEXEC,
        Mode::empty(),
    )
}
