//! The facts about a run that the code for git and for the private copies needs.

use std::path::{Path, PathBuf};

use orka_host::host_path::is_within;

use crate::shadow::Shadows;
use crate::trees::Trees;
use crate::trust::Records;

/// A private copy, which an engine mounts wherever the sandbox would show the real host path
/// `host`.
#[derive(Debug)]
pub struct Substitute {
    pub host: PathBuf,
    /// It exists from [`crate::Run::begin`] on.
    pub copy: PathBuf,
    /// For a git directory, what to mount read-only on [`crate::git::HOST_OBJECTS`] in it.
    pub objects: Option<PathBuf>,
}

/// What the sandbox shows and hides, and how to reach the user.
#[derive(Clone, Copy)]
pub(crate) struct Context<'a> {
    pub(crate) shadows: &'a Shadows,
    pub(crate) trees: Trees<'a>,
    /// The host's git directories that the command has only copies of.
    pub(crate) git_dirs: &'a [PathBuf],
    pub(crate) substitutes: &'a [Substitute],
    pub(crate) records: &'a Records,
    /// Tells the user about work that is taking long.
    pub(crate) notify: fn(&str),
}

impl Context<'_> {
    /// Whether `path` is at or below one of [`Context::git_dirs`], where the command cannot write.
    pub(crate) fn is_in_git_dir(self, path: &Path) -> bool {
        self.git_dirs.iter().any(|git_dir| is_within(path, git_dir))
    }
}
