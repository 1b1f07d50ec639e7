//! The job's seccomp filters.

use std::path::Path;

use orka_host::{Printable, describe, user_file};
use orka_policy::Job;
use orka_runtime::Kernel;
use orka_runtime::sandbox::Filter;
use orka_seccomp::{Arch, Flag, Host, MAX_PROFILE_BYTES, Profile, builtin};

use crate::Error;

/// A profile from a file is stacked on `minimal`, because the other layers rely on what that
/// denies, and Docker's and Podman's profiles allow it.
pub(super) fn filters(job: &Job, notify: fn(&str)) -> Result<Vec<Filter>, Error> {
    let chosen = job
        .seccomp_profile
        .as_deref()
        .unwrap_or(Path::new("default"));
    let built_in = if job.allow_nested {
        builtin::nested
    } else {
        builtin::program
    };
    if let Some(program) = chosen.to_str().and_then(built_in) {
        return Ok(vec![program.into()]);
    }
    let own = from_file(chosen, notify).map_err(|cause| Error::Seccomp {
        path: chosen.to_owned(),
        cause,
    })?;
    Ok(built_in("minimal")
        .map(Filter::from)
        .into_iter()
        .chain([own])
        .collect())
}

fn from_file(path: &Path, notify: fn(&str)) -> Result<Filter, String> {
    // Not `user_file::read`: the user named it, and may well have written `<(...)`.
    let json = std::fs::File::open(path)
        .and_then(|file| user_file::read_to_limit(file, 0, MAX_PROFILE_BYTES as u64));
    let json = json.map_err(|error| {
        format!(
            "{}; name a JSON file, or one of: {}",
            describe(&error),
            builtin::NAMES.join(", ")
        )
    })?;
    let host = Host {
        arch: Arch::NATIVE,
        capabilities: Vec::new(),
        kernel: Kernel::running().version,
    };
    let mut profile = Profile::from_json(&json, &host).map_err(|error| error.to_string())?;
    if profile.notifies() {
        return Err(
            "SCMP_ACT_NOTIFY needs a listener, which only the OCI runtime has; use another action"
                .to_owned(),
        );
    }
    if !profile.unknown_denied_names.is_empty() {
        let names = profile.unknown_denied_names.join(", ");
        notify(&format!(
            "{}: these are no known system calls, so are not denied: {}",
            Printable(path),
            Printable(names)
        ));
    }
    profile.flags.retain(|flag| *flag != Flag::WaitKillableRecv);
    Ok(Filter {
        program: profile
            .compile(host.arch)
            .map_err(|error| error.to_string())?,
        flags: profile.flag_bits(),
    })
}
