//! What a sandbox sees of the host, and what it may send back. This crate starts no process and
//! makes no mount, so every engine uses it, on Linux and on macOS.
//!
//! The work goes in one direction:
//!
//! ```text
//! Job -> plan -> View -> Run::begin -> an engine runs the command -> Run::finish
//! ```
//!
//! [`plan`] only reads the host, so a dry run can print its [`View`] and stop. [`Run::begin`] and
//! [`Run::finish`] do all the writing.
//!
//! ```
//! use orka_policy::{Caller, Job, plan};
//!
//! let project = tempfile::tempdir()?;
//! std::fs::write(project.path().join(".env"), "TOKEN=secret")?;
//! let mut caller = Caller::current()?;
//! caller.work_in(project.path())?;
//!
//! let job = Job { shadows: vec![".env".into()], ..Job::default() };
//! let view = plan(&job, &caller)?;
//! assert!(view.shadows.hidden().any(|(path, _)| path.ends_with(".env")));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

pub mod cache;
mod caller;
mod context;
mod copies;
pub mod credentials;
mod error;
pub mod etc;
mod files;
pub mod git;
pub mod held;
pub mod home;
mod job;

pub mod network;
mod node;
mod package_cache;
mod pending;
mod run;
pub mod scratch;
pub mod secrets;
mod set_aside;
mod settings_file;
pub mod shadow;
pub mod snapshot;
mod store;
mod survey;
mod sync;
mod task_cache;
mod threads;
pub mod toolchain;
mod trees;
pub mod trust;
pub mod undo;
pub mod view;
pub mod worktrees;

pub use caller::{Caller, fits_in_database};
pub use context::Substitute;
pub use copies::{PrivateCopies, Replacement};
pub use error::Error;
pub use job::{
    Credentials, ImageRoot, ImageWrites, InternalMount, Job, Limits, Network, Project, Reporting,
    SecretFiles, Share, Snapshotting, Variable,
};
pub use node::Node;
pub use package_cache::PackageCache;
pub use pending::{PendingWrite, TreeFile};
pub use run::Run;
pub use settings_file::SettingsFile;
pub use task_cache::{TaskCache, TaskCacheLock};
pub use view::{View, plan};
