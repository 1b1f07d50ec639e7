//! The `ps` verb, which lists a container's processes.

use std::collections::BTreeSet;
use std::process::Command;

use clap::Parser;
use orka_cli_common::message;
use orka_host::describe;

use super::inspect::{Format, print_json};
use super::{Invocation, VerbError, refusal};

/// List a container's processes
#[derive(Debug, Parser)]
pub struct Ps {
    /// What to print
    #[arg(short, long, default_value = "table")]
    format: Format,
    /// The container's id, then options for ps(1) [default: -ef]
    #[arg(value_name = "ID", required = true, trailing_var_arg = true)]
    words: Vec<String>,
}

pub fn ps(invocation: &Invocation<'_>) -> Result<u8, VerbError> {
    let Ps { format, mut words } = invocation.parse()?;
    let pids = invocation.runtime()?.container(&words.remove(0))?.pids()?;
    if format == Format::Json {
        return print_json(serde_json::to_string(&pids));
    }
    words.retain(|word| word != "--");
    if words.is_empty() {
        words.push("-ef".to_owned());
    }
    let output = Command::new("ps").args(words).output();
    let output = output.map_err(|error| {
        refusal(format_args!(
            "cannot run ps: {}; use --format json",
            describe(&error)
        ))
    })?;
    if !output.status.success() {
        return Err(refusal(format_args!(
            "ps failed: {}",
            String::from_utf8_lossy(&output.stderr).trim()
        )));
    }
    let text = String::from_utf8_lossy(&output.stdout);
    let mut lines = text.split_inclusive('\n');
    let titles = lines.next().unwrap_or_default();
    let column = titles.split_whitespace().position(|title| title == "PID");
    let column = column.ok_or_else(|| refusal("the output of ps has no PID column; add one"))?;
    let pids = BTreeSet::from_iter(pids);
    let pid_in = |line: &str| line.split_whitespace().nth(column)?.parse().ok();
    let ours = lines.filter(|line| pid_in(line).is_some_and(|pid: i32| pids.contains(&pid)));
    Ok(message::print(
        [titles].into_iter().chain(ours).collect::<String>(),
    ))
}
