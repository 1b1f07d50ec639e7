//! When the watching process may rest between rounds.

use std::time::{Duration, Instant};

/// Files that arrive in a burst are examined together, or each would take the command's processor.
const SHORTEST_ROUND: Duration = Duration::from_millis(1);
/// The quick rounds that make a burst: more than an editor's save takes.
const BURST: usize = 4;

#[derive(Default)]
pub(super) struct Pace {
    quick_rounds: usize,
}

impl Pace {
    /// How long to leave new files unseen, in a round that has taken `elapsed` so far.
    pub(super) fn rest(&self, elapsed: Duration) -> Option<Duration> {
        SHORTEST_ROUND
            .checked_sub(elapsed)
            .filter(|_| self.quick_rounds >= BURST)
    }

    /// `length` includes the wait for the next file.
    pub(super) fn note_round(&mut self, length: Duration) {
        let is_quick = length < 2 * SHORTEST_ROUND;
        self.quick_rounds = if is_quick { self.quick_rounds + 1 } else { 0 };
    }
}

/// Lets the threads that wait for the processor run, during work that takes long. The kernel would
/// otherwise leave them waiting until its next tick, and one of them may be answering a save.
#[derive(Default)]
pub(super) struct Turn(Option<Instant>);

impl Turn {
    const LONGEST: Duration = Duration::from_micros(500);

    pub(super) fn end_if_long(&mut self) {
        if self.0.get_or_insert_with(Instant::now).elapsed() > Self::LONGEST {
            std::thread::yield_now();
            self.0 = None;
        }
    }
}

/// While the command works, polling takes this fraction of a processor at most.
const BUSY_SHARE: u32 = 20;
/// A command that does nothing reads nothing, so then polling gets far less.
const IDLE_SHARE: u32 = 40_000;
const SHORTEST_PAUSE: Duration = Duration::from_millis(20);
/// How seldom to look whether an idle command has woken.
const LONGEST_PAUSE: Duration = Duration::from_secs(4);

/// When to poll the directories that have no watch.
#[derive(Default)]
pub(super) struct PollingPace {
    /// `None` while no directory is polled.
    next_look: Option<Instant>,
    pause: Duration,
    /// When the last poll ended, and how long it took.
    last_poll: Option<(Instant, Duration)>,
    activity: Option<u64>,
}

impl PollingPace {
    /// Returns whether it had not started before.
    pub(super) fn start(&mut self) -> bool {
        let is_new = self.next_look.is_none();
        self.next_look.get_or_insert_with(Instant::now);
        is_new
    }

    pub(super) fn next_look(&self) -> Option<Instant> {
        self.next_look
    }

    /// `activity` gives a number that changes when the command has run, if that can be told.
    pub(super) fn is_due(&mut self, activity: impl FnOnce() -> Option<u64>) -> bool {
        if self.next_look.is_none_or(|due| Instant::now() < due) {
            return false;
        }
        let now = activity();
        let is_idle = now.is_some() && std::mem::replace(&mut self.activity, now) == now;
        self.pause = if is_idle {
            self.pause * 2
        } else {
            Duration::ZERO
        }
        .clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
        self.next_look = Some(Instant::now() + self.pause);
        let share = if is_idle && self.pause == LONGEST_PAUSE {
            IDLE_SHARE
        } else {
            BUSY_SHARE
        };
        self.last_poll
            .is_none_or(|(ended, length)| ended.elapsed() >= length * share)
    }

    pub(super) fn note_poll(&mut self, length: Duration) {
        self.last_poll = Some((Instant::now(), length));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_burst_puts_a_file_off_and_only_while_it_lasts() {
        let (mut pace, quick) = (Pace::default(), Duration::from_micros(100));
        // A save: a temporary file, a backup and a rename.
        for _ in 0..3 {
            pace.note_round(quick);
            assert_eq!(pace.rest(quick), None);
        }
        pace.note_round(quick);
        assert_eq!(pace.rest(quick), Some(Duration::from_micros(900)));
        // The rest itself does not end the burst.
        pace.note_round(Duration::from_micros(1100));
        assert_eq!(pace.rest(quick), Some(Duration::from_micros(900)));
        assert_eq!(pace.rest(Duration::from_millis(3)), None);
        pace.note_round(Duration::from_millis(3));
        assert_eq!(pace.rest(quick), None);
    }
}
