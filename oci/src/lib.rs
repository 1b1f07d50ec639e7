//! OCI containers on the sandbox runtime.
//!
//! A bundle's configuration is lowered to a [`Sandbox`](orka_runtime::Sandbox), which takes the
//! same launch path as any other. A [`Runtime`] keeps each [`Container`]'s state between commands.
//!
//! Invariants:
//! - A field of the specification is applied, or an error names it. Where the specification
//!   forbids an error, a warning names it.
//! - Whatever a command makes is recorded first, so [`Runtime::delete`] cleans up after any crash.
//! - Processes are signalled through a pidfd whose identity has been checked, or their cgroup.

pub mod config;
mod container;
mod create;
mod create_options;
mod delete;
mod error;
mod exec;
mod features;
mod lower;
mod prepare;
mod process_io;
mod record;
mod root_mount;
mod seccomp_agent;
mod socket;
mod state_directory;
mod template;
mod terminal;

use std::path::PathBuf;

pub use container::{Container, State, Status};
pub use create_options::CreateOptions;
pub use error::{Error, Result};
pub use exec::ExecOptions;
pub use features::features;
pub use lower::cgroup::CgroupManager;
pub use process_io::ProcessIo;
pub use template::template;

/// The newest version of the runtime specification that is implemented.
pub const SPEC_VERSION: &str = "1.3.0";

/// Takes a warning, in one line.
pub type Warn<'a> = &'a dyn Fn(&str);

/// The containers under one state directory.
pub struct Runtime<'a> {
    pub root: PathBuf,
    pub warn: Warn<'a>,
}

impl std::fmt::Debug for Runtime<'_> {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_tuple("Runtime").field(&self.root).finish()
    }
}
