//! Applies stored layers to an image's root directory, whose files are hard links to the layers'.
//!
//! A layer's paths are untrusted. For example, one layer can make `etc` a symbolic link to `/etc`,
//! and the next can add `etc/passwd`. So the parent directory is opened by `openat2` within the
//! root, the last component is used only in calls that follow no link, and no file is opened for
//! writing.

use std::ffi::OsStr;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::rc::Rc;

use orka_host::tree;
use orka_runtime::in_root;
use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;

use crate::entries::{self, Entry, Kind, split};
use crate::error::{Context, Error, Result};
use crate::limits::Budget;
use crate::lock::DirectoryLock;

pub struct RootBuilder {
    root: OwnedFd,
    /// The directory that was used last, and its path. It is forgotten after a removal, which may
    /// change where the path leads.
    recent: Option<(Vec<u8>, Rc<OwnedFd>)>,
    entries: Budget,
    /// The total size of the files in the layers so far.
    pub size: u64,
}

impl RootBuilder {
    pub fn new(parent: impl AsFd, name: &str) -> Result<Self> {
        make_directory(&parent, name.as_bytes(), 0o755)?;
        Ok(Self {
            root: fs::openat(parent, name, tree::DIRECTORY, Mode::empty())?,
            recent: None,
            entries: Budget::entries(),
            size: 0,
        })
    }

    pub fn apply(&mut self, layer: &DirectoryLock) -> Result<()> {
        let pass = |step: &mut dyn FnMut(u64, &Entry) -> Result<()>| {
            entries::for_each(&layer.path, |index, entry| {
                step(index, entry).at(OsStr::from_bytes(&entry.path))
            })
        };
        // Whiteouts are applied first, wherever they are in the list, since they hide only what
        // lower layers made.
        pass(&mut |_, entry| self.apply_whiteout(entry))?;
        self.recent = None;
        pass(&mut |index, entry| self.add(layer, index, entry))?;
        pass(&mut |_, entry| self.set_directory_times(entry))
    }

    fn apply_whiteout(&mut self, entry: &Entry) -> Result<()> {
        let (directory, name) = match entry.kind {
            Kind::Whiteout => split(&entry.path),
            Kind::Opaque => (&entry.path[..], &b""[..]),
            _ => return Ok(()),
        };
        // No link is followed: this layer may be about to put a directory in its place.
        match self.open(directory, ResolveFlags::NO_SYMLINKS) {
            Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => Ok(()),
            found if entry.kind == Kind::Opaque => Ok(tree::empty(found?)?),
            found => Ok(tree::remove(found?, name)?),
        }
    }

    fn add(&mut self, layer: &DirectoryLock, index: u64, entry: &Entry) -> Result<()> {
        self.entries.spend(1)?;
        self.size += entry.size;
        let is_link_to_itself = entry.kind == Kind::HardLink && entry.path == entry.target;
        if matches!(entry.kind, Kind::Whiteout | Kind::Opaque) || is_link_to_itself {
            return Ok(());
        }
        if entry.path.is_empty() {
            return Ok(fs::fchmod(&self.root, Mode::from(entry.mode))?);
        }
        let (parent, name) = split(&entry.path);
        let parent = self.directory(parent)?;
        let no_follow = AtFlags::empty();
        let make = |this: &Self| match entry.kind {
            Kind::Directory => make_directory(&parent, name, entry.mode),
            Kind::Symlink => {
                fs::symlinkat(&entry.target[..], &parent, name)?;
                fs::utimensat(&parent, name, &entry.times(), AtFlags::SYMLINK_NOFOLLOW)
            }
            Kind::HardLink => {
                let (directory, target) = split(&entry.target);
                let directory = this.open(directory, ResolveFlags::empty())?;
                fs::linkat(directory, target, &parent, name, no_follow)
            }
            _ => fs::linkat(layer, index.to_string(), &parent, name, no_follow),
        };
        let mut made = make(self);
        if made == Err(Errno::EXIST) {
            if entry.kind == Kind::Directory && kind_of(&parent, name) == Some(FileType::Directory)
            {
                return Ok(fs::chmodat(
                    &parent,
                    name,
                    Mode::from(entry.mode),
                    AtFlags::empty(),
                )?);
            }
            self.recent = None;
            tree::remove(&parent, name)?;
            made = make(self);
        }
        if entry.kind == Kind::HardLink {
            let target = String::from_utf8_lossy(&entry.target);
            return made.context(format_args!("cannot link to {target}"));
        }
        made.map_err(Error::from)
    }

    /// This comes last, because adding a file to a directory changes its time.
    fn set_directory_times(&self, entry: &Entry) -> Result<()> {
        if entry.kind == Kind::Directory
            && let Ok(directory) = self.open(&entry.path, ResolveFlags::empty())
        {
            fs::futimens(directory, &entry.times())?;
        }
        Ok(())
    }

    /// Opens the directory at `path`. A component that is missing, or is no directory, is replaced
    /// by a new directory.
    fn directory(&mut self, path: &[u8]) -> Result<Rc<OwnedFd>> {
        if let Some((_, directory)) = self.recent.as_ref().filter(|(recent, _)| recent == path) {
            return Ok(directory.clone());
        }
        let mut existing = path;
        let mut directory = loop {
            match self.open(existing, ResolveFlags::empty()) {
                Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) if !existing.is_empty() => {
                    existing = split(existing).0;
                }
                found => break found?,
            }
        };
        let missing = path[existing.len()..].split(|&byte| byte == b'/');
        for name in missing.filter(|name| !name.is_empty()) {
            self.entries.spend(1)?;
            tree::remove(&directory, name)?;
            make_directory(&directory, name, 0o755)?;
            directory = fs::openat(&directory, name, tree::DIRECTORY, Mode::empty())?;
        }
        let directory = Rc::new(directory);
        self.recent = Some((path.to_vec(), directory.clone()));
        Ok(directory)
    }

    fn open(&self, path: &[u8], resolve: ResolveFlags) -> Result<OwnedFd, Errno> {
        let path = Path::new(OsStr::from_bytes(path));
        in_root::open(
            &self.root,
            path,
            OFlags::DIRECTORY,
            resolve | ResolveFlags::NO_XDEV,
        )
    }
}

fn kind_of(parent: impl AsFd, name: &[u8]) -> Option<FileType> {
    let status = fs::statat(parent, name, AtFlags::SYMLINK_NOFOLLOW).ok()?;
    Some(FileType::from_raw_mode(status.st_mode))
}

/// Makes a directory with exactly this mode, whatever the umask is.
fn make_directory(parent: impl AsFd, name: &[u8], mode: u32) -> Result<(), Errno> {
    fs::mkdirat(&parent, name, Mode::from(mode))?;
    fs::chmodat(&parent, name, Mode::from(mode), AtFlags::empty())
}
