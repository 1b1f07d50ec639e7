//! The socket on which a launcher takes requests.
//!
//! It is an abstract Unix socket in the host's network namespace, so no mount can show it to a
//! sandbox. A sandbox on the host's network may be able to connect, and is then turned away.
//!
//! Each message is a line of JSON. The launcher sends a random number, the client sends that back
//! with its request, and the launcher answers. The number proves that the request was written after
//! the launcher had found its sender in `/proc`, so a process id that is used again misleads nobody.

use std::io::{self, BufRead, BufReader, IoSliceMut, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::time::Duration;

use nix::sys::socket::{getsockopt, sockopt};
use orka_host::user_file;
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::peer::Peer;
use super::record::{Found, Identity, Record, as_line, full_name};

const LONGEST_MESSAGE: u64 = 1 << 20;

/// The sandbox's new connections wait while a client is served, so it must be quick.
const CLIENT_TIMEOUT: Duration = Duration::from_secs(1);
const LAUNCHER_TIMEOUT: Duration = Duration::from_secs(10);

const NOT_OUTSIDE: &str =
    "it takes requests only from outside every sandbox; run this as its user, where it was started";

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Request {
    /// Adds rules of `--allow-host`, and ports of `--allow-port`.
    Allow { hosts: Vec<String>, ports: Vec<u16> },
}

/// The launcher's end.
pub(crate) struct Control(UnixListener);

/// The name holds the project's hash, so a forged record cannot pass off one project's sandbox as
/// another's.
fn address(full_name: &str) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(format!("orka-control-v1/{full_name}"))
}

impl Control {
    /// Gives the sandbox an id, under which it can be found from now on.
    pub(crate) fn open(identity: Identity) -> io::Result<(Self, Record)> {
        let id = format!("{:08x}", user_file::unique() as u32);
        let listener = UnixListener::bind_addr(&address(&full_name(&identity.project, &id))?)?;
        listener.set_nonblocking(true)?;
        Ok((Self(listener), Record::create(&identity, &id)?))
    }

    /// Serves a client, if one is waiting. The error of `carry_out` is shown to its user.
    pub(crate) fn serve_one(&self, carry_out: impl FnOnce(Request) -> Result<(), String>) {
        if let Ok((client, _)) = self.0.accept() {
            let outcome = match Peer::of(&client).filter(Peer::is_outside) {
                Some(peer) => receive_request(&client, &peer).map_err(|error| error.to_string()),
                None => Err(NOT_OUTSIDE.to_owned()),
            };
            let _ = (&client).write_all(&as_line(&outcome.and_then(carry_out)));
        }
    }
}

impl AsFd for Control {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

fn receive_request(mut client: &UnixStream, peer: &Peer) -> io::Result<Request> {
    client.set_read_timeout(Some(CLIENT_TIMEOUT))?;
    rustix::net::sockopt::set_socket_passcred(client, true)?;
    let challenge = user_file::unique();
    client.write_all(&as_line(&Ok::<u64, String>(challenge)))?;
    match read_line::<(u64, Request)>(&mut BufReader::new(SentBy(client, peer)))? {
        (number, request) if number == challenge && peer.is_outside() => Ok(request),
        _ => Err(io::Error::other(NOT_OUTSIDE)),
    }
}

/// Reads only what this very process has written. The kernel never joins two senders' bytes.
struct SentBy<'a>(&'a UnixStream, &'a Peer);

impl Read for SentBy<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut space = [std::mem::MaybeUninit::uninit(); rustix::cmsg_space!(ScmCredentials(1))];
        let (mut parts, mut control) = (
            [IoSliceMut::new(buffer)],
            RecvAncillaryBuffer::new(&mut space),
        );
        let received =
            rustix::net::recvmsg(self.0, &mut parts, &mut control, RecvFlags::CMSG_CLOEXEC)?;
        match control.drain().next() {
            Some(RecvAncillaryMessage::ScmCredentials(sender))
                if sender.pid.as_raw_pid() == self.1.pid =>
            {
                Ok(received.bytes)
            }
            _ => Err(io::Error::other(NOT_OUTSIDE)),
        }
    }
}

fn read_line<T: DeserializeOwned>(from: &mut impl BufRead) -> io::Result<T> {
    let mut line = Vec::new();
    from.take(LONGEST_MESSAGE).read_until(b'\n', &mut line)?;
    Ok(serde_json::from_slice(&line)?)
}

/// Has the launcher of a running sandbox carry out `request`.
pub fn send(sandbox: &Found, request: &Request) -> io::Result<()> {
    let mut launcher =
        &UnixStream::connect_addr(&address(&sandbox.full_name)?).map_err(|error| {
            match error.kind() {
                io::ErrorKind::ConnectionRefused | io::ErrorKind::PermissionDenied => {
                    io::Error::other(NOT_OUTSIDE)
                }
                _ => error,
            }
        })?;
    if getsockopt(launcher, sockopt::PeerCredentials)?.uid() != rustix::process::geteuid().as_raw()
    {
        return Err(io::Error::other(NOT_OUTSIDE));
    }
    launcher.set_read_timeout(Some(LAUNCHER_TIMEOUT))?;
    let mut answers = BufReader::new(launcher);
    let stopped = |error: io::Error| match error.kind() {
        io::ErrorKind::WouldBlock => {
            io::Error::other("it does not answer; if it is stopped, continue it with fg or bg")
        }
        _ => error,
    };
    let challenge: Result<u64, String> = read_line(&mut answers).map_err(stopped)?;
    launcher.write_all(&as_line(&(challenge.map_err(io::Error::other)?, request)))?;
    read_line::<Result<(), String>>(&mut answers)?.map_err(io::Error::other)
}
