//! `orka image`: the store that the native engine runs images from.

mod login;
pub mod run;

use std::ffi::OsString;
use std::fmt::Write;
use std::io::IsTerminal;
use std::path::PathBuf;

use clap::Subcommand;
use indicatif::DecimalBytes;
use orka_cli_common::message;
use orka_engines::Error;
use orka_engines::runner::image_store;
use orka_image::{Listed, Loaded, Platform, Reference, Remote, Removed, Result, Store};
use serde_json::json;

use crate::Context;
use crate::progress::Bars;

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Fetch images, or update them, and print their ids
    Pull {
        #[arg(
            help = "[REGISTRY/]NAME[:TAG|@DIGEST], oci:DIR, oci-archive:FILE, docker-archive:FILE, containers-storage:NAME or docker-daemon:NAME"
        )]
        #[arg(required = true, value_name = "IMAGE")]
        images: Vec<OsString>,
        /// Fetch the image for this platform, such as linux/arm64
        #[arg(long)]
        platform: Option<Platform>,
    },
    /// Run a command in an image, as docker run does
    Run(Box<run::Options>),
    /// Store the images of an archive, under their names
    Load {
        /// An archive from docker save or podman save [default: standard input]
        file: Option<PathBuf>,
        /// The same, as Docker spells it
        #[arg(long, short, value_name = "FILE", conflicts_with = "file")]
        input: Option<PathBuf>,
    },
    /// Give an image another name
    Tag {
        /// A name, or at least 4 digits of an id
        image: OsString,
        /// [REGISTRY/]NAME[:TAG]
        name: String,
    },
    /// Check a login for a registry, and keep it
    Login(login::Options),
    /// Remove a registry's login
    Logout(login::Registry),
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
    let show_any =
        |outcome: Result<String, Error>| outcome.map_or_else(message::fail, message::print);
    let progress = || Bars::new(context.quiet);
    match command {
        Command::Pull { images, platform } => {
            let store = store.for_platform(platform);
            let pull = |name| {
                let image = store.pull(&Reference::parse(name)?, &progress())?;
                Ok(format!("{}\n", image.id))
            };
            // One failure does not stop the rest.
            images.into_iter().map(pull).map(show).max().unwrap_or(0)
        }
        Command::Run(options) => message::status(run::run(context, *options), Error::status),
        Command::Load { file, input } => match file.or(input).filter(|file| file != "-") {
            None if std::io::stdin().is_terminal() => {
                message::fail("name an archive, or pipe one in")
            }
            file => {
                let loaded = store.load(&file.unwrap_or("/dev/stdin".into()), &progress());
                show(loaded.map(|images| images.iter().map(load_report).collect()))
            }
        },
        Command::Tag { image, name } => show_any(tag(&store, &image, &name, &progress())),
        Command::Login(options) => show_any(login::log_in(options, &progress())),
        Command::Logout(options) => show_any(login::log_out(&options, &progress())),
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

fn tag(store: &Store, image: &OsString, name: &str, progress: &Bars) -> Result<String, Error> {
    let reference = Reference::parse(image)?;
    let name = Remote::parse(name)
        .map_err(|error| Error::Refused(format!("the new name is not valid: {error}")))?;
    let image = match reference {
        Reference::Remote(_) => store.find(&reference)?.ok_or_else(|| {
            Error::Refused(format!(
                "there is no image {reference}; `orka image ls` lists them"
            ))
        })?,
        _ => store.get(&reference, progress)?,
    };
    store.tag(&image, &name)?;
    Ok(String::new())
}

fn load_report(Loaded { id, names }: &Loaded) -> String {
    let names = names.iter().map(|name| format!(" {name}"));
    format!("{id}{}\n", String::from_iter(names))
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
