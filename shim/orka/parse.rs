//! The command line, with config.yaml's settings put before the user's own options.

use std::ffi::OsStr;

use clap::{CommandFactory, FromArgMatches};
use orka_engines::Caller;
use orka_engines::config::Config;

use crate::{Cli, Command, Context, message};

/// An error is the status to exit with.
pub fn parse(arguments: &[&OsStr]) -> Result<(Context, Option<Command>), u8> {
    let matches = Cli::command().try_get_matches_from(arguments);
    let Cli { globals, command } = matches
        .and_then(|matches| Cli::from_arg_matches(&matches))
        .map_err(|error| message::usage(&error))?;
    let caller = Caller::current().map_err(message::fail)?;
    let config = Config::load(&caller).map_err(message::fail)?;
    let configured = config
        .settings
        .iter()
        .filter(|setting| setting.key == "engine")
        .flat_map(|setting| &setting.values)
        .next_back();
    let configured = configured
        .map(|(name, _)| name.parse())
        .transpose()
        .map_err(message::fail)?;
    let context = Context {
        caller,
        config,
        engine: globals.engine.or(configured).unwrap_or_default(),
        dry_run: globals.dry_run,
        quiet: globals.quiet,
        verbose: globals.verbose,
    };
    Ok((context, command))
}
