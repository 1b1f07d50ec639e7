//! Joining the threads that a pull starts.

use std::thread::ScopedJoinHandle;

/// Waits for the thread itself to end, which leaving its scope does not.
pub fn join<T>(thread: ScopedJoinHandle<'_, T>) -> T {
    thread
        .join()
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
