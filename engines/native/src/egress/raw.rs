//! The raw sockets through which the launcher sees the sandbox's packets, and turns them down.

use std::io::{self, IoSliceMut};
use std::net::{Ipv6Addr, SocketAddr};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use libc::{BPF_ABS, BPF_B, BPF_H, BPF_IND, BPF_JEQ, BPF_JMP, BPF_LD, BPF_W, sock_filter};
use nix::sys::socket::{ControlMessageOwned, MsgFlags, SockaddrIn6, recvmsg, setsockopt, sockopt};
use orka_runtime::sys;
use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketType, ipproto};

use super::dial;
use super::inside::Inside;
use super::packet::{ACK, FLAGS_AT, Packet, RST, Rejection, SEQUENCE_AT, SYN, TCP, UDP};

/// The longest IPv4 header, and a TCP header without options.
const HEADER_BYTES: usize = 80;

/// Room for the SYNs of a program that opens thousands of connections at once. The kernel grants
/// no more than `net.core.rmem_max`, and a SYN that finds no room is sent again after a second.
const QUEUE_BYTES: usize = 4 << 20;

pub(super) struct RawSocket {
    socket: OwnedFd,
    protocol: u8,
    is_ipv6: bool,
}

impl RawSocket {
    /// Takes over a socket that the sandbox has handed over. `None` if it only holds the place of one.
    pub(super) fn for_tcp(socket: OwnedFd) -> io::Result<Option<Self>> {
        match rustix::net::sockopt::socket_domain(&socket)? {
            AddressFamily::UNIX => Ok(None),
            family => Self::new(socket, TCP, family == AddressFamily::INET6).map(Some),
        }
    }

    /// A socket for UDP, of the same family as this one.
    pub(super) fn for_udp(&self, inside: &Inside) -> io::Result<Self> {
        let family = rustix::net::sockopt::socket_domain(&self.socket)?;
        let socket = inside.socket((family, SocketType::RAW, Some(ipproto::UDP)))?;
        Self::new(socket, UDP, self.is_ipv6)
    }

    fn new(socket: OwnedFd, protocol: u8, is_ipv6: bool) -> io::Result<Self> {
        rustix::net::sockopt::set_socket_recv_buffer_size(&socket, QUEUE_BYTES)?;
        if is_ipv6 {
            setsockopt(&socket, sockopt::Ipv6RecvPacketInfo, &true)?;
        }
        sys::attach_filter(socket.as_fd(), &filter(protocol, is_ipv6))?;
        Ok(Self {
            socket,
            protocol,
            is_ipv6,
        })
    }

    /// The next packet, if one is waiting. Those that came before the filter have not passed it.
    pub(super) fn receive(&self) -> Option<Packet> {
        let mut bytes = [0; HEADER_BYTES];
        if !self.is_ipv6 {
            let (length, _) =
                rustix::net::recv(&self.socket, &mut bytes, RecvFlags::DONTWAIT).ok()?;
            return Packet::parse_v4(&bytes[..length]);
        }
        let (mut parts, mut control) = (
            [IoSliceMut::new(&mut bytes)],
            nix::cmsg_space!(libc::in6_pktinfo),
        );
        let socket = self.socket.as_raw_fd();
        let message = recvmsg::<SockaddrIn6>(
            socket,
            &mut parts,
            Some(&mut control),
            MsgFlags::MSG_DONTWAIT,
        )
        .ok()?;
        let Some(ControlMessageOwned::Ipv6PacketInfo(info)) = message.cmsgs().ok()?.next() else {
            return None;
        };
        let (from, to) = (
            message.address?.ip(),
            Ipv6Addr::from(info.ipi6_addr.s6_addr),
        );
        let length = message.bytes;
        Packet::parse(self.protocol, from.into(), to.into(), bytes.get(..length)?)
    }
}

impl AsFd for RawSocket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

/// Has the call that sent `packet` fail. If this fails, the client tries again or times out.
pub(super) fn reject(inside: &Inside, packet: &Packet, why: Rejection) {
    let kind = (
        dial::family_of(packet.from),
        SocketType::RAW,
        Some(ipproto::RAW),
    );
    if let Ok(socket) = inside.socket(kind) {
        let client = SocketAddr::new(packet.from.ip(), 0);
        let _ = rustix::net::sendto(socket, &packet.rejection(why), SendFlags::DONTWAIT, &client);
    }
}

/// Keeps the launcher asleep while data flows. Of TCP it passes a SYN, and the reset with which a
/// closed port answers one. Of UDP it passes what is not for loopback.
fn filter(protocol: u8, is_ipv6: bool) -> Vec<sock_filter> {
    let step = |code: u32, k: u32, jt, jf| sock_filter {
        code: code as u16,
        jt,
        jf,
        k,
    };
    let load = |how, at: i32| step(BPF_LD | how, at as u32, 0, 0);
    let if_equal =
        |value: u8, skip, otherwise| step(BPF_JMP | BPF_JEQ, value.into(), skip, otherwise);
    let [accept, drop] = [HEADER_BYTES as u32, 0].map(|length| step(libc::BPF_RET, length, 0, 0));

    let mut program = vec![
        // The launcher's own packets have a mark.
        load(BPF_W | BPF_ABS, libc::SKF_AD_OFF + libc::SKF_AD_MARK),
        if_equal(0, 1, 0),
        drop,
        // The index register gets the length of the IP header, which only IPv4 shows.
        match is_ipv6 {
            true => step(libc::BPF_LDX | libc::BPF_IMM, 0, 0, 0),
            false => step(libc::BPF_LDX | BPF_B | libc::BPF_MSH, 0, 0, 0),
        },
    ];
    match (protocol, is_ipv6) {
        (TCP, _) => program.extend([
            load(BPF_B | BPF_IND, FLAGS_AT as i32),
            step(
                libc::BPF_ALU | libc::BPF_AND,
                (SYN | RST | ACK).into(),
                0,
                0,
            ),
            if_equal(SYN, 3, 0),
            if_equal(RST | ACK, 0, 3),
            load(BPF_W | BPF_IND, SEQUENCE_AT as i32),
            if_equal(0, 0, 1),
        ]),
        // These look at the start of the destination's address.
        (_, false) => program.extend([
            load(BPF_B | BPF_ABS, libc::SKF_NET_OFF + 16),
            if_equal(127, 1, 0),
        ]),
        (_, true) => program.extend([
            load(BPF_H | BPF_ABS, libc::SKF_NET_OFF + 24),
            if_equal(0, 1, 0),
        ]),
    }
    program.extend([accept, drop]);
    program
}
