//! The paths that have been shadowed since a run began.
//!
//! Git in the sandbox must not take the empty file on such a path for a change. The watcher lists them
//! in a file beside the private copy, one for each run, and the next pass writes git's rules for them.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use super::Layout;
use crate::files::{self, Stamps, bytes_of, path_of};

/// Past this, a list starts again. Its first paths are then unlikely to exist any more.
const LARGEST_LIST: u64 = 256 << 10;

impl Layout {
    fn late_shadows_directory(&self) -> PathBuf {
        self.directory.join("late")
    }

    pub(crate) fn add_late_shadow(&self, run: u32, path: &Path) -> io::Result<()> {
        let directory = self.late_shadows_directory();
        files::make_directory(&directory)?;
        let mut list = files::open_to_append(&directory.join(run.to_string()))?;
        if list.metadata()?.len() > LARGEST_LIST {
            list.set_len(0)?;
        }
        list.write_all(&[bytes_of(path), b"\0"].concat())
    }

    pub(crate) fn forget_late_shadows(&self, run: u32) -> io::Result<()> {
        files::remove(&self.late_shadows_directory().join(run.to_string()))
    }

    /// Those of all the runs that use this copy.
    pub(crate) fn late_shadows(&self, stamps: &mut Stamps) -> io::Result<Vec<PathBuf>> {
        let (directory, mut paths) = (self.late_shadows_directory(), Vec::new());
        stamps.add(&directory);
        for (list, _) in files::list(&directory)? {
            stamps.add(&list);
            let content = files::text(&list)?;
            let whole = content
                .split_inclusive(|&byte| byte == 0)
                .filter_map(|path| path.strip_suffix(b"\0"));
            paths.extend(whole.map(|path| path_of(path).to_owned()));
        }
        Ok(paths)
    }
}
