//! Snapshots: the project's files as they were when a run began, for `orka diff` and `orka undo`.
//!
//! A snapshot is a *listing* of the project's directories, which says where each file's content is
//! kept. Content that git has stays in git's objects, which get hard links in our state directory
//! so that `git gc` cannot take them. Other content is copied there. Nothing is written to the
//! project or to its repository, and git is never run.
//!
//! [`Plan::take`] has [`scan`] list the project, with [`tracking`] to say what git has and ignores.
//! [`crate::undo`] compares a snapshot with the project, and puts it back.

pub(crate) mod content;
mod conversion;
pub(crate) mod listing;
mod pins;
mod prune;
mod rules;
pub(crate) mod scan;
pub(crate) mod store;
mod take;
mod tracking;

pub use listing::{Entry, Kind};
pub(crate) use store::root;
pub use store::{Cause, Snapshot};
pub use take::Plan;
