//! From [`Pause::Ready`](crate::sandbox::Pause::Ready) to the command.
//!
//! A sandbox that outlives its launcher waits on a socket. Whoever connects and asks it to resume
//! takes the launcher's place on the channel, and so hears of a failure. The socket closes when
//! the wait ends, so whether it answers tells whether the command is yet to start.

use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType};

use super::channel::{Channel, Report};
use super::{Child, Launch};
use crate::failure::{During, Result, Step};
use crate::sys;

fn socket(flags: SocketFlags) -> rustix::io::Result<OwnedFd> {
    rustix::net::socket_with(
        AddressFamily::UNIX,
        SocketType::SEQPACKET,
        flags | SocketFlags::CLOEXEC,
        None,
    )
}

pub(super) fn listen(path: &Path) -> Result<OwnedFd> {
    let listen = || {
        let socket = socket(SocketFlags::empty())?;
        rustix::net::bind(&socket, &SocketAddrUnix::new(path)?)?;
        rustix::net::listen(&socket, 16).map(|()| socket)
    };
    listen().during_on(Step::MakeDestination, path)
}

fn connect(path: &Path, flags: SocketFlags) -> rustix::io::Result<OwnedFd> {
    let socket = socket(flags)?;
    rustix::net::connect(&socket, &SocketAddrUnix::new(path)?).map(|()| socket)
}

/// Waits for a request on the start socket, if there is one. Its sender becomes the channel's peer.
#[allow(unsafe_code)]
pub(super) fn wait_to_be_started(launch: &Launch<'_>) -> Result<()> {
    let Some(listener) = &launch.start_socket else {
        return Ok(());
    };
    loop {
        let accept = || rustix::net::accept_with(listener, SocketFlags::CLOEXEC);
        let caller = Channel::from(rustix::io::retry_on_intr(accept).during(Step::Start)?);
        // A caller that hears nothing takes the command to have started.
        if let Ok(Some(Report::Resume)) = caller.receive().map_err(|failure| caller.fail(failure)) {
            // The second call closes the listening socket.
            return [launch.channel.as_fd(), listener.as_fd()]
                .into_iter()
                // SAFETY: `launch` owns both. The channel is meant to lead to whoever starts the
                // command, and the listening socket is not used again.
                .try_for_each(|old| unsafe { sys::replace(old, caller.as_fd()) })
                .during(Step::Start)
                .inspect_err(|failure| _ = caller.fail(failure.clone()));
        }
    }
}

/// A command that has been told to start.
#[derive(Debug)]
pub struct Starting(Channel);

impl Starting {
    /// Whether a sandbox still waits on the socket at `path`.
    pub fn is_awaited_at(path: &Path) -> Result<bool> {
        match connect(path, SocketFlags::NONBLOCK) {
            Ok(_) | Err(Errno::AGAIN) => Ok(true),
            Err(Errno::CONNREFUSED | Errno::NOENT) => Ok(false),
            Err(errno) => Err(errno).during(Step::Supervise),
        }
    }

    /// Starts the command that waits on the socket at `path`.
    pub fn at(path: &Path) -> Result<Self> {
        let channel = Channel::from(connect(path, SocketFlags::empty()).during(Step::Start)?);
        channel.send(&Report::Resume)?;
        Ok(Self(channel))
    }

    /// Waits until the command runs. `listen` gets each seccomp listener as soon as it exists,
    /// since `execve` may be waiting for its answer.
    pub fn finish<E: From<crate::Failure>>(
        self,
        mut listen: impl FnMut(OwnedFd) -> std::result::Result<(), E>,
    ) -> std::result::Result<(), E> {
        loop {
            let mut received = self.0.receive_with_descriptors()?;
            match (received.report, received.descriptors.pop()) {
                (None, _) => return Ok(()),
                (Some(Report::Descriptor), Some(listener)) => listen(listener)?,
                (other, _) => return Err(Report::unexpected(other).into()),
            }
        }
    }
}

impl Child<'_> {
    /// Resumes a sandbox that is ready, and has neither an init nor a start socket.
    pub fn start(&mut self) -> Result<Starting> {
        self.resume()?;
        let channel = self.channel.as_fd().try_clone_to_owned();
        Ok(Starting(channel.during(Step::Start)?.into()))
    }
}
