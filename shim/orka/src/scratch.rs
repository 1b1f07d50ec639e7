//! `orka tmp` and `orka scratchpad`: an agent in a directory that is no project.

use std::ffi::{OsStr, OsString};
use std::fs::{self, Permissions};
use std::io::{ErrorKind, IsTerminal};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use clap::Args;
use orka_cli_common::message;
use orka_engines::Error;
use orka_host::Printable;
use orka_host::user_file::make_private_directory;

use crate::{Context, agent};

/// As for a program that Ctrl-C has ended.
const CANCELLED: u8 = 130;

#[derive(Debug, Args)]
pub struct Scratchpad {
    /// Made if it is new; without it, pick one from a list
    name: Option<OsString>,
    /// Print the scratchpads' names
    #[arg(long, short, conflicts_with = "name")]
    list: bool,
    #[command(flatten)]
    agent: agent::Options,
}

pub fn tmp(context: Context, options: agent::Options) -> Result<u8, Error> {
    let made = tempfile::Builder::new()
        .prefix("orka-")
        .permissions(Permissions::from_mode(0o700))
        .tempdir();
    let directory = made
        .map_err(Error::io("create a directory in", std::env::temp_dir()))?
        .keep();
    run_in(context, options, &directory, true)
}

/// The directory that the scratchpads are in.
pub fn parent(context: &Context) -> PathBuf {
    context.caller.data_directory().join("scratch")
}

pub fn scratchpad(context: Context, options: Scratchpad) -> Result<u8, Error> {
    let parent = parent(&context);
    if options.list {
        let lines: String = names(&parent)?
            .iter()
            .map(|name| format!("{}\n", Printable(name)))
            .collect();
        return Ok(message::print(lines));
    }
    let Some(name) = options
        .name
        .map_or_else(|| pick(&parent), |name| Ok(Some(name)))?
    else {
        return Ok(CANCELLED);
    };
    if Path::new(&name).file_name() != Some(OsStr::new(&name)) {
        return Err(Error::Refused(format!(
            "'{}' cannot name a scratchpad; give one name, with no '/'",
            Printable(name)
        )));
    }
    let directory = parent.join(name);
    let is_new = !directory.exists();
    make_private_directory(&directory).map_err(Error::io("create", &directory))?;
    run_in(context, options.agent, &directory, is_new)
}

/// A new directory stays only if an agent was started in it.
fn run_in(
    mut context: Context,
    mut options: agent::Options,
    directory: &Path,
    is_new: bool,
) -> Result<u8, Error> {
    let is_real = !context.dry_run && !options.lists_presets();
    options.anchor(&context.caller.current_directory);
    let status = context
        .caller
        .work_in(directory)
        .map_err(Error::from)
        .and_then(|()| {
            if is_real && !context.quiet {
                message::say(format_args!("working in {}", Printable(directory)));
            }
            let caller = &context.caller;
            context.project_files = orka_config::project::find(&caller.current_directory, caller)?;
            agent::main(&context, options)
        });
    if is_new && (!is_real || status.is_err()) {
        let _ = fs::remove_dir(directory);
    }
    status
}

fn names(parent: &Path) -> Result<Vec<OsString>, Error> {
    let entries = match parent.read_dir() {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        other => other.map_err(Error::io("list", parent))?,
    };
    let directories = entries.flatten().filter(|entry| entry.path().is_dir());
    let mut names: Vec<OsString> = directories.map(|entry| entry.file_name()).collect();
    names.sort_unstable();
    Ok(names)
}

/// `None` if the user cancels.
fn pick(parent: &Path) -> Result<Option<OsString>, Error> {
    let mut names = names(parent)?;
    if names.is_empty() {
        return Ok(Some("default".into()));
    }
    if !std::io::stdin().is_terminal() || !std::io::stderr().is_terminal() {
        return Err(Error::Refused("there is no terminal to pick a scratchpad on; give a NAME, or see orka scratchpad --list".into()));
    }
    // The picker raises SIGINT for Ctrl-C, which would end us with the cursor hidden.
    let interrupt = nix::sys::signal::SigSet::from(nix::sys::signal::SIGINT);
    let _ = interrupt.thread_block();
    let picker = dialoguer::FuzzySelect::new()
        .with_prompt("Scratchpad")
        .items(names.iter().map(Printable));
    let chosen = picker.default(0).interact_opt();
    let _ = dialoguer::console::Term::stderr().show_cursor();
    let _ = interrupt.thread_unblock();
    let chosen =
        chosen.map_err(|error| Error::io("read from", PathBuf::from("/dev/tty"))(error.into()))?;
    Ok(chosen.map(|index| names.swap_remove(index)))
}
