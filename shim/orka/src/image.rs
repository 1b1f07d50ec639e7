//! `orka image`: the store that the native engine runs images from.

use std::ffi::OsString;
use std::fmt::Write;

use clap::Subcommand;
use indicatif::DecimalBytes;
use orka_cli_common::message;
use orka_engines::runner::image_store;
use orka_image::{Listed, Reference, Removed, Result};
use serde_json::json;

use crate::Context;
use crate::progress::Bars;

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Fetch images, or update them, and print their ids
    Pull {
        #[arg(
            help = "[REGISTRY/]NAME[:TAG|@DIGEST], oci:DIR, oci-archive:FILE or docker-archive:FILE"
        )]
        #[arg(required = true, value_name = "IMAGE")]
        images: Vec<OsString>,
    },
    /// Run a command in an image, under the rules of a Task
    Run(Box<crate::task::ImageRunOptions>),
    /// List the images
    #[command(alias = "list")]
    Ls {
        /// Print JSON, with each image's directory
        #[arg(long)]
        json: bool,
    },
    /// Remove images, by name or id
    Rm {
        /// A name, or at least 4 digits of an id
        #[arg(required = true, value_name = "IMAGE")]
        images: Vec<OsString>,
    },
    /// Remove images without a name, and what interrupted pulls left
    Prune {
        /// Remove every image
        #[arg(long, short)]
        all: bool,
    },
}

pub fn run(context: &Context, command: Command) -> u8 {
    if context.dry_run && !matches!(command, Command::Ls { .. } | Command::Run(_)) {
        return message::fail("this command has no --dry-run; `orka image ls` shows the store");
    }
    let store = match image_store(&context.caller) {
        Ok(store) => store,
        Err(error) => return message::fail(error),
    };
    let show = |outcome: Result<String>| outcome.map_or_else(message::fail, message::print);
    match command {
        Command::Pull { images } => {
            let pull = |name| {
                let image = store.pull(&Reference::parse(name)?, &Bars::new(context.quiet))?;
                Ok(format!("{}\n", image.id))
            };
            // One failure does not stop the rest.
            images.into_iter().map(pull).map(show).max().unwrap_or(0)
        }
        Command::Run(options) => crate::task::run_image(context, *options),
        Command::Ls { json: false } => show(store.list().map(table)),
        Command::Ls { json: true } => show(store.list().map(records)),
        Command::Rm { images } => {
            let mut status = 0;
            let removed = store.remove(&images, |error| status = message::fail(error));
            show(removed.map(report)).max(status)
        }
        Command::Prune { all } => show(store.prune(all).map(report)),
    }
}

fn table(images: Vec<Listed>) -> String {
    let mut rows = vec![["NAME", "ID", "SIZE", "PULLED"].map(str::to_owned)];
    for mut image in images {
        if image.names.is_empty() {
            image.names.push("<none>".to_owned());
        }
        let pulled = humantime::format_rfc3339_seconds(image.pulled).to_string();
        let size = DecimalBytes(image.size).to_string();
        let row = |name| {
            [
                name,
                image.id.short().to_owned(),
                size.clone(),
                pulled.clone(),
            ]
        };
        rows.extend(image.names.into_iter().map(row));
    }
    let width = rows
        .iter()
        .map(|row| row[0].chars().count())
        .max()
        .unwrap_or(0);
    let line = |[name, id, size, pulled]: &[String; 4]| {
        format!("{name:width$}  {id:12}  {size:>9}  {pulled}\n")
    };
    rows.iter().map(line).collect()
}

fn records(images: Vec<Listed>) -> String {
    let record = |image: Listed| {
        json!({
            "id": image.id,
            "names": image.names,
            "size": image.size,
            "pulled": humantime::format_rfc3339_seconds(image.pulled).to_string(),
            "root": image.root.to_string_lossy(),
        })
    };
    format!(
        "{:#}\n",
        images
            .into_iter()
            .map(record)
            .collect::<serde_json::Value>()
    )
}

fn report(removed: Removed) -> String {
    let mut text = String::new();
    for name in removed.names {
        let _ = writeln!(text, "untagged {name}");
    }
    for id in removed.images {
        let _ = writeln!(text, "removed {}", id.short());
    }
    for id in removed.in_use {
        let _ = writeln!(
            text,
            "kept {}, which is in use; run `orka image prune` later",
            id.short()
        );
    }
    if removed.layers > 0 {
        let _ = writeln!(
            text,
            "removed {} layer{}",
            removed.layers,
            if removed.layers == 1 { "" } else { "s" }
        );
    }
    text
}
