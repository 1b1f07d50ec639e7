//! A `WORKDIR` need not be in any layer.

use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use orka_runtime::in_root;
use rustix::fs::{Mode, OFlags, ResolveFlags};
use rustix::io::Errno;

use crate::Image;

impl Image {
    /// Where in the root its working directory would be, through any links, if nothing is there or
    /// it lies in one of the directories that will be `covered`.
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
