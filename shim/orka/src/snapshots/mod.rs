//! `orka diff`, `orka undo` and `orka redo`: what a run has changed in the project, and taking it back.

mod diff;
mod patch;
mod run_by_host;
mod undo;

use std::error::Error;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::Args;
use orka_cli_common::message;
use orka_host::Printable;
use orka_policy::Caller;
use orka_policy::snapshot::{Cause, Snapshot};
use orka_policy::undo::{Commits, Comparison, History};

use crate::Context;

pub use diff::{Diff, diff};
pub use undo::{Undo, redo, undo};

/// How many paths of one kind a message names.
const MOST_NAMED: usize = 10;

// clap would show doc comments on these two as the commands' descriptions.
#[derive(Debug, Args)]
pub struct Project {
    /// Work on this private work tree, and not on the current directory
    #[arg(long, value_name = "NAME")]
    worktree: Option<OsString>,
}

#[derive(Debug, Args)]
struct Choice {
    /// Only these files and directories
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Use this snapshot of orka undo --list [default: the last run's]
    #[arg(long, value_name = "NUMBER")]
    snapshot: Option<u32>,
    #[command(flatten)]
    project: Project,
}

impl Project {
    /// Does `work` with the project's history, and returns the status to exit with.
    fn with_history(
        &self,
        context: &Context,
        work: impl FnOnce(&History<'_>) -> Result<u8, Box<dyn Error>>,
    ) -> u8 {
        let run = || {
            let mut caller = Caller::clone(&context.caller);
            if let Some(name) = &self.worktree {
                caller.current_directory =
                    orka_worktree::Repository::around(&context.caller)?.find(name)?;
            }
            work(&History::find(&caller)?)
        };
        run().unwrap_or_else(message::fail)
    }

    /// The option, with a space before it, for a command that a message suggests.
    fn option(&self) -> String {
        let option = |name| format!(" --worktree {}", orka_host::ShellWord(name));
        self.worktree.as_ref().map(option).unwrap_or_default()
    }
}

/// As in "before claude ran, 12m ago".
fn moment(snapshot: &Snapshot) -> String {
    let seconds = snapshot.time.elapsed().unwrap_or_default().as_secs();
    let unit = [86400, 3600, 60]
        .into_iter()
        .find(|&unit| seconds >= unit)
        .unwrap_or(1);
    let age = humantime::format_duration(Duration::from_secs(seconds / unit * unit));
    match &snapshot.cause {
        Cause::Run(program) => format!("before {} ran, {age} ago", Printable(program)),
        Cause::Undo(_) => format!("before an undo, {age} ago"),
        Cause::Redo(_) => format!("before a redo, {age} ago"),
    }
}

/// As in "1 file" and "2 files".
fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Says what `comparison` has found besides its changes, and what has happened to `HEAD`.
fn tell_the_rest(
    history: &History<'_>,
    snapshot: &Snapshot,
    comparison: &Comparison,
) -> std::io::Result<()> {
    for (paths, what) in [
        (
            &comparison.confining,
            "left as it is, because it may protect your secrets; name it to take it back",
        ),
        (
            &comparison.shadowed,
            "changed, but shadowed now and so left out",
        ),
        (
            &comparison.unlisted,
            "cannot be listed, so changes there are unknown",
        ),
        (
            &comparison.new_repositories,
            "a new repository, whose hooks and settings git would obey, is left out",
        ),
    ] {
        let name =
            |path: &PathBuf| Printable(if path == "" { Path::new(".") } else { path }).to_string();
        let mut names = Vec::from_iter(paths.iter().take(MOST_NAMED).map(name));
        names.extend(
            (paths.len() > MOST_NAMED).then(|| format!("and {} more", paths.len() - MOST_NAMED)),
        );
        if !names.is_empty() {
            message::say(format_args!("{what}: {}", names.join(", ")));
        }
    }
    if let Some(commits) = Commits::since(snapshot, &history.project)? {
        message::say(about_commits(&commits));
    }
    Ok(())
}

fn about_commits(Commits { branches, ids }: &Commits) -> String {
    let [old_id, new_id] = ids.each_ref().map(|id| id.as_ref().map(|id| &id[..12]));
    let [old, new] = [(&branches[0], old_id), (&branches[1], new_id)].map(|(branch, id)| {
        let branch = branch
            .as_deref()
            .map_or("a detached HEAD".as_ref(), OsStr::from_bytes);
        format!("{} at {}", Printable(branch), id.unwrap_or("no commit"))
    });
    let advice = match old_id.filter(|_| branches[0] == branches[1]) {
        Some(id) => {
            format!("; git log {id}.. lists the new commits, and git reset {id} drops them")
        }
        None => String::new(),
    };
    format!("git has moved from {old} to {new}, which undo does not take back{advice}")
}
