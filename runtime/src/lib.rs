//! The in-process Linux sandbox runtime.
//!
//! Describe a [`Sandbox`], make a [`Plan`] of it, [`spawn`](Plan::spawn) that and
//! [`wait`](Child::wait) for the command.
//!
//! Without the `native` feature nothing can be launched. What is left, chiefly shadows,
//! serves engines that are other programs, also on macOS.
#![cfg_attr(not(feature = "native"), allow(dead_code))]

#[cfg(feature = "native")]
pub mod advice;
#[cfg(feature = "native")]
mod apparmor;
#[cfg(feature = "native")]
pub mod cgroup;
#[cfg(feature = "native")]
pub mod creations;
#[cfg(feature = "native")]
pub mod devices;
#[cfg(target_os = "linux")]
pub mod dispose;
#[cfg_attr(not(feature = "native"), path = "portable/egress.rs")]
pub mod egress;
pub mod failure;
#[cfg(feature = "native")]
pub mod hook;
pub mod host_path;
#[cfg(feature = "native")]
pub mod identity;
#[cfg(feature = "native")]
pub mod in_root;
#[cfg(feature = "native")]
mod landlock;
#[cfg(feature = "native")]
mod launch;
pub mod lookup;
mod outcome;
#[cfg(feature = "native")]
pub mod own_binary;
#[cfg(feature = "native")]
mod plan;
#[cfg(feature = "native")]
mod rootfs;
#[cfg_attr(not(feature = "native"), path = "portable/sandbox.rs")]
pub mod sandbox;
pub mod shadow;
#[cfg_attr(not(feature = "native"), path = "portable/sys.rs")]
pub mod sys;
#[cfg(feature = "native")]
pub mod toolchain;
pub mod tree;
pub mod trust;
pub mod user_file;
pub mod waiting;
#[cfg(feature = "native")]
pub mod watch;

#[cfg(feature = "native")]
pub use crate::landlock::Enforcement;
pub use failure::{Failure, Printable, Step};
#[cfg(feature = "native")]
pub use launch::{Child, NAMESPACE_NAMES, Starting};
pub use outcome::Outcome;
#[cfg(feature = "native")]
pub use plan::{DEFAULT_PATH, Kernel, Plan};
#[cfg(feature = "native")]
pub use sandbox::Sandbox;
