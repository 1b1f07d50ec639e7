//! Following a Job to its end, with the logs of each of its containers in turn.

use std::collections::{BTreeSet, HashSet};
use std::time::Duration;

use serde_json::Value;

use super::kubectl::Kubectl;
use super::objects::{RUN_LABEL, TASK_CONTAINER};
use crate::Error;
use crate::runner::step::{Ending, Steps};
use crate::task::Task;

const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// A cluster may be out of reach for a moment.
const MOST_ERRORS_IN_A_ROW: u32 = 10;

/// Reasons for a container to wait that would keep it waiting.
const HOPELESS: [&str; 5] = [
    "ImagePullBackOff",
    "ErrImageNeverPull",
    "InvalidImageName",
    "CreateContainerConfigError",
    "CreateContainerError",
];

pub(super) struct Follower<'a> {
    kubectl: &'a Kubectl<'a>,
    task: &'a Task,
    job: &'a str,
    notify: fn(&str),
    /// The containers and the warnings that have been shown.
    shown: HashSet<String>,
    pods: BTreeSet<String>,
    /// How the last pod that has ended did so.
    last: Option<Ending>,
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

impl<'a> Follower<'a> {
    pub(super) fn new(
        kubectl: &'a Kubectl<'a>,
        task: &'a Task,
        job: &'a str,
        notify: fn(&str),
    ) -> Self {
        Self {
            kubectl,
            task,
            job,
            notify,
            shown: HashSet::new(),
            pods: BTreeSet::new(),
            last: None,
        }
    }

    /// Returns the number of pods, and how the Job ended.
    pub(super) fn follow(mut self, steps: &mut Steps<'_>) -> (u32, Ending) {
        let (mut errors, mut polls) = (0, 0);
        let ending = loop {
            polls += 1;
            match self.look(steps, polls % 4 == 0) {
                Ok(Some(ending)) => break ending,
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
        (self.pods.len() as u32, ending)
    }

    fn look(&mut self, steps: &mut Steps<'_>, read_events: bool) -> Result<Option<Ending>, Error> {
        // In this order, a Job that has ended comes with its pods' last state.
        let list = self.kubectl.call(
            &format!(
                "get jobs,pods --output=json --selector={RUN_LABEL}={}",
                self.job
            ),
            None,
        )?;
        let (jobs, mut pods): (Vec<_>, Vec<_>) =
            items(&list["items"]).partition(|item| item["kind"] == "Job");
        let Some(job) = jobs.first() else {
            return Ok(Some(Ending::Refused(
                125,
                format!("the Job {} was deleted", self.job),
            )));
        };
        pods.sort_by_key(|pod| text(&pod["metadata"]["creationTimestamp"]));
        if read_events {
            let pending = pods.iter().find(|pod| pod["status"]["phase"] == "Pending");
            if let Some(stuck) = pending.or(pods.is_empty().then_some(job))
                && let Some(refusal) = self.read_warnings(stuck)
            {
                return Ok(Some(refusal));
            }
        }
        for pod in &pods {
            if let Some(refusal) = self.look_at_pod(pod, steps) {
                return Ok(Some(refusal));
            }
        }
        let condition = |kind: &str| {
            items(&job["status"]["conditions"])
                .find(|condition| condition["type"] == kind && condition["status"] == "True")
        };
        Ok(match (condition("Complete"), condition("Failed")) {
            (Some(_), _) => Some(Ending::Exited(0)),
            (_, Some(failed)) if failed["reason"] == "DeadlineExceeded" => Some(Ending::TimedOut),
            (_, Some(failed)) => Some(self.last.take().unwrap_or_else(|| {
                Ending::Retryable(format!("the Job failed: {}", text(&failed["message"])))
            })),
            _ => None,
        })
    }

    /// Returns why it will never run, if it will not.
    fn look_at_pod(&mut self, pod: &Value, steps: &mut Steps<'_>) -> Option<Ending> {
        let (name, status) = (text(&pod["metadata"]["name"]), &pod["status"]);
        self.pods.insert(name.to_owned());
        for container in
            items(&status["initContainerStatuses"]).chain(items(&status["containerStatuses"]))
        {
            let (part, state) = (text(&container["name"]), &container["state"]);
            let (waiting, ended) = (&state["waiting"], &state["terminated"]);
            if HOPELESS.contains(&text(&waiting["reason"])) {
                return Some(Ending::Refused(
                    125,
                    format!("the pod cannot start: {}", text(&waiting["message"])),
                ));
            }
            if (state["running"].is_object() || ended.is_object())
                && self.shown.insert(format!("{name}/{part}"))
            {
                steps.run_program(
                    &self
                        .kubectl
                        .command(&format!("logs --follow --container={part} {name}")),
                );
            }
            let (why, workspace) = (text(&ended["message"]), self.task.workspace.as_ref());
            self.last = match (part, ended["exitCode"].as_u64()) {
                (_, Some(_)) if ended["reason"] == "StartError" => Some(Ending::Refused(
                    if why.contains("not found") || why.contains("no such file") {
                        127
                    } else {
                        126
                    },
                    why.to_owned(),
                )),
                (TASK_CONTAINER, Some(code @ 1..)) => {
                    Some(Ending::Exited(code.try_into().unwrap_or(u8::MAX)))
                }
                ("clone", Some(1..)) => {
                    workspace.map(|workspace| Ending::Retryable(workspace.clone_failure()))
                }
                _ => continue,
            };
        }
        None
    }

    /// Passes on why a Job has no pod, or a pod waits. Returns a refusal if that cannot mend itself.
    fn read_warnings(&mut self, object: &Value) -> Option<Ending> {
        let words = format!(
            "get events --output=json --field-selector=type=Warning,involvedObject.uid={}",
            text(&object["metadata"]["uid"])
        );
        for event in items(&self.kubectl.call(&words, None).ok()?["items"]) {
            let message = text(&event["message"]);
            if event["reason"] == "FailedCreate"
                && ["violates PodSecurity", "RuntimeClass", "denied"]
                    .iter()
                    .any(|cause| message.contains(cause))
            {
                return Some(Ending::Refused(
                    125,
                    format!("the cluster refuses the pod: {message}"),
                ));
            }
            if self.shown.insert(text(&event["reason"]).to_owned()) {
                (self.notify)(&format!("waiting: {}", orka_host::Printable(message)));
            }
        }
        None
    }
}
