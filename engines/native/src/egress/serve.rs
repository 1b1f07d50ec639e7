//! The thread that waits for all of a sandbox's sockets, and gives each connection a thread.

use std::io::{self, ErrorKind, PipeReader, PipeWriter};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use orka_host::describe;
use rustix::event::{PollFd, PollFlags, Timespec};

use super::captured::Captured;
use super::dns::Datagram;
use super::gateway::Gateway;
use super::journal::Summary;
use super::listening::Listening;
use super::packet::{ACK, Packet, RST, Rejection};
use super::publish::Publisher;
use super::raw::{self, RawSocket};
use super::service::{self, Listener, Service};
use super::traffic::{Slot, Traffic};
use super::{link, widen};
use crate::control::{Control, Event, Listing};

/// How long to wait for descriptors or memory to come free.
const RETRY_AFTER: Duration = Duration::from_millis(20);

/// How many packets are read from one socket before the others get their turn.
const MOST_IN_A_TURN: usize = 1024;

/// How many lookups may be under way. A client whose question is dropped asks again.
const MOST_LOOKUPS: usize = 128;

/// The sockets of a sandbox whose connections are captured.
#[derive(Debug)]
pub(super) struct CaptureSockets {
    pub(super) tcp: [OwnedFd; 2],
    pub(super) dns: OwnedFd,
}

/// The threads that serve a sandbox. Dropping it cuts their connections.
#[allow(missing_debug_implementations)]
pub struct Running {
    gateway: Arc<Gateway>,
    traffic: Arc<Traffic>,
    /// Closing it ends the accepting.
    open: Option<PipeWriter>,
}

impl Running {
    pub(super) fn start(
        gateway: Gateway,
        listeners: Vec<Listener>,
        capture: Option<CaptureSockets>,
        listing: Option<Listing>,
    ) -> io::Result<Self> {
        let (gateway, traffic) = (Arc::new(gateway), Arc::<Traffic>::default());
        let mut server = Server {
            gateway: gateway.clone(),
            traffic: traffic.clone(),
            listeners,
            raw: Vec::new(),
            dns: None,
            captured: Captured::default(),
            control: None,
            publisher: None,
        };
        if let Some(CaptureSockets { tcp, dns }) = capture {
            server.dns = Some(Arc::new(dns));
            for socket in tcp {
                server.raw.extend(RawSocket::for_tcp(socket)?);
            }
        }
        let (closed, open) = io::pipe()?;
        // A command can connect, send and end before its connection is accepted.
        let backlog = traffic.pending_upload();
        link::thread().spawn(move || {
            server.open_extras(listing);
            server.run(&closed);
            drop((server, backlog));
        })?;
        Ok(Self {
            gateway,
            traffic,
            open: Some(open),
        })
    }

    /// For when the sandbox has ended. If `delivers`, it first passes on what the sandbox has sent.
    pub fn finish(mut self, delivers: bool) -> Summary {
        self.open = None;
        if delivers && !self.traffic.wait_for_uploads() {
            let text = "gave up on a connection that did not take the command's last bytes";
            self.gateway.journal.notify_at_end(text, text);
        }
        self.gateway.journal.take_summary()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.traffic.close();
    }
}

struct Server {
    gateway: Arc<Gateway>,
    traffic: Arc<Traffic>,
    listeners: Vec<Listener>,
    raw: Vec<RawSocket>,
    /// Each lookup that is under way holds a reference.
    dns: Option<Arc<OwnedFd>>,
    captured: Captured,
    control: Option<Control>,
    publisher: Option<Publisher>,
}

#[derive(Clone, Copy)]
enum Source {
    End,
    Listener(usize),
    Raw(usize),
    Dns,
    Control,
    ListenCall,
}

impl Server {
    /// Opens what connections work without.
    fn open_extras(&mut self, listing: Option<Listing>) {
        let gateway = &self.gateway;
        if let Some(Ok((control, record))) = listing.map(Control::open) {
            self.control = Some(control);
            let _ = gateway.journal.record.set(record);
        }
        let udp = self.raw.iter().flat_map(|tcp| tcp.for_udp(&gateway.inside));
        self.raw.extend(Vec::from_iter(udp));
        if gateway.reaches_internet {
            self.publisher = Listening::in_sandbox(&gateway.inside)
                .ok()
                .map(Publisher::new);
        }
    }

    fn run(&mut self, closed: &PipeReader) {
        loop {
            let ready = self.wait(closed.as_fd());
            let is_over = matches!(ready[..], [Source::End, ..]);
            let mut was_idle = true;
            for source in ready {
                match source {
                    Source::Listener(index) => {
                        let is_from_host =
                            matches!(*self.listeners[index].service, Service::Published(_));
                        if is_over && is_from_host {
                            continue;
                        }
                        self.accept(&self.listeners[index]);
                    }
                    Source::Raw(index) => self.read_packets(index, is_over),
                    Source::Dns if !is_over => self.read_question(),
                    Source::Control if !is_over => self.obey(),
                    Source::ListenCall if !is_over => {
                        self.gateway.listen_calls.clear();
                        self.publisher.iter_mut().for_each(Publisher::expect_server);
                    }
                    _ => continue,
                }
                was_idle = false;
            }
            if is_over && was_idle {
                return;
            }
            // An error is no reason to stop: the next listing may work.
            if let Some(publisher) = self
                .publisher
                .as_mut()
                .filter(|one| one.time_left().is_zero())
            {
                let _ = publisher.update(&self.gateway, &mut self.listeners);
            }
        }
    }

