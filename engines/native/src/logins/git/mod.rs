//! `--git-credentials` and `--sign`.

mod config;
mod https;
mod remotes;
mod server;
mod service;
mod signing;
mod ssh;

use orka_host::user_file;
use orka_policy::{Caller, Job, Network, View};

use super::error::Error;
use super::host_programs::HostPrograms;
use config::HostConfig;
use server::Services;
use signing::Signer;
use ssh::Ssh;

pub(crate) use service::GitService;

const LARGEST_SIGNERS_FILE: u64 = 16 << 20;

/// Adds to `job` the rules for remotes over HTTP. Returns `None` if nothing needs the stub.
pub(super) fn plan(
    job: &mut Job,
    caller: &Caller,
    view: &mut View,
) -> Result<Option<GitService>, Error> {
    let programs = HostPrograms::new(job, caller, view)?;
    // A Task's own clone is of whichever repository its author has named, who may be an agent.
    let is_clone = job.temporary_state.is_some();
    let repository = view.copies.project_repository()?.filter(|_| !is_clone);
    let has_repository = repository.is_some();
    let config = HostConfig::read(&programs, repository)?;

    let mut ssh = None;
    if job.credentials.git && job.network == Network::None {
        (caller.notify)("--git-credentials has no effect without a network");
    } else if job.credentials.git && !has_repository {
        (caller.notify)(
            "--git-credentials has no effect, because the project is no repository of yours; in a subdirectory of one, add --repo",
        );
    } else if job.credentials.git {
        let remotes = remotes::find(&config)?;
        job.secrets.extend(https::rules(&config, &remotes)?);
        ssh = Ssh::plan(&config, &remotes)?;
    }
    let signer = job
        .credentials
        .signing
        .then(|| Signer::plan(&config))
        .transpose()?;
    if ssh.is_none() && signer.is_none() {
        return Ok(None);
    }
    let allowed_signers = signer.as_ref().and_then(|_| allowed_signers(&config, view));
    let has_named_key = config.last(&["user.signingkey"]).is_some();
    let service = GitService::new(
        Services {
            programs,
            ssh,
            signer,
        },
        allowed_signers,
    )?;
    service.configure_git(job, caller, view, has_named_key);
    Ok(Some(service))
}

/// The content of `gpg.ssh.allowedSignersFile`, if the sandbox needs a copy. One that the command
/// can write to shows there already, and might be a link to any file.
fn allowed_signers(config: &HostConfig<'_>, view: &View) -> Option<Vec<u8>> {
    let named = config.last(&["gpg.ssh.allowedsignersfile"])?;
    config.programs.check("", named).ok()?;
    let path = Some(config.programs.path(named)).filter(|path| path.is_absolute())?;
    let real = path
        .canonicalize()
        .ok()
        .filter(|real| view.shadows.covering(real).is_none())?;
    Some(user_file::read(&real, LARGEST_SIGNERS_FILE).ok()?.0)
}
