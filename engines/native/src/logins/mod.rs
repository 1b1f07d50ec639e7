//! Using the user's logins and signing key on the command's behalf, while they stay outside.
//!
//! | Option | Credential | How it is used |
//! |---|---|---|
//! | `--git-credentials` | For a remote over https | The broker adds it to that repository's requests |
//! | `--git-credentials` | For a remote over ssh | Git inside runs a [`stub`], and we run ssh outside |
//! | `--sign` | An ssh or gpg key | Git inside runs the stub, and we sign outside |
//! | `--registry-credentials` | A registry's token | The broker adds it to that registry's downloads |
//!
//! Everything is decided at the launch, from files that no sandbox has written. A request from
//! inside only chooses among what was decided then.

mod error;
mod git;
mod host_programs;
mod http_url;
mod netrc;
mod protocol;
mod registries;
pub mod stub;

use orka_policy::{Caller, Job, Network, View};

pub use error::Error;
pub(crate) use git::GitService;

/// Adds to `job` the secrets and variables that its `credentials` call for. Returns what serves the
/// stub, if the job needs that.
///
/// An allow-list stays as the user wrote it, since the rest of a code host would open too.
pub(crate) fn plan(
    job: &mut Job,
    caller: &Caller,
    view: &mut View,
) -> Result<Option<GitService>, Error> {
    let (mut service, given) = (None, job.secrets.len());
    if job.credentials.git || job.credentials.signing {
        service = git::plan(job, caller, view)?;
    }
    if job.credentials.registries {
        registries::add_to(job, caller)?;
    }
    if job.network == Network::Host {
        let mut labels = Vec::from_iter(job.secrets.drain(given..).map(|rule| rule.label));
        labels.sort();
        labels.dedup();
        if !labels.is_empty() {
            let labels = labels.join(", ");
            (caller.notify)(&format!(
                "not used, because only a private network can keep a login outside: {labels}; leave out --net host"
            ));
        }
    }
    Ok(service)
}
