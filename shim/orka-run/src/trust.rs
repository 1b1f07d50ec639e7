//! `orka-run trust`: delivers held changes, and lets a project's settings and the `!` lines of a
//! pattern file take effect.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use clap::{Command, CommandFactory, Parser};
use orka_cli_common::{message, project_settings};
use orka_config::{ProjectFile, project};
use orka_host::{Printable, describe};
use orka_policy::git::ProjectRepository;
use orka_policy::{Caller, shadow};

use crate::held;

/// Give the host a held hook or setting, or accept a .orka.yaml or the '!' lines of a new .orkashadow; read it first
#[derive(Debug, Parser)]
#[command(name = "trust", bin_name = "orka-run trust")]
struct Options {
    /// A held file or directory, such as .git/config; a .orka.yaml; a pattern file; or a directory for those files in it and above it
    #[arg(value_name = "PATH", default_value = ".")]
    paths: Vec<PathBuf>,
    /// Instead, let --git-credentials and --sign use the remotes and settings that a sandbox wrote in the repository at PATH
    #[arg(long)]
    remotes: bool,
}

pub fn command() -> Command {
    Options::command()
}

pub fn main(arguments: &[&OsStr]) -> u8 {
    let options = match Options::try_parse_from(arguments) {
        Ok(options) => options,
        Err(error) => return message::usage(&error),
    };
    let mut report = String::new();
    let approve = if options.remotes {
        approve_remotes
    } else {
        approve
    };
    match approve(&options.paths, &mut report) {
        // What was trusted before the error has to be shown all the same.
        Err(error) => message::print(report).max(message::fail(error)),
        Ok(()) if report.is_empty() => message::print(
            "nothing to trust: no setting or '!' line here is being ignored, and a held change has to be named: see orka-run held\n",
        ),
        Ok(()) => message::print(report),
    }
}

/// Adds to `report` each change that is delivered, the settings that are now trusted, and a line for
/// each negation that now takes effect.
fn approve(paths: &[PathBuf], report: &mut String) -> Result<(), Box<dyn std::error::Error>> {
    let caller = Caller::current()?;
    let records = caller.records();
    for path in paths {
        let delivered = held::deliver(path, &caller)?;
        if !delivered.is_empty() {
            *report += &delivered;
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
        if absolute.ends_with(project::FILE_NAME) {
            let directory = absolute.parent().unwrap_or(&absolute).canonicalize()?;
            trust_settings(&[ProjectFile::load(&directory, &caller)?], &caller, report)?;
            continue;
        }
        if absolute.is_dir() {
            trust_settings(&project::find(&absolute, &caller)?, &caller, report)?;
        }
        let is_from_sandbox = |file: &Path, content: &[u8]| {
            orka_policy::view::is_from_sandbox(file, content, &caller)
        };
        for pattern in shadow::approve(&absolute, &records, &is_from_sandbox)? {
            *report += &format!("trusted {}: {}\n", pattern.origin, Printable(&pattern.text));
        }
    }
    Ok(())
}

/// Adds to `report` a line for each repository, and for each URL that now gets credentials.
fn approve_remotes(
    paths: &[PathBuf],
    report: &mut String,
) -> Result<(), Box<dyn std::error::Error>> {
    let records = Caller::current()?.records();
    for path in paths {
        let failed = |error| {
            format!(
                "cannot trust the remotes of {}: {}",
                Printable(path),
                describe(&error)
            )
        };
        let found = path
            .canonicalize()
            .and_then(|real| ProjectRepository::around(&real, &records));
        let repository = found.map_err(failed)?.ok_or_else(|| {
            format!(
                "{} is in no git repository of its own; name one's work tree",
                Printable(path)
            )
        })?;
        let urls = repository.approve().map_err(failed)?;
        *report += &format!(
            "trusted the settings in {}\n",
            Printable(&repository.config)
        );
        for url in urls {
            *report += &format!(
                "trusted the remote {}\n",
                Printable(OsStr::from_bytes(&url))
            );
        }
    }
    Ok(())
}

/// Trusts those of `files` that need it, and adds what they say to `report`.
fn trust_settings(
    files: &[ProjectFile],
    caller: &Caller,
    report: &mut String,
) -> Result<(), orka_config::Error> {
    for file in files.iter().filter(|file| !file.is_trusted) {
        let settings = file.describe();
        if !settings.is_empty() {
            project_settings::check(file, caller)?;
            file.trust(caller)?;
            *report += &format!(
                "trusted {}, until it changes:\n{settings}",
                Printable(&file.config.file)
            );
        }
    }
    Ok(())
}
