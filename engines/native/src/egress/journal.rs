//! What the user learns of a sandbox's network: at once, at the end of the run, and from `orka log`.

use std::fmt::Display;
use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant};

use orka_host::sync::lock;
use rustix::termios::{LocalModes, tcgetattr};

use super::refusal::{Reason, Refusal};
use crate::control::{Event, Record};

/// How many different refusals, and how many notices, are kept for the end of the run.
const MOST_KEPT: usize = 50;

/// A program asks for a name's IPv4 and IPv6 addresses apart, which is one attempt to its user.
const SAME_ATTEMPT: Duration = Duration::from_millis(100);

pub(super) struct Journal {
    notify: fn(&str),
    /// Empty if the state directory cannot be written, which is no reason to stop the command.
    pub(super) record: OnceLock<Record>,
    kept: Mutex<Kept>,
}

#[derive(Default)]
struct Kept {
    summary: Summary,
    /// What the notices so far were about.
    subjects: Vec<String>,
    last_refusal: Option<(Refusal, Instant)>,
}

/// What is left to tell the user when the command has ended.
#[derive(Debug, Default)]
pub struct Summary {
    /// The first of each kind, in order.
    pub refusals: Vec<Refusal>,
    pub notices: Vec<String>,
    /// Whether there were more of either than are kept.
    pub is_truncated: bool,
}

impl Journal {
    pub(super) fn new(notify: fn(&str)) -> Self {
        Self {
            notify,
            record: OnceLock::new(),
            kept: Mutex::default(),
        }
    }

    pub(super) fn log(&self, event: Event, subject: impl Display, detail: impl Display) {
        if let Some(record) = self.record.get() {
            record.append(event, subject.to_string(), detail.to_string());
        }
    }

    /// Refusals always wait for the end, since a program can fill the screen without our knowing.
    pub(super) fn refused(&self, refusal: Refusal) {
        let mut kept = lock(&self.kept);
        let is_repeated =
            |(last, at): &(Refusal, Instant)| *last == refusal && at.elapsed() < SAME_ATTEMPT;
        if kept.last_refusal.as_ref().is_some_and(is_repeated) {
            return;
        }
        self.log(Event::Refused, refusal.destination(), refusal.explanation());
        kept.last_refusal = Some((refusal.clone(), Instant::now()));
        let summary = &mut kept.summary;
        if !summary.refusals.contains(&refusal) {
            summary.is_truncated |= summary.refusals.len() == MOST_KEPT;
            summary.refusals.push(refusal);
            summary.refusals.truncate(MOST_KEPT);
        }
    }

    /// For when the command listens on `port`: its earlier attempts were waiting for its own server.
    pub(super) fn withdraw_refusal_of(&self, port: u16) {
        lock(&self.kept).summary.refusals.retain(|refusal| {
            refusal.reason != Reason::HostItself
                || !refusal.host.is_localhost()
                || refusal.port != Some(port)
        });
    }

    /// Tells the user `text` once: now, unless a program has taken over the terminal.
    pub(super) fn notify(&self, text: &str) {
        let is_taken_over = tcgetattr(rustix::stdio::stderr())
            .is_ok_and(|terminal| !terminal.local_modes.contains(LocalModes::ICANON));
        if is_taken_over {
            self.notify_at_end(text, text);
        } else if lock(&self.kept).is_news(text) {
            (self.notify)(text);
        }
    }

    /// Keeps `text` for the end of the run, unless there is a notice about `subject` already.
    pub(super) fn notify_at_end(&self, subject: &str, text: &str) {
        let mut kept = lock(&self.kept);
        if kept.is_news(subject) {
            kept.summary.notices.push(text.to_owned());
        }
    }

    pub(super) fn take_summary(&self) -> Summary {
        std::mem::take(&mut lock(&self.kept).summary)
    }
}

impl Kept {
    fn is_news(&mut self, subject: &str) -> bool {
        if self.subjects.iter().any(|known| known == subject) {
            return false;
        }
        let has_room = self.subjects.len() < MOST_KEPT;
        self.summary.is_truncated |= !has_room;
        self.subjects.extend(has_room.then(|| subject.to_owned()));
        has_room
    }
}
