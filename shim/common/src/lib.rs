//! What the command lines of `orka` and `orka-run` share: options, messages, completions and man pages.

pub mod completions;
pub mod job_options;
pub mod limits;
pub mod man_pages;
pub mod message;
mod network_options;
pub mod policy_options;
pub mod project_settings;
pub mod report_options;
mod secret_parser;
pub mod worktree_option;
