//! The settings that every subcommand is given.

use clap::Args;
use orka_cli_common::message;
use orka_cli_common::project_settings::GivenOptions;
use orka_config::{Config, ProjectFile};
use orka_engines::Engine;
use orka_policy::Caller;

/// The caller and the global options, after the values of config.yaml have been applied.
#[derive(Debug)]
pub struct Context {
    pub caller: Caller,
    pub config: Config,
    /// The project's settings, outermost first.
    pub project_files: Vec<ProjectFile>,
    pub given: GivenOptions,
    pub engine: Engine,
    pub dry_run: bool,
    pub quiet: bool,
    pub verbose: bool,
}

/// [`message::say`], for where a plain function is needed.
pub fn say(text: &str) {
    message::say(text);
}

/// The option that `orka --tasks` and `orka mcp` share.
#[derive(Debug, Default, Args)]
pub struct TaskImages {
    /// Let the agent's Tasks use this image, although it may be private
    #[arg(long, value_name = "IMAGE")]
    pub task_image: Vec<String>,
}
