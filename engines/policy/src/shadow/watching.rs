//! How a watcher takes part in a search.

use std::path::Path;

/// Why a search would read a directory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    /// One of the user's patterns can match below it.
    Patterns,
    /// Only a built-in pattern can, or it may get a pattern file.
    Chance,
}

/// What a search asks of, and tells, the watcher that runs it.
pub trait Watching: Sync {
    /// Gets each directory that the result depends on, before it is read. If it starts to watch
    /// that, no later change goes unseen.
    fn before_reading(&self, directory: &Path);

    /// Whether to go on into a subdirectory.
    fn enters(&self, directory: &Path, need: Need) -> bool;

    /// Whether the command has made what is at `path`, and the host has not written to it since.
    fn is_commands(&self, path: &Path) -> bool;
}
