//! `--registry-credentials`: the logins in the package managers' settings, as rules for the broker.
//!
//! Only the user's own files and variables are read. A project's are the command's to write, and
//! could send any of the user's variables to any host. A login goes only into requests that read.

mod cargo;
mod found;
mod go;
mod maven;
mod npm;
mod python;

use orka_policy::{Caller, Job, Network};

use super::error::Error;
use found::Found;

pub(super) fn add_to(job: &mut Job, caller: &Caller) -> Result<(), Error> {
    if job.network == Network::None {
        (caller.notify)("--registry-credentials has no effect without a network");
        return Ok(());
    }
    let mut found = Found::new(caller);
    for add in [npm::add, python::add, cargo::add, maven::add, go::add] {
        add(&mut found)?;
    }
    if found.rules.is_empty() {
        (caller.notify)(
            "--registry-credentials has no effect, because your own settings name no registry with a login; a project's settings are not read",
        );
    }
    job.secrets.append(&mut found.rules);
    job.variables.splice(..0, found.variables);
    Ok(())
}
