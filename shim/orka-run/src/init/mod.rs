//! `orka-run init`: writes a project's first `.orka.yaml` and `.orkashadow`.

mod patterns;
mod settings;

use std::error::Error;
use std::ffi::OsStr;
use std::fs::File;
use std::io::Write;
use std::path::Path;

use clap::{Command, CommandFactory, Parser};
use orka_cli_common::message;
use orka_config::{project, yaml};
use orka_host::{FileError, Printable, host_path};
use orka_policy::shadow::PATTERN_FILE;
use orka_policy::{Caller, plan};

use crate::standalone_options;

/// Write a commented .orka.yaml and .orkashadow for this project, and show what will be hidden
#[derive(Debug, Parser)]
#[command(name = "init", bin_name = "orka-run init")]
struct Options {}

pub fn command() -> Command {
    Options::command()
}

pub fn main(arguments: &[&OsStr]) -> u8 {
    match Options::try_parse_from(arguments) {
        Err(error) => message::usage(&error),
        Ok(Options {}) => initialize().unwrap_or_else(message::fail),
    }
}

fn initialize() -> Result<u8, Box<dyn Error>> {
    let mut caller = Caller::current()?;
    caller.notify = |notice| message::say(notice);
    let directory = &caller.current_directory;
    let home = host_path::resolve_as_far_as_it_exists(&caller.home)?.real;
    if host_path::is_within(&home, directory) {
        return Err(format!(
            "{} holds your whole home directory; run orka-run init in a project",
            Printable(directory)
        )
        .into());
    }
    let mut status = 0;
    for name in [project::FILE_NAME, PATTERN_FILE] {
        let path = directory.join(name);
        let verb = if host_path::status(&path)?.is_some() {
            "kept"
        } else if name == PATTERN_FILE {
            write_new(&path, &patterns::text_for(&caller)?)?;
            "wrote"
        } else {
            // The new file would keep later runs from reporting one under a slightly wrong name.
            yaml::refuse_misnamed(&path)?;
            write_new(&path, &settings::text_for(directory))?;
            "wrote"
        };
        status |= message::print(format!("{verb} {name}\n"));
    }
    Ok(status | message::print(describe_hidden(&caller)?))
}

/// The file is meant to be committed, so it gets the usual mode. It never replaces another.
fn write_new(path: &Path, text: &str) -> Result<(), FileError> {
    let mut file = File::create_new(path).map_err(FileError::of("create", path))?;
    file.write_all(text.as_bytes())
        .inspect_err(|_| drop(std::fs::remove_file(path)))
        .map_err(FileError::of("write", path))
}

/// What a run with no options would hide in the project.
fn describe_hidden(caller: &Caller) -> Result<String, Box<dyn Error>> {
    let view = plan(
        &standalone_options::Options::default().into_job(caller)?,
        caller,
    )?;
    let mut lines = String::new();
    for (path, hidden) in view.shadows.hidden() {
        if let Some(relative) = host_path::below(path, &caller.current_directory) {
            lines += &format!("  {}: {}\n", Printable(relative), hidden.reason);
        }
    }
    Ok(match lines.is_empty() {
        true => format!("nothing here will be hidden; to hide a file, name it in {PATTERN_FILE}\n"),
        false => format!("these will be hidden:\n{lines}"),
    })
}
