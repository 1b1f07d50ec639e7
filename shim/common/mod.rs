//! What `orka` and `orka-run` share. Each compiles it as a module of its own.

#[cfg(feature = "native")]
pub mod dry_run;
pub mod job_options;
pub mod limits;
pub mod message;
pub mod network_options;
