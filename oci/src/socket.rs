//! Handing a descriptor to whoever listens on a Unix socket.

use std::io::{IoSlice, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;

use rustix::fs::{Mode, OFlags};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags};

use crate::error::{Attempt, Result};

pub(crate) struct Socket<'a> {
    stream: UnixStream,
    path: &'a Path,
}

impl<'a> Socket<'a> {
    /// Connects through `/proc/self/fd`, because `path` may be too long for a socket address.
    pub(crate) fn connect(path: &'a Path) -> Result<Self> {
        let connect = || {
            let file = rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
            UnixStream::connect(format!("/proc/self/fd/{}", file.as_raw_fd()))
        };
        Ok(Self {
            stream: connect().on("connect to", path)?,
            path,
        })
    }

    pub(crate) fn send(mut self, message: &[u8], descriptor: BorrowedFd<'_>) -> Result<()> {
        let sent = send_with_descriptor(&self.stream, message, descriptor);
        self.stream
            .write_all(&message[sent.on("write to", self.path)?..])
            .on("write to", self.path)
    }
}

/// Returns how much of `message` was sent.
pub(crate) fn send_with_descriptor(
    socket: impl AsFd,
    message: &[u8],
    descriptor: BorrowedFd<'_>,
) -> rustix::io::Result<usize> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    let descriptors = [descriptor];
    control.push(SendAncillaryMessage::ScmRights(&descriptors));
    rustix::net::sendmsg(
        socket,
        &[IoSlice::new(message)],
        &mut control,
        SendFlags::NOSIGNAL,
    )
}
