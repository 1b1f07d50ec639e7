//! What `orka` and `orka-run` share. Each compiles it as a module of its own.

pub mod message;
