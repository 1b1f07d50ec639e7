//! Accepts connections on all the listeners, and gives each a thread.

use std::io::{self, ErrorKind, PipeReader, PipeWriter};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use orka_host::describe;
use rustix::event::{PollFd, PollFlags};

use super::inside::Inside;
use super::proxy::HttpProxy;
use super::traffic::{PendingUpload, Refusal, Traffic};
use super::{dial, link, loopback};

/// How long to wait for descriptors, memory or threads to come free.
const RETRY_AFTER: Duration = Duration::from_millis(20);

/// Package managers open hundreds of connections at once, and one that finds no room waits a second.
const BACKLOG: i32 = 1024;

/// What a listener's connections are for.
pub(super) enum Service {
    Proxy(HttpProxy),
    /// From the sandbox to this port of the host's loopback.
    HostPort(u16),
    /// From the host to this port of the sandbox's loopback.
    Published(u16, Arc<Inside>),
}

/// The threads that serve a sandbox. Dropping it cuts their connections.
#[derive(Debug)]
pub struct Running {
    traffic: Arc<Traffic>,
    /// Closing it ends the accepting.
    open: Option<PipeWriter>,
}

impl Running {
    pub(super) fn start(
        listeners: Vec<(TcpListener, Service)>,
        notify: fn(&str),
    ) -> io::Result<Self> {
        let listeners = listeners.into_iter().map(|(listener, service)| {
            listener.set_nonblocking(true)?;
            rustix::net::listen(&listener, BACKLOG)?;
            dial::send_unpaced(&listener);
            Ok((listener, Arc::new(service)))
        });
        let listeners = listeners.collect::<io::Result<Vec<_>>>()?;
        let (closed, open) = io::pipe()?;
        let traffic = Traffic::new(notify);
        // A command can connect, send and end before its connection is accepted.
        let (shared, backlog) = (traffic.clone(), traffic.pending_upload());
        link::thread().spawn(move || {
            accept_all(&listeners, &closed, &shared);
            drop((listeners, backlog));
        })?;
        Ok(Self {
            traffic,
            open: Some(open),
        })
    }

    /// What the proxy has refused so far, in order.
    pub fn refusals(&self) -> Vec<Refusal> {
        self.traffic.refusals().clone()
    }

    /// For when the sandbox has ended: returns once what it sent has been passed on.
    pub fn finish(mut self) {
        self.open = None;
        self.traffic.wait_for_uploads();
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.traffic.close();
    }
}

fn accept_all(
    listeners: &[(TcpListener, Arc<Service>)],
    closed: &PipeReader,
    traffic: &Arc<Traffic>,
) {
    let mut polled = vec![PollFd::new(closed, PollFlags::IN)];
    polled.extend(
        listeners
            .iter()
            .map(|(listener, _)| PollFd::new(listener, PollFlags::IN)),
    );
    loop {
        if rustix::event::poll(&mut polled, None).is_err() {
            std::thread::sleep(RETRY_AFTER);
            continue;
        }
        let is_over = !polled[0].revents().is_empty();
        let mut was_idle = true;
        for ((listener, service), polled) in listeners.iter().zip(&polled[1..]) {
            let is_from_host = matches!(**service, Service::Published(..));
            if polled.revents().is_empty() || (is_over && is_from_host) {
                continue;
            }
            was_idle = false;
            let Some(slot) = traffic.slot() else { return };
            let started = listener.accept().and_then(|(client, _)| {
                let (service, pending_upload) = (service.clone(), traffic.pending_upload());
                link::thread().spawn(move || {
                    // The peers learn of an error from the end of their connection.
                    let _ = service.serve(&slot.0, pending_upload, &slot.0.adopt(client));
                    drop(slot);
                })
            });
            if started.is_err_and(|error| error.kind() != ErrorKind::ConnectionAborted) {
                std::thread::sleep(RETRY_AFTER);
            }
        }
        if is_over && was_idle {
            return;
        }
    }
}

impl Service {
    fn serve(
        &self,
        traffic: &Arc<Traffic>,
        pending_upload: PendingUpload,
        client: &TcpStream,
    ) -> io::Result<()> {
        let connected = match self {
            Self::Proxy(http_proxy) => return http_proxy.serve(traffic, pending_upload, client),
            Self::HostPort(port) => dial::connect(&loopback(*port)),
            Self::Published(port, inside) => inside.connect(*port),
        };
        let server = traffic.adopt(connected.inspect_err(|error| {
            // Clients poll for a server that is still starting, so a refusal is not worth a message.
            if error.kind() != ErrorKind::ConnectionRefused {
                let text = format!("cannot forward a connection: {}", describe(error));
                traffic.notify_once(&text, &text);
            }
            link::reset(client);
        })?);
        let (inside, outside) = match self {
            Self::Published(..) => (&*server, client),
            _ => (client, &*server),
        };
        link::tunnel(
            traffic,
            pending_upload,
            link::reader(inside),
            link::reader(outside),
        )
    }
}