    /// Returns the sources that have input, or none if it is time to look for new servers.
    fn wait(&self, closed: BorrowedFd<'_>) -> Vec<Source> {
        let listeners = self.listeners.iter().enumerate();
        let raw = self.raw.iter().enumerate();
        let (sources, mut polled): (Vec<_>, Vec<_>) = std::iter::once((Source::End, closed))
            .chain(
                listeners
                    .map(|(index, listener)| (Source::Listener(index), listener.socket.as_fd())),
            )
            .chain(raw.map(|(index, socket)| (Source::Raw(index), socket.as_fd())))
            .chain(self.dns.iter().map(|socket| (Source::Dns, socket.as_fd())))
            .chain(
                self.control
                    .iter()
                    .map(|control| (Source::Control, control.as_fd())),
            )
            .chain(
                self.gateway
                    .listen_calls
                    .descriptor()
                    .map(|calls| (Source::ListenCall, calls)),
            )
            .map(|(source, socket)| (source, PollFd::from_borrowed_fd(socket, PollFlags::IN)))
            .unzip();
        let limit = self
            .publisher
            .as_ref()
            .and_then(|one| Timespec::try_from(one.time_left()).ok());
        if rustix::event::poll(&mut polled, limit.as_ref()).is_err() {
            std::thread::sleep(RETRY_AFTER);
        }
        let all = sources.into_iter().zip(polled);
        all.filter_map(|(source, polled)| (!polled.revents().is_empty()).then_some(source))
            .collect()
    }

    /// Runs `serve` on a thread of its own, within the limit on connections. Returns whether it does.
    fn spawn(
        &self,
        serve: impl FnOnce(&Gateway, &Slot) -> io::Result<()> + Send + 'static,
    ) -> bool {
        let gateway = self.gateway.clone();
        let why = match self.traffic.slot() {
            // The peers learn of an error from the end of their connection.
            Ok(slot) => match link::thread().spawn(move || drop(serve(&gateway, &slot))) {
                Ok(_) => return true,
                Err(error) => format!("cannot start a thread: {}", describe(&error)),
            },
            Err(limit) => format!("the sandbox has reached its limit of {limit} open connections"),
        };
        self.gateway
            .journal
            .log(Event::Failed, "a new connection", &why);
        let text = format!("new connections fail: {why}; close some, or use --net host");
        self.gateway.journal.notify(&text);
        false
    }

    fn accept(&self, listener: &Listener) {
        let client = match listener.socket.accept() {
            Ok((client, _)) => client,
            Err(error) if error.kind() == ErrorKind::ConnectionAborted => return,
            Err(_) => return std::thread::sleep(RETRY_AFTER),
        };
        // The client gets a reset unless a thread takes over.
        let _ = rustix::net::sockopt::set_socket_linger(&client, Some(Duration::ZERO));
        let (service, pending_upload) = (listener.service.clone(), self.traffic.pending_upload());
        self.spawn(move |gateway, slot| {
            rustix::net::sockopt::set_socket_linger(&client, None)?;
            service.serve(gateway, slot, pending_upload, client)
        });
    }

    fn read_packets(&mut self, index: usize, is_over: bool) {
        // Reading is much quicker than starting threads, and makes room for a burst.
        let packets = std::iter::from_fn(|| self.raw[index].receive()).take(MOST_IN_A_TURN);
        for packet in Vec::from_iter(packets) {
            // A closed port on the host is still worth a word if the command has ended over it.
            if (is_over && packet.flags != RST | ACK) || self.is_from_published_port(&packet) {
                continue;
            }
            let Some(attempt) = self.captured.sort(&self.gateway, packet) else {
                continue;
            };
            let serve = move |gateway: &Gateway, slot: &Slot| {
                let attempt = attempt;
                service::serve_captured(gateway, slot, &attempt.syn)
            };
            if !self.spawn(serve) {
                raw::reject(&self.gateway.inside, &packet, Rejection::ConnectionRefused);
            }
        }
    }

    /// The host's server on such a port is the launcher, so it is not one that the command misses.
    fn is_from_published_port(&self, packet: &Packet) -> bool {
        packet.flags == RST | ACK
            && self
                .listeners
                .iter()
                .any(|one| one.port_inside() == packet.from.port())
    }

    fn read_question(&self) {
        let Some(socket) = self.dns.clone() else {
            return;
        };
        let question =
            Datagram::receive(&socket).filter(|_| Arc::strong_count(&socket) <= MOST_LOOKUPS);
        if let Some(question) = question {
            let gateway = self.gateway.clone();
            let _ = link::thread().spawn(move || question.serve(&gateway, &socket));
        }
    }

    fn obey(&mut self) {
        if let Some(control) = &self.control {
            control
                .serve_one(|wanted| widen::carry_out(wanted, &self.gateway, &mut self.listeners));
        }
    }
}
