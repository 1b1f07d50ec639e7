//! Sockets in the sandbox's network namespace, which the launcher makes as it needs them.

use std::io;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Mutex;
use std::time::Duration;

use nix::sys::socket::{setsockopt, sockopt};
use orka_host::sync::lock;
use orka_runtime::capture::MARK;
use orka_runtime::sys::{self, SocketKind};
use rustix::io::Errno;
use rustix::net::SocketType;

use super::dial;

/// Entering the namespace costs as much as making this many sockets there.
const SOCKETS_AT_ONCE: usize = 8;

/// How often, and how far apart, to try for a pair of ports that an ended connection still holds.
const TRIES: u32 = 20;
const RETRY_AFTER: Duration = Duration::from_millis(5);

pub(super) struct Inside {
    network: OwnedFd,
    /// Unused TCP sockets, for IPv4 and for IPv6.
    spare: [Mutex<Vec<OwnedFd>>; 2],
}

impl Inside {
    pub(super) fn new(network: OwnedFd) -> Self {
        Self {
            network,
            spare: Default::default(),
        }
    }

    pub(super) fn socket(&self, kind: SocketKind) -> io::Result<OwnedFd> {
        let mut made = sys::sockets_in_namespace(self.network.as_fd(), kind, 1)?;
        made.pop().ok_or(Errno::AGAIN.into())
    }

    fn stream_socket(&self, address: SocketAddr) -> io::Result<OwnedFd> {
        let mut spare = lock(&self.spare[usize::from(address.is_ipv6())]);
        if spare.is_empty() {
            let kind = (dial::family_of(address), SocketType::STREAM, None);
            *spare = sys::sockets_in_namespace(self.network.as_fd(), kind, SOCKETS_AT_ONCE)?;
        }
        let socket = spare.pop().ok_or(Errno::AGAIN)?;
        drop(spare);
        dial::send_unpaced(&socket);
        rustix::net::sockopt::set_socket_reuseaddr(&socket, true)?;
        Ok(socket)
    }

    /// Connects to the first of `addresses` at which a server in the sandbox listens.
    pub(super) fn connect(&self, addresses: &[SocketAddr]) -> io::Result<TcpStream> {
        let mut failure = None;
        for &address in addresses {
            let connected = self.stream_socket(address).and_then(|socket| {
                rustix::net::connect(&socket, &address)?;
                Ok(socket)
            });
            match connected {
                Ok(socket) => return Ok(socket.into()),
                Err(error) => drop(failure.get_or_insert(error)),
            }
        }
        Err(failure.unwrap_or(Errno::CONNREFUSED.into()))
    }

    pub(super) fn listen(&self, address: SocketAddr) -> io::Result<TcpListener> {
        let socket = self.stream_socket(address)?;
        rustix::net::bind(&socket, &address)?;
        rustix::net::listen(&socket, 1)?;
        Ok(socket.into())
    }

    /// Completes the connection that `client` is trying to make to `server`, in the server's place.
    ///
    /// It connects back to the client, which TCP calls a simultaneous open. That takes no listener,
    /// so the command can still listen on the same port itself.
    pub(super) fn answer(&self, client: SocketAddr, server: SocketAddr) -> io::Result<TcpStream> {
        let socket = self.stream_socket(server)?;
        setsockopt(&socket, sockopt::IpTransparent, &true)?;
        setsockopt(&socket, sockopt::Mark, &MARK)?;
        match rustix::net::bind(&socket, &server) {
            // The command listens on this port of every address. In repair mode that is no conflict.
            Err(Errno::ADDRINUSE) => {
                setsockopt(&socket, sockopt::TcpRepair, &1)?;
                rustix::net::bind(&socket, &server)?;
                setsockopt(&socket, sockopt::TcpRepair, &0)?;
                rustix::net::sockopt::set_socket_reuseaddr(&socket, true)?;
            }
            bound => bound?,
        }
        let mut tries = 1..TRIES;
        loop {
            match rustix::net::connect(&socket, &client) {
                // An earlier connection is in TIME_WAIT, until the client's next reset ends that.
                Err(Errno::ADDRNOTAVAIL) if tries.next().is_some() => {
                    std::thread::sleep(RETRY_AFTER)
                }
                connected => return Ok(connected.map(|()| socket.into())?),
            }
        }
    }
}
