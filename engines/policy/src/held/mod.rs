//! Reviewing the changes that are *held*: kept in the sandbox because the host would run or obey
//! them.
//!
//! A held change, such as a new git hook, shows in every later sandbox of that project. It reaches
//! the host only when the user trusts it. [`Review`] lists such changes, and [`Held::trust`] or
//! [`Held::discard`] decides on one.

pub(crate) mod appeared;
mod review;

pub use review::{Held, Review};
