//! The little of netlink(7) that a sandbox's network needs. The kernel handles a request while it
//! is sent, so nothing here waits.

use std::os::fd::OwnedFd;

use rustix::io::{Errno, Result};
use rustix::net::{AddressFamily, Protocol, RecvFlags, SendFlags, SocketFlags, SocketType};

const HEADER_BYTES: usize = 16;

/// The kernel fills no more of a dump into one datagram than its reader has offered room for.
const DATAGRAM_BYTES: usize = 8192;

/// A request: a header, the fixed structure of its kind, and attributes.
#[derive(Debug)]
pub struct Request(Vec<u8>);

impl Request {
    /// `flags` are those beside `NLM_F_REQUEST`.
    pub fn new(kind: u16, flags: i32, structure: &[u8]) -> Self {
        let mut bytes = vec![0; HEADER_BYTES];
        bytes[4..6].copy_from_slice(&kind.to_ne_bytes());
        bytes[6..8].copy_from_slice(&((flags | libc::NLM_F_REQUEST) as u16).to_ne_bytes());
        Self(bytes).followed_by(structure)
    }

    /// Adds an attribute, whose length must be a multiple of four.
    pub fn with(mut self, kind: u16, value: &[u8]) -> Self {
        self.0.extend((4 + value.len() as u16).to_ne_bytes());
        self.0.extend(kind.to_ne_bytes());
        self.followed_by(value)
    }

    fn followed_by(mut self, bytes: &[u8]) -> Self {
        self.0.extend(bytes);
        let length = self.0.len() as u32;
        self.0[..4].copy_from_slice(&length.to_ne_bytes());
        self
    }
}

/// A netlink socket, which stays in the network namespace that it was made in.
#[derive(Debug)]
pub struct Netlink(pub OwnedFd);

impl Netlink {
    /// Opens one in the caller's namespace. Without a protocol it is for routes and addresses.
    pub fn open(protocol: Option<Protocol>) -> Result<Self> {
        let (family, kind) = (AddressFamily::NETLINK, SocketType::RAW);
        rustix::net::socket_with(family, kind, SocketFlags::CLOEXEC, protocol).map(Self)
    }

    /// Makes changes, and returns the first error. Those after a failed one are still made.
    pub fn change(&mut self, requests: &[Request]) -> Result<()> {
        self.exchange(requests, |_| {})
    }

    /// Sends `requests`, and gives `each` the payload of every answer.
    pub fn exchange(&mut self, requests: &[Request], mut each: impl FnMut(&[u8])) -> Result<()> {
        let parts: Vec<&[u8]> = requests.iter().map(|request| &request.0[..]).collect();
        rustix::net::send(&self.0, &parts.concat(), SendFlags::empty())?;
        let mut buffer = Vec::with_capacity(DATAGRAM_BYTES);
        let mut outcome = Ok(());
        loop {
            buffer.clear();
            let room = rustix::buffer::spare_capacity(&mut buffer);
            match rustix::net::recv(&self.0, room, RecvFlags::DONTWAIT) {
                Err(Errno::AGAIN) => return outcome,
                received => drop(received?),
            }
            let mut rest = &buffer[..];
            while let Some((kind, payload)) = next_message(&mut rest) {
                let code = payload.first_chunk().map(|code| i32::from_ne_bytes(*code));
                match (i32::from(kind), code) {
                    (libc::NLMSG_ERROR | libc::NLMSG_DONE, Some(code @ -4095..0)) => {
                        outcome = outcome.and(Err(Errno::from_raw_os_error(-code)));
                    }
                    (libc::NLMSG_ERROR | libc::NLMSG_DONE, _) => {}
                    _ => each(payload),
                }
            }
        }
    }
}

/// The kinds and values of the attributes in `bytes`, which follow an answer's fixed structure.
pub fn attributes(mut bytes: &[u8]) -> impl Iterator<Item = (u16, &[u8])> {
    std::iter::from_fn(move || {
        let [l0, l1, k0, k1] = *bytes.first_chunk()?;
        let length = usize::from(u16::from_ne_bytes([l0, l1]));
        let value = bytes.get(4..length)?;
        bytes = bytes.get(length.next_multiple_of(4)..).unwrap_or_default();
        Some((u16::from_ne_bytes([k0, k1]), value))
    })
}

/// Takes one message off the front of `rest`, and returns its kind and payload.
fn next_message<'a>(rest: &mut &'a [u8]) -> Option<(u16, &'a [u8])> {
    let length = u32::from_ne_bytes(*rest.first_chunk()?) as usize;
    let payload = rest.get(HEADER_BYTES..length)?;
    let kind = u16::from_ne_bytes([rest[4], rest[5]]);
    *rest = rest.get(length.next_multiple_of(4)..).unwrap_or_default();
    Some((kind, payload))
}
