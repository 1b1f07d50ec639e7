//! Following a Job to its end, with the logs of each of our containers in turn.
//!
//! The cluster may add containers of its own to the pod. They are not the Task, and one that never
//! ends keeps the Job from ending, so then the Task's own container decides.

use std::collections::{BTreeSet, HashSet};
use std::time::{Duration, Instant};

use orka_host::Printable;
use serde_json::Value;

use super::kubectl::Kubectl;
use super::objects::{CLONE_CONTAINER, RUN_LABEL, TASK_CONTAINER, variables_secret};
use super::refusal;
use crate::Error;
use crate::runner::request::Request;
use crate::runner::step::{Ending, Steps};

const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// A cluster may be out of reach for a moment.
const MOST_ERRORS_IN_A_ROW: u32 = 10;
/// The longest that the Job controller waits after a failed pod, before it makes the next.
const LONGEST_BACKOFF: Duration = Duration::from_secs(10 * 60);

/// Reasons for a container to wait that would keep it waiting.
const HOPELESS: [&str; 5] = [
    "ImagePullBackOff",
    "ErrImageNeverPull",
    "InvalidImageName",
    "CreateContainerConfigError",
    "CreateContainerError",
];

pub(super) struct Followed {
    /// The number of pods.
    pub(super) attempts: u32,
    pub(super) ending: Ending,
    /// Whether the cluster too takes the Job to be over.
    pub(super) is_finished: bool,
}

pub(super) struct Follower<'a> {
    kubectl: &'a Kubectl<'a>,
    request: Request<'a>,
    job: &'a str,
    /// The containers and the warnings that have been shown.
    shown: HashSet<String>,
    pods: BTreeSet<String>,
    /// How the last pod that has ended did so.
    last: Option<Ending>,
    /// When one of our containers last ran, or else when the Job was made.
    idle_since: Instant,
    /// The cluster's latest warning since then.
    obstacle: Option<String>,
    is_between_attempts: bool,
    is_finished: bool,
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn is_over(pod: &Value) -> bool {
    matches!(text(&pod["status"]["phase"]), "Succeeded" | "Failed")
}

impl<'a> Follower<'a> {
    pub(super) fn new(kubectl: &'a Kubectl<'a>, request: Request<'a>, job: &'a str) -> Self {
        Self {
            kubectl,
            request,
            job,
            shown: HashSet::new(),
            pods: BTreeSet::new(),
            last: None,
            idle_since: Instant::now(),
            obstacle: None,
            is_between_attempts: false,
            is_finished: false,
        }
    }

    pub(super) fn follow(mut self, steps: &mut Steps<'_>) -> Followed {
        let (mut errors, mut polls) = (0, 0);
        let ending = loop {
            polls += 1;
            let is_overdue = self.is_overdue();
            match self.look(steps, polls % 4 == 0 || is_overdue) {
                Ok(Some(ending)) => break ending,
                Ok(None) if is_overdue && self.is_overdue() => break self.give_up(),
                Ok(None) => errors = 0,
                Err(error) if errors == MOST_ERRORS_IN_A_ROW => break error.into(),
                Err(_) => errors += 1,
            }
            if steps.time_left() == Some(Duration::ZERO) {
                break Ending::TimedOut;
            } else if !steps.stop.sleep(POLL_INTERVAL) {
                break Ending::Retryable("stopped".into());
            }
        };
        Followed {
            attempts: self.pods.len() as u32,
            ending,
            is_finished: self.is_finished,
        }
    }

    fn is_overdue(&self) -> bool {
        let is_backing_off = self.is_between_attempts && self.obstacle.is_none();
        let excused = LONGEST_BACKOFF * u32::from(is_backing_off);
        self.idle_since.elapsed().saturating_sub(excused) > self.request.settings.start_timeout
    }

    fn give_up(&self) -> Ending {
        let time = humantime::format_duration(self.request.settings.start_timeout);
        let cause = self.obstacle.as_deref().unwrap_or("it has not said why");
        Error::Refused(format!(
            "the cluster has not started the Task in {time}: {cause}; to wait longer, raise --start-timeout"
        ))
        .into()
    }

    fn look(&mut self, steps: &mut Steps<'_>, read_events: bool) -> Result<Option<Ending>, Error> {
        // In this order, a Job that has ended comes with its pods' last state.
        let words = format!(
            "get jobs,pods --output=json --selector={RUN_LABEL}={}",
            self.job
        );
        let list = self.kubectl.call(&words, None)?;
        let (jobs, mut pods): (Vec<_>, Vec<_>) =
            items(&list["items"]).partition(|item| item["kind"] == "Job");
        let Some(job) = jobs.first() else {
            let why = format!("the Job {} was deleted", self.job);
            return Ok(Some(Error::Refused(why).into()));
        };
        pods.sort_by_key(|pod| text(&pod["metadata"]["creationTimestamp"]));
        let live = pods.iter().find(|pod| !is_over(pod));
        self.is_between_attempts = live.is_none() && !pods.is_empty();
        if read_events && let Some(refusal) = self.read_warnings(live.unwrap_or(job)) {
            return Ok(Some(refusal));
        }
        for pod in &pods {
            if let Some(ending) = self.look_at_pod(pod, steps) {
                return Ok(Some(ending));
            }
        }
        let condition = |kind: &str| {
            items(&job["status"]["conditions"])
                .find(|condition| condition["type"] == kind && condition["status"] == "True")
        };
        let ending = match (condition("Complete"), condition("Failed")) {
            (Some(_), _) => Ending::Exited(0),
            (_, Some(failed)) if failed["reason"] == "DeadlineExceeded" => Ending::TimedOut,
            (_, Some(failed)) => self.last.take().unwrap_or_else(|| {
                Ending::Retryable(format!("the Job failed: {}", text(&failed["message"])))
            }),
            _ => return Ok(None),
        };
        self.is_finished = true;
        Ok(Some(ending))
    }

