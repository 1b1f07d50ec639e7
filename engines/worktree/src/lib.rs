//! `--worktree NAME`: running a job in a private work tree, on a branch of its own.
//!
//! The work tree is an ordinary linked worktree of the user's repository, which the user's own git
//! adds and removes. Once a job has been [moved](enter) there, it is planned like any other that
//! starts in a linked worktree: it gets a private git directory, and its commits are delivered.

mod enter;
mod error;
mod git;
mod manage;

pub use enter::{Entered, enter};
pub use error::Error;
pub use manage::{Repository, State};
