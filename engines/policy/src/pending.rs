//! Writes to the host that a plan calls for. Planning only lists them, and [`crate::Run::begin`]
//! carries them out.

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use orka_host::user_file::{self, make_private_directory};
use orka_host::{FileError, host_path, tree};

use crate::{Error, files};

/// A relative path, and the content if it is a file. The empty path is the tree's root.
pub type TreeFile = (PathBuf, Option<Vec<u8>>);

/// Something to create, unless it exists. Missing parents are made too, closed to other users.
#[derive(Clone, Debug)]
pub enum PendingWrite {
    Directory(PathBuf),
    File(PathBuf, Vec<u8>),
    /// One of our own directories, which the command could otherwise make and fill.
    OwnDirectory(PathBuf),
    /// A file or a tree that anyone may read. It appears whole or not at all.
    Tree(PathBuf, Vec<TreeFile>),
    /// The run goes on without it if it cannot be made.
    OptionalDirectory(PathBuf),
    /// An empty file. The run goes on without it if it cannot be made.
    OptionalFile(PathBuf),
    /// A directory in a tree that commands can write to, so no link is followed. The run goes on
    /// without it if it cannot be made.
    OptionalSubdirectory(PathBuf),
    /// A record that only saves time, in place of any that is there. The run goes on without it if it cannot be made.
    CacheFile(PathBuf, Vec<u8>),
}

impl PendingWrite {
    pub fn path(&self) -> &Path {
        match self {
            Self::Directory(path)
            | Self::File(path, _)
            | Self::OwnDirectory(path)
            | Self::Tree(path, _)
            | Self::OptionalDirectory(path)
            | Self::OptionalSubdirectory(path)
            | Self::CacheFile(path, _)
            | Self::OptionalFile(path) => path,
        }
    }

    pub fn apply(&self) -> Result<(), Error> {
        let path = self.path();
        match self {
            Self::Directory(_) => {
                make_private_directory(path).map_err(FileError::of("create", path))?
            }
            Self::File(_, content) => user_file::create(path, content)
                .map(drop)
                .map_err(FileError::of("create", path))?,
            Self::OwnDirectory(_) => {
                make_private_directory(path).map_err(|source| Error::OwnDirectory {
                    path: path.to_owned(),
                    source,
                })?
            }
            Self::Tree(..) if path.exists() => {}
            Self::Tree(_, files) => {
                let made = make_tree(path, files);
                // Another run may have been quicker.
                if !path.exists() {
                    made.map_err(FileError::of("write to", path.parent().unwrap_or(path)))?;
                }
            }
            Self::OptionalDirectory(_) => drop(make_private_directory(path)),
            Self::OptionalFile(_) => drop(user_file::create(path, b"")),
            Self::OptionalSubdirectory(_) => drop(files::make_directory(path)),
            Self::CacheFile(_, content) => drop(
                make_private_directory(path.parent().unwrap_or(path)).and_then(|()| {
                    user_file::publish(
                        rustix::fs::CWD,
                        &user_file::draft_of(path),
                        0o600,
                        content,
                        |_, draft| fs::rename(draft, path),
                    )
                }),
            ),
        }
        Ok(())
    }
}

fn make_tree(place: &Path, files: &[TreeFile]) -> io::Result<()> {
    make_private_directory(place.parent().unwrap_or(place))?;
    let draft = user_file::draft_of(place);
    let fill = |(relative, content): &TreeFile| {
        let path = host_path::join(&draft, relative);
        match content {
            Some(content) => {
                let mut file = fs::File::create_new(&path)?;
                file.write_all(content)?;
                // Otherwise a power cut could leave it empty, and later runs would take it for whole.
                if !content.is_empty() {
                    file.sync_data()?;
                }
            }
            None => fs::create_dir(&path)?,
        }
        let mode = if content.is_some() { 0o644 } else { 0o755 };
        fs::set_permissions(&path, Permissions::from_mode(mode))
    };
    let made = files
        .iter()
        .try_for_each(fill)
        .and_then(|()| fs::rename(&draft, place));
    made.inspect_err(|_| {
        let _ = tree::remove(rustix::fs::CWD, &draft);
    })
}
