//! Holding what the command changes in a place that the host takes code or settings from.
//!
//! The command works in a copy. A change there is delivered if the place's rules let it through.
//! Any other is *held*: it is recorded, shows in every later copy, and reaches the host only when
//! the user trusts it. Git's hooks and settings, a tracked hooks directory and an agent's directory
//! in a project differ only in their [`mirror::Rules`].

pub(crate) mod appeared;
mod review;

pub use review::{Held, Review};
