//! Coding agents and container Tasks, on the native engine, a container engine or Kubernetes.
//!
//! [`agents`] completes a [`Job`](orka_policy::Job) for an agent, and a [`Target`] plans it as a
//! [`Session`] on any local engine. [`task`] reads Task manifests, [`runner`] runs Tasks on any
//! engine, and [`mcp`] offers that to an agent.

pub mod agents;
pub mod container;
mod engine;
mod error;
mod target;

pub use engine::Engine;
pub use error::Error;
#[cfg(feature = "native")]
pub use orka_native::run_git_stub_if_meant;
pub use target::{Format, Session, Target};

// Tasks need Linux.
#[cfg(feature = "native")]
mod external_runtime;
#[cfg(feature = "native")]
mod image_root;
#[cfg(feature = "native")]
pub mod image_run;
#[cfg(feature = "native")]
pub mod mcp;
#[cfg(feature = "native")]
pub mod runner;
#[cfg(feature = "native")]
pub mod task;

/// Running a Task starts the current program again, with one argument of our own. A program that
/// runs Tasks must therefore pass its first argument here, and exit with the status if it gets one.
#[cfg(feature = "native")]
pub fn run_internal_command(argument: &str, notify: fn(&str)) -> Option<u8> {
    match argument {
        runner::step::STEP_COMMAND => Some(runner::step::do_step(notify)),
        mcp::SERVER_COMMAND => Some(
            mcp::serve(notify)
                .inspect_err(|error| notify(&error.to_string()))
                .map_or(125, |()| 0),
        ),
        _ => None,
    }
}