    /// Returns how the attempt has ended, if the Job is not going to say.
    fn look_at_pod(&mut self, pod: &Value, steps: &mut Steps<'_>) -> Option<Ending> {
        let (name, status) = (text(&pod["metadata"]["name"]), &pod["status"]);
        self.pods.insert(name.to_owned());
        let is_task = |container: &&Value| container["name"] == TASK_CONTAINER;
        let task = items(&status["containerStatuses"]).find(is_task);
        // Another's init container can keep ours from starting. Its other containers cannot.
        for container in items(&status["initContainerStatuses"]).chain(task) {
            let (part, state) = (text(&container["name"]), &container["state"]);
            let cause = text(&state["waiting"]["message"]);
            // A node can look for our Secret before we have made it, and then looks again.
            let is_early = cause.contains(&variables_secret(self.job));
            if HOPELESS.contains(&text(&state["waiting"]["reason"])) && !is_early {
                let cause = Printable(cause);
                return Some(Error::Refused(format!("the pod cannot start: {cause}")).into());
            }
            if [TASK_CONTAINER, CLONE_CONTAINER].contains(&part) {
                self.follow_container(name, part, state, steps);
            }
        }
        let has_sidecar = items(&pod["spec"]["containers"]).any(|container| !is_task(&container));
        let ended = &task?["state"]["terminated"];
        let code = ended["exitCode"].as_u64().filter(|_| has_sidecar)?;
        Some(
            self.last
                .take()
                .filter(|_| code != 0)
                .unwrap_or(Ending::Exited(0)),
        )
    }

    fn follow_container(&mut self, pod: &str, part: &str, state: &Value, steps: &mut Steps<'_>) {
        let (is_running, ended) = (state["running"].is_object(), &state["terminated"]);
        let is_new =
            (is_running || ended.is_object()) && self.shown.insert(format!("{pod}/{part}"));
        if is_new {
            let words = format!("logs --follow --container={part} {pod}");
            steps.run_program(&self.kubectl.command(&words));
        }
        if is_new || is_running {
            (self.idle_since, self.obstacle) = (Instant::now(), None);
        }
        if ended["reason"] == "OOMKilled" && self.shown.insert(format!("{pod}/{part}/memory")) {
            self.request
                .notify("the Task was killed for lack of memory; raise resources.limits.memory");
        }
        let why = text(&ended["message"]);
        let is_missing = why.contains("not found") || why.contains("no such file");
        let code = ended["exitCode"]
            .as_u64()
            .map(|code| code.try_into().unwrap_or(u8::MAX));
        self.last = match (part, code) {
            (_, Some(_)) if ended["reason"] == "StartError" => Some(Ending::Refused(
                if is_missing { 127 } else { 126 },
                why.to_owned(),
            )),
            (TASK_CONTAINER, Some(code @ 1..)) => Some(Ending::Exited(code)),
            (_, Some(code @ 1..)) => Some(Ending::Retryable(self.request.clone_failure(code))),
            _ => return,
        };
    }

    /// Passes on why a Job has no pod, or a pod waits. Returns a refusal if that cannot mend itself.
    fn read_warnings(&mut self, object: &Value) -> Option<Ending> {
        if object["status"]["phase"] == "Running" {
            return None;
        }
        let words = format!(
            "get events --output=json --field-selector=type=Warning,involvedObject.uid={}",
            text(&object["metadata"]["uid"])
        );
        let events = self.kubectl.call(&words, None);
        if let (Err(error), false) = (&events, self.is_between_attempts) {
            // Without the right to read events, this is all that we can say of a delay.
            self.obstacle.get_or_insert_with(|| error.to_string());
        }
        let events = events.ok()?;
        for event in items(&events["items"]) {
            let (reason, message) = (text(&event["reason"]), text(&event["message"]));
            if let Some(refusal) = refusal::lasting(message).filter(|_| reason == "FailedCreate") {
                return Some(Error::Refused(refusal).into());
            }
            self.obstacle = Some(Printable(message).to_string());
            // The Job's own end is among its warnings.
            if reason.starts_with("Failed") && self.shown.insert(reason.to_owned()) {
                self.request
                    .notify(&format!("waiting: {}", Printable(message)));
            }
        }
        None
    }
}
