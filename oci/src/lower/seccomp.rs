//! Compiles `linux.seccomp` to a filter, and finds the seccomp agent if the filter needs one.

use orka_runtime::Kernel;
use orka_runtime::sandbox::Filter;
use orka_seccomp::{Action, Arch, Flag, Host, Profile};

use crate::Warn;
use crate::config::{Linux, Process, items};
use crate::error::{Error, Result};
use crate::record::SeccompAgent;

const FIELD: &str = "linux.seccomp";

pub(crate) fn lower(
    linux: &Linux<'_>,
    process: Option<&Process>,
    warn: Warn<'_>,
) -> Result<(Option<Filter>, Option<SeccompAgent>)> {
    let Some(json) = linux.seccomp else {
        return Ok((None, None));
    };
    let bounding = process
        .and_then(|process| process.capabilities.as_ref())
        .map(|sets| items(&sets.bounding));
    let host = Host {
        arch: Arch::NATIVE,
        capabilities: bounding.unwrap_or_default().to_vec(),
        kernel: Kernel::running().version,
    };
    let mut profile = Profile::from_json(json.get().as_bytes(), &host)
        .map_err(|error| Error::field(FIELD, error))?;
    if !profile.unknown_denied_names.is_empty() {
        warn(&format!(
            "{FIELD}: these are no known system calls, so are not denied: {:?}",
            profile.unknown_denied_names
        ));
    }
    let agent = profile.notifies().then(|| agent(&profile)).transpose()?;
    // Drop the flag that the kernel would refuse. It refuses `TSYNC` with a listener, and the
    // command has one thread anyway. `WAIT_KILLABLE_RECV` needs a listener.
    let (useless, listener) = match agent {
        Some(_) => (
            Flag::ThreadSync,
            libc::SECCOMP_FILTER_FLAG_NEW_LISTENER as u32,
        ),
        None => (Flag::WaitKillableRecv, 0),
    };
    profile.flags.retain(|flag| *flag != useless);
    let program = profile
        .compile(host.arch)
        .map_err(|error| Error::field(FIELD, error))?;
    Ok((
        Some(Filter {
            program,
            flags: profile.flag_bits() | listener,
        }),
        agent,
    ))
}

/// The filters to load for `filter`. An agent gets its listener before the program is started, so
/// the part that notifies it is loaded early. The rest comes last, and need not allow for set-up.
pub(crate) fn stages(filter: Filter) -> Vec<Filter> {
    const OF_LISTENER: libc::c_ulong =
        libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
    if !filter.has_listener() {
        return vec![filter];
    }
    let flags = [filter.flags, filter.flags & !(OF_LISTENER as u32)];
    let parts = filter
        .program
        .split_off_notifications()
        .into_iter()
        .zip(flags);
    parts
        .map(|(program, flags)| Filter { program, flags })
        .collect()
}

fn agent(profile: &Profile) -> Result<SeccompAgent> {
    let naming_sendmsg = || {
        profile
            .rules
            .iter()
            .filter(|rule| rule.names.iter().any(|call| call.name() == "sendmsg"))
    };
    if naming_sendmsg().any(|rule| rule.action == Action::Notify)
        || (profile.default_action == Action::Notify
            && !naming_sendmsg().any(|rule| rule.conditions.is_empty()))
    {
        return Err(Error::field(
            FIELD,
            "sendmsg carries the listener to its agent, so it cannot wait for that; allow it",
        ));
    }
    let socket = profile.listener_path.clone();
    Ok(SeccompAgent {
        socket: socket
            .ok_or_else(|| Error::field(FIELD, "SCMP_ACT_NOTIFY needs a listenerPath"))?,
        metadata: profile.listener_metadata.clone(),
    })
}
