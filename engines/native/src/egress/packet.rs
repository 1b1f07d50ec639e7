//! Reads the headers of the packets that the sandbox sends, and writes the ones that turn them down.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

pub(super) const TCP: u8 = 6;
pub(super) const UDP: u8 = 17;
const ICMP_V4: u8 = 1;
const ICMP_V6: u8 = 58;

pub(super) const SYN: u8 = 0x02;
pub(super) const RST: u8 = 0x04;
pub(super) const ACK: u8 = 0x10;

/// Where a TCP header has its sequence number and its flags.
pub(super) const SEQUENCE_AT: usize = 4;
pub(super) const FLAGS_AT: usize = 13;

/// The start of a TCP or UDP packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Packet {
    pub(super) protocol: u8,
    pub(super) from: SocketAddr,
    pub(super) to: SocketAddr,
    /// TCP's sequence number, or UDP's length and checksum.
    pub(super) sequence: u32,
    /// Those of TCP's flags that are named above.
    pub(super) flags: u8,
}

/// What a client is to conclude.
#[derive(Clone, Copy, Debug)]
pub(super) enum Rejection {
    ConnectionRefused,
    NetworkUnreachable,
    HostUnreachable,
}

impl Packet {
    /// Reads what a raw IPv4 socket gives, which starts with the IP header.
    pub(super) fn parse_v4(bytes: &[u8]) -> Option<Self> {
        let address = |at| Some(Ipv4Addr::from(*bytes.get(at..)?.first_chunk::<4>()?).into());
        let header_length = usize::from(bytes.first()? & 0x0f) * 4;
        Self::parse(
            *bytes.get(9)?,
            address(12)?,
            address(16)?,
            bytes.get(header_length..)?,
        )
    }

    /// Reads what follows the IP header.
    pub(super) fn parse(protocol: u8, from: IpAddr, to: IpAddr, bytes: &[u8]) -> Option<Self> {
        let &[a, b, c, d, sequence @ ..] = bytes.first_chunk::<8>()?;
        Some(Self {
            protocol,
            from: SocketAddr::new(from, u16::from_be_bytes([a, b])),
            to: SocketAddr::new(to, u16::from_be_bytes([c, d])),
            sequence: u32::from_be_bytes(sequence),
            flags: match protocol {
                TCP => bytes.get(FLAGS_AT)? & (SYN | RST | ACK),
                _ => 0,
            },
        })
    }

    /// The whole IP packet with which the destination, or a router, would turn this one down.
    pub(super) fn rejection(&self, why: Rejection) -> Vec<u8> {
        let (client, server) = (self.from.ip(), self.to.ip());
        let [client_port, server_port] = [self.from, self.to].map(|end| end.port().to_be_bytes());
        let (protocol, kind_and_code) = match (why, client.is_ipv4()) {
            (Rejection::ConnectionRefused, _) if self.protocol == TCP => {
                let acknowledged = self.sequence.wrapping_add(1).to_be_bytes();
                let rest = [5 << 4, RST | ACK, 0, 0, 0, 0, 0, 0];
                let reset = [
                    &server_port[..],
                    &client_port,
                    &[0; 4],
                    &acknowledged,
                    &rest,
                ];
                return with_checksum(TCP, server, client, reset.concat(), 16);
            }
            (Rejection::NetworkUnreachable, true) => (ICMP_V4, [3, 0]),
            (Rejection::HostUnreachable, true) => (ICMP_V4, [3, 1]),
            (Rejection::ConnectionRefused, true) => (ICMP_V4, [3, 3]),
            (Rejection::NetworkUnreachable, false) => (ICMP_V6, [1, 0]),
            (Rejection::HostUnreachable, false) => (ICMP_V6, [1, 3]),
            (Rejection::ConnectionRefused, false) => (ICMP_V6, [1, 4]),
        };
        let start = [&client_port[..], &server_port, &self.sequence.to_be_bytes()].concat();
        let quoted = with_ip_header(self.protocol, client, server, &start);
        let message = [&kind_and_code[..], &[0; 6], &quoted].concat();
        with_checksum(protocol, server, client, message, 2)
    }
}

fn octets(address: IpAddr) -> Vec<u8> {
    match address {
        IpAddr::V4(address) => address.octets().into(),
        IpAddr::V6(address) => address.octets().into(),
    }
}

/// The kernel fills in the checksum of an IPv4 header that it sends.
fn with_ip_header(protocol: u8, from: IpAddr, to: IpAddr, payload: &[u8]) -> Vec<u8> {
    const HOPS: u8 = 64;
    // Every packet made here is shorter than 256 bytes.
    let length = payload.len() as u8;
    let start: &[u8] = match from {
        IpAddr::V4(_) => &[0x45, 0, 0, 20 + length, 0, 0, 0, 0, HOPS, protocol, 0, 0],
        IpAddr::V6(_) => &[0x60, 0, 0, 0, 0, length, protocol, HOPS],
    };
    [start, &octets(from), &octets(to), payload].concat()
}

/// Puts the checksum of RFC 1071 into `payload` at `at`, and an IP header before it.
fn with_checksum(
    protocol: u8,
    from: IpAddr,
    to: IpAddr,
    mut payload: Vec<u8>,
    at: usize,
) -> Vec<u8> {
    let mut summed = payload.clone();
    if protocol != ICMP_V4 {
        summed.extend(
            [
                octets(from),
                octets(to),
                vec![0, protocol, 0, payload.len() as u8],
            ]
            .concat(),
        );
    }
    let (words, _) = summed.as_chunks();
    let mut sum: u32 = words
        .iter()
        .map(|&word| u32::from(u16::from_be_bytes(word)))
        .sum();
    while sum > 0xffff {
        sum = (sum & 0xffff) + (sum >> 16);
    }
    payload[at..at + 2].copy_from_slice(&(!sum as u16).to_be_bytes());
    with_ip_header(protocol, from, to, &payload)
}
