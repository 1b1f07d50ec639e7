//! Messages between the launcher and its child, over a socket that the command never holds.

use std::ffi::OsStr;
use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use orka_host::waiting;
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;
use rustix::net::{
    AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags,
    SendAncillaryBuffer, SendAncillaryMessage, SendFlags, SocketFlags, SocketType,
};
use rustix::process::Pid;
use serde::{Deserialize, Serialize};

use crate::failure::{During, Failure, Result, Step};
use crate::sandbox::Pause;

/// Room for a failure that names two of the longest paths.
const LONGEST_MESSAGE: usize = 64 * 1024;

pub(super) const MOST_DESCRIPTORS: usize = 16;

/// A container that one release has created may be started by the next, so the names must stay.
#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Report {
    /// From a process that the launcher did not clone itself; `last` marks the sandbox's own.
    Born {
        last: bool,
    },
    Paused(Pause),
    /// The launcher's answer to `Paused`.
    Resume,
    /// Comes with one or more descriptors.
    Descriptor,
    /// Comes with the master side of the sandbox's terminal.
    Terminal,
    Failed(Failure),
    /// The command was stopped by this signal.
    Stopped(i32),
    Continued,
    TimedOut,
    /// The command ended with this status, and init stays for the processes that it left.
    Lingering(u8),
    /// From the launcher to init, with a socket to a joiner. The rest are sent on that socket.
    Join,
    /// The monitor answers with `Terminal`, and with the slave as well.
    OpenTerminal,
    /// Comes with a file that describes the command, and with its three standard streams.
    Start,
    Signal {
        signal: i32,
        to_group: bool,
    },
    Continue {
        in_foreground: bool,
    },
    /// The joined command ended with this status.
    Exited(u8),
}

impl Report {
    /// The failure behind getting `report`, or no more reports, in place of the awaited one.
    pub(super) fn unexpected(report: Option<Self>) -> Failure {
        match report {
            Some(Self::Failed(failure)) => failure,
            _ => Failure::new(Step::Supervise, "", 0)
                .explained("the other process ended during set-up"),
        }
    }
}

#[derive(Default)]
pub(super) struct Received {
    /// `None` once the other side has closed.
    pub(super) report: Option<Report>,
    /// As we see it, if the socket passes credentials.
    pub(super) sender: Option<Pid>,
    pub(super) descriptors: Vec<OwnedFd>,
}

#[derive(Debug)]
pub(super) struct Channel(OwnedFd);

impl Channel {
    pub(super) fn pair() -> Result<(Self, Self)> {
        let pair = rustix::net::socketpair(
            AddressFamily::UNIX,
            SocketType::SEQPACKET,
            SocketFlags::CLOEXEC,
            None,
        );
        pair.map(|(one, other)| (Self(one), Self(other)))
            .during(Step::Supervise)
    }

    pub(super) fn send(&self, report: &Report) -> Result<()> {
        self.send_with_descriptors(report, &[])
    }

