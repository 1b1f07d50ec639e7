//! OCI containers on the sandbox runtime.
//!
//! A bundle's `config.json` is translated ("lowered") to a [`Sandbox`](orka_runtime::Sandbox),
//! which is launched like any other. A [`Runtime`] keeps each [`Container`]'s state on the disk,
//! because an engine starts a new process for each command.
//!
//! ```no_run
//! use orka_oci::{CreateOptions, Runtime};
//!
//! let runtime = Runtime {
//!     root: Runtime::default_root()?,
//!     warn: &|text| eprintln!("{text}"),
//! };
//! let options = CreateOptions {
//!     id: "demo".into(),
//!     bundle: "path/to/bundle".into(),
//!     ..CreateOptions::default()
//! };
//! let status = runtime.run(&options, false)?;
//! # Ok::<(), orka_oci::Error>(())
//! ```
//!
//! The crate keeps to three rules:
//! - Each field of the specification is applied, or an error names it. Where the specification
//!   forbids an error, a warning names it.
//! - A command records what it will make before making it, so [`Runtime::delete`] can clean up
//!   after any crash.
//! - Pids are reused, so a process is signalled only through its cgroup, or through a pidfd whose
//!   identity has been checked.

mod annotations;
pub mod config;
mod conmon;
mod container;
mod create;
mod create_options;
mod criu;
mod delete;
mod error;
mod exec;
mod features;
mod hooks;
mod lower;
mod net_devices;
mod notify;
mod prepare;
mod process_io;
mod record;
mod root_mount;
mod seccomp_agent;
mod socket;
mod state_directory;
mod stdio;
mod template;
mod terminal;
mod thread;

use std::path::PathBuf;

pub use container::{Container, State, Status};
pub use create_options::CreateOptions;
pub use criu::{CgroupMode, CheckpointOptions, CriuOptions, RestoreOptions};
pub use error::{Error, Result};
pub use exec::ExecOptions;
pub use features::features;
pub use lower::cgroup::CgroupManager;
pub use process_io::ProcessIo;
pub use template::template;

/// The newest version of the runtime specification that is implemented.
pub const SPEC_VERSION: &str = "1.3.0";

/// A function that is called with each warning, which is one line of text.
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
