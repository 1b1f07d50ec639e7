//! One step of a Task, such as a clone or the command itself, in a process of its own.
//!
//! The runner has threads, and a sandbox cannot safely be launched in a fork of such a process. So
//! a step starts this program anew, unless its process was forked before the first thread began. It
//! has no input and no terminal.

mod output;
mod process;
pub(crate) mod reexec;
mod remedies;
mod stop;
mod supervise;
mod work;

pub use output::Output;
pub use process::fork_first_step;
pub(crate) use stop::Busy;
pub use stop::Stop;
pub(super) use supervise::Steps;
pub(super) use work::{Ending, JobStep};
pub(crate) use work::{STEP_COMMAND, do_step};
