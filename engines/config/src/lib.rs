//! The settings files that users write: those in `~/.config/orka`, and a project's `.orka.yaml`.
//!
//! This crate reads them, and knows whether a project's file is trusted. The command lines give the
//! values their meaning, since each key is the name of an option.

mod error;
mod expansion;
pub mod keys;
mod presets;
pub mod project;
mod settings;
pub mod templates;
pub mod yaml;

pub use error::Error;
pub use expansion::expand;
pub use presets::{Access, Presets};
pub use project::ProjectFile;
pub use settings::{Config, Setting};
