//! Git repositories in a sandbox.
//!
//! The command gets a private git directory in place of each of the host's: [`sync`] keeps the two
//! in step, and [`shown`] decides which of the host's objects the private one can read.
//!
//! Everything in a repository may have been written by a hostile command, on either side. So no
//! program is run, no link in a git directory is followed, and what cannot be checked is hidden.

mod clones;
pub(crate) mod committed;
pub(crate) mod format;
pub(crate) mod gitlinks;
pub(crate) mod guard;
pub(crate) mod inspect;
pub(crate) mod masks;
mod nested;
pub(crate) mod repository;
pub(crate) mod secrets;
pub(crate) mod settings;
mod shown;
pub(crate) mod survey;
mod sweep;
pub(crate) mod sync;
#[cfg(test)]
mod tests;
pub(crate) mod user;

pub(crate) use user::Account;
pub use user::UserFiles;

/// Where, in a private git directory, the host's objects are mounted.
pub const HOST_OBJECTS: &str = "host-objects";
