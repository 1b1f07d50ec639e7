//! The commands that act on a sandbox from outside it: `ps`, `exec`, `allow` and `log`.

pub mod exec;
mod find;
pub mod network;
pub mod ps;
