//! The in-process Linux sandbox runtime.
//!
//! Describe a [`Sandbox`], make a [`Plan`] of it, [`spawn`](Plan::spawn) that and
//! [`wait`](Child::wait) for the command.

pub mod advice;
pub mod cgroup;
pub mod devices;
mod dispose;
pub mod egress;
pub mod failure;
pub mod git;
pub mod hook;
pub mod host_path;
pub mod identity;
mod landlock;
mod launch;
pub mod own_binary;
mod plan;
mod rootfs;
pub mod sandbox;
pub mod shadow;
pub mod sys;
pub mod toolchain;
pub mod trust;
pub mod user_file;
pub mod watch;

pub use crate::landlock::Enforcement;
pub use failure::{Failure, Printable, Step};
pub use launch::{Child, NAMESPACE_NAMES, Outcome, Starting};
pub use plan::{DEFAULT_PATH, Kernel, Plan};
pub use sandbox::Sandbox;
