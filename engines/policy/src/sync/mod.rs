//! TODO

pub(crate) mod directory;
pub(crate) mod git;
mod mirror;
mod pass;

pub(crate) use pass::{Checkpoint, Pass, PassMode, Report};
