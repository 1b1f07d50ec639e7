//! `orka`: runs coding agents and container Tasks on an engine.
#![no_main]

#[path = "../common/mod.rs"]
mod common;
mod parse;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, Parser, Subcommand};
use common::message;
use orka_engines::config::Config;
use orka_engines::{Caller, Engine};
use orka_runtime::sys::Arguments;

orka_runtime::entry_point!(run);

/// Run a coding agent that sees this project and little else
#[derive(Debug, Parser)]
#[command(name = "orka", version, args_override_self = true)]
struct Cli {
    #[command(flatten)]
    globals: Globals,
    #[command(subcommand)]
    command: Option<Command>,
}

/// The options of every subcommand.
#[derive(Debug, Args)]
struct Globals {
    /// What runs the sandbox [default: native on Linux, docker elsewhere]
    #[arg(long, global = true, value_parser = PossibleValuesParser::new(Engine::NAMES.map(|(name, _)| name)).try_map(|name| name.parse::<Engine>()))]
    engine: Option<Engine>,
    /// Print what would be run, and run nothing
    #[arg(long, global = true)]
    dry_run: bool,
    /// Print no progress or build output
    #[arg(long, short, global = true, overrides_with = "verbose")]
    quiet: bool,
    /// Print each engine command, and all build output
    #[arg(long, global = true, overrides_with = "quiet")]
    verbose: bool,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Print the path of config.yaml
    Config,
}

/// What every subcommand gets. The options have config.yaml's values applied.
#[derive(Debug)]
pub struct Context {
    pub caller: Caller,
    pub config: Config,
    pub engine: Engine,
    pub dry_run: bool,
    pub quiet: bool,
    pub verbose: bool,
}

fn run(arguments: Arguments) -> u8 {
    let (context, command) = match parse::parse(&arguments) {
        Ok(parsed) => parsed,
        Err(status) => return status,
    };
    match command {
        Some(Command::Config) => message::print(format!("{}\n", context.config.file.display())),
        None => message::fail("name a subcommand; see orka --help"),
    }
}
