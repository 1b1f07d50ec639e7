//! Running a Task to its end: the attempts, the waits between them, and the result.
//!
//! The [`Runner`] does what is the same everywhere, and an engine makes each attempt. On
//! this machine an attempt runs in a process of its own, so that the runner can keep its
//! output, stop it, and look after several at once.

mod engines;
mod queue;
mod record;
mod request;
mod schedule;
pub(crate) mod step;
pub(crate) mod temporary;

use std::time::{Duration, Instant};

use orka_image::Progress;
use orka_policy::Caller;

use crate::task::{DIRECT_SECRETS, Reader, Secret, Surroundings, Task};
use crate::{Error, Format};
use engines::{Attempts, TaskEngine};
use request::Request;
use step::{Busy, Ending, Steps};

pub use engines::image_store;
pub use queue::run_in_turn;
pub use record::{Phase, Record};
pub use request::Settings;
pub use schedule::keep_schedule;
pub use step::{Output, Stop, fork_first_step};

/// Runs Tasks under one caller's settings.
#[derive(Clone, Copy)]
pub struct Runner<'a> {
    pub caller: &'a Caller,
    pub settings: &'a Settings,
    pub progress: &'a dyn Progress,
}

impl std::fmt::Debug for Runner<'_> {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_tuple("Runner")
            .field(self.settings)
            .finish_non_exhaustive()
    }
}

impl Runner<'_> {
    fn engine(&self) -> Box<dyn TaskEngine> {
        engines::named(self.settings.engine)
    }

    fn request<'a>(&'a self, task: &'a Task, secret: Option<&'a Secret>) -> Request<'a> {
        let Self {
            caller,
            settings,
            progress,
        } = *self;
        Request {
            caller,
            settings,
            task,
            secret: secret.filter(|_| settings.delivers_secrets),
            progress,
        }
    }

    /// Whether [`Runner::run`] hands a Task's schedule to the engine. Otherwise see [`keep_schedule`].
    pub fn hands_over_schedules(&self) -> bool {
        self.engine().keeps_schedules()
    }

    /// Whether the engine confines a clone, and can tell public images from private ones.
    pub(crate) fn confines_agents(&self) -> bool {
        self.engine().confines_agents()
    }

    /// Refuses what is known to fail before anything is pulled or run.
    pub fn admit(&self, task: &Task, secret: Option<&Secret>) -> Result<(), Error> {
        let request = self.request(task, secret);
        task.process(request.has_workspace())?;
        self.engine().admit(request)
    }

    /// The known mistakes that the Task's text shows, and `output`, if a run has failed with that.
    pub fn hints(&self, task: &Task, output: &str) -> Result<Vec<String>, Error> {
        let request = self.request(task, None);
        let surroundings = Surroundings {
            reader: match self.settings.for_agent {
                true => Reader::Agent,
                false => Reader::Manifest,
            },
            has_workspace: request.has_workspace(),
            writable: engines::cache_places(request)?,
        };
        task.hints(&surroundings, output)
    }

    /// What an attempt would do. Nothing is pulled or cloned.
    pub fn describe(
        &self,
        task: &Task,
        secret: Option<&Secret>,
        format: Format,
    ) -> Result<String, Error> {
        let task = task.without_private_values();
        self.engine().describe(self.request(&task, secret), format)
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
            (self.caller.notify)(&format!(
                "the Secret {} is not delivered; to get its files, set {DIRECT_SECRETS}=true",
                secret.name
            ));
        }
        if !task.passed_over.is_empty() {
            (self.caller.notify)(&format!(
                "{}: passing over what only the Orka controller acts on: {}",
                task.name,
                task.passed_over.join(", ")
            ));
        }
        temporary::remove_abandoned(self.caller);
        let request = self.request(task, secret);
        let prepared = self
            .admit(task, secret)
            .and_then(|()| self.engine().prepare(request));
        let _busy = Busy::begin();
        let start = Instant::now();
        let mut steps = Steps {
            output,
            stop,
            deadline: task.timeout.and_then(|timeout| start.checked_add(timeout)),
        };
        let (attempts, ending) = match prepared {
            Err(error) => (0, error.into()),
            Ok(attempts) => self.repeat(task, &mut steps, &*attempts),
        };
        let ending = match (output.failure(), ending) {
            (Some(why), Ending::Exited(_)) => Ending::Refused(125, why),
            (_, ending) => ending,
        };
        let (phase, exit_code, message) = match (ending, stop.signal()) {
            (Ending::Scheduled, _) => (Phase::Scheduled, 0, None),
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
            (Ending::Retryable(why), _) => (Phase::Failed, 125, Some(why)),
            (Ending::Refused(status, why), _) => (Phase::Failed, status, Some(why)),
        };
        engines::name_kill_for_memory(request, phase == Phase::Failed && exit_code == 137);
        let has_run = phase == Phase::Failed && !(exit_code == 125 && message.is_some());
        let hints = has_run
            .then(|| self.hints(task, &output.text()).ok())
            .flatten();
        Record {
            name: task.name.clone(),
            phase,
            attempts,
            exit_code: Some(exit_code),
            duration_seconds: start.elapsed().as_millis() as f64 / 1000.0,
            message,
            hints: hints.unwrap_or_default(),
        }
    }

    /// Returns the number of attempts, and how the last one ended.
    fn repeat(&self, task: &Task, steps: &mut Steps<'_>, engine: &dyn Attempts) -> (u32, Ending) {
        let mut attempts = 0;
        loop {
            let (made, ending) = engine.attempt(steps);
            attempts += made.max(u32::from(matches!(
                ending,
                Ending::Exited(_) | Ending::Retryable(_)
            )));
            let failure = match &ending {
                _ if attempts > task.retry.most || steps.stop.signal().is_some() => {
                    return (attempts, ending);
                }
                Ending::Exited(status @ 1..) => format!("status {status}"),
                Ending::Retryable(why) => why.clone(),
                _ => return (attempts, ending),
            };
            let delay = task.retry.delay_after(attempts);
            (self.caller.notify)(&format!(
                "{}: attempt {attempts} of {} failed ({failure}); the next starts in {}",
                task.name,
                task.retry.most + 1,
                words(delay)
            ));
            if !steps
                .stop
                .sleep(steps.time_left().map_or(delay, |left| left.min(delay)))
            {
                return (attempts, Ending::Retryable(failure));
            }
            if steps.time_left() == Some(Duration::ZERO) {
                return (attempts, Ending::TimedOut);
            }
        }
    }
}

fn words(time: Duration) -> String {
    humantime::format_duration(Duration::from_millis(time.as_millis() as u64)).to_string()
}
