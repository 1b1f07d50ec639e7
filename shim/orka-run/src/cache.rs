//! `orka-run cache`: lists and prunes what is in `~/.cache/orka`.

use std::ffi::OsStr;
use std::time::Duration;

use clap::{Args, Command, CommandFactory, Parser, Subcommand};
use orka_cli_common::message;
use orka_host::Printable;
use orka_policy::cache::{self, Entry, Kind};
use orka_policy::{Caller, Error};

/// List and prune the package caches and the other files in ~/.cache/orka
#[derive(Debug, Parser)]
#[command(name = "cache", bin_name = "orka-run cache")]
struct Options {
    #[command(subcommand)]
    action: Action,
}

#[derive(Debug, Subcommand)]
enum Action {
    /// Show the size and the last use of each project's and each Task's cache, and of the other caches
    List,
    /// Remove the caches of projects that are gone, and those that have long been unused
    Prune(Prune),
}

#[derive(Debug, Args)]
struct Prune {
    /// Remove what has been unused for this long: 12h, 7d, 2weeks
    #[arg(long, value_name = "DURATION", default_value = "30d", value_parser = age)]
    older_than: Duration,
    /// Remove all that no running sandbox uses
    #[arg(long, conflicts_with = "older_than")]
    all: bool,
    /// Show what would be removed, and remove nothing
    #[arg(long)]
    dry_run: bool,
}

/// A bare number is refused: `--timeout` takes it for seconds, and here the user would mean days.
fn age(text: &str) -> Result<Duration, &'static str> {
    humantime::parse_duration(text).map_err(|_| "give a time with its unit, such as 12h or 7d")
}

pub fn command() -> Command {
    Options::command()
}

pub fn main(arguments: &[&OsStr]) -> u8 {
    let action = match Options::try_parse_from(arguments) {
        Ok(options) => options.action,
        Err(error) => return message::usage(&error),
    };
    let finished = Caller::current().and_then(|mut caller| {
        caller.notify = |notice| message::say(notice);
        match action {
            Action::List => Ok(message::print(table(&cache::list(&caller)?, "in all"))),
            Action::Prune(options) => prune(&options, &caller),
        }
    });
    finished.unwrap_or_else(message::fail)
}

fn prune(options: &Prune, caller: &Caller) -> Result<u8, Error> {
    let is_due =
        |entry: &Entry| options.all || entry.is_orphaned || entry.unused_for >= options.older_than;
    let (in_use, due): (Vec<_>, Vec<_>) = cache::list(caller)?
        .into_iter()
        .filter(is_due)
        .partition(|entry| entry.is_in_use);
    let (mut removed, mut kept, mut status) = (Vec::new(), in_use.len(), 0);
    for entry in due {
        match if options.dry_run {
            Ok(true)
        } else {
            entry.remove(caller)
        } {
            Ok(true) => removed.push(entry),
            Ok(false) => kept += 1,
            // One cache that resists is no reason to keep the others.
            Err(error) => status = message::fail(error),
        }
    }
    let mut report = table(
        &removed,
        if options.dry_run {
            "would be removed"
        } else {
            "removed"
        },
    );
    if kept > 0 {
        report += "what running sandboxes use is kept\n";
    }
    Ok(status.max(message::print(report)))
}

/// A row for each project and each Task, one for each other kind of cache, and the total followed by `verb`.
fn table(entries: &[Entry], verb: &str) -> String {
    let mut text = String::new();
    if !entries.is_empty() {
        text += &format!("{:>10}  {:<12}  CACHE\n", "SIZE", "LAST USED");
    }
    for group in entries.chunk_by(|one, next| {
        one.kind == next.kind && !matches!(one.kind, Kind::Packages | Kind::Task)
    }) {
        let last_use = match group.iter().any(|entry| entry.is_in_use) {
            true => "in use".to_owned(),
            false => in_words(
                group
                    .iter()
                    .map(|entry| entry.unused_for)
                    .min()
                    .unwrap_or_default(),
            ),
        };
        text += &format!(
            "{:>10}  {last_use:<12}  {}\n",
            size_of(group),
            title(&group[0])
        );
    }
    text + &format!("{} {verb}\n", size_of(entries))
}

fn title(entry: &Entry) -> String {
    let purpose = match (entry.kind, &entry.project) {
        (Kind::Packages, Some(project)) if entry.is_orphaned => {
            return format!("{} (gone)", Printable(project));
        }
        (Kind::Packages, Some(project)) => return Printable(project).to_string(),
        (Kind::Task, Some(project)) => {
            let task = Printable(entry.task.as_deref().unwrap_or_default());
            let gone = if entry.is_orphaned { " (gone)" } else { "" };
            return format!("Task {task} in {}{gone}", Printable(project));
        }
        (Kind::Packages | Kind::Task, None) => {
            let name = Printable(entry.path.file_name().unwrap_or_default());
            return format!("{}/{name} (project unknown)", entry.kind.directory());
        }
        (Kind::Toolchains, _) => "what is on PATH",
        (Kind::Etc, _) => "copies of /etc",
        (Kind::Scratch, _) => "sandboxes' /tmp and home",
        (Kind::Git, _) => "where repositories are",
        (Kind::ObsoleteGit, _) => "obsolete",
    };
    format!("{} ({purpose})", entry.kind.directory())
}

fn size_of(entries: &[Entry]) -> String {
    let mut size = entries.iter().map(|entry| entry.bytes).sum::<u64>() as f64 / 1024.0;
    for unit in ["KiB", "MiB", "GiB"] {
        if size < 1000.0 {
            return format!("{size:.1} {unit}");
        }
        size /= 1024.0;
    }
    format!("{size:.1} TiB")
}

fn in_words(age: Duration) -> String {
    match age.as_secs() / 60 {
        0 => "just now".to_owned(),
        minutes @ ..120 => format!("{minutes} min ago"),
        minutes @ ..2880 => format!("{} hours ago", minutes / 60),
        minutes => format!("{} days ago", minutes / (24 * 60)),
    }
}
