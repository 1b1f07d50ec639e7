//! Connecting to a port of the sandbox's own loopback.

use std::io;
use std::net::{SocketAddr, TcpStream};
use std::os::fd::{AsFd, OwnedFd};

use rustix::io::Errno;
use rustix::net::AddressFamily;

use super::{dial, loopback};

pub(super) struct Inside {
    pub(super) user: OwnedFd,
    pub(super) network: OwnedFd,
}

impl Inside {
    pub(super) fn connect(&self, port: u16) -> io::Result<TcpStream> {
        let mut failure = None;
        for address in loopback(port) {
            let connected = self.socket(address).and_then(|socket| {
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

    fn socket(&self, address: SocketAddr) -> io::Result<OwnedFd> {
        let family = match address {
            SocketAddr::V4(_) => AddressFamily::INET,
            SocketAddr::V6(_) => AddressFamily::INET6,
        };
        let socket =
            orka_runtime::socket_in_namespace(self.user.as_fd(), self.network.as_fd(), family)?;
        dial::send_unpaced(&socket);
        Ok(socket)
    }
}
