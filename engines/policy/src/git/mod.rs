//! Git repositories: their file formats, finding them, and what a sandbox may see of them.
//!
//! The command gets a private git directory in place of each of the host's. This module reads the
//! repositories, chooses which of the host's objects the private one can read, and checks what a
//! run has left behind. Carrying changes between the two is the job of the `sync` module.
//!
//! Everything in a repository may have been written by a hostile command, on either side. So no
//! program is run, no link in a git directory is followed, and what cannot be checked is hidden.

pub(crate) mod alternates;
pub(crate) mod authorship;
pub(crate) mod checkout;
pub(crate) mod clones;
pub(crate) mod committed;
pub(crate) mod discovery;
pub(crate) mod format;
pub(crate) mod gitlinks;
pub(crate) mod inspect;
pub(crate) mod overview;
pub(crate) mod repository;
mod search;
pub(crate) mod secrets;
pub(crate) mod settings;
pub(crate) mod shadow_rules;
#[cfg(test)]
mod tests;
pub(crate) mod user;
pub(crate) mod visible_objects;

pub use authorship::{Authorship, ProjectRepository, Submodule};
pub use user::UserFiles;

/// Where, in a private git directory, the host's objects are mounted.
pub const HOST_OBJECTS: &str = "host-objects";

/// The two object directories in [`HOST_OBJECTS`]. The first is complete: if it has a commit, it
/// has all that the commit leads to. The second has the objects that a command made and nothing
/// leads to.
pub(crate) const REACHABLE: &str = "reachable";
pub(crate) const UNREACHABLE: &str = "unreachable";

/// The directory in our cache for what searches have found out about repositories.
pub(crate) const CACHE_DIRECTORY: &str = "git-v2";
