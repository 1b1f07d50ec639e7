//! A file, a symbolic link or an empty directory, held in memory so that it can be compared, stored
//! and written elsewhere.

use std::ffi::OsStr;
use std::fs::Permissions;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::SystemTime;

use rustix::fs::FileType;
use serde::{Deserialize, Serialize};

use crate::files::{self, Draft, LARGEST_DATA, StagingLog};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Item {
    File {
        content: Vec<u8>,
        mode: u32,
    },
    Link {
        target: Vec<u8>,
    },
    /// An empty directory. Any other is represented by the items in it.
    Directory,
}

impl Item {
    pub(crate) fn text(content: impl Into<Vec<u8>>) -> Self {
        Self::File {
            content: content.into(),
            mode: 0o644,
        }
    }

    /// `None` for a pipe, a socket or a device, which are left alone.
    pub(crate) fn read(path: &Path, kind: FileType) -> io::Result<Option<Self>> {
        Ok(match kind {
            FileType::Directory => Some(Self::Directory),
            FileType::Symlink => {
                let (parent, name) = files::parent_of(path)?;
                let target = rustix::fs::readlinkat(parent, name, Vec::new())
                    .map_err(|errno| files::error_at(path, errno))?;
                Some(Self::Link {
                    target: target.into_bytes(),
                })
            }
            FileType::RegularFile => {
                let mode = files::status(path)?.map(|found| found.permissions().mode() & 0o777);
                files::read(path, LARGEST_DATA)?
                    .zip(mode)
                    .map(|(content, mode)| Self::File { content, mode })
            }
            _ => None,
        })
    }

    /// What is at `path`, if anything.
    pub(crate) fn at(path: &Path) -> io::Result<Option<Self>> {
        files::kind(path)?.map_or(Ok(None), |kind| Self::read(path, kind))
    }

    /// The content of a regular file; nothing for anything else.
    pub(crate) fn content(item: Option<&Self>) -> &[u8] {
        match item {
            Some(Self::File { content, .. }) => content,
            _ => b"",
        }
    }

    /// This item with other content, if it is a regular file.
    pub(crate) fn with_content(&self, content: Vec<u8>) -> Self {
        match self {
            Self::File { mode, .. } => Self::File {
                content,
                mode: *mode,
            },
            other => other.clone(),
        }
    }

    /// Puts `item` at `path` in one step, or removes what is there. A directory that is not empty stays.
    pub(crate) fn write(
        item: Option<&Self>,
        path: &Path,
        modified: Option<SystemTime>,
        staging: &StagingLog,
    ) -> io::Result<()> {
        if files::kind(path)? == Some(FileType::Directory) {
            files::remove_empty_parents(path, |directory| {
                directory == path && item != Some(&Self::Directory)
            });
        } else if !matches!(item, Some(Self::File { .. })) {
            files::remove(path)?;
        }
        match item {
            None => Ok(()),
            Some(Self::Directory) => files::make_directory(path).map(drop),
            Some(Self::Link { target }) => {
                let (parent, name) = (
                    files::make_directory(path.parent().unwrap_or(path))?,
                    files::name_of(path),
                );
                rustix::fs::symlinkat(OsStr::from_bytes(target), parent, name)
                    .map_err(|errno| files::error_at(path, errno))
            }
            Some(Self::File { content, mode }) => {
                let draft = Draft::holding(path, 0o600, content)?;
                draft.file.set_permissions(Permissions::from_mode(*mode))?;
                modified.map_or(Ok(()), |time| draft.file.set_modified(time))?;
                staging.stage_beside(path, draft)?.commit()
            }
        }
    }
}
