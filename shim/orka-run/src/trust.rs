//! `orka-run trust`: delivers held changes, and lets the `!` lines of a pattern file take effect.

use std::ffi::OsStr;
use std::path::PathBuf;

use clap::{Command, CommandFactory, Parser};
use orka_cli_common::message;
use orka_host::{Printable, describe};
use orka_policy::{Caller, shadow};

use crate::held;

/// Give the host a held hook or setting, or accept the '!' lines of a new .orkashadow; read it first
#[derive(Debug, Parser)]
#[command(name = "trust", bin_name = "orka-run trust")]
struct Options {
    /// A held file or directory, such as .git/config; a pattern file; or a directory for the pattern files in it and above it
    #[arg(value_name = "PATH", default_value = ".")]
    paths: Vec<PathBuf>,
}

pub fn command() -> Command {
    Options::command()
}

pub fn main(arguments: &[&OsStr]) -> u8 {
    match Options::try_parse_from(arguments).map(|options| approve(&options.paths)) {
        Err(error) => message::usage(&error),
        Ok(Err(error)) => message::fail(error),
        Ok(Ok(report)) if report.is_empty() => message::print(
            "nothing to trust: no '!' line here is being ignored, and a held change has to be named: see orka-run held\n",
        ),
        Ok(Ok(report)) => message::print(report),
    }
}

/// Returns each change that is delivered, and a line for each negation that now takes effect.
fn approve(paths: &[PathBuf]) -> Result<String, Box<dyn std::error::Error>> {
    let caller = Caller::current()?;
    let (records, mut report) = (caller.records(), String::new());
    for path in paths {
        let delivered = held::deliver(path, &caller)?;
        if !delivered.is_empty() {
            report += &delivered;
            continue;
        }
        let absolute = match path.is_dir() {
            true => path.canonicalize(),
            // A link is part of what is being trusted, so it is not followed here.
            false => path
                .symlink_metadata()
                .and_then(|_| std::path::absolute(path)),
        };
        let absolute = absolute
            .map_err(|error| format!("cannot find {}: {}", Printable(path), describe(&error)))?;
        for pattern in shadow::approve(&absolute, &records)? {
            report += &format!("trusted {}: {}\n", pattern.origin, Printable(&pattern.text));
        }
    }
    Ok(report)
}
