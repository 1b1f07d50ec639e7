//! The Kubernetes engine: a Task becomes a Job or a CronJob, through the user's kubectl.

mod follow;
mod kubectl;
mod objects;
mod refusal;
mod variables;

use orka_host::user_file;
use orka_policy::{Credentials, Limits, Network};

use super::{Attempts, TaskEngine};
use crate::runner::request::Request;
use crate::runner::step::{Ending, Steps};
use crate::task::Task;
use crate::{Error, Format};
use follow::{Followed, Follower};
use kubectl::Kubectl;
use objects::{Objects, retries_itself};

/// A CronJob's name leaves room for the suffix of its Jobs.
const LONGEST_NAME: usize = 52;

pub(super) struct Kubernetes;

impl TaskEngine for Kubernetes {
    fn admit(&self, request: Request<'_>) -> Result<(), Error> {
        admit(request)
    }

    /// A YAML document.
    fn describe(&self, request: Request<'_>, _: Format) -> Result<String, Error> {
        let objects = objects(request.task, request);
        let yaml = serde_saphyr::to_string(&objects.workload())
            .map_err(|error| Error::Refused(error.to_string()))?;
        let notes = objects.own_secrets().into_iter();
        let notes = notes.map(|(name, _)| format!("# The Secret {name} is created too.\n"));
        Ok(format!("---\n{}{yaml}", notes.collect::<String>()))
    }

    fn prepare<'a>(&self, request: Request<'a>) -> Result<Box<dyn Attempts + 'a>, Error> {
        Ok(Box::new(InCluster(request)))
    }

    fn keeps_schedules(&self) -> bool {
        true
    }
}

struct InCluster<'a>(Request<'a>);

impl Attempts for InCluster<'_> {
    fn attempt(&self, steps: &mut Steps<'_>) -> (u32, Ending) {
        match self.0.task.schedule {
            Some(_) => (0, schedule(self.0)),
            None => run(self.0, steps),
        }
    }
}

fn admit(request: Request<'_>) -> Result<(), Error> {
    let Request {
        settings,
        task,
        secret,
        ..
    } = request;
    let (policy, is_scheduled) = (&settings.policy, task.schedule.is_some());
    let repository = task
        .workspace
        .as_ref()
        .and_then(|workspace| workspace.repository.as_deref());
    let is_elsewhere = task
        .secret
        .as_ref()
        .is_some_and(|wanted| wanted.namespace != task.namespace);
    let asked = [
        ("--workspace", settings.workspace.is_some()),
        (
            "--net, --allow-host, --allow-port or --publish",
            !matches!(policy.network, Network::Usual | Network::Host),
        ),
        (
            "--shadow",
            !policy.shadows.is_empty()
                || policy
                    .settings_files
                    .iter()
                    .any(|file| !file.shadows.is_empty()),
        ),
        (
            "--memory, --cpus or --pids",
            policy.limits != Limits::default(),
        ),
        ("--cache", !settings.caches.is_empty()),
        (
            "workspace.readCredentialRef",
            (task.workspace.as_ref()).is_some_and(|workspace| workspace.names_credential),
        ),
        ("--secret", !policy.secret_variables.is_empty()),
        (Credentials::OPTIONS, policy.credentials.any()),
        ("Tasks from an agent", settings.for_agent),
        (
            "an image from this machine's files",
            crate::task::is_local_image(&task.image),
        ),
        (
            "a gitRepo on this machine",
            repository.is_some_and(|url| url.starts_with("file:") || !url.contains(':')),
        ),
        (
            "initialDelay or backoffMultiplier with a schedule",
            is_scheduled && !retries_itself(task),
        ),
        (
            "a schedule for a name of more than 52 characters",
            is_scheduled && task.name.len() > LONGEST_NAME,
        ),
        (
            "a Secret from another namespace",
            settings.delivers_secrets && secret.is_none() && is_elsewhere,
        ),
    ];
    let refused = asked.into_iter().find(|(_, is_asked)| *is_asked);
    refused.map_or(Ok(()), |(what, _)| {
        Err(Error::Unsupported {
            engine: "kubernetes",
            what: what.into(),
        })
    })
}

fn objects<'a>(task: &'a Task, request: Request<'a>) -> Objects<'a> {
    let stem = task.name[..task.name.len().min(LONGEST_NAME)].trim_end_matches(['-', '.']);
    let name = match task.schedule {
        Some(_) => task.name.clone(),
        None => format!("{stem}-{:08x}", user_file::unique() as u32),
    };
    Objects {
        task,
        secret: request.secret,
        settings: request.settings,
        name,
    }
}

/// Server-side, since the other kind of `apply` copies a Secret into an annotation.
fn submit(kubectl: &Kubectl<'_>, objects: &Objects<'_>) -> Result<(), Error> {
    const APPLY: &str = "apply --server-side --field-manager=orka --filename=- --output=json";
    let made = kubectl.call(APPLY, Some(&objects.workload()))?;
    objects.own_secrets().iter().try_for_each(|(name, data)| {
        let secret = objects.owned_secret(name, data, &made);
        kubectl.call(APPLY, Some(&secret)).map(drop)
    })
}

fn schedule(request: Request<'_>) -> Ending {
    let task = request.task;
    let kubectl = Kubectl {
        namespace: task.namespace.as_deref(),
    };
    if let Err(error) = submit(&kubectl, &objects(task, request)) {
        return error.into();
    }
    request.notify(&format!("the CronJob {} is in place", task.name));
    Ending::Scheduled
}

/// Returns the number of attempts, and how the last one ended.
fn run(request: Request<'_>, steps: &mut Steps<'_>) -> (u32, Ending) {
    let task = &Task {
        timeout: steps.time_left(),
        ..request.task.clone()
    };
    let (kubectl, objects) = (
        Kubectl {
            namespace: task.namespace.as_deref(),
        },
        objects(task, request),
    );
    let Followed {
        attempts,
        ending,
        is_finished,
    } = match submit(&kubectl, &objects) {
        Ok(()) => Follower::new(&kubectl, request, &objects.name).follow(steps),
        Err(error) => Followed {
            attempts: 0,
            ending: error.into(),
            is_finished: false,
        },
    };
    // A Job that has finished with its command stays for a while, to be looked at.
    if !(is_finished && matches!(ending, Ending::Exited(_)))
        && let Err(error) = kubectl.call(
            &format!(
                "delete job {} --ignore-not-found --wait=false",
                objects.name
            ),
            None,
        )
        && attempts > 0
    {
        request.notify(&format!(
            "the Job {} may still be running: {error}",
            objects.name
        ));
    }
    (attempts, ending)
}
