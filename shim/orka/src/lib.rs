//! `orka`: runs coding agents and container Tasks on an engine.
mod agent;
mod config;
mod context;
#[cfg(feature = "native")]
mod image;
#[cfg(feature = "native")]
mod mcp;
mod parse;
#[cfg(feature = "native")]
mod progress;
#[cfg(feature = "native")]
mod running;
mod scratch;
mod shell;
mod snapshots;
#[cfg(feature = "native")]
mod task;
mod worktree;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, Parser, Subcommand};
use orka_cli_common::message;
use orka_engines::{Engine, Error};
use orka_host::program::Arguments;

use context::Context;

const AFTER_HELP: &str = "\
Each long option but --dry-run and --worktree is also a key of ~/.config/orka/config.yaml: see orka config init.
A project can have the same keys in its .orka.yaml: see orka-run init.

Exit status: the agent's; 124 after --timeout; 125 for an error of orka's.";

const LICENSE: &str = concat!(
    include_str!("../LICENSE"),
    "\nThe licences of the libraries in this program are in the file THIRD-PARTY-NOTICES of its package.\n"
);

/// Run a coding agent that sees this project and little else
#[derive(Debug, Default, Parser)]
#[command(name = "orka", version, args_override_self = true, after_help = AFTER_HELP)]
#[command(override_usage = "orka [OPTIONS] [-- <ARGS>...]\n       orka [OPTIONS] <COMMAND>")]
struct Cli {
    #[command(flatten)]
    globals: Globals,
    #[command(flatten)]
    agent: agent::Options,
    #[command(subcommand)]
    command: Option<Command>,
}

/// The options of every subcommand.
#[derive(Debug, Default, Args)]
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
    /// Print the licence
    #[arg(long, global = true)]
    print_license: bool,
}

#[derive(Debug, Subcommand)]
#[command(defer = true)]
enum Command {
    /// Run the agent in a fresh directory, which is kept
    Tmp(Box<agent::Options>),
    /// Run the agent in a named directory under ~/.local/share/orka/scratch
    #[command(alias = "scratch")]
    Scratchpad(Box<scratch::Scratchpad>),
    /// Open your shell in a new sandbox
    Shell(Box<shell::Options<agent::Options>>),
    /// Show what has changed in the project since the last run began
    Diff(snapshots::Diff),
    /// Put the project's files back as they were when the last run began
    Undo(snapshots::Undo),
    /// Take back the last undo
    Redo(snapshots::Project),
    /// List and remove the private work trees of --worktree
    #[command(subcommand)]
    Worktree(worktree::Command),
    /// Set up the files in ~/.config/orka, shell completion and man pages
    #[command(subcommand)]
    Config(config::Command),
    /// Run a command in an image, and pull, load, list and remove images
    #[cfg(feature = "native")]
    #[command(subcommand)]
    Image(image::Command),
    #[cfg(feature = "native")]
    /// Run a build, test or lint step from an image
    #[command(subcommand)]
    Task(task::Command),
    #[cfg(feature = "native")]
    /// Offer container Tasks to an agent, as an MCP server on standard input and output
    Mcp(mcp::Options),
    #[cfg(feature = "native")]
    /// List the sandboxes that are running
    Ps(running::ps::Options),
    #[cfg(feature = "native")]
    /// Run a command in a running sandbox, under all its protections
    Exec(running::exec::Options),
    #[cfg(feature = "native")]
    /// Let a running sandbox reach more hosts or ports
    Allow(running::network::Allow),
    #[cfg(feature = "native")]
    /// List the connections and refusals of a running sandbox, or of the last run
    Log(running::network::Log),
}

/// Runs the program, and returns the status to exit with.
pub fn run(arguments: Arguments) -> u8 {
    message::set_program_name("orka");
    #[cfg(feature = "native")]
    if let Some(status) = orka_broker::run_if_asked(&arguments) {
        return status;
    }
    #[cfg(feature = "native")]
    if let Some(status) = orka_engines::run_git_stub_if_meant(&arguments) {
        return status;
    }
    #[cfg(feature = "native")]
    if let [_, only] = arguments[..]
        && let Some(status) = only
            .to_str()
            .and_then(|command| orka_engines::run_internal_command(command, context::say))
    {
        return status;
    }
    let (context, cli) = match parse::parse(&arguments) {
        Ok(parsed) => parsed,
        Err(status) => return status,
    };
    if cli.globals.print_license {
        return message::print(LICENSE);
    }
    match cli.command {
        None => message::status(agent::main(&context, cli.agent), Error::status),
        Some(Command::Tmp(options)) => {
            message::status(scratch::tmp(context, *options), Error::status)
        }
        Some(Command::Scratchpad(options)) => {
            message::status(scratch::scratchpad(context, *options), Error::status)
        }
        Some(Command::Shell(mut options)) => {
            options.sandbox.is_shell = true;
            message::status(agent::main(&context, options.sandbox), Error::status)
        }
        Some(Command::Diff(options)) => snapshots::diff(&context, options),
        Some(Command::Undo(options)) => snapshots::undo(&context, options),
        Some(Command::Redo(project)) => snapshots::redo(&context, project),
        Some(Command::Worktree(command)) => worktree::run(&context, command),
        Some(Command::Config(command)) => {
            message::status(config::main(&context, command), Error::status)
        }
        #[cfg(feature = "native")]
        Some(Command::Image(command)) => image::run(&context, command),
        #[cfg(feature = "native")]
        Some(Command::Task(command)) => task::run(&context, command),
        #[cfg(feature = "native")]
        Some(Command::Mcp(options)) => mcp::run(&context, options),
        #[cfg(feature = "native")]
        Some(Command::Ps(options)) => running::ps::run(&context, options),
        #[cfg(feature = "native")]
        Some(Command::Exec(options)) => running::exec::run(&context, options),
        #[cfg(feature = "native")]
        Some(Command::Allow(options)) => running::network::allow(&context, options),
        #[cfg(feature = "native")]
        Some(Command::Log(options)) => running::network::log(&context, options),
    }
}
