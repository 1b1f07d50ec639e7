//! What a snapshot records of each path.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStringExt;
use std::path::Path;
use std::time::SystemTime;

use rustix::fs::{AtFlags, FileType, Stat};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use super::content::Content;
use super::rules::RuleFile;
use crate::files::{self, Stamp};

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Listing {
    /// The whole project, sorted by path.
    Tree(Vec<Directory>),
    /// Some paths, relative to the project, each with what was there.
    Paths(Vec<(OsString, Option<Entry>)>),
}

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Directory {
    /// Relative to the project.
    pub(crate) path: OsString,
    /// Sorted by name.
    pub(crate) entries: Vec<(OsString, Entry)>,
    /// The ignore rules that start here.
    pub(crate) rules: Vec<RuleFile>,
    /// Whether it has a `.git`. If so, the rules above it do not apply in it.
    pub(crate) has_git: bool,
    /// The names that it has besides those of `entries`, such as those of ignored files.
    pub(crate) others: Vec<OsString>,
    /// While this is unchanged, so are its names.
    pub(crate) stamp: Stamp,
    /// Whether it was closed to us or too deep, so that nothing is known of what is in it.
    pub(crate) is_unlisted: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Kind {
    File,
    Directory,
    /// A symbolic link, with its target.
    Link(OsString),
    /// A pipe, a socket or a device.
    Special,
}

/// What is, or was, at one path.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub kind: Kind,
    /// The permission bits.
    pub mode: u32,
    /// Zero unless it is a file.
    pub size: u64,
    /// The user and the group.
    pub(crate) owner: (u32, u32),
    pub(crate) stamp: Stamp,
    /// `None` if it is no file, or if its content is not kept.
    pub(crate) content: Option<Content>,
}

impl Listing {
    pub(crate) fn contents(&self) -> Vec<Content> {
        match self {
            Self::Tree(directories) => (directories.iter().flat_map(|one| &one.entries))
                .filter_map(|(_, entry)| entry.content)
                .collect(),
            Self::Paths(paths) => (paths.iter())
                .filter_map(|(_, entry)| entry.as_ref()?.content)
                .collect(),
        }
    }
}

impl Directory {
    pub(crate) fn find<'a>(sorted: &'a [Self], path: &OsStr) -> Option<&'a Self> {
        let found = sorted.binary_search_by(|directory| directory.path.as_os_str().cmp(path));
        Some(&sorted[found.ok()?])
    }

    pub(crate) fn entry(&self, name: &OsStr) -> Option<&Entry> {
        let found = (self.entries).binary_search_by(|(other, _)| other.as_os_str().cmp(name));
        Some(&self.entries[found.ok()?].1)
    }
}

impl Entry {
    /// What `name` in `directory` is, if anything. `now` is a time from just before the call.
    pub(crate) fn read(
        directory: impl AsFd,
        name: &OsStr,
        now: SystemTime,
    ) -> rustix::io::Result<Option<(Self, Stat)>> {
        let status = match rustix::fs::statat(&directory, name, AtFlags::SYMLINK_NOFOLLOW) {
            Err(Errno::NOENT) => return Ok(None),
            other => other?,
        };
        let kind = match FileType::from_raw_mode(status.st_mode) {
            FileType::RegularFile => Kind::File,
            FileType::Directory => Kind::Directory,
            FileType::Symlink => match rustix::fs::readlinkat(&directory, name, Vec::new()) {
                // It was removed or replaced meanwhile.
                Err(Errno::NOENT | Errno::INVAL) => return Ok(None),
                target => Kind::Link(OsString::from_vec(target?.into_bytes())),
            },
            _ => Kind::Special,
        };
        let (size, stamp) = match kind {
            Kind::File => (status.st_size as u64, Stamp::of(&status, now)),
            _ => Default::default(),
        };
        let entry = Self {
            kind,
            mode: (u64::from(status.st_mode) & 0o7777) as u32,
            size,
            owner: (status.st_uid, status.st_gid),
            stamp,
            content: None,
        };
        Ok(Some((entry, status)))
    }

    /// What is at the real `path`. Below a link or a file there is nothing.
    pub(crate) fn at(path: &Path) -> io::Result<Option<Self>> {
        let (parent, name) = (path.parent().unwrap_or(path), path.file_name());
        let read = files::open(parent, orka_host::lookup::HANDLE)
            .and_then(|parent| Self::read(parent, name.unwrap_or_default(), SystemTime::now()));
        match read {
            Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => Ok(None),
            Err(errno) => Err(files::error_at(path, errno)),
            Ok(found) => Ok(found.map(|(entry, _)| entry)),
        }
    }

    pub fn is_directory(&self) -> bool {
        self.kind == Kind::Directory
    }
}
