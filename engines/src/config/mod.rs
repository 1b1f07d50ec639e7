//! The user's files in `~/.config/orka`.

mod presets;
mod settings;
pub mod templates;
pub mod yaml;

pub use presets::{Access, Presets, expand};
pub use settings::{Config, Setting};
