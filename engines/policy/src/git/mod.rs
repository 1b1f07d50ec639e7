//! Git repositories in a sandbox.
//!
//! The command gets a private git directory in place of each of the host's: [`sync`] keeps the two
//! in step, and [`visible`] decides which of the host's objects the private one can read.
//!
//! Everything in a repository may have been written by a hostile command, on either side. So no
//! program is run, no link in a git directory is followed, and what cannot be checked is hidden.

pub(crate) mod alternates;
pub(crate) mod clones;
pub(crate) mod committed;
pub(crate) mod discovery;
pub(crate) mod format;
pub(crate) mod gitlinks;
pub(crate) mod inspect;
mod nested;
pub(crate) mod repository;
mod search;
pub(crate) mod secrets;
pub(crate) mod settings;
pub(crate) mod shadow_rules;
#[cfg(test)]
mod tests;
pub(crate) mod user;
pub(crate) mod visible_objects;

pub(crate) use user::Account;
pub use user::UserFiles;

/// Where, in a private git directory, the host's objects are mounted.
pub const HOST_OBJECTS: &str = "host-objects";

/// The two object directories below [`RepoPaths::visible`]. Only the first is closed: with a commit it has
/// all that the commit leads to. The second has what the command made and nothing leads to.
pub(crate) const REACHABLE: &str = "reachable";
pub(crate) const UNREACHABLE: &str = "unreachable";
