//! `orka worktree`: the private work trees that `--worktree` has made for this repository.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use clap::Subcommand;
use orka_cli_common::message;
use orka_host::{Printable, ShellWord};
use orka_worktree::{Error, Repository, State};

use crate::Context;

#[derive(Debug, Subcommand)]
pub enum Command {
    /// List them, with the work that each holds
    #[command(visible_alias = "ls")]
    List,
    /// Print one's directory
    Path { name: OsString },
    /// Remove some; their branches stay
    #[command(visible_alias = "rm")]
    Remove {
        #[arg(value_name = "NAME", required = true)]
        names: Vec<OsString>,
        /// Remove one even if uncommitted work is lost
        #[arg(long, short)]
        force: bool,
    },
}

pub fn run(context: &Context, command: Command) -> u8 {
    let run = || {
        let repository = Repository::around(&context.caller)?;
        Ok::<_, Error>(match command {
            Command::List => list(&repository)?,
            Command::Path { name } => {
                message::print([repository.find(&name)?.as_os_str().as_bytes(), b"\n"].concat())
            }
            Command::Remove { names, force } => {
                let statuses = names
                    .iter()
                    .map(|name| remove(context, &repository, name, force));
                statuses
                    .map(|status| status.unwrap_or_else(message::fail))
                    .max()
                    .unwrap_or(0)
            }
        })
    };
    run().unwrap_or_else(message::fail)
}

fn list(repository: &Repository<'_>) -> Result<u8, Error> {
    let (mut rows, mut status) = (Vec::new(), 0);
    for name in repository.names()? {
        match repository.state_of(&name) {
            Ok(state) => rows.push((
                Printable(&name).to_string(),
                in_words(&name, &state),
                state.path,
            )),
            Err(error) => status = message::fail(error),
        }
    }
    let name_width = rows
        .iter()
        .map(|(name, ..)| name.chars().count())
        .max()
        .unwrap_or(0);
    let state_width = rows
        .iter()
        .map(|(_, state, _)| state.chars().count())
        .max()
        .unwrap_or(0);
    let lines = (rows.iter()).map(|(name, state, path)| {
        format!(
            "{name:name_width$}  {state:state_width$}  {}\n",
            Printable(path)
        )
    });
    Ok(message::print(lines.collect::<String>()).max(status))
}

fn in_words(name: &OsStr, state: &State) -> String {
    if state.is_missing {
        return "its directory is gone".into();
    }
    let other_branch = state.branch.as_ref().filter(|branch| *branch != name);
    let facts = [
        state.is_running.then(|| "running".to_owned()),
        other_branch.map(|branch| format!("on {}", Printable(branch))),
        Some(unmerged(state)),
        state.at_risk.map(str::to_owned),
    ];
    Vec::from_iter(facts.into_iter().flatten()).join(", ")
}

fn unmerged(state: &State) -> String {
    match state.unmerged {
        0 => "no unmerged commits".into(),
        1 => "1 unmerged commit".into(),
        count => format!("{count} unmerged commits"),
    }
}

fn remove(
    context: &Context,
    repository: &Repository<'_>,
    name: &OsStr,
    force: bool,
) -> Result<u8, Error> {
    let (state, verb) = match context.dry_run {
        true => (repository.check_removal(name, force)?, "would remove"),
        false => (repository.remove(name, force)?, "removed"),
    };
    let branch = state.branch.as_ref().map(|branch| {
        format!(
            "; the branch {} stays, with {}",
            ShellWord(branch),
            unmerged(&state)
        )
    });
    if !context.quiet {
        message::say(format_args!(
            "{verb} the worktree {}{}",
            Printable(name),
            branch.unwrap_or_default()
        ));
    }
    Ok(0)
}
