//! A [`Job`] says what to run and what it may reach; an engine turns that into a way to run it.

mod caller;
mod error;
mod job;
pub mod native;

pub use caller::Caller;
pub use error::Error;
pub use job::{Job, Limits, Network, Share, Variable};
