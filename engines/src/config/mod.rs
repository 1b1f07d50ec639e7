//! The user's files in `~/.config/orka`.

mod settings;
pub mod yaml;

pub use settings::{Config, Setting};
