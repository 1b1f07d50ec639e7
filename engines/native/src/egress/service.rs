//! Serves one connection from its start to its end, whichever way it has come.

use std::io::{self, ErrorKind};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;

use orka_host::describe;
use orka_policy::network::{Host, Target};

use super::gateway::{Denial, Gateway};
use super::names::NAME_SERVER;
use super::packet::{Packet, Rejection};
use super::traffic::{PendingUpload, Slot};
use super::{dial, dns, link, proxy, raw};

/// Package managers open hundreds of connections at once, and one that finds no room waits a second.
const BACKLOG: i32 = 1024;

pub(super) struct Listener {
    pub(super) socket: TcpListener,
    pub(super) port: u16,
    pub(super) service: Arc<Service>,
    /// Whether it lasts only as long as the command listens on its port.
    pub(super) is_automatic: bool,
}

/// What a listener's connections are for.
pub(super) enum Service {
    Proxy,
    /// From the sandbox's loopback to this target on the host's.
    Forwarded(Target),
    /// From the host to the first of these addresses in the sandbox that has a server.
    Published(Vec<SocketAddr>),
}

impl Listener {
    pub(super) fn new(socket: TcpListener, service: Service) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        rustix::net::listen(&socket, BACKLOG)?;
        dial::send_unpaced(&socket);
        Ok(Self {
            port: socket.local_addr()?.port(),
            socket,
            service: Arc::new(service),
            is_automatic: false,
        })
    }

    /// The port that it takes or serves in the sandbox.
    pub(super) fn port_inside(&self) -> u16 {
        match &*self.service {
            Service::Published(addresses) => addresses.first().map_or(self.port, |to| to.port()),
            _ => self.port,
        }
    }
}

impl Service {
    pub(super) fn serve(
        &self,
        gateway: &Gateway,
        slot: &Slot,
        pending_upload: PendingUpload,
        client: TcpStream,
    ) -> io::Result<()> {
        let (inside, outside) = match self {
            Self::Proxy => {
                return proxy::serve(gateway, slot, pending_upload, &slot.adopt_inside(client));
            }
            Self::Forwarded(target) => {
                let client = slot.adopt_inside(client);
                if let Some(interceptor) = gateway.interceptors.find(target) {
                    drop(pending_upload);
                    return gateway.intercept(interceptor, &client);
                }
                match gateway.dial(target, None) {
                    Ok(server) => {
                        gateway.report_connection(target, &server);
                        (client, slot.adopt_outside(server))
                    }
                    Err(denial) => {
                        // Clients poll for a server that is still starting, which is worth no message.
                        let is_closed = matches!(&denial, Denial::Unreachable(_, error)
                            if error.kind() == ErrorKind::ConnectionRefused);
                        gateway.report(denial, !is_closed);
                        link::reset(&client);
                        return Ok(());
                    }
                }
            }
            Self::Published(addresses) => {
                let server = gateway.inside.connect(addresses).inspect_err(|error| {
                    report_unless_closed(gateway, error);
                    link::reset(&client);
                })?;
                (slot.adopt_inside(server), slot.adopt_outside(client))
            }
        };
        link::tunnel(
            slot.traffic(),
            pending_upload,
            link::reader(&inside),
            link::reader(&outside),
        )
    }
}

fn report_unless_closed(gateway: &Gateway, error: &io::Error) {
    if error.kind() != ErrorKind::ConnectionRefused {
        let text = format!("cannot forward a connection: {}", describe(error));
        gateway.journal.notify_at_end(&text, &text);
    }
}

/// Serves the connection that `syn` asks for. The client's `connect` ends only when the real one
/// has, and in the same way, so that programs which probe ports or try several addresses work.
pub(super) fn serve_captured(gateway: &Gateway, slot: &Slot, syn: &Packet) -> io::Result<()> {
    let accept = || {
        let client = gateway
            .inside
            .answer(syn.from, syn.to)
            .inspect_err(|error| {
                report_unless_closed(gateway, error);
                raw::reject(&gateway.inside, syn, Rejection::ConnectionRefused);
            });
        client.map(|client| slot.adopt_inside(client))
    };
    if syn.to == (NAME_SERVER, dns::PORT).into() {
        return dns::serve_stream(gateway, &*accept()?);
    }
    let with_name = |name| Target {
        host: Host::Name(name),
        port: syn.to.port(),
    };
    let target = (gateway.names.behind(syn.to.ip())).map_or_else(|| syn.to.into(), with_name);
    let named = (gateway.names.last_with(syn.to.ip())).map_or_else(|| target.clone(), with_name);

    let admitted = gateway.admit(&target);
    if let (Ok(()), Some(interceptor)) = (&admitted, gateway.interceptors.find(&target)) {
        return gateway.intercept(interceptor, &*accept()?);
    }
    if let Some(text) = &gateway.upstream.unusable {
        gateway.journal.notify_at_end(text, text);
    }
    let dialled = admitted.and_then(|()| match gateway.proxy_for_stream(&named) {
        // A proxy's rules, like `no_proxy`, go by names.
        Some(proxy) => gateway.dial(&named, Some(proxy)),
        None => gateway.dial(&target, None),
    });
    let server = match dialled {
        Ok(server) => slot.adopt_outside(server),
        Err(denial) => {
            turn_down(gateway, syn, denial);
            return Ok(());
        }
    };
    let pending_upload = slot.traffic().pending_upload();
    let client = accept()?;
    gateway.report_connection(&named, &server);
    link::tunnel(
        slot.traffic(),
        pending_upload,
        link::reader(&client),
        link::reader(&server),
    )
}

fn turn_down(gateway: &Gateway, syn: &Packet, denial: Denial) {
    let errno = match &denial {
        Denial::Refused(_) => None,
        Denial::Unreachable(_, error) => error.raw_os_error(),
    };
    let (rejection, is_obscured) = match errno {
        // The client sends its SYN again, for as long as it would outside.
        Some(libc::ETIMEDOUT) => (None, false),
        Some(libc::ECONNREFUSED) => (Some(Rejection::ConnectionRefused), false),
        Some(libc::EHOSTUNREACH) => (Some(Rejection::HostUnreachable), false),
        Some(libc::ENETUNREACH | libc::EAFNOSUPPORT | libc::EADDRNOTAVAIL) => {
            (Some(Rejection::NetworkUnreachable), false)
        }
        _ => (Some(Rejection::ConnectionRefused), true),
    };
    // The command may end as soon as it hears, so the journal comes first.
    gateway.report(denial, is_obscured);
    if let Some(rejection) = rejection {
        raw::reject(&gateway.inside, syn, rejection);
    }
}
