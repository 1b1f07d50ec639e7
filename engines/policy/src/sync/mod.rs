//! Carrying changes between a private copy and the host's directory.
//!
//! [`pass`] runs the work in parts and skips those whose files are unchanged. [`git`] has the parts
//! for a git directory, [`home`] those for an agent's home, and [`directory`] the one for a held
//! directory. All use [`mirror`] for plain files.
//!
//! Carrying a change from the copy to the host is called *delivering* it. The other direction is
//! *importing*.

pub(crate) mod directory;
pub(crate) mod git;
pub(crate) mod home;
mod mirror;
mod pass;

pub(crate) use pass::{Checkpoint, Pass, PassMode, Report};
