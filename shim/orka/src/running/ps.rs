//! `orka ps`: the sandboxes that run.

use std::path::Path;
use std::time::{Duration, SystemTime};

use clap::Args;
use orka_cli_common::message;
use orka_engines::Engine;
use orka_host::Printable;
use orka_native::control::{self, Found};
use serde_json::{Value, json};

use super::find::TIME_TO_BE_LISTED;
use crate::Context;

const HEADINGS: [&str; 7] = [
    "ID", "PROGRAM", "ENGINE", "NETWORK", "STATE", "AGE", "PROJECT",
];

#[derive(Debug, Args)]
pub struct Options {
    /// Print a JSON array, with an object for each sandbox
    #[arg(long)]
    json: bool,
}

pub fn run(context: &Context, options: Options) -> u8 {
    std::thread::sleep(TIME_TO_BE_LISTED);
    let running = control::find_running(&context.caller.state_directory());
    let objects = running.iter().map(as_json);
    if options.json {
        message::print(format!("{:#}\n", Value::from_iter(objects)))
    } else if context.quiet {
        let ids = running.iter().map(|one| Printable(&one.header.id));
        message::print(String::from_iter(ids.map(|id| format!("{id}\n"))))
    } else {
        let rows = objects.map(|object| as_row(&object));
        let headings = std::iter::once(HEADINGS.map(String::from));
        message::print(table(&Vec::from_iter(headings.chain(rows))))
    }
}

fn as_json(sandbox: &Found) -> Value {
    let header = &sandbox.header;
    let container = header.container.as_ref();
    json!({
        "id": header.id,
        "program": header.program,
        "engine": container.map_or(Engine::Native.name(), |container| &container.engine),
        "container": container.map(|container| &container.name),
        "network": header.network,
        "state": if sandbox.is_stopped() { "stopped" } else { "running" },
        "started": header.time,
        "project": header.project.to_string_lossy(),
        "pid": header.pid,
    })
}

fn as_row(sandbox: &Value) -> [String; HEADINGS.len()] {
    let text = |key: &str| sandbox[key].as_str().unwrap_or_default();
    let program = Path::new(text("program")).file_name().unwrap_or_default();
    let started = Duration::from_millis(sandbox["started"].as_u64().unwrap_or_default());
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    let age = match now.saturating_sub(started).as_secs() {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    };
    [
        text("id"),
        &program.to_string_lossy(),
        text("engine"),
        text("network"),
        text("state"),
        &age,
        text("project"),
    ]
    .map(|cell| Printable(cell).to_string())
}

fn table(rows: &[[String; HEADINGS.len()]]) -> String {
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
    let widths: [usize; HEADINGS.len()] = std::array::from_fn(|column| width(column).unwrap_or(0));
    let line = |row: &[String; HEADINGS.len()]| {
        let cells = row.iter().zip(widths);
        let line = String::from_iter(cells.map(|(cell, width)| format!("{cell:<width$}  ")));
        format!("{}\n", line.trim_end())
    };
    rows.iter().map(line).collect()
}
