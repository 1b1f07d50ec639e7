//! Small helpers for the host's paths, files and processes, which every other crate uses.
//!
//! They work on Linux and on macOS, and know nothing of sandboxes.

#![warn(missing_docs)]

pub mod descriptor;
#[cfg(target_os = "linux")]
pub mod dispose;
pub mod host_path;
pub mod lookup;
mod message;
pub mod os_path;
mod outcome;
pub mod program;
pub mod sync;
pub mod tree;
pub mod user_file;
pub mod waiting;

pub use message::{
    FileError, Printable, ShellWord, describe, program_name, say, set_program_name, strerror,
};
pub use outcome::Outcome;

/// Where an agent's sandbox has `orka-run` for Codex to take as `bwrap`. There it applies Landlock alone.
pub const CODEX_BWRAP: &str = "/run/orka/codex/bwrap";
