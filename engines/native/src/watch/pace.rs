//! When the watching process may rest between rounds.

use std::time::Duration;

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
