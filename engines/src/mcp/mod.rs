//! Tasks as a tool for agents, over the Model Context Protocol.

mod confine;
mod queue;
mod server;
mod service;
mod tool;

pub use server::Server;
pub use service::Service;
pub(crate) use service::{SERVER_COMMAND, serve};
