//! The native engine: the sandbox that `orka-run -- COMMAND` makes, as a library.
//!
//! A [`Job`] says what to run and what it may reach. By default that is the current directory, the
//! system's programs and the internet, and nothing else of the user's.
//!
//! ```
//! use orka_native::{Caller, Job, Outcome, Session};
//!
//! # let project = tempfile::tempdir()?;
//! # std::env::set_current_dir(&project)?;
//! std::fs::write(".env", "TOKEN=secret")?;
//! let job = Job {
//!     command: vec!["grep".into(), "-q".into(), "TOKEN".into(), ".env".into()],
//!     shadows: vec![".env".into()],
//!     ..Job::default()
//! };
//! let mut session = Session::new(job, &Caller::current()?)?;
//! // grep exits with 1, because the file is empty inside the sandbox.
//! assert_eq!(session.run()?, Outcome::Exited(1));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! [`Session::new`] only reads the host. It gets a [`View`](orka_policy::View) from `orka-policy`,
//! and turns that into a [`Sandbox`](orka_runtime::Sandbox) for `orka-runtime`. While the command
//! runs, this crate keeps the shadows in place and serves the [network](egress).

mod caches;
pub mod control;
mod copies;
pub mod creations;
mod describe;
pub mod egress;
mod environment;
mod error;
mod etc;
mod explain;
mod git;
mod host;
mod image;
pub mod join;
mod layout;
mod lent_trees;
mod limits;
mod listen_calls;
mod logins;
mod lower;
mod network;
mod processes;
mod scratch;
mod seccomp;
pub mod secrets;
mod session;
mod shadows;
mod system;
mod watch;
mod why;

pub use describe::landlock_in_words;
pub use error::Error;
pub use explain::report::report_failure;
pub use logins::Error as LoginsError;
pub use logins::stub::run_if_meant as run_git_stub_if_meant;
pub use orka_host::Outcome;
pub use orka_policy::{Caller, Job, Limits, Network, Project, Share, Variable};
pub use session::Session;
pub use system::{ProcRule, proc_rules};
pub use watch::Error as WatchError;
pub use why::why;
