//! What the connections of one sandbox share: their number, their pipes, and how they end.

use std::collections::BTreeMap;
use std::net::{Shutdown, TcpStream};
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, Weak};
use std::time::{Duration, Instant};

use orka_host::sync::lock;
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::process::{Resource, getrlimit, setrlimit};

/// Each takes two threads and two descriptors, so the limit on those can lower this one.
const MOST_CONNECTIONS: u64 = 4096;

/// The descriptors that are kept for all else. With the usual limit of 1,024, that leaves room for
/// 400 connections.
const OTHER_DESCRIPTORS: u64 = 224;

/// How many closed connections are ended in one search for room.
const MOST_RECLAIMED: usize = 64;

/// Pipes count against a quota that all of the user's processes share.
const MOST_PIPES: usize = 16;

/// Once the command has ended, how long its last bytes may stand still, and take in all.
const LONGEST_STALL: Duration = Duration::from_secs(1);
const LONGEST_DELIVERY: Duration = Duration::from_secs(30);

#[derive(Debug, Default)]
pub(super) struct Traffic {
    state: Mutex<State>,
    changed: Condvar,
    /// How many writes of bytes from the sandbox have begun, and how many have ended.
    writes_begun: AtomicU64,
    writes_ended: AtomicU64,
    pipes: AtomicUsize,
}

#[derive(Debug, Default)]
struct State {
    /// By their numbers, and so from the oldest on.
    connections: BTreeMap<u64, Sockets>,
    last_number: u64,
    /// How many connections the descriptors were last found to suffice for.
    room: usize,
    pending_uploads: usize,
    closed: bool,
}

#[derive(Debug, Default)]
struct Sockets {
    inside: Weak<TcpStream>,
    outside: Weak<TcpStream>,
}

/// One of the limited connections.
pub(super) struct Slot {
    traffic: Arc<Traffic>,
    number: u64,
}

/// Held while there may be bytes from the sandbox to pass on.
pub(super) struct PendingUpload(Arc<Traffic>);

/// Held during a write to a peer that is not stuck. One write to a slow peer can take seconds.
pub(super) struct Sending<'a>(&'a Traffic);

/// The right to one of the limited pipes.
pub(super) struct PipePermit<'a>(&'a Traffic);

impl Traffic {
    fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    /// Room for another connection. The error is the limit that has been reached.
    pub(super) fn slot(self: &Arc<Self>) -> Result<Slot, usize> {
        let mut state = self.state();
        let count = state.connections.len();
        if count >= state.room {
            state.room = room_beyond(count);
        }
        if count >= state.room && !state.reclaim_closed() {
            return Err(state.room);
        }
        state.last_number += 1;
        let number = state.last_number;
        state.connections.insert(number, Sockets::default());
        let traffic = self.clone();
        Ok(Slot { traffic, number })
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

    /// Waits until no upload is pending, for as long as bytes keep moving. Returns whether none is.
    pub(super) fn wait_for_uploads(&self) -> bool {
        let start = Instant::now();
        loop {
            let ended_before = self.writes_ended.load(Ordering::SeqCst);
            let owes = |state: &mut State| state.pending_uploads > 0;
            let waited = self
                .changed
                .wait_timeout_while(self.state(), LONGEST_STALL, owes);
            if !waited.is_ok_and(|(_, waited)| waited.timed_out()) {
                return true;
            }
            if self.writes_begun.load(Ordering::SeqCst) == ended_before
                || start.elapsed() > LONGEST_DELIVERY
            {
                return false;
            }
        }
    }

    /// Shuts down every adopted socket, which ends the threads that wait on them.
    pub(super) fn close(&self) {
        let mut state = self.state();
        state.closed = true;
        let sockets = state
            .connections
            .values()
            .flat_map(|both| [&both.inside, &both.outside]);
        for socket in sockets.filter_map(Weak::upgrade) {
            let _ = socket.shutdown(Shutdown::Both);
        }
    }
}

/// How many connections there are descriptors for. The launcher's soft limit is raised only if it
/// allows no more than `count`, since a process that it starts later inherits that limit.
fn room_beyond(count: usize) -> usize {
    let room = |limit: Option<u64>| {
        let spare = limit.unwrap_or(u64::MAX).saturating_sub(OTHER_DESCRIPTORS);
        (spare / 2).clamp(1, MOST_CONNECTIONS) as usize
    };
    let mut limit = getrlimit(Resource::Nofile);
    if room(limit.current) <= count {
        limit.current = limit.maximum;
        let _ = setrlimit(Resource::Nofile, limit);
    }
    room(getrlimit(Resource::Nofile).current)
}

impl State {
    /// Ends the oldest connections that the command has closed, and whose peers keep them open.
    /// TCP does not tell those from ones on which it has only finished sending, so this is done
    /// only for want of room, and with a reset. Returns whether there were any.
    fn reclaim_closed(&mut self) -> bool {
        let mut reclaimed = 0;
        self.connections.retain(|_, sockets| {
            let inside = sockets.inside.upgrade();
            let Some(inside) =
                inside.filter(|inside| reclaimed < MOST_RECLAIMED && is_read_to_end(inside))
            else {
                return true;
            };
            let _ = rustix::net::connect_unspec(&*inside);
            let _ = (sockets.outside.upgrade()).map(|outside| outside.shutdown(Shutdown::Read));
            reclaimed += 1;
            false
        });
        reclaimed > 0
    }
}

fn is_read_to_end(socket: &TcpStream) -> bool {
    let mut polled = [PollFd::new(socket, PollFlags::RDHUP)];
    rustix::event::poll(&mut polled, Some(&Timespec::default())) == Ok(1)
        && rustix::io::ioctl_fionread(socket) == Ok(0)
}

impl Slot {
    pub(super) fn traffic(&self) -> &Arc<Traffic> {
        &self.traffic
    }

    /// Makes `socket` this connection's end in the sandbox, for [`Traffic::close`] to shut down.
    pub(super) fn adopt_inside(&self, socket: TcpStream) -> Arc<TcpStream> {
        self.adopt(socket, |sockets| &mut sockets.inside)
    }

    /// The same for its end on the host.
    pub(super) fn adopt_outside(&self, socket: TcpStream) -> Arc<TcpStream> {
        self.adopt(socket, |sockets| &mut sockets.outside)
    }

    fn adopt(
        &self,
        socket: TcpStream,
        end: fn(&mut Sockets) -> &mut Weak<TcpStream>,
    ) -> Arc<TcpStream> {
        // Whatever could be gathered into larger segments has been, by the sender.
        let _ = socket.set_nodelay(true);
        let socket = Arc::new(socket);
        let mut state = self.traffic.state();
        let is_open = !state.closed;
        match state.connections.get_mut(&self.number).filter(|_| is_open) {
            Some(sockets) => *end(sockets) = Arc::downgrade(&socket),
            None => drop(socket.shutdown(Shutdown::Both)),
        }
        socket
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.traffic.state().connections.remove(&self.number);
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
