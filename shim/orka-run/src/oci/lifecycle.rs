//! The verbs that make, start, stop and remove a container.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{Args, Parser};
use nix::sys::signal::Signal;
use orka_oci::{CreateOptions, ProcessIo};

use super::{Invocation, VerbError};

#[derive(Clone, Debug, Args)]
pub struct IoOptions {
    /// Send the master of the process's terminal to this Unix socket
    #[arg(long, value_name = "SOCKET")]
    console_socket: Option<OsString>,
    /// Send a pidfd of the process to this Unix socket
    #[arg(long, value_name = "SOCKET")]
    pidfd_socket: Option<OsString>,
    /// Write the process's pid to this file
    #[arg(long, value_name = "FILE")]
    pid_file: Option<OsString>,
    /// Pass on this many descriptors, from 3 on
    #[arg(long, value_name = "COUNT")]
    preserve_fds: Option<u16>,
}

impl IoOptions {
    pub fn into_attachments(self, detach: bool) -> ProcessIo {
        // As for runc, an empty value means none.
        let given = |path: Option<OsString>| path.filter(|path| !path.is_empty()).map(Into::into);
        ProcessIo {
            console_socket: given(self.console_socket),
            pidfd_socket: given(self.pidfd_socket),
            pid_file: given(self.pid_file),
            preserved_descriptors: self.preserve_fds.unwrap_or(0),
            detach,
        }
    }
}

/// Set up a container from a bundle, and leave its process waiting for `start`
#[derive(Debug, Parser)]
pub struct Create {
    /// The directory with config.json
    #[arg(short, long, value_name = "DIR", default_value = ".")]
    bundle: PathBuf,
    /// Read this in place of the bundle's config.json
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    io: IoOptions,
    /// Do without pivot_root, which an initramfs does not allow
    #[arg(long)]
    no_pivot: bool,
    /// Keep the caller's session keyring
    #[arg(long)]
    no_new_keyring: bool,
    /// The container's id
    id: String,
}

impl Create {
    pub(super) fn into_creation(self, invocation: &Invocation<'_>, detach: bool) -> CreateOptions {
        CreateOptions {
            id: self.id,
            bundle: self.bundle,
            config: self.config,
            io: self.io.into_attachments(detach),
            cgroup_manager: invocation.cgroup_manager(),
            no_pivot: self.no_pivot,
            no_new_keyring: self.no_new_keyring,
        }
    }
}

pub fn create(invocation: &Invocation<'_>) -> Result<u8, VerbError> {
    let creation = invocation
        .parse::<Create>()?
        .into_creation(invocation, true);
    invocation.runtime()?.create(&creation)?;
    Ok(0)
}

#[derive(Debug, Parser)]
#[command(about = "Create and start a container, wait for it, delete it, and exit with its status")]
pub struct Run {
    #[command(flatten)]
    create: Create,
    /// Return once it runs
    #[arg(short, long)]
    detach: bool,
    /// Do not delete it
    #[arg(long)]
    keep: bool,
    /// Has no effect: this program never adopts processes
    #[arg(long)]
    no_subreaper: bool,
}

pub fn run(invocation: &Invocation<'_>) -> Result<u8, VerbError> {
    let Run {
        create,
        detach,
        keep,
        ..
    } = invocation.parse()?;
    let creation = create.into_creation(invocation, detach);
    Ok(invocation.runtime()?.run(&creation, keep)?)
}

#[derive(Debug, Parser)]
pub struct Named {
    /// The container's id
    pub id: String,
}

pub fn start(invocation: &Invocation<'_>) -> Result<u8, VerbError> {
    let Named { id } = invocation.parse()?;
    invocation.runtime()?.start(&id)?;
    Ok(0)
}

pub fn pause(invocation: &Invocation<'_>) -> Result<u8, VerbError> {
    let Named { id } = invocation.parse()?;
    invocation.runtime()?.locked(&id)?.pause()?;
    Ok(0)
}

pub fn resume(invocation: &Invocation<'_>) -> Result<u8, VerbError> {
    let Named { id } = invocation.parse()?;
    invocation.runtime()?.locked(&id)?.resume()?;
    Ok(0)
}

/// Send a signal to a container's first process
#[derive(Debug, Parser)]
pub struct Kill {
    /// Send it to all of the container's processes
    #[arg(short, long)]
    all: bool,
    /// The container's id
    id: String,
    /// A name or a number
    #[arg(default_value = "TERM", value_parser = signal)]
    signal: i32,
}

pub fn kill(invocation: &Invocation<'_>) -> Result<u8, VerbError> {
    let Kill { all, id, signal } = invocation.parse()?;
    invocation.runtime()?.container(&id)?.kill(signal, all)?;
    Ok(0)
}

fn signal(text: &str) -> Result<i32, &'static str> {
    let text = text.to_ascii_uppercase();
    let name = text.strip_prefix("SIG").unwrap_or(&text);
    let offset = |base: i32, rest: &str| {
        if rest.is_empty() {
            Some(base)
        } else {
            base.checked_add(rest.parse().ok()?)
        }
    };
    let number = match (name.strip_prefix("RTMIN"), name.strip_prefix("RTMAX")) {
        (Some(rest), _) => offset(libc::SIGRTMIN(), rest),
        (_, Some(rest)) => offset(libc::SIGRTMAX(), rest),
        _ => text.parse().ok().or_else(|| {
            format!("SIG{name}")
                .parse::<Signal>()
                .ok()
                .map(|signal| signal as i32)
        }),
    };
    number
        .filter(|number| (0..=libc::SIGRTMAX()).contains(number))
        .ok_or("give a signal such as TERM, SIGKILL, RTMIN+3 or 9")
}

/// Remove a container that has stopped, or was never started
#[derive(Debug, Parser)]
pub struct Delete {
    /// Kill it if it runs, and succeed if it does not exist
    #[arg(short, long)]
    force: bool,
    /// The container's id
    id: String,
}

pub fn delete(invocation: &Invocation<'_>) -> Result<u8, VerbError> {
    let Delete { force, id } = invocation.parse()?;
    invocation.runtime()?.delete(&id, force)?;
    Ok(0)
}
