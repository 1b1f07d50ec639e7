//! Finding out whether an image's `WORKDIR` has to be made, since it need not be in any layer.

use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use orka_runtime::in_root;
use rustix::fs::{Mode, OFlags, ResolveFlags};
use rustix::io::Errno;

use crate::Image;

impl Image {
    /// The path at which the working directory has to be made, with symbolic links resolved within
    /// the root. It is `None` if the directory exists, unless it lies in one of the `covered`
    /// directories, which a mount will hide.
    pub fn missing_workdir(&self, covered: &[&str]) -> Option<PathBuf> {
        let wanted = Path::new("/").join(&self.config.working_dir);
        wanted.parent()?;
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let root = rustix::fs::open(&self.root, flags, Mode::empty()).ok()?;
        let open = |path| in_root::open(&root, path, flags, ResolveFlags::empty());
        let mut places = wanted.ancestors().map(|path| (path, open(path)));
        let (existing, found) = places.find(|(_, found)| !matches!(found, Err(Errno::NOENT)))?;
        let missing = wanted.strip_prefix(existing).ok()?;
        if missing.iter().any(|part| part == "..") {
            return None;
        }
        let real = |directory| std::fs::read_link(format!("/proc/self/fd/{directory}")).ok();
        let found = found.ok()?;
        let (root, found) = (real(root.as_raw_fd())?, real(found.as_raw_fd())?);
        let mut place = Path::new("/").join(found.strip_prefix(root).ok()?);
        place.extend(missing);
        let is_covered = covered.iter().any(|cover| place.starts_with(cover));
        (existing != wanted || is_covered).then_some(place)
    }
}
