//! The `list` verb, which prints the containers in the state directory.

use std::fmt::Write;

use clap::Parser;
use orka_cli_common::message;
use orka_host::Printable;
use orka_oci::{Error, State};
use serde_json::json;

use super::inspect::{Format, print_json};
use super::{Invocation, VerbError};

/// List the containers in the state directory
#[derive(Debug, Parser)]
pub struct List {
    /// What to print
    #[arg(short, long, default_value = "table")]
    format: Format,
    /// Print only their ids
    #[arg(short, long)]
    quiet: bool,
}

pub fn list(invocation: &Invocation<'_>) -> Result<u8, VerbError> {
    let List { format, quiet } = invocation.parse()?;
    let runtime = invocation.runtime()?;
    // Only the caller's own containers can be opened, so the caller is the owner of each.
    let owner = match rustix::process::geteuid().as_raw() {
        0 => "root".to_owned(),
        uid => format!("#{uid}"),
    };
    let mut states = Vec::new();
    for id in runtime.ids()? {
        match runtime.container(&id).and_then(|container| {
            Ok(json!(State {
                owner: &owner,
                ..container.state()?
            }))
        }) {
            Ok(state) => states.push(state),
            Err(Error::NotFound(_)) => {}
            Err(error) => (invocation.warn)(&error.to_string()),
        }
    }
    let cell = |state: &serde_json::Value, name: &str| match state[name.to_lowercase()].as_str() {
        Some(text) => Printable(text).to_string(),
        None => state[name.to_lowercase()].to_string(),
    };
    if quiet {
        return Ok(message::print(
            states
                .iter()
                .map(|state| cell(state, "id") + "\n")
                .collect::<String>(),
        ));
    }
    if format == Format::Json {
        return print_json(serde_json::to_string(&states));
    }
    let titles = ["ID", "PID", "STATUS", "BUNDLE", "CREATED", "OWNER"];
    let rows = states
        .iter()
        .map(|state| titles.map(|title| cell(state, title)));
    Ok(message::print(table(
        &[titles.map(String::from)]
            .into_iter()
            .chain(rows)
            .collect::<Vec<_>>(),
    )))
}

fn table<const COLUMNS: usize>(rows: &[[String; COLUMNS]]) -> String {
    let widths: [usize; COLUMNS] = std::array::from_fn(|column| {
        rows.iter()
            .map(|row| row[column].len() + 3)
            .fold(12, usize::max)
    });
    let mut text = String::new();
    for row in rows {
        for (cell, width) in row.iter().zip(widths) {
            let _ = write!(text, "{cell:width$}");
        }
        text.truncate(text.trim_end().len());
        text.push('\n');
    }
    text
}
