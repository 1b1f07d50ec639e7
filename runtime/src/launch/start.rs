//! From [`Pause::Ready`](crate::sandbox::Pause::Ready) to the command.
//!
//! A sandbox that outlives its launcher waits on a socket. Whoever connects and asks it to resume
//! takes the launcher's place on the channel, which closes once the command runs or has failed to.
//! The socket closes when the wait ends, so whether it answers tells whether the command is yet to
//! start.

use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType};

use super::channel::{Channel, Report};
use super::{Child, Launch};
use crate::failure::{During, Failure, Result, Step};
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

/// Deals with a failure after [`Pause::Ready`](crate::sandbox::Pause::Ready), by which time the
/// program has been found. Without a launcher, it ends the sandbox as a failing command would,
/// because those who wait for the sandbox expect nothing else once they have started it.
pub(super) fn fail_late(launch: &Launch<'_>, mut failure: Failure) -> Result<u8> {
    if (failure.step, failure.errno) == (Step::Exec, libc::ENOENT) {
        failure =
            failure.explained("its interpreter or loader is missing, or its #! line ends in CRLF");
    }
    if launch.start_socket.is_none() {
        return Err(failure);
    }
    let _ = rustix::io::write(rustix::stdio::stderr(), format!("{failure}\n").as_bytes());
    Ok(failure.shell_status())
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

    /// Waits until the command runs. A sandbox that release 0.2 has created sends its seccomp
    /// listener only now. `listen` gets that at once, since `execve` may be waiting for its answer.
    pub fn finish<E: From<Failure>>(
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
    /// The listener of the next filter that [has one](crate::sandbox::Filter::has_listener). It
    /// comes after the terminal and the handles, and before the pause at which the sandbox is ready.
    pub fn seccomp_listener(&mut self) -> Result<OwnedFd> {
        let mut received = self.channel.receive_with_descriptors()?;
        match (received.report, received.descriptors.pop()) {
            (Some(Report::Descriptor), Some(listener)) => Ok(listener),
            (other, _) => Err(Report::unexpected(other)),
        }
    }

    /// Resumes a sandbox that is ready, and has neither an init nor a start socket.
    pub fn start(&mut self) -> Result<Starting> {
        self.resume()?;
        let channel = self.channel.as_fd().try_clone_to_owned();
        Ok(Starting(channel.during(Step::Start)?.into()))
    }
}
