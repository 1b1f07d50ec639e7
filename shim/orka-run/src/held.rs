//! `orka-run held`: the changes that sandboxes have made, and the host has not been given.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use clap::{Command, CommandFactory, Parser};
use orka_cli_common::message;
use orka_host::{Printable, host_path};
use orka_policy::Caller;
use orka_policy::held::Review;

type Failure = Box<dyn std::error::Error>;

/// Show the hooks and settings that were written in a sandbox, and kept from the host
#[derive(Debug, Parser)]
#[command(name = "held", bin_name = "orka-run held")]
struct Options {
    /// Forget them, so that the sandbox shows the host's files again
    #[arg(long)]
    discard: bool,
    /// A project, or a file or directory in one
    #[arg(value_name = "PATH", default_value = ".")]
    paths: Vec<PathBuf>,
}

pub fn command() -> Command {
    Options::command()
}

pub fn main(arguments: &[&OsStr]) -> u8 {
    match Options::try_parse_from(arguments).map(|options| list(&options)) {
        Err(error) => message::usage(&error),
        Ok(Err(error)) => message::fail(error),
        Ok(Ok(report)) if report.is_empty() => message::print("nothing is held here\n"),
        Ok(Ok(report)) => message::print(report),
    }
}

fn list(options: &Options) -> Result<String, Failure> {
    let review = Review::open(&Caller::current()?)?;
    let mut report = String::new();
    for path in &options.paths {
        for held in review.in_project(&real_path(path)?)? {
            if options.discard {
                held.discard()?;
                report += &format!("discarded a change to {}\n", Printable(held.path()));
            } else {
                held.note_as_shown()?;
                report += &held.to_string();
            }
        }
    }
    Ok(report)
}

/// Delivers the held changes that `path` stands for, and returns them in words.
pub fn deliver(path: &Path, caller: &Caller) -> Result<String, Failure> {
    let review = Review::open(caller)?;
    let mut report = String::new();
    for held in review.named_by(&real_path(path)?)? {
        held.trust()?;
        report += &format!("delivered {held}");
    }
    Ok(report)
}

/// Where `path` is or would be. A link at its end is not followed, since it may be the held file.
fn real_path(path: &Path) -> Result<PathBuf, Failure> {
    let absolute = std::path::absolute(path)?;
    let resolve = |path| host_path::resolve_as_far_as_it_exists(path).map(|found| found.real);
    Ok(match absolute.parent().zip(absolute.file_name()) {
        Some((parent, name)) if !absolute.is_dir() => resolve(parent)?.join(name),
        _ => resolve(&absolute)?,
    })
}
