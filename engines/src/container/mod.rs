//! Engines that are other programs: a job and a [`Container`] become a `run` command line.
//!
//! No variable's value is ever part of a command line, and none is added to the engine's own
//! environment, where a name such as `LD_PRELOAD` or `DOCKER_HOST` would steer the engine.

mod command_line;
mod environment;
pub(crate) mod mount_sources;
mod mounts;
mod options;
mod session;
mod tool;

pub use command_line::CommandLine;
pub use options::Container;
pub(crate) use options::refuse_unenforceable;
pub(crate) use session::Session;
pub use tool::Tool;
