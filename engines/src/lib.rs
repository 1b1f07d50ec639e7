//! A [`Job`] says what to run and what it may reach; an engine turns that into a way to run it.

pub mod agents;
mod caller;
pub mod config;
pub mod container;
mod engine;
mod error;
mod job;
pub mod kubernetes;
pub mod native;
pub mod task;
mod view;

pub use caller::Caller;
pub use engine::Engine;
pub use error::Error;
pub use job::{Fixture, ImageRoot, Job, Limits, Network, Project, SecretFiles, Share, Variable};
pub use view::Purpose;
