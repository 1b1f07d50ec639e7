//! Connecting to a port of the sandbox's own loopback.
//!
//! A socket stays in the network namespace that it was made in. Entering that namespace takes
//! entering its user namespace, which a process with threads cannot do, so a short-lived child
//! makes the socket and hands it back.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::net::TcpStream;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixDatagram;

use orka_runtime::sandbox::Kinds;
use orka_runtime::sys;
use rustix::io::Errno;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketFlags,
};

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

    fn socket(&self, address: std::net::SocketAddr) -> io::Result<OwnedFd> {
        let (ours, theirs) = UnixDatagram::pair()?;
        let make = || -> io::Result<()> {
            nix::sched::setns(&self.user, Kinds::CLONE_NEWUSER)?;
            nix::sched::setns(&self.network, Kinds::CLONE_NEWNET)?;
            let socket = dial::socket_for(address, SocketFlags::empty())?;
            let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
            let mut control = SendAncillaryBuffer::new(&mut space);
            let enclosed = [socket.as_fd()];
            control.push(SendAncillaryMessage::ScmRights(&enclosed));
            rustix::net::sendmsg(
                &theirs,
                &[IoSlice::new(&[0])],
                &mut control,
                SendFlags::empty(),
            )?;
            Ok(())
        };
        let child = sys::fork(|| {
            make().map_or_else(
                |error| error.raw_os_error().unwrap_or(libc::EIO) as u8,
                |()| 0,
            )
        })?;
        if let Some(errno @ 1..) = orka_host::waiting::reap(child)?.exit_status() {
            return Err(io::Error::from_raw_os_error(errno));
        }

        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let flags = RecvFlags::CMSG_CLOEXEC | RecvFlags::DONTWAIT;
        rustix::net::recvmsg(&ours, &mut [IoSliceMut::new(&mut [0])], &mut control, flags)?;
        let socket = control.drain().find_map(|enclosure| match enclosure {
            RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
            _ => None,
        });
        // The kernel drops a descriptor that there is no room for.
        socket.ok_or(Errno::MFILE.into())
    }
}
