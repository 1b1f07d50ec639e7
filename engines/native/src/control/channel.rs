//! The socket on which a launcher takes requests.
//!
//! It is an abstract Unix socket in the host's network namespace, so no mount can show it to a
//! sandbox. A sandbox on the host's network may be able to connect, and is then turned away.
//!
//! Each message is a line of JSON. The launcher sends a random number, the client sends that back
//! with its request, and the launcher answers. The number proves that the request was written after
//! the launcher had found its sender in `/proc`, so a process id that is used again misleads nobody.

use std::io::{self, BufRead, BufReader, IoSlice, IoSliceMut, PipeWriter, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::thread::JoinHandle;
use std::time::Duration;

use orka_host::{user_file, waiting};
use orka_runtime::failure::{self, During, Step};
use orka_runtime::{Entrance, Joiner};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::header::Listing;
use super::peer::Peer;
use super::record::{Found, Record, as_line, full_name};

const LONGEST_MESSAGE: u64 = 1 << 20;

/// The sandbox's new connections wait while a client is served, so it must be quick.
const CLIENT_TIMEOUT: Duration = Duration::from_secs(1);
const LAUNCHER_TIMEOUT: Duration = Duration::from_secs(10);

const NOT_OUTSIDE: &str =
    "it takes requests only from outside every sandbox; run this as its user, where it was started";

const IS_STOPPED: &str = "it is stopped; continue it with fg or bg";
const CANNOT_BE_JOINED: &str =
    "its command runs under another OCI runtime, whose protections a joined one would lack";

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Request {
    Allow(Destinations),
    /// Comes with the socket of a [`Joiner`].
    Join,
}

/// Rules of `--allow-host`, and ports of `--allow-port`.
#[derive(Debug, Serialize, Deserialize)]
pub struct Destinations {
    pub hosts: Vec<String>,
    pub ports: Vec<u16>,
}

/// The launcher's end.
pub(crate) struct Control {
    listener: UnixListener,
    entrance: Option<Entrance>,
}

/// A thread that serves a [`Control`] until this is dropped.
pub(crate) struct Serving {
    open: Option<PipeWriter>,
    thread: Option<JoinHandle<()>>,
}

impl Drop for Serving {
    fn drop(&mut self) {
        self.open = None;
        // The thread removes the record, which the launcher's exit would leave.
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

/// The name holds the project's hash, so a forged record cannot pass off one project's sandbox as
/// another's.
fn address(full_name: &str) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(format!("orka-control-v1/{full_name}"))
}

impl Control {
    /// From now on the sandbox can be found.
    pub(crate) fn open(listing: Listing) -> io::Result<(Self, Record)> {
        let name = full_name(&listing.header.project, &listing.header.id);
        let listener = UnixListener::bind_addr(&address(&name)?)?;
        listener.set_nonblocking(true)?;
        let record = Record::create(&listing)?;
        let entrance = listing.entrance;
        Ok((Self { listener, entrance }, record))
    }

    /// For a sandbox whose network needs no thread, which would do this as well. Call it while the
    /// [`orka_runtime::Child`] exists, so that the thread inherits its blocked signals.
    pub(crate) fn serve_in_background(listing: Listing) -> failure::Result<Serving> {
        let (closed, open) = io::pipe().during(Step::Supervise)?;
        let serve = move || {
            // A state directory that cannot be written is no reason to stop the command.
            let Ok((control, _record)) = Self::open(listing) else {
                return;
            };
            while waiting::for_any([closed.as_fd(), control.as_fd()], None) == Ok([false, true]) {
                control.serve_one(|_| Err("it has no network rules".to_owned()));
            }
        };
        let thread = std::thread::Builder::new().spawn(serve);
        Ok(Serving {
            open: Some(open),
            thread: Some(thread.during(Step::Supervise)?),
        })
    }

    /// Serves a client, if one is waiting. The error of `widen` is shown to its user.
    pub(crate) fn serve_one(&self, widen: impl FnOnce(Destinations) -> Result<(), String>) {
        let Ok((client, _)) = self.listener.accept() else {
            return;
        };
        let received = match Peer::of(&client).filter(Peer::is_outside) {
            Some(peer) => receive_request(&client, &peer).map_err(|error| error.to_string()),
            None => Err(NOT_OUTSIDE.to_owned()),
        };
        let outcome = received.and_then(|(request, socket)| match request {
            Request::Allow(destinations) => widen(destinations),
            Request::Join => self.admit(socket),
        });
        let _ = (&client).write_all(&as_line(&outcome));
    }

    fn admit(&self, socket: Option<OwnedFd>) -> Result<(), String> {
        let entrance = self.entrance.as_ref().ok_or(CANNOT_BE_JOINED)?;
        let socket = socket.ok_or("its launcher has too many open files")?;
        (entrance.admit(socket.as_fd())).map_err(|failure| failure.to_string())
    }
}

impl AsFd for Control {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.listener.as_fd()
    }
}

/// Returns the request, and the descriptor that came with it.
fn receive_request(mut client: &UnixStream, peer: &Peer) -> io::Result<(Request, Option<OwnedFd>)> {
    client.set_read_timeout(Some(CLIENT_TIMEOUT))?;
    rustix::net::sockopt::set_socket_passcred(client, true)?;
    let challenge = user_file::unique();
    client.write_all(&as_line(&Ok::<u64, String>(challenge)))?;
    let mut reader = BufReader::new(SentBy {
        socket: client,
        peer,
        descriptor: None,
    });
    match read_line::<(u64, Request)>(&mut reader)? {
        (number, request) if number == challenge && peer.is_outside() => {
            Ok((request, reader.into_inner().descriptor))
        }
        _ => Err(io::Error::other(NOT_OUTSIDE)),
    }
}

/// Reads only what this very process has written. The kernel never joins two senders' bytes.
struct SentBy<'a> {
    socket: &'a UnixStream,
    peer: &'a Peer,
    /// The last that it has sent.
    descriptor: Option<OwnedFd>,
}

