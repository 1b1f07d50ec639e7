//! The `exec` verb, which runs another process in a container.

use std::path::PathBuf;

use clap::Parser;
use orka_oci::config::Process;
use orka_oci::{Error, ExecOptions, ProcessIo};

use super::lifecycle::IoOptions;
use super::{Invocation, VerbError, refusal};

/// Run one more process in a container
#[derive(Debug, Parser)]
#[command(override_usage = "orka-run exec [OPTIONS] ID [COMMAND [ARGS...]]")]
pub struct Exec {
    /// Take the whole process from this JSON file, and none of it from the container's
    #[arg(short, long, value_name = "FILE")]
    process: Option<PathBuf>,
    #[command(flatten)]
    io: IoOptions,
    /// Return once it runs
    #[arg(short, long)]
    detach: bool,
    /// Give it a terminal
    #[arg(short, long)]
    tty: bool,
    /// Start in this directory
    #[arg(long, value_name = "DIR")]
    cwd: Option<PathBuf>,
    /// Set a variable
    #[arg(short, long, value_name = "NAME=VALUE")]
    env: Vec<String>,
    /// Run with these ids
    #[arg(short, long, value_name = "UID[:GID]", value_parser = user)]
    user: Option<(u32, Option<u32>)>,
    /// Add a supplementary group
    #[arg(short = 'g', long, value_name = "GID", value_parser = id)]
    additional_gids: Vec<u32>,
    /// Add a capability to the bounding, effective and permitted sets
    #[arg(short, long, value_name = "CAP_NAME")]
    cap: Vec<String>,
    /// Set no_new_privs
    #[arg(long)]
    no_new_privs: bool,
    /// Run with this SELinux label
    #[arg(long, value_name = "LABEL")]
    process_label: Option<String>,
    /// Run under this AppArmor profile
    #[arg(long, value_name = "PROFILE")]
    apparmor: Option<String>,
    /// Run in this existing cgroup below the container's
    #[arg(long, value_name = "PATH")]
    cgroup: Option<PathBuf>,
    /// In a paused container, wait until it is resumed
    #[arg(long)]
    ignore_paused: bool,
    /// Options end at the id, so that the command's own are not taken for them.
    #[arg(
        value_name = "ID",
        required = true,
        trailing_var_arg = true,
        hide = true
    )]
    words: Vec<String>,
}

/// Digits only: a name or a sign must not turn into root.
fn id(text: &str) -> Result<u32, &'static str> {
    let digits = Some(text).filter(|text| text.bytes().all(|byte| byte.is_ascii_digit()));
    digits
        .and_then(|text| text.parse().ok())
        .filter(|&id| id != u32::MAX)
        .ok_or("give a numeric id")
}

fn user(text: &str) -> Result<(u32, Option<u32>), &'static str> {
    match text.split_once(':') {
        Some((uid, gid)) => Ok((id(uid)?, Some(id(gid)?))),
        None => Ok((id(text)?, None)),
    }
}

pub fn exec(invocation: &Invocation<'_>) -> Result<u8, VerbError> {
    let options: Exec = invocation.parse()?;
    let io = options.io.clone().into_attachments(options.detach);
    execute(invocation, options, io.clone()).inspect_err(|stop| {
        // An engine that gives us a log reads the error there.
        if invocation.globals.log.is_none() {
            io.leave_failed_process(match stop {
                VerbError::Failed(Error::Launch(failure)) => failure.shell_status(),
                _ => 255,
            });
        }
    })
}

fn execute(invocation: &Invocation<'_>, mut options: Exec, io: ProcessIo) -> Result<u8, VerbError> {
    let container = invocation.runtime()?.container(&options.words.remove(0))?;
    if options.words.first().is_some_and(|word| word == "--") {
        options.words.remove(0);
    }
    let mut process = match (&options.process, options.words.is_empty()) {
        (Some(path), true) => Process::load(path, invocation.warn)?,
        (None, false) => Process {
            args: Some(std::mem::take(&mut options.words)),
            terminal: None,
            ..container.process()?
        },
        _ => return Err(refusal("give either a command or --process")),
    };
    options.amend(&mut process);
    let execution = ExecOptions {
        process,
        io,
        cgroup: options.cgroup,
        ignore_paused: options.ignore_paused,
    };
    Ok(container.exec(execution, invocation.warn)?)
}

impl Exec {
    fn amend(&mut self, process: &mut Process) {
        process.terminal = process.terminal.max(Some(self.tty));
        process.no_new_privileges = process.no_new_privileges.max(Some(self.no_new_privs));
        process.selinux_label = self.process_label.take().or(process.selinux_label.take());
        process.apparmor_profile = self.apparmor.take().or(process.apparmor_profile.take());
        if let Some(cwd) = self.cwd.take() {
            process.cwd = cwd;
        }
        process.env.get_or_insert_default().append(&mut self.env);
        if let Some((uid, gid)) = self.user {
            let gid = gid.unwrap_or(process.user.gid());
            process.user.set_uid(uid).set_gid(gid);
        }
        process
            .user
            .additional_gids_mut()
            .get_or_insert_default()
            .append(&mut self.additional_gids);
        let sets = process.capabilities.get_or_insert_default();
        for set in [&mut sets.bounding, &mut sets.effective, &mut sets.permitted] {
            set.get_or_insert_default().extend_from_slice(&self.cap);
        }
        // `--cap` never adds to the inheritable set. A capability becomes ambient only if the
        // container has made it inheritable already.
        let inheritable = self.cap.iter().filter(|name| {
            sets.inheritable
                .as_ref()
                .is_some_and(|set| set.contains(name))
        });
        sets.ambient
            .get_or_insert_default()
            .extend(inheritable.cloned());
    }
}
