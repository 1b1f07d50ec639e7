//! Where a path leads in an image, whose symbolic links resolve within its root.

use std::fs::File;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use orka_host::user_file::read_to_limit;
use orka_runtime::in_root;
use rustix::fs::{Mode, OFlags, ResolveFlags};
use rustix::io::Errno;

use crate::{Image, limits};

/// Where a path leads.
#[derive(Debug)]
pub struct Place {
    /// Absolute within the image, and with no symbolic link in it.
    pub real: PathBuf,
    pub exists: bool,
}

impl Image {
    /// `None` if nothing could be made at `path`, as below a file.
    pub fn place(&self, path: &Path) -> Option<Place> {
        let (wanted, root) = (Path::new("/").join(path), self.open_root().ok()?);
        let open = |path| in_root::open(&root, path, OFlags::PATH, ResolveFlags::empty());
        let mut places = wanted.ancestors().map(|path| (path, open(path)));
        let (existing, found) = places.find(|(_, found)| !matches!(found, Err(Errno::NOENT)))?;
        let missing = wanted.strip_prefix(existing).ok()?;
        if missing.iter().any(|part| part == "..") {
            return None;
        }
        let real = |file| std::fs::read_link(format!("/proc/self/fd/{file}")).ok();
        let found = found.ok()?;
        let (root, found) = (real(root.as_raw_fd())?, real(found.as_raw_fd())?);
        let mut real = Path::new("/").join(found.strip_prefix(root).ok()?);
        real.extend(missing);
        Some(Place {
            real,
            exists: existing == wanted,
        })
    }

    /// The content of one of its small files.
    pub(crate) fn read(&self, path: &str) -> Option<Vec<u8>> {
        let (root, resolve) = (self.open_root().ok()?, ResolveFlags::empty());
        let file = in_root::open(root, Path::new(path), OFlags::RDONLY, resolve).ok()?;
        read_to_limit(File::from(file), 0, limits::DOCUMENT_BYTES).ok()
    }

    pub(crate) fn open_root(&self) -> Result<OwnedFd, Errno> {
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        rustix::fs::open(&self.root, flags, Mode::empty())
    }
}
