//! Stopping Tasks: one on request, or all on a signal.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use nix::sys::signal::{SigSet, Signal};
use orka_image::Progress;

/// How often a wait looks for a request to stop.
pub(super) const TICK: Duration = Duration::from_millis(50);

const ENDING: [Signal; 4] = [
    Signal::SIGHUP,
    Signal::SIGINT,
    Signal::SIGQUIT,
    Signal::SIGTERM,
];

static RECEIVED: AtomicI32 = AtomicI32::new(0);
static BUSY: AtomicUsize = AtomicUsize::new(0);

#[derive(Clone, Debug, Default)]
pub struct Stop(Arc<AtomicBool>);

impl Stop {
    /// From now on a signal stops the running Tasks; a second one, or one that finds none, ends the
    /// program. Call it before any other thread starts.
    pub fn on_signals() {
        let signals = SigSet::from_iter(ENDING);
        // A reader that goes away must not end us before the clean-up.
        let _ = (signals | Signal::SIGPIPE).thread_block();
        let waiter = std::thread::Builder::new().spawn(move || {
            while let Ok(signal) = signals.wait() {
                if !is_ignored(signal)
                    && (RECEIVED.swap(signal as i32, SeqCst) != 0 || BUSY.load(SeqCst) == 0)
                {
                    std::process::exit(128 + signal as i32);
                }
            }
        });
        if waiter.is_err() {
            // Then even the first signal ends the program.
            let _ = signals.thread_unblock();
        }
    }

    pub(crate) fn request(&self) {
        self.0.store(true, SeqCst);
    }

    /// The signal to pass on, if it is time to stop.
    pub fn signal(&self) -> Option<Signal> {
        let requested = self.0.load(SeqCst).then_some(Signal::SIGTERM);
        Signal::try_from(RECEIVED.load(SeqCst)).ok().or(requested)
    }

    /// Returns false if it was time to stop before `time` had passed.
    pub(crate) fn sleep(&self, time: Duration) -> bool {
        let start = Instant::now();
        while let (None, Some(left)) = (self.signal(), time.checked_sub(start.elapsed())) {
            std::thread::sleep(left.min(TICK));
        }
        self.signal().is_none()
    }
}

/// Shows nothing, and ends a pull when it is time to stop.
impl Progress for Stop {
    fn is_cancelled(&self) -> bool {
        self.signal().is_some()
    }
}

/// For a step's process, which has no thread that waits for them.
pub(super) fn unblock_signals() {
    let _ = (SigSet::from_iter(ENDING) | Signal::SIGPIPE).thread_unblock();
}

/// As under nohup(1). Linux delivers even an ignored signal to a thread that waits for it.
fn is_ignored(signal: Signal) -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status
        .lines()
        .find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    mask.is_some_and(|mask| mask >> (signal as i32 - 1) & 1 == 1)
}

/// While one lives there is something to clean up, so a first signal does not end the program.
pub(crate) struct Busy(());

impl Busy {
    pub(crate) fn begin() -> Self {
        BUSY.fetch_add(1, SeqCst);
        Self(())
    }

    /// For a program whose main thread is not waiting for its Tasks.
    pub(crate) fn exit_if_signalled() {
        if let (signal @ 1.., 0) = (RECEIVED.load(SeqCst), BUSY.load(SeqCst)) {
            std::process::exit(128 + signal);
        }
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        BUSY.fetch_sub(1, SeqCst);
    }
}