impl Read for SentBy<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut space =
            [MaybeUninit::uninit(); rustix::cmsg_space!(ScmCredentials(1), ScmRights(1))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let parts = &mut [IoSliceMut::new(buffer)];
        let received =
            rustix::net::recvmsg(self.socket, parts, &mut control, RecvFlags::CMSG_CLOEXEC)?;
        let mut sender = None;
        for message in control.drain() {
            match message {
                RecvAncillaryMessage::ScmCredentials(sent) => sender = Some(sent.pid.as_raw_pid()),
                RecvAncillaryMessage::ScmRights(sent) => self.descriptor = sent.last(),
                _ => {}
            }
        }
        match sender == Some(self.peer.pid) {
            true => Ok(received.bytes),
            false => Err(io::Error::other(NOT_OUTSIDE)),
        }
    }
}

fn read_line<T: DeserializeOwned>(from: &mut impl BufRead) -> io::Result<T> {
    let mut line = Vec::new();
    from.take(LONGEST_MESSAGE).read_until(b'\n', &mut line)?;
    Ok(serde_json::from_slice(&line)?)
}

/// Has the launcher of a running sandbox add to what that may reach.
pub fn allow(sandbox: &Found, destinations: Destinations) -> io::Result<()> {
    send(sandbox, &Request::Allow(destinations), &[])
}

/// Has the launcher of a running sandbox connect us to a new monitor inside.
pub(crate) fn join(sandbox: &Found) -> io::Result<Joiner> {
    let (joiner, socket) = Joiner::new().map_err(io::Error::other)?;
    send(sandbox, &Request::Join, &[socket.as_fd()]).map(|()| joiner)
}

fn send(sandbox: &Found, request: &Request, descriptors: &[BorrowedFd<'_>]) -> io::Result<()> {
    let connected = UnixStream::connect_addr(&address(&sandbox.full_name)?);
    let mut launcher = &connected.map_err(|error| match error.kind() {
        io::ErrorKind::ConnectionRefused | io::ErrorKind::PermissionDenied => {
            io::Error::other(NOT_OUTSIDE)
        }
        _ => error,
    })?;
    // A sandbox that can write to the state directory could otherwise pose as another's launcher.
    if !Peer::of(launcher).is_some_and(|peer| peer.is_outside()) {
        return Err(io::Error::other(NOT_OUTSIDE));
    } else if sandbox.is_stopped() {
        return Err(io::Error::other(IS_STOPPED));
    }
    launcher.set_read_timeout(Some(LAUNCHER_TIMEOUT))?;
    let mut answers = BufReader::new(launcher);
    let silent = |error: io::Error| match error.kind() {
        io::ErrorKind::WouldBlock => io::Error::other("it does not answer"),
        io::ErrorKind::UnexpectedEof | io::ErrorKind::ConnectionReset => {
            io::Error::other("it has ended")
        }
        _ => error,
    };
    let challenge: Result<u64, String> = read_line(&mut answers).map_err(silent)?;
    let line = as_line(&(challenge.map_err(io::Error::other)?, request));
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if !descriptors.is_empty() {
        control.push(SendAncillaryMessage::ScmRights(descriptors));
    }
    let parts = [IoSlice::new(&line)];
    let sent = rustix::net::sendmsg(launcher, &parts, &mut control, SendFlags::NOSIGNAL)?;
    launcher.write_all(&line[sent..])?;
    let answer = read_line::<Result<(), String>>(&mut answers);
    answer.map_err(silent)?.map_err(io::Error::other)
}
