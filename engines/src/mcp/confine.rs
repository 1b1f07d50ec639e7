//! Tasks on behalf of an agent, which get no more than the agent has.

use std::path::Path;

use orka_host::Printable;
use orka_host::host_path::{below, join};
use orka_image::Reference;
use orka_policy::{Caller, Credentials, InternalMount, Job, Network, Share, plan};

use crate::Error;
use crate::runner::{Runner, Settings};
use crate::task::{Task, WORKSPACE, is_local_image};

/// The image that an agent gets for `asked`. One that is offered is named as the user has named it,
/// since an engine may complete a short name in its own way.
pub(super) fn image(asked: &str, runner: &Runner<'_>) -> Result<String, Error> {
    let agent = runner.settings;
    if is_local_image(asked) {
        return Err(Error::Refused(
            "an image cannot be read from the host's files; name one in a registry".into(),
        ));
    }
    let wanted = Reference::parse(asked).ok();
    let is_wanted = |offered: &&String| {
        *offered == asked || (wanted.is_some() && Reference::parse(offered).ok() == wanted)
    };
    match agent.offered_images.iter().find(is_wanted) {
        Some(offered) => Ok(offered.clone()),
        None if runner.confines_agents() => Ok(asked.to_owned()),
        // It does not say which of its images were built here, or pulled with a login.
        None => Err(Error::Refused(format!(
            "on {} a Task can use only the images that the user has offered, [{}]; ask the user to add --task-image {}",
            agent.engine,
            agent.offered_images.join(", "),
            Printable(asked)
        ))),
    }
}

/// The settings for `task`, where the runner's policy is the agent's own job.
pub(super) fn settings(task: &Task, runner: &Runner<'_>) -> Result<Settings, Error> {
    let (agent, caller) = (runner.settings, runner.caller);
    let mut settings = Settings {
        policy: Job {
            shares: Vec::new(),
            variables: Vec::new(),
            secrets: Vec::new(),
            secret_variables: Vec::new(),
            internal_mounts: Vec::new(),
            homes: Vec::new(),
            watched: Vec::new(),
            devices: Vec::new(),
            descriptors: Vec::new(),
            allow_nested: false,
            // Git's credentials are used by programs on the host, which are kept from what the job
            // can write to. A Task's job does not know all that the agent can.
            credentials: Credentials {
                registries: agent.policy.credentials.registries,
                ..Credentials::default()
            },
            ..agent.policy.clone()
        },
        workspace: None,
        delivers_secrets: false,
        // What an agent wrote there, the user's own Task of the same name would run.
        caches: Vec::new(),
        for_agent: true,
        ..agent.clone()
    };
    if let Network::Allowed(allowed) | Network::Internet(allowed) = &mut settings.policy.network {
        allowed.published.clear();
    }
    match task
        .workspace
        .as_ref()
        .map(|workspace| workspace.repository.as_deref())
    {
        None => {}
        Some(None) => show_project(&mut settings, &agent.policy, caller)?,
        Some(Some(_)) if !runner.confines_agents() => {
            return Err(Error::Refused("only the native engine can confine a clone; clone in the command, or use the project as the workspace".into()));
        }
        Some(Some(url))
            if ["https://", "http://", "git://"]
                .iter()
                .any(|scheme| url.starts_with(scheme)) => {}
        Some(Some(_)) => {
            return Err(Error::Refused("gitRepo must be an https, http or git URL; for the current project, leave gitRepo out".into()));
        }
    }
    Ok(settings)
}

/// Puts in the workspace what the agent sees at the project's place, with the same access.
fn show_project(settings: &mut Settings, agent: &Job, caller: &Caller) -> Result<(), Error> {
    let project = &caller.current_directory;
    // The user has heard at the agent's launch what these plans have to say.
    let mut quiet = caller.clone();
    quiet.notify = |_| {};
    let view = plan(agent, &quiet)?;
    let shares = view.trees.iter().filter_map(|tree| {
        let dest = join(Path::new(WORKSPACE), below(&tree.dest, project)?);
        Some(Share {
            host: tree.host.real.clone(),
            dest: Some(dest),
            writable: tree.writable,
        })
    });
    settings.policy.shares = shares.collect();
    if !settings
        .policy
        .shares
        .iter()
        .any(|share| share.host == *project && share.dest.as_deref() == Some(Path::new(WORKSPACE)))
    {
        return Err(Error::Refused(format!(
            "{} is not shared as a whole, so it cannot be a workspace; give a gitRepo, or no workspace",
            Printable(project)
        )));
    }
    let internal_mounts = agent.internal_mounts.iter().filter_map(|mount| {
        let dest = join(Path::new(WORKSPACE), below(&mount.dest, project)?);
        Some(InternalMount {
            dest,
            ..mount.clone()
        })
    });
    settings.policy.internal_mounts = internal_mounts.collect();
    // The Task can outlast the agent.

    settings.policy.watched = agent.watched.clone();
    settings.workspace = Some(project.clone());
    // The agent's other trees can hide more in the project, through their patterns and links.
    let own = Job {
        project: orka_policy::Project::Absent,
        ..settings.policy.clone()
    };
    let own = plan(&own, &quiet)?;
    let is_shared = |path: &Path| {
        own.trees
            .iter()
            .any(|tree| path.starts_with(&tree.host.real))
    };
    match view
        .shadows
        .hidden()
        .find(|(path, _)| is_shared(path) && own.shadows.covering(path).is_none())
    {
        Some((path, _)) => Err(Error::Refused(format!(
            "{} is hidden through another volume; ask the user to name it in the project's .orkashadow",
            Printable(path)
        ))),
        None => Ok(()),
    }
}
