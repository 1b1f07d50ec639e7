//! The trees' own directories. A mount follows one that is renamed, but the search goes by path.

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use orka_host::host_path::{below, is_within};
use orka_host::lookup::HANDLE;
use orka_policy::shadow::Shadows;
use orka_runtime::failure::{During, Step};
use rustix::fs::{Mode, OFlags};

use super::Error;

pub(super) struct TreeRoots<'a>(Vec<(&'a Path, OwnedFd)>);

impl<'a> TreeRoots<'a> {
    /// A tree that moves within another is found again by that one's watch.
    pub(super) fn of(shadows: &'a Shadows) -> Self {
        let is_outermost = |tree: &&Path| {
            let mut others = shadows.trees_with_patterns();
            !others.any(|other| other != *tree && is_within(tree, other))
        };
        let open = |tree| {
            let directory = rustix::fs::open(tree, HANDLE | OFlags::CLOEXEC, Mode::empty());
            Some((tree, directory.ok()?))
        };
        let outermost = shadows.trees_with_patterns().filter(is_outermost);
        Self(outermost.filter_map(open).collect())
    }

    /// Fails if any of `arrivals`, or with `None` anything at all, may be in a tree that has moved.
    pub(super) fn check(&self, arrivals: Option<&[PathBuf]>) -> Result<(), Error> {
        for (tree, directory) in &self.0 {
            let is_inside = |path: &PathBuf| below(path, tree).is_some_and(|rest| rest != "");
            if arrivals.is_none_or(|arrivals| arrivals.iter().any(is_inside)) {
                let held = rustix::fs::fstat(directory).during(Step::UpdateMounts)?;
                let is_there = rustix::fs::stat(*tree)
                    .is_ok_and(|found| (found.st_dev, found.st_ino) == (held.st_dev, held.st_ino));
                // Nothing can appear in one that was removed.
                if !is_there && held.st_nlink > 0 {
                    return Err(Error::Moved(tree.to_path_buf()));
                }
            }
        }
        Ok(())
    }
}
