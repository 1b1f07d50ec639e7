//! Sharing data between threads.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// For data that no thread leaves half changed, so that one which has panicked does not stop the others.
pub fn lock<T>(shared: &Mutex<T>) -> MutexGuard<'_, T> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}
