//! Running a Task to its end: the attempts, the waits between them, and the result.

use std::time::{Duration, Instant};

use orka_oci::image::Progress;
use serde::Serialize;

use super::attempt::Attempt;
use super::stop::Busy;
use super::{Child, DIRECT_SECRETS, Ending, Lowered, Output, Secret, Settings, Stop, Task};
use crate::{Caller, Engine, Error, kubernetes};

#[derive(Clone, Copy)]
pub struct Runner<'a> {
    pub caller: &'a Caller,
    pub settings: &'a Settings,
    /// Gets what the user should hear about. It is called in forked processes, so it must take no lock.
    pub notify: fn(&str),
    pub progress: &'a dyn Progress,
}

impl std::fmt::Debug for Runner<'_> {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_tuple("Runner")
            .field(self.settings)
            .finish_non_exhaustive()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Phase {
    Succeeded,
    Failed,
    Cancelled,
    /// A cluster has taken over its schedule.
    Scheduled,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    pub name: String,
    pub phase: Phase,
    pub attempts: u32,
    pub exit_code: u8,
    pub duration_seconds: f64,
    /// Why it ended, unless by the command's own exit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    pub hints: Vec<String>,
}

impl Runner<'_> {
    fn has_workspace(&self, task: &Task) -> bool {
        self.settings.workspace.is_some() || task.workspace.is_some()
    }

    /// Refuses what is known to fail before anything is pulled or run.
    pub fn admit(&self, task: &Task, secret: Option<&Secret>) -> Result<(), Error> {
        task.process(self.has_workspace(task))?;
        match self.settings.engine {
            Engine::Kubernetes => kubernetes::admit(task, secret, self.settings),
            _ => Attempt::admit(self, task, secret),
        }
    }

    /// What an attempt would do on this machine. Nothing is pulled or cloned.
    pub fn describe(&self, task: &Task, secret: Option<&Secret>) -> Result<Lowered, Error> {
        Attempt::describe(self, task, secret)
    }

    /// `secret` is the one that the Task names; whether it is delivered is decided here.
    pub fn run(
        &self,
        task: &Task,
        secret: Option<&Secret>,
        output: &mut Output,
        stop: &Stop,
    ) -> Record {
        if let (Some(secret), false) = (&task.secret, self.settings.delivers_secrets) {
            (self.notify)(&format!(
                "the Secret {} is not delivered; to get its files, set {DIRECT_SECRETS}=true",
                secret.name
            ));
        }
        let secret = secret.filter(|_| self.settings.delivers_secrets);
        let is_remote = self.settings.engine == Engine::Kubernetes;
        let prepare = || {
            (!is_remote)
                .then(|| Attempt::prepare(self, task, secret))
                .transpose()
        };
        let prepared = self.admit(task, secret).and_then(|()| prepare());

        let _busy = Busy::begin();
        let start = Instant::now();
        let mut child = Child {
            output,
            stop,
            deadline: task.timeout.and_then(|timeout| start.checked_add(timeout)),
        };
        let (attempts, ending) = match prepared {
            Err(error) => (0, error.into()),
            Ok(Some(attempt)) => self.repeat(task, &mut child, |child| attempt.make(child)),
            Ok(None) if task.schedule.is_some() => (0, kubernetes::schedule(self, task, secret)),
            Ok(None) if kubernetes::retries_itself(task) => {
                kubernetes::run(self, task, secret, &mut child)
            }
            Ok(None) => self.repeat(task, &mut child, |child| {
                kubernetes::run(self, task, secret, child).1
            }),
        };
        let ending = match (output.failure(), ending) {
            (Some(why), Ending::Exited(_)) => Ending::Refused(125, why),
            (_, ending) => ending,
        };
        let (phase, exit_code, message) = match (ending, stop.signal()) {
            (Ending::Exited(0), _) if is_remote && task.schedule.is_some() => {
                (Phase::Scheduled, 0, None)
            }
            (Ending::Exited(status), Some(_)) => (Phase::Cancelled, status, None),
            (_, Some(signal)) => (Phase::Cancelled, 128 + signal as u8, None),
            (Ending::Exited(0), _) => (Phase::Succeeded, 0, None),
            (Ending::Exited(status), _) => (Phase::Failed, status, None),
            (Ending::TimedOut, _) => (
                Phase::Failed,
                124,
                Some(format!(
                    "timed out after {}",
                    words(task.timeout.unwrap_or_default())
                )),
            ),
            (Ending::Setback(why), _) => (Phase::Failed, 125, Some(why)),
            (Ending::Refused(status, why), _) => (Phase::Failed, status, Some(why)),
        };
        let has_run = phase == Phase::Failed && !(exit_code == 125 && message.is_some());
        let hints = has_run
            .then(|| task.hints(self.has_workspace(task), &output.text()).ok())
            .flatten();
        Record {
            name: task.name.clone(),
            phase,
            attempts,
            exit_code,
            duration_seconds: start.elapsed().as_millis() as f64 / 1000.0,
            message,
            hints: hints.unwrap_or_default(),
        }
    }

    /// Returns the number of attempts, and how the last one ended.
    fn repeat(
        &self,
        task: &Task,
        child: &mut Child<'_>,
        attempt: impl Fn(&mut Child<'_>) -> Ending,
    ) -> (u32, Ending) {
        let mut attempts = 0;
        loop {
            attempts += 1;
            let ending = attempt(child);
            let failure = match &ending {
                _ if attempts > task.retry.most || child.stop.signal().is_some() => {
                    return (attempts, ending);
                }
                Ending::Exited(status @ 1..) => format!("status {status}"),
                Ending::Setback(why) => why.clone(),
                _ => return (attempts, ending),
            };
            let delay = task.retry.delay_after(attempts);
            (self.notify)(&format!(
                "{}: attempt {attempts} of {} failed ({failure}); the next starts in {}",
                task.name,
                task.retry.most + 1,
                words(delay)
            ));
            if !child
                .stop
                .sleep(child.time_left().map_or(delay, |left| left.min(delay)))
            {
                return (attempts, Ending::Setback(failure));
            }
            if child.time_left() == Some(Duration::ZERO) {
                return (attempts, Ending::TimedOut);
            }
        }
    }
}

fn words(time: Duration) -> String {
    humantime::format_duration(Duration::from_millis(time.as_millis() as u64)).to_string()
}
