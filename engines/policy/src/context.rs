//! TODO

use std::path::{Path, PathBuf};

use orka_host::host_path::is_within;

use crate::shadow::Shadows;
use crate::trees::Trees;
use crate::trust::Records;

/// A directory to mount wherever the real host path `host` shows.
#[derive(Debug)]
pub struct Substitute {
    pub host: PathBuf,
    /// It exists from [`crate::Run::begin`] on.
    pub copy: PathBuf,
    /// For a git directory, what to mount read-only on [`crate::git::HOST_OBJECTS`] in it.
    pub objects: Option<PathBuf>,
}

/// What a pass needs to know of the run.
#[derive(Clone, Copy)]
pub(crate) struct Context<'a> {
    pub(crate) shadows: &'a Shadows,
    pub(crate) trees: Trees<'a>,
    /// The host's git directories that the command has only copies of.
    pub(crate) git_dirs: &'a [PathBuf],
    pub(crate) substitutes: &'a [Substitute],
    pub(crate) records: &'a Records,
    /// Gets a line on what is taking long.
    pub(crate) notify: fn(&str),
}

impl Context<'_> {
    /// Whether `path` is at or below one of [`Context::git_dirs`], where the command cannot write.
    pub(crate) fn is_in_git_dir(self, path: &Path) -> bool {
        self.git_dirs.iter().any(|git_dir| is_within(path, git_dir))
    }
}
