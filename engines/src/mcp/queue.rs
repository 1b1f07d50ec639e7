//! The order in which tool calls get to run, over all connections.

use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use crate::runner::Stop;

const MOST_RUNNING: usize = 8;
/// Each holds a thread and its arguments while it waits.
pub(super) const MOST_CALLS: usize = 256;

/// The numbers of the calls, oldest first. The first [`MOST_RUNNING`] may run.
static CALLS: Mutex<Vec<u64>> = Mutex::new(Vec::new());
static HAS_MOVED: Condvar = Condvar::new();

pub(super) fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// One call's place in the queue, which it leaves when this is dropped.
pub(super) struct Place(u64);

impl Place {
    /// `None` if the queue is full.
    pub(super) fn take() -> Option<Self> {
        let mut calls = locked(&CALLS);
        let number = calls.last().map_or(0, |last| last + 1);
        (calls.len() < MOST_CALLS).then(|| {
            calls.push(number);
            Self(number)
        })
    }

    /// Returns false if it was time to stop before the call's turn came.
    pub(super) fn wait_for_turn(&self, stop: &Stop) -> bool {
        // Nothing wakes us for a request to stop.
        const LOOK_AGAIN: Duration = Duration::from_millis(200);
        let mut calls = locked(&CALLS);
        while stop.signal().is_none() {
            if calls.iter().take(MOST_RUNNING).any(|call| *call == self.0) {
                return true;
            }
            let woken = HAS_MOVED.wait_timeout(calls, LOOK_AGAIN);
            calls = woken.unwrap_or_else(PoisonError::into_inner).0;
        }
        false
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        locked(&CALLS).retain(|call| *call != self.0);
        HAS_MOVED.notify_all();
    }
}
