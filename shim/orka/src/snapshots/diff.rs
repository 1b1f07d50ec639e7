//! `orka diff`: a list of the changed paths, and then their patches.

use std::io::{self, BufWriter, IsTerminal, Write};

use clap::Args;
use orka_cli_common::message;
use orka_policy::snapshot::{Entry, Snapshot};
use orka_policy::undo::{Change, History};

use super::patch::{Output, Style, shown};
use super::run_by_host::RunByHost;
use super::{Choice, counted, moment, tell_the_rest};
use crate::Context;

/// A new directory with more paths than this, such as a Python environment, gets one line.
const MOST_LISTED: usize = 200;

#[derive(Debug, Args)]
pub struct Diff {
    #[command(flatten)]
    choice: Choice,
    /// List the changed paths, without their patches
    #[arg(long)]
    stat: bool,
}

/// One line of the list.
pub(super) struct Row<'a> {
    change: &'a Change,
    /// What is in a new directory that is too large to list.
    inside: &'a [Change],
}

pub fn diff(context: &Context, options: Diff) -> u8 {
    let Diff { choice, stat } = options;
    choice.project.with_history(context, |history| {
        let selection = history.select(choice.snapshot, &choice.paths)?;
        let (snapshot, comparison) = (selection.snapshot, history.compare(&selection)?);
        let rows = rows_of(&comparison.changes, choice.paths.is_empty());
        if !context.quiet {
            let (changes, project) = (
                counted(files_in(&rows), "change"),
                orka_host::Printable(&history.project),
            );
            message::say(format_args!(
                "{changes} in {project} since {}",
                moment(snapshot)
            ));
        }
        let mut output = standard_output(context);
        let printed = list(&rows, &mut output).and_then(|()| match stat {
            true => Ok(()),
            false => patches(&rows, history, snapshot, &mut output),
        });
        match printed.and_then(|()| output.writer.flush()) {
            // The reader has seen enough, as `head` has.
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => return Ok(0),
            other => other?,
        }
        tell_the_rest(history, snapshot, &comparison)?;
        Ok(0)
    })
}

pub(super) fn standard_output(context: &Context) -> Output<BufWriter<io::Stdout>> {
    let wants_colour = context
        .caller
        .variable("NO_COLOR")
        .is_none_or(|value| value.is_empty());
    Output {
        has_colour: wants_colour && io::stdout().is_terminal(),
        writer: BufWriter::new(io::stdout()),
    }
}

/// The rows for the sorted `changes`. A directory that has come or gone needs none if its content has one.
pub(super) fn rows_of(mut changes: &[Change], may_fold: bool) -> Vec<Row<'_>> {
    let mut rows = Vec::new();
    while let Some(change) = changes.split_off_first() {
        let inside = changes.partition_point(|other| other.path.starts_with(&change.path));
        if may_fold && change.before.is_none() && inside > MOST_LISTED {
            rows.push(Row {
                change,
                inside: changes.split_off(..inside).unwrap_or_default(),
            });
        } else if inside == 0 || change.before.is_some() && change.now.is_some() {
            rows.push(Row {
                change,
                inside: &[],
            });
        }
    }
    rows
}

/// How many paths the rows stand for.
pub(super) fn files_in(rows: &[Row<'_>]) -> usize {
    rows.iter()
        .map(|row| rows_of(row.inside, false).len().max(1))
        .sum()
}

pub(super) fn list(rows: &[Row<'_>], output: &mut Output<impl Write>) -> io::Result<()> {
    if rows.is_empty() {
        return Ok(());
    }
    let run_by_host = RunByHost::new().map_err(io::Error::other)?;
    for Row { change, inside } in rows {
        let letter = match (&change.before, &change.now) {
            (None, _) => 'A',
            (_, None) => 'D',
            _ => 'M',
        };
        let slash = if is_only_directory(change) { "/" } else { "" };
        let path = format!("{}{slash}", shown(&change.path));
        let files = rows_of(inside, false);
        let runnable = files
            .iter()
            .filter(|row| run_by_host.kind_of(row.change).is_some())
            .count();
        let mark = match run_by_host.kind_of(change) {
            _ if runnable > 0 => Some(counted(runnable, "file")),
            kind => kind.map(str::to_owned),
        };
        let size = match files.len() {
            0 => String::new(),
            count => format!(" ({count} files; name the directory to see them)"),
        };
        match mark {
            Some(kind) => output.line(
                Style::Warning,
                format_args!("{letter}! {path}{size}  [runs on the host: {kind}]"),
            ),
            None => output.line(Style::Plain, format_args!("{letter}  {path}{size}")),
        }?;
    }
    Ok(())
}

fn patches(
    rows: &[Row<'_>],
    history: &History<'_>,
    snapshot: &Snapshot,
    output: &mut Output<impl Write>,
) -> io::Result<()> {
    let mut reader = history.reader(snapshot);
    for (number, row) in rows
        .iter()
        .filter(|row| !is_only_directory(row.change))
        .enumerate()
    {
        if number == 0 {
            output.line(Style::Plain, "")?;
        }
        output.patch(row.change, history, &mut reader)?;
    }
    Ok(())
}

fn is_only_directory(change: &Change) -> bool {
    change
        .before
        .iter()
        .chain(&change.now)
        .all(Entry::is_directory)
}
