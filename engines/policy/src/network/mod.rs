//! The network allow-list as data: which hosts and ports a job may reach. An engine enforces it.

mod lists;
mod published;
mod rule;
mod target;

pub use lists::Rules;
pub use published::PublishedPort;
pub use rule::{Allowed, Rule, WEB_PORTS};
pub use target::{Host, Target, parse_authority, parse_port};
