//! What the launcher and the broker say to each other, over a socket that is the broker's standard input.
//!
//! 1. The launcher sends [`VERSION`] and a [`Setup`], and the broker answers with [`TrustStores`]
//!    or the text of an error.
//! 2. When the sandbox has been cloned, the launcher sends the rules with their values.
//! 3. For each connection it sends a [`Handover`], and hears [`Event`]s on that one's own socket.

use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use orka_host::os_path;
use orka_policy::network::Host;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// The one argument that makes `orka` a broker.
pub const COMMAND: &str = "__broker";

/// Both programs must be of one release.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");

const LONGEST_MESSAGE: usize = 64 << 20;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Setup {
    /// What the run's authority may vouch for.
    pub hosts: Vec<Host>,
    /// PEM files of the authorities that the user trusts. One that cannot be read is passed over.
    #[serde(with = "os_path")]
    pub authority_files: Vec<PathBuf>,
    /// Directories of more such files, which the command reads by itself.
    #[serde(with = "os_path")]
    pub authority_directories: Vec<PathBuf>,
    /// Java's trust stores.
    #[serde(with = "os_path")]
    pub java_stores: Vec<PathBuf>,
}

/// The user's authorities and the run's own, for the sandbox.
#[derive(Debug, Serialize, Deserialize)]
pub struct TrustStores {
    pub pem: String,
    /// In Java's JKS format. It is sent after the rest, as it is.
    #[serde(skip)]
    pub java: Vec<u8>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Event {
    /// A line for the user.
    Notice(String),
    /// The connection has ended in good order. Without this it is reset.
    Done,
}

/// A connection for the broker to serve.
#[derive(Debug)]
pub struct Handover<Descriptor> {
    /// The index of a rule whose server it leads to.
    pub rule: u32,
    pub inside: Descriptor,
    pub server: Descriptor,
    pub events: Descriptor,
}

pub fn send(to: &UnixStream, message: &impl Serialize) -> io::Result<()> {
    let bytes = postcard::to_extend(message, Vec::new()).map_err(io::Error::other)?;
    send_bytes(to, &bytes)
}

pub fn receive<T: DeserializeOwned>(from: &UnixStream) -> io::Result<T> {
    postcard::from_bytes(&receive_bytes(from)?).map_err(io::Error::other)
}

pub fn send_bytes(mut to: &UnixStream, bytes: &[u8]) -> io::Result<()> {
    to.write_all(&[&bytes.len().to_le_bytes(), bytes].concat())
}

pub fn receive_bytes(mut from: &UnixStream) -> io::Result<Vec<u8>> {
    let mut length = [0; size_of::<usize>()];
    from.read_exact(&mut length)?;
    let length = usize::from_le_bytes(length);
    if length > LONGEST_MESSAGE {
        return Err(io::ErrorKind::InvalidData.into());
    }
    let mut bytes = vec![0; length];
    from.read_exact(&mut bytes).map(|()| bytes)
}

impl Handover<BorrowedFd<'_>> {
    /// It is one short write, so several threads may send at once.
    pub fn send(&self, to: &UnixStream) -> io::Result<()> {
        let descriptors = [self.inside, self.server, self.events];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(3))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        control.push(SendAncillaryMessage::ScmRights(&descriptors));
        let rule = self.rule.to_le_bytes();
        let (data, flags) = ([IoSlice::new(&rule)], SendFlags::NOSIGNAL);
        rustix::io::retry_on_intr(|| rustix::net::sendmsg(to, &data, &mut control, flags))?;
        Ok(())
    }
}

impl Handover<OwnedFd> {
    /// `None` if this process had no room for the descriptors. The end of the file is an error.
    pub fn receive(from: &UnixStream) -> io::Result<Option<Self>> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(3))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let (mut rule, flags) = ([0; 4], RecvFlags::CMSG_CLOEXEC);
        let received = rustix::io::retry_on_intr(|| {
            rustix::net::recvmsg(from, &mut [IoSliceMut::new(&mut rule)], &mut control, flags)
        })?;
        if received.bytes != rule.len() {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let Some(RecvAncillaryMessage::ScmRights(descriptors)) = control.drain().next() else {
            return Ok(None);
        };
        let all = <[OwnedFd; 3]>::try_from(descriptors.collect::<Vec<_>>());
        Ok(all.ok().map(|[inside, server, events]| Self {
            rule: u32::from_le_bytes(rule),
            inside,
            server,
            events,
        }))
    }
}
