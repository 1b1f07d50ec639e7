//! `state`, `spec` and `features`, and the forms in which verbs print.

use std::io::Write;
use std::path::PathBuf;

use clap::{Parser, ValueEnum};
use orka_cli_common::message;
use orka_host::describe;

use super::lifecycle::Named;
use super::{Invocation, VerbError, refusal};

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Table,
    Json,
}

pub fn print_json(json: serde_json::Result<String>) -> Result<u8, VerbError> {
    Ok(message::print(json.map_err(refusal)? + "\n"))
}

pub fn state(invocation: &Invocation<'_>) -> Result<u8, VerbError> {
    let Named { id } = invocation.parse()?;
    print_json(serde_json::to_string_pretty(
        &invocation.runtime()?.container(&id)?.state()?,
    ))
}

/// Write a config.json to start from
#[derive(Debug, Parser)]
pub struct Spec {
    /// The directory to write it in
    #[arg(short, long, value_name = "DIR", default_value = ".")]
    bundle: PathBuf,
    /// Write one that needs no privilege
    #[arg(long)]
    rootless: bool,
}

pub fn spec(invocation: &Invocation<'_>) -> Result<u8, VerbError> {
    let Spec { bundle, rootless } = invocation.parse()?;
    let (path, text) = (
        bundle.join("config.json"),
        format!("{:#}\n", orka_oci::template(rootless)),
    );
    let written =
        std::fs::File::create_new(&path).and_then(|mut file| file.write_all(text.as_bytes()));
    written.map_err(|error| {
        refusal(format_args!(
            "cannot create {}: {}",
            path.display(),
            describe(&error)
        ))
    })?;
    Ok(0)
}

/// Print what this runtime supports, as JSON
#[derive(Debug, Parser)]
pub struct Features {}

pub fn features(invocation: &Invocation<'_>) -> Result<u8, VerbError> {
    let Features {} = invocation.parse()?;
    print_json(serde_json::to_string_pretty(&orka_oci::features()))
}
