//! What the connections of one sandbox share: their number, their pipes, and how they end.

use std::net::{Shutdown, TcpStream};
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError, Weak};
use std::time::{Duration, Instant};

use orka_policy::network::Target;

/// Each takes two descriptors, and the usual limit is 1,024. Further ones wait to be accepted.
const MOST_CONNECTIONS: usize = 400;

/// Pipes count against a quota that all of the user's processes share.
const MOST_PIPES: usize = 16;

const MOST_NOTICES: usize = 50;

/// Once the command has ended, how long its last bytes may stand still, and take in all.
const LONGEST_STALL: Duration = Duration::from_secs(1);
const LONGEST_DELIVERY: Duration = Duration::from_secs(30);

#[derive(Debug)]
pub(super) struct Traffic {
    state: Mutex<State>,
    changed: Condvar,
    /// How many writes of bytes from the sandbox have begun, and how many have ended.
    writes_begun: AtomicU64,
    writes_ended: AtomicU64,
    pipes: AtomicUsize,
    /// What the notices so far were about.
    subjects: Mutex<Vec<String>>,
    refusals: Mutex<Vec<Refusal>>,
    notify: fn(&str),
}

/// A connection that the proxy has refused.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    pub target: Target,
    /// Whether a rule allows the name, and it was refused for the address that it leads to.
    pub is_for_address: bool,
}

#[derive(Debug, Default)]
struct State {
    connections: usize,
    pending_uploads: usize,
    sockets: Vec<Weak<TcpStream>>,
    closed: bool,
}

/// One of the limited connections.
pub(super) struct Slot(pub(super) Arc<Traffic>);

/// Held while there may be bytes from the sandbox to pass on.
pub(super) struct PendingUpload(Arc<Traffic>);

/// Held during a write to a peer that is not stuck. One write to a slow peer can take seconds.
pub(super) struct Sending<'a>(&'a Traffic);

/// The right to one of the limited pipes.
pub(super) struct PipePermit<'a>(&'a Traffic);

impl Traffic {
    pub(super) fn new(notify: fn(&str)) -> Arc<Self> {
        Arc::new(Self {
            state: Mutex::default(),
            changed: Condvar::new(),
            writes_begun: AtomicU64::new(0),
            writes_ended: AtomicU64::new(0),
            pipes: AtomicUsize::new(0),
            subjects: Mutex::default(),
            refusals: Mutex::default(),
            notify,
        })
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Waits for room for another connection; `None` if there will be no more.
    pub(super) fn slot(self: &Arc<Self>) -> Option<Slot> {
        let is_full = |state: &mut State| state.connections >= MOST_CONNECTIONS && !state.closed;
        let mut state = self.changed.wait_while(self.state(), is_full).ok()?;
        (!state.closed).then(|| {
            state.connections += 1;
            Slot(self.clone())
        })
    }

    pub(super) fn pending_upload(self: &Arc<Self>) -> PendingUpload {
        self.state().pending_uploads += 1;
        PendingUpload(self.clone())
    }

    pub(super) fn sending(&self) -> Sending<'_> {
        self.writes_begun.fetch_add(1, Ordering::SeqCst);
        Sending(self)
    }

    pub(super) fn pipe_permit(&self) -> Option<PipePermit<'_>> {
        let lease = PipePermit(self);
        (self.pipes.fetch_add(1, Ordering::Relaxed) < MOST_PIPES).then_some(lease)
    }

    /// Has `socket` shut down by [`Traffic::close`], which ends the threads that wait on it.
    pub(super) fn adopt(&self, socket: TcpStream) -> Arc<TcpStream> {
        // Whatever could be gathered into larger segments has been, by the sender.
        let _ = socket.set_nodelay(true);
        let socket = Arc::new(socket);
        let mut state = self.state();
        if state.closed {
            let _ = socket.shutdown(Shutdown::Both);
        }
        state.sockets.retain(|socket| socket.strong_count() > 0);
        state.sockets.push(Arc::downgrade(&socket));
        socket
    }

    /// Tells the user `text`, unless they have heard about `subject`, or about too many others.
    pub(super) fn notify_once(&self, subject: &str, text: &str) {
        let mut subjects = self.subjects.lock().unwrap_or_else(PoisonError::into_inner);
        if subjects.len() > MOST_NOTICES || subjects.iter().any(|known| known == subject) {
            return;
        }
        subjects.push(subject.to_owned());
        (self.notify)(if subjects.len() > MOST_NOTICES {
            "further refused or failed connections are not shown"
        } else {
            text
        });
    }

    /// Keeps `refusal` for the summary of the run, unless it is known or there are too many.
    pub(super) fn record(&self, refusal: Refusal) {
        let mut known = self.refusals();
        if known.len() < MOST_NOTICES && !known.contains(&refusal) {
            known.push(refusal);
        }
    }

    pub(super) fn refusals(&self) -> MutexGuard<'_, Vec<Refusal>> {
        self.refusals.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Waits until no upload is pending, for as long as bytes keep moving.
    pub(super) fn wait_for_uploads(&self) {
        let start = Instant::now();
        loop {
            let ended_before = self.writes_ended.load(Ordering::SeqCst);
            let owes = |state: &mut State| state.pending_uploads > 0;
            let waited = self
                .changed
                .wait_timeout_while(self.state(), LONGEST_STALL, owes);
            if !waited.is_ok_and(|(_, waited)| waited.timed_out()) {
                return;
            }
            if self.writes_begun.load(Ordering::SeqCst) == ended_before
                || start.elapsed() > LONGEST_DELIVERY
            {
                return (self.notify)(
                    "gave up on a connection that did not take the command's last bytes",
                );
            }
        }
    }

    pub(super) fn close(&self) {
        let mut state = self.state();
        state.closed = true;
        for socket in state.sockets.iter().filter_map(Weak::upgrade) {
            let _ = socket.shutdown(Shutdown::Both);
        }
        self.changed.notify_all();
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.0.state().connections -= 1;
        self.0.changed.notify_all();
    }
}

impl Drop for PendingUpload {
    fn drop(&mut self) {
        self.0.state().pending_uploads -= 1;
        self.0.changed.notify_all();
    }
}

impl Drop for Sending<'_> {
    fn drop(&mut self) {
        self.0.writes_ended.fetch_add(1, Ordering::SeqCst);
    }
}

impl Drop for PipePermit<'_> {
    fn drop(&mut self) {
        self.0.pipes.fetch_sub(1, Ordering::Relaxed);
    }
}
