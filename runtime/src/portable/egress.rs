//! Without the `native` feature: an allow-list can be stated, for an engine to refuse.

#[path = "../egress/rule.rs"]
mod rule;
#[path = "../egress/target.rs"]
mod target;

pub use rule::{Allowed, Rule};
pub use target::parse_port;
