//! `orka undo` and `orka redo`.

use std::error::Error;
use std::io::Write;

use clap::Args;
use orka_cli_common::message::{self, OWN_ERROR};
use orka_host::Printable;
use orka_policy::snapshot::Cause;
use orka_policy::undo::{History, Selection};

use super::diff::{files_in, list, rows_of, standard_output};
use super::{Choice, Project, counted, moment, tell_the_rest};
use crate::Context;

#[derive(Debug, Args)]
pub struct Undo {
    #[command(flatten)]
    choice: Choice,
    /// List the project's snapshots, and change nothing
    #[arg(long, conflicts_with_all = ["paths", "snapshot"])]
    list: bool,
}

pub fn undo(context: &Context, options: Undo) -> u8 {
    let Undo { choice, list } = options;
    choice.project.with_history(context, |history| {
        if list {
            let lines = history
                .snapshots
                .iter()
                .map(|one| format!("{}\t{}\n", one.number, moment(one)));
            return Ok(message::print(lines.collect::<String>()));
        }
        let selection = history.select(choice.snapshot, &choice.paths)?;
        restore(
            context,
            &choice.project,
            history,
            &selection,
            Cause::Undo(selection.snapshot.number),
        )
    })
}

pub fn redo(context: &Context, project: Project) -> u8 {
    project.with_history(context, |history| {
        let selection = history.select_undone()?;
        restore(
            context,
            &project,
            history,
            &selection,
            Cause::Redo(selection.snapshot.number),
        )
    })
}

fn restore(
    context: &Context,
    project: &Project,
    history: &History<'_>,
    selection: &Selection<'_>,
    cause: Cause,
) -> Result<u8, Box<dyn Error>> {
    let (place, moment, option) = (
        Printable(&history.project),
        moment(selection.snapshot),
        project.option(),
    );
    if context.dry_run {
        let (comparison, mut output) = (
            history.compare_for_undo(selection)?,
            standard_output(context),
        );
        message::say(format_args!(
            "these changes in {place} since {moment}, would be taken back"
        ));
        list(&rows_of(&comparison.changes, true), &mut output)?;
        output.writer.flush()?;
        tell_the_rest(history, selection.snapshot, &comparison)?;
        return Ok(0);
    }
    let is_undo = matches!(cause, Cause::Undo(_));
    let (restored, left_alone) = history.restore(selection, cause)?;
    let changes = counted(files_in(&rows_of(&restored.changes, false)), "change");
    let summary = match restored.saved_as {
        Some(_) if is_undo => format!(
            "took back {changes} in {place} since {moment}; to reverse that, run: orka redo{option}"
        ),
        Some(number) => format!(
            "took back {changes} in {place} since {moment}; to reverse that, run: orka undo{option} --snapshot {number}"
        ),
        None if is_undo && history.select_undone().is_ok() => {
            format!(
                "nothing to take back in {place} since {moment}; to reverse the last undo, run: orka redo{option}"
            )
        }
        None => format!("nothing to take back in {place} since {moment}"),
    };
    if !context.quiet && (restored.saved_as.is_some() || restored.failures.is_empty()) {
        message::say(summary);
    }
    for (path, reason) in &restored.failures {
        message::say(format_args!(
            "cannot put back {}: {reason}",
            Printable(path)
        ));
    }
    tell_the_rest(history, selection.snapshot, &left_alone)?;
    Ok(
        if restored.failures.is_empty() && left_alone.unlisted.is_empty() {
            0
        } else {
            OWN_ERROR
        },
    )
}
