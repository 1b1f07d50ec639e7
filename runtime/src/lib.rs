//! Runs a command in a Linux sandbox, with no daemon, helper program or privilege.
//!
//! Describe a [`Sandbox`], make a [`Plan`] of it, [`spawn`](Plan::spawn) that and
//! [`wait`](Child::wait) for the command. This shell sees the host's programs, read-only, and
//! nothing else:
//!
//! ```
//! use orka_runtime::sandbox::{Action, Bind, Operation};
//! use orka_runtime::{Outcome, Plan, Sandbox};
//!
//! let mut sandbox = Sandbox::isolated(["sh", "-c", "test ! -e /etc && test ! -w /usr && exit 7"]);
//! for path in ["/usr", "/bin", "/lib", "/lib64"] {
//!     let read_only = Bind { optional: true, ..Bind::of(path, false) };
//!     sandbox.filesystem.push(Operation::new(path, Action::Bind(read_only)));
//! }
//! let outcome = Plan::new(sandbox)?.spawn()?.wait()?;
//! assert_eq!(outcome, Outcome::Exited(7));
//! # Ok::<(), orka_runtime::Failure>(())
//! ```
//!
//! This crate is mechanism only: it does what the [`Sandbox`] says, and does not decide what a
//! command should see. A launch that fails gives a [`Failure`], for which [`advice`] may know a
//! remedy. It needs Linux 5.15 or later.
//!
//! # In a larger program
//!
//! The program may have threads. Its own descriptors are never closed or read: to give one to a
//! sandbox, hand it over with [`sys::add_inherited`]. A launch does change how signals are handled,
//! as [`Plan::spawn`] and [`Child`] describe.

#![warn(missing_docs)]

pub mod advice;
mod apparmor;
pub mod capture;
pub mod cgroup;
pub mod devices;
pub mod failure;
pub mod identity;
pub mod in_root;
mod landlock;
mod launch;
pub mod netlink;
pub mod own_binary;
mod plan;
mod rootfs;
pub mod sandbox;
pub mod subordinate;
pub mod sys;
pub mod user_namespace;

pub use crate::landlock::{Enforcement, restrict_self};
pub use failure::{Failure, Step};
pub use launch::{
    Child, Entrance, FORWARDED_SIGNALS, JoinEvent, JoinedCommand, Joiner, NAMESPACE_NAMES,
    Observed, OomKills, PeakMemory, Starting,
};
pub use orka_host::Outcome;
pub use plan::{DEFAULT_PATH, Kernel, Plan};
pub use rootfs::{LiveRoot, RootMount, Staged};
pub use sandbox::Sandbox;
