//! The trees' own directories. A mount follows one that is renamed, but the search goes by path.

use std::os::fd::OwnedFd;
use std::path::Path;

use orka_host::descriptor::are_same_file;
use orka_host::host_path::{below, is_within};
use orka_host::lookup::HANDLE;
use orka_policy::shadow::Shadows;
use orka_runtime::failure::{During, Step};
use rustix::fs::{Mode, OFlags};

use super::Error;

pub(super) struct TreeRoots<'a>(Vec<Root<'a>>);

struct Root<'a> {
    path: &'a Path,
    handle: OwnedFd,
    has_patterns: bool,
}

impl<'a> TreeRoots<'a> {
    /// A tree that moves within another is found again by that one's watch.
    pub(super) fn of(shadows: &'a Shadows) -> Self {
        let trees = || shadows.search().trees().iter().map(AsRef::as_ref);
        let is_outermost =
            |tree: &&Path| !trees().any(|other| other != *tree && is_within(tree, other));
        let open = |path| {
            Some(Root {
                path,
                handle: rustix::fs::open(path, HANDLE | OFlags::CLOEXEC, Mode::empty()).ok()?,
                has_patterns: shadows
                    .trees_with_patterns()
                    .any(|tree| is_within(tree, path)),
            })
        };
        Self(trees().filter(is_outermost).filter_map(open).collect())
    }

    /// Fails if `arrival` is in a tree that has moved, and could be a secret. With only the built-in
    /// patterns, that takes a name which `is_match`.
    pub(super) fn check(&self, arrival: &Path, is_match: bool) -> Result<(), Error> {
        for Root {
            path,
            handle,
            has_patterns,
        } in &self.0
        {
            if (is_match || *has_patterns) && below(arrival, path).is_some_and(|rest| rest != "") {
                let held = rustix::fs::fstat(handle).during(Step::UpdateMounts)?;
                let is_there = are_same_file(rustix::fs::stat(*path), Ok(held));
                // Nothing can appear in one that was removed.
                if !is_there && held.st_nlink > 0 {
                    return Err(Error::Moved(path.to_path_buf()));
                }
            }
        }
        Ok(())
    }
}
