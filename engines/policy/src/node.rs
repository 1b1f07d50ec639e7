//! One entry of a directory tree that we make on the host.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Node {
    Directory,
    File { content: Vec<u8>, mode: u32 },
    Link(PathBuf),
}

impl Node {
    /// A file that anyone may read.
    pub fn text(content: impl Into<Vec<u8>>) -> Self {
        Self::File {
            content: content.into(),
            mode: 0o644,
        }
    }

    /// Bytes that tell it from any other.
    pub(crate) fn fingerprint(&self) -> Vec<u8> {
        match self {
            Self::Directory => Vec::new(),
            Self::File { content, mode } => [b"f", &mode.to_be_bytes()[..], content].concat(),
            Self::Link(target) => [b"l", target.as_os_str().as_encoded_bytes()].concat(),
        }
    }

    /// Makes it at `path`, where nothing may be, whatever the umask is.
    pub(crate) fn create(&self, path: &Path) -> io::Result<()> {
        let mode = match self {
            Self::Link(target) => return std::os::unix::fs::symlink(target, path),
            Self::Directory => fs::create_dir(path).map(|()| 0o755)?,
            Self::File { content, mode } => {
                io::Write::write_all(&mut fs::File::create_new(path)?, content).map(|()| *mode)?
            }
        };
        fs::set_permissions(path, Permissions::from_mode(mode))
    }

    /// Whether it is at `path` already.
    pub(crate) fn is_at(&self, path: &Path) -> bool {
        let Ok(found) = path.symlink_metadata() else {
            return false;
        };
        match self {
            Self::Directory => found.is_dir(),
            Self::Link(target) => path.read_link().is_ok_and(|actual| actual == *target),
            Self::File { content, mode } => {
                found.is_file()
                    && found.permissions().mode() & 0o777 == *mode
                    && fs::read(path).is_ok_and(|actual| actual == *content)
            }
        }
    }
}
