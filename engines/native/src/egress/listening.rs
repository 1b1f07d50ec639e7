//! Which TCP ports have a server, in the sandbox or on the host, by sock_diag(7).

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use orka_runtime::netlink::{Netlink, Request};
use rustix::net::{AddressFamily, SocketType, netlink};

use super::inside::Inside;

const SOCK_DIAG_BY_FAMILY: u16 = 20;
const TCP_LISTEN: u32 = 10;

pub(super) struct Listening(Netlink);

impl Listening {
    pub(super) fn on_host() -> io::Result<Self> {
        Ok(Self(Netlink::open(Some(netlink::SOCK_DIAG))?))
    }

    pub(super) fn in_sandbox(inside: &Inside) -> io::Result<Self> {
        let kind = (
            AddressFamily::NETLINK,
            SocketType::RAW,
            Some(netlink::SOCK_DIAG),
        );
        Ok(Self(Netlink(inside.socket(kind)?)))
    }

    /// The addresses that sockets listen on. The unspecified one stands for all.
    pub(super) fn addresses(&mut self) -> io::Result<Vec<SocketAddr>> {
        let mut found = Vec::new();
        let mut list = |family: i32| {
            // This is a `struct inet_diag_req_v2`.
            let mut question = [0; 56];
            question[..2].copy_from_slice(&[family as u8, libc::IPPROTO_TCP as u8]);
            question[4..8].copy_from_slice(&(1u32 << TCP_LISTEN).to_ne_bytes());
            let request = Request::new(SOCK_DIAG_BY_FAMILY, libc::NLM_F_DUMP, &question);
            self.0
                .exchange(&[request], |socket| found.extend(local_address(socket)))
        };
        list(libc::AF_INET)?;
        // The kernel may have no IPv6.
        let _ = list(libc::AF_INET6);
        Ok(found)
    }
}

/// Reads a `struct inet_diag_msg`.
fn local_address(socket: &[u8]) -> Option<SocketAddr> {
    let &[family, _, _, _, high, low, _, _, address @ ..] = socket.first_chunk::<24>()?;
    let address: IpAddr = match i32::from(family) {
        libc::AF_INET => Ipv4Addr::from(*address.first_chunk::<4>()?).into(),
        _ => Ipv6Addr::from(address).to_canonical(),
    };
    Some(SocketAddr::new(address, u16::from_be_bytes([high, low])))
}

/// Whether this kernel can list the sockets that listen.
pub fn can_find_listeners() -> bool {
    Listening::on_host()
        .and_then(|mut listening| listening.addresses())
        .is_ok()
}