    pub(super) fn send_with_descriptors(
        &self,
        report: &Report,
        descriptors: &[BorrowedFd<'_>],
    ) -> Result<()> {
        self.send_with(report, descriptors, SendFlags::empty())
    }

    /// In the child: tells the launcher that set-up has reached `at`, and waits to be resumed.
    pub(super) fn pause(&self, at: Pause) -> Result<()> {
        self.send(&Report::Paused(at))?;
        match self.receive()? {
            Some(Report::Resume) => Ok(()),
            other => Err(Report::unexpected(other)),
        }
    }

    /// In the launcher: waits until the child has reached `pause`.
    pub(super) fn await_pause(&self, pause: Pause) -> Result<()> {
        match self.receive()? {
            Some(Report::Paused(at)) if at == pause => Ok(()),
            other => Err(Report::unexpected(other)),
        }
    }

    /// Whether the other side has closed its end, whatever is still to be read.
    pub(super) fn is_closed(&self) -> Result<bool> {
        let mut polled = [PollFd::new(&self.0, PollFlags::empty())];
        let poll = || rustix::event::poll(&mut polled, Some(&Timespec::default()));
        Ok(rustix::io::retry_on_intr(poll).during(Step::Supervise)? > 0)
    }

    /// Drops the report if the other side is gone or far behind.
    pub(super) fn send_if_room(&self, report: &Report) {
        let _ = self.send_at_once(report, &[]);
    }

    /// Fails if the other side is far behind.
    pub(super) fn send_at_once(
        &self,
        report: &Report,
        descriptors: &[BorrowedFd<'_>],
    ) -> Result<()> {
        self.send_with(report, descriptors, SendFlags::DONTWAIT)
    }

    fn send_with(
        &self,
        report: &Report,
        descriptors: &[BorrowedFd<'_>],
        flags: SendFlags,
    ) -> Result<()> {
        let message = serde_json::to_vec(report)
            .map_err(|_| Errno::INVAL)
            .during(Step::Supervise)?;
        let flags = flags | SendFlags::NOSIGNAL;
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MOST_DESCRIPTORS))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if !descriptors.is_empty() {
            control.push(SendAncillaryMessage::ScmRights(descriptors));
        }
        let sent =
            match rustix::net::sendmsg(&self.0, &[IoSlice::new(&message)], &mut control, flags) {
                // The command's filter may allow no socket calls, but hardly forbids `write`.
                Err(Errno::PERM | Errno::NOSYS) if descriptors.is_empty() => {
                    rustix::io::write(&self.0, &message)
                }
                other => other,
            };
        sent.map(drop).during(Step::Supervise)
    }

    /// Reports `failure` and returns the status to exit with.
    pub(super) fn fail(&self, mut failure: Failure) -> u8 {
        // A byte takes up to four characters in the message.
        for text in [&mut failure.subject, &mut failure.detail] {
            let bytes = text.as_encoded_bytes();
            let kept = &bytes[..bytes.len().min(LONGEST_MESSAGE / 10)];
            *text = OsStr::from_bytes(kept).to_owned();
        }
        let status = failure.shell_status();
        let _ = self.send(&Report::Failed(failure));
        status
    }

    /// The next report, or `None` once the other side has closed.
    pub(super) fn receive(&self) -> Result<Option<Report>> {
        Ok(self.receive_with_descriptors()?.report)
    }

    pub(super) fn receive_with_descriptors(&self) -> Result<Received> {
        match self.take_message() {
            // The peer closed with a message of ours unread. The kernel reports that once, and then
            // delivers what the peer had sent, which may say why it failed.
            Err(Errno::CONNRESET) => (self.take_message().ok())
                .filter(|received| received.report.is_some())
                .ok_or_else(|| Report::unexpected(None)),
            other => other.during(Step::Supervise),
        }
    }

    /// For a peer that is free to end with messages of ours unread.
    pub(super) fn receive_despite_reset(&self) -> Result<Received> {
        match self.take_message() {
            Err(Errno::CONNRESET) => self.take_message(),
            other => other,
        }
        .during(Step::Supervise)
    }

    fn take_message(&self) -> rustix::io::Result<Received> {
        let mut received = Received::default();
        let peek = || rustix::net::recv(&self.0, &mut [0u8; 0], RecvFlags::PEEK | RecvFlags::TRUNC);
        let (_, length) = rustix::io::retry_on_intr(peek)?;
        if length == 0 {
            return Ok(received);
        }
        let mut message = vec![0; length.min(LONGEST_MESSAGE)];
        let mut space = [MaybeUninit::uninit();
            rustix::cmsg_space!(ScmCredentials(1), ScmRights(MOST_DESCRIPTORS))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let buffers = &mut [IoSliceMut::new(&mut message)];
        let delivered =
            rustix::net::recvmsg(&self.0, buffers, &mut control, RecvFlags::CMSG_CLOEXEC)?;
        // There is room for all that is ever sent, so the kernel had no number for a descriptor.
        if delivered.flags.contains(ReturnFlags::CTRUNC) {
            return Err(Errno::MFILE);
        }
        for ancillary in control.drain() {
            match ancillary {
                RecvAncillaryMessage::ScmCredentials(credentials) => {
                    received.sender = Some(credentials.pid)
                }
                RecvAncillaryMessage::ScmRights(descriptors) => {
                    received.descriptors.extend(descriptors)
                }
                _ => {}
            }
        }
        received.report = Some(serde_json::from_slice(&message).map_err(|_| Errno::BADMSG)?);
        Ok(received)
    }

    /// Whether [`Channel::receive`] would return at once.
    pub(super) fn is_ready(&self) -> Result<bool> {
        let [ready] = waiting::for_any([self], Some(Duration::ZERO)).during(Step::Supervise)?;
        Ok(ready)
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl From<OwnedFd> for Channel {
    fn from(socket: OwnedFd) -> Self {
        Self(socket)
    }
}

impl From<Channel> for OwnedFd {
    fn from(channel: Channel) -> Self {
        channel.0
    }
}
