//! The in-process Linux sandbox runtime.
//!
//! Describe a [`Sandbox`], make a [`Plan`] of it, [`spawn`](Plan::spawn) that and
//! [`wait`](Child::wait) for the command.

pub mod advice;
mod apparmor;
pub mod cgroup;
pub mod devices;
pub mod failure;
pub mod hook;
pub mod identity;
pub mod in_root;
mod landlock;
mod launch;
pub mod own_binary;
mod plan;
mod rootfs;
pub mod sandbox;
pub mod sys;

pub use crate::landlock::Enforcement;
pub use failure::{Failure, Step};
pub use launch::{Child, NAMESPACE_NAMES, PendingListener, Starting};
pub use orka_host::Outcome;
pub use plan::{DEFAULT_PATH, Kernel, Plan};
pub use rootfs::LiveRoot;
pub use sandbox::Sandbox;
