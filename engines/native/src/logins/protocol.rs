//! What the stub inside the sandbox and the launcher say to each other.
//!
//! A connection carries one [`Request`], and ends with one [`Output`]. Each is its length in four
//! bytes and then a value in postcard's encoding. Between the two, the launcher sends one byte. If
//! it has started ssh, that byte carries the pipes to ssh's three streams. Descriptors never go the
//! other way, so no program outside works on a file of the command's choosing.

use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// Where the stub and the socket are in the sandbox.
pub(super) const DIRECTORY: &str = "/run/orka/host/";
pub(super) const SOCKET: &str = "/run/orka/host/socket";

const LONGEST_MESSAGE: u32 = 16 << 20;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Request {
    Ssh(SshRequest),
    /// Sign this commit or tag.
    Sign(Vec<u8>),
    /// Export the public half of the OpenPGP key that signs.
    PublicKey,
}

/// What git has asked of ssh.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct SshRequest {
    /// `[USER@]HOST`.
    pub(super) destination: Vec<u8>,
    pub(super) port: Option<u16>,
    pub(super) command: Vec<u8>,
    /// The version of git's protocol.
    pub(super) version: Option<u8>,
}

/// How a program has ended.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Output {
    pub(super) status: u8,
    pub(super) stdout: Vec<u8>,
    pub(super) stderr: Vec<u8>,
}

impl Output {
    /// A failure of ours. The status is the one that ssh gives for its own.
    pub(super) fn failure(message: impl std::fmt::Display) -> Self {
        Self {
            status: 255,
            stdout: Vec::new(),
            stderr: format!("orka-run: {message}\n").into_bytes(),
        }
    }
}

fn too_long() -> io::Error {
    io::Error::other("the request is longer than 16 MiB")
}

pub(super) fn send(mut to: impl Write, message: &impl Serialize) -> io::Result<()> {
    let encoded = postcard::to_allocvec(message).map_err(io::Error::other)?;
    let length = u32::try_from(encoded.len()).ok();
    let length = length.filter(|&length| length <= LONGEST_MESSAGE);
    to.write_all(&length.ok_or_else(too_long)?.to_le_bytes())?;
    to.write_all(&encoded)
}

pub(super) fn receive<T: DeserializeOwned>(mut from: impl Read) -> io::Result<T> {
    let (mut length, mut encoded) = ([0; 4], Vec::new());
    from.read_exact(&mut length)?;
    match u32::from_le_bytes(length) {
        length @ ..=LONGEST_MESSAGE => from.take(length.into()).read_to_end(&mut encoded)?,
        _ => return Err(too_long()),
    };
    postcard::from_bytes(&encoded).map_err(io::Error::other)
}

/// `pipes` are none or three.
pub(super) fn send_pipes(to: &UnixStream, pipes: &[BorrowedFd<'_>]) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(3))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(pipes));
    rustix::net::sendmsg(to, &[IoSlice::new(&[0])], &mut control, SendFlags::NOSIGNAL)?;
    Ok(())
}

pub(super) fn receive_pipes(from: &UnixStream) -> io::Result<Option<[OwnedFd; 3]>> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(3))];
    let (mut control, mut byte) = (RecvAncillaryBuffer::new(&mut space), [0]);
    let buffers = &mut [IoSliceMut::new(&mut byte)];
    rustix::net::recvmsg(from, buffers, &mut control, RecvFlags::CMSG_CLOEXEC)?;
    Ok(control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(pipes) => Vec::from_iter(pipes).try_into().ok(),
        _ => None,
    }))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn what_is_taken_for_a_request_can_be_sent_again(body: Vec<u8>, kind in 0..4u8, extra in 0..2u32) {
            let length = body.len() as u32 + 1 + extra * LONGEST_MESSAGE;
            let message = [&length.to_le_bytes()[..], &[kind], &body].concat();
            if let Ok(request) = receive::<Request>(&message[..]) {
                let mut again = Vec::new();
                send(&mut again, &request).unwrap();
                prop_assert_eq!((extra, receive::<Request>(&again[..]).unwrap()), (0, request));
            }
        }
    }
}
