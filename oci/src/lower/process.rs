//! Translates `process` to a command and its credentials. `create` and `exec` both use this, so
//! that they cannot grant different privileges.

use std::collections::BTreeMap;
use std::ffi::OsString;

use orka_runtime::Sandbox;
use orka_runtime::sandbox::{self, Credentials, Terminal, User, Workdir};

use super::{absolute, capabilities, tuning};
use crate::Warn;
use crate::config::{Capabilities, Process, given, items};
use crate::error::{Error, Result};

/// A sandbox with nothing but its process and credentials set.
pub(crate) fn lower(
    process: &Process,
    has_user_namespace: bool,
    warn: Warn<'_>,
) -> Result<Sandbox> {
    let arguments: Vec<OsString> = items(&process.args).iter().map(Into::into).collect();
    let program = arguments.first().filter(|program| !program.is_empty());
    let program = program
        .ok_or_else(|| Error::field("process.args", "give a program to run"))?
        .clone();
    let environment = environment(items(&process.env))?;
    let lowered = sandbox::Process {
        program,
        arguments,
        look_up_home: !environment
            .iter()
            .any(|(name, value)| name == "HOME" && !value.is_empty()),
        environment,
        workdir: Workdir {
            candidates: vec![absolute("process.cwd", &process.cwd)?.to_owned()],
            export: false,
        },
        privileged_workdir: true,
        terminal: (process.terminal == Some(true))
            .then(|| terminal(process))
            .transpose()?,
        exec_label: selinux_label(process)?,
        apparmor_profile: apparmor_profile(process)?,
        tuning: tuning::lower(process)?,
        // A new session also keeps an inherited terminal from being the process's controlling
        // terminal, into which it could inject input.
        new_session: true,
        reopen_null: true,
        no_shell_fallback: true,
        default_signals: true,
        undumpable: true,
        ..sandbox::Process::default()
    };
    Ok(Sandbox {
        process: lowered,
        credentials: credentials(process, has_user_namespace, warn)?,
        ..Sandbox::default()
    })
}

/// For a configuration without a process: it holds the namespaces, and is never started.
pub(super) fn placeholder() -> Sandbox {
    let process = sandbox::Process {
        new_session: true,
        undumpable: true,
        ..sandbox::Process::default()
    };
    Sandbox {
        process,
        credentials: Credentials::powerless(),
        ..Sandbox::default()
    }
}

/// Of two variables with one name, the later counts.
fn environment(entries: &[String]) -> Result<Vec<(OsString, OsString)>> {
    let mut variables: Vec<(OsString, OsString)> = Vec::with_capacity(entries.len());
    let mut places = BTreeMap::new();
    for (index, entry) in entries.iter().enumerate() {
        let parts = entry
            .split_once('=')
            .filter(|(name, _)| !name.is_empty() && !entry.contains('\0'));
        let (name, value) = parts.ok_or_else(|| {
            Error::field(
                format_args!("process.env[{index}]"),
                "write NAME=VALUE, without NUL",
            )
        })?;
        let place = *places.entry(name).or_insert(variables.len());
        match variables.get_mut(place) {
            Some((_, old)) => *old = value.into(),
            None => variables.push((name.into(), value.into())),
        }
    }
    Ok(variables)
}

fn terminal(process: &Process) -> Result<Terminal> {
    let size = process.console_size.unwrap_or_default();
    let narrow = |length| {
        u16::try_from(length)
            .map_err(|_| Error::field("process.consoleSize", "it is larger than 65535"))
    };
    Ok(Terminal {
        rows: narrow(size.height())?,
        columns: narrow(size.width())?,
    })
}

fn credentials(process: &Process, has_user_namespace: bool, warn: Warn<'_>) -> Result<Credentials> {
    let user = &process.user;
    let groups = items(user.additional_gids());
    // setresuid(2) reads an id of -1 as "do not change", which would leave the process as root.
    if [user.uid(), user.gid()]
        .iter()
        .chain(groups)
        .any(|&id| id == u32::MAX)
    {
        return Err(Error::field("process.user", "4294967295 is not an id"));
    }
    let none = Capabilities::default();
    let (bounding, held) = capabilities::lower(
        process.capabilities.as_ref().unwrap_or(&none),
        has_user_namespace,
        warn,
    )?;
    Ok(Credentials {
        user: Some(User {
            uid: user.uid(),
            gid: user.gid(),
        }),
        groups: Some(groups.to_vec()),
        bounding: Some(bounding),
        capabilities: Some(held),
        no_new_privs: process.no_new_privileges == Some(true),
        ..Credentials::default()
    })
}

pub(super) fn has_selinux() -> bool {
    rustix::fs::stat("/sys/fs/selinux/enforce").is_ok()
}

fn selinux_label(process: &Process) -> Result<Option<OsString>> {
    match given(&process.selinux_label) {
        Some(_) if !has_selinux() => Err(Error::field(
            "process.selinuxLabel",
            "SELinux is off on this machine; remove the label",
        )),
        label => Ok(label.map(Into::into)),
    }
}

fn apparmor_profile(process: &Process) -> Result<Option<OsString>> {
    let is_on = || {
        std::fs::read("/sys/module/apparmor/parameters/enabled")
            .is_ok_and(|answer| answer.starts_with(b"Y"))
    };
    match given(&process.apparmor_profile) {
        Some(profile) if is_on() => Ok(Some(profile.into())),
        None | Some("unconfined") => Ok(None),
        Some(_) => Err(Error::field(
            "process.apparmorProfile",
            "AppArmor is off on this machine; remove the profile",
        )),
    }
}
