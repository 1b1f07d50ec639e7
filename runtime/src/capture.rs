//! Lets the launcher stand in for every other machine, in a network namespace with only loopback.
//!
//! The default routes lead to the loopback interface, so a packet for any address comes straight
//! back in, and raw sockets show it to the launcher. No answer *from* such an address has a route,
//! unless its socket has `IP_TRANSPARENT` and [`MARK`], which take a capability to set. So neither
//! the kernel nor a server in the sandbox can answer a SYN, and `connect` waits for the launcher.
//!
//! This needs no netfilter, no device and no kernel module.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::OwnedFd;

use nix::sys::socket::{setsockopt, sockopt};
use rustix::net::{AddressFamily, Protocol, SocketFlags, SocketType, ipproto};

use crate::failure::{During, Result, Step};
use crate::netlink::{Netlink, Request};

/// The sandbox's own address, from the range that is set aside for benchmarks. Without one beside
/// 127.0.0.1, getaddrinfo(3) would take IPv4 for unconfigured.
pub const OWN_V4: Ipv4Addr = Ipv4Addr::new(198, 19, 0, 2);

/// The same for IPv6. It is a unique local address, so that getaddrinfo(3) puts IPv4 first.
pub const OWN_V6: Ipv6Addr = Ipv6Addr::new(0xfd6f, 0x726b, 0x6100, 0, 0, 0, 0, 2);

/// The `SO_MARK` of the launcher's sockets.
pub const MARK: u32 = 1;

/// Loopback is the first interface of every namespace.
const LOOPBACK: [u8; 4] = 1u32.to_ne_bytes();

const CREATE: i32 = libc::NLM_F_CREATE | libc::NLM_F_EXCL;

/// From `<linux/fib_rules.h>`.
const FRA_SRC: u16 = 2;
const FRA_PRIORITY: u16 = 6;
const FRA_FWMARK: u16 = 10;
const FR_ACT_TO_TBL: u8 = 1;
const FIB_RULE_FIND_SADDR: u32 = 0x10000;

/// A socket that sees what the sandbox sends to other machines.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Capture {
    /// A raw socket for TCP over IPv4. Opening it sets up the route.
    TcpV4,
    /// The same for IPv6. If the kernel has no IPv6, or no routing rules for it, this is a Unix
    /// socket that never has input.
    TcpV6,
    /// A UDP socket on port 53 of every IPv4 address, with `IP_PKTINFO`.
    Dns,
}

impl Capture {
    pub(crate) fn open(self) -> Result<OwnedFd> {
        let raw = |family| socket(family, SocketType::RAW, Some(ipproto::TCP));
        match self {
            Self::TcpV4 => route_v4().and_then(|()| raw(AddressFamily::INET)),
            Self::TcpV6 => raw(AddressFamily::INET6)
                .and_then(|socket| route_v6().map(|()| socket))
                .or_else(|_| socket(AddressFamily::UNIX, SocketType::DGRAM, None)),
            Self::Dns => return name_server().during(Step::Capture),
        }
        .during(Step::Capture)
    }
}

fn socket(
    family: AddressFamily,
    kind: SocketType,
    protocol: Option<Protocol>,
) -> rustix::io::Result<OwnedFd> {
    rustix::net::socket_with(family, kind, SocketFlags::CLOEXEC, protocol)
}

fn name_server() -> std::io::Result<OwnedFd> {
    let socket = socket(AddressFamily::INET, SocketType::DGRAM, None)?;
    setsockopt(&socket, sockopt::IpTransparent, &true)?;
    setsockopt(&socket, sockopt::Mark, &MARK)?;
    setsockopt(&socket, sockopt::Ipv4PacketInfo, &true)?;
    rustix::net::bind(&socket, &SocketAddr::from((Ipv4Addr::UNSPECIFIED, 53)))?;
    Ok(socket)
}

/// `ip address add ADDRESS dev lo nodad noprefixroute`
fn add_address(family: i32, address: &[u8]) -> Request {
    let start = [family as u8, 8 * address.len() as u8, 0, 0];
    let flags = libc::IFA_F_NODAD | libc::IFA_F_NOPREFIXROUTE;
    Request::new(libc::RTM_NEWADDR, CREATE, &[start, LOOPBACK].concat())
        .with(libc::IFA_LOCAL, address)
        .with(libc::IFA_FLAGS, &flags.to_ne_bytes())
}

/// `ip route add KIND default dev lo table TABLE`
fn add_default_route(family: i32, table: u8, kind: u8) -> Request {
    let (origin, scope) = (libc::RTPROT_BOOT, libc::RT_SCOPE_LINK);
    let route = [
        family as u8,
        0,
        0,
        0,
        table,
        origin,
        scope,
        kind,
        0,
        0,
        0,
        0,
    ];
    Request::new(libc::RTM_NEWROUTE, CREATE, &route).with(libc::RTA_OIF, &LOOPBACK)
}

/// Whatever is routed to loopback gets delivered. But the route is not a local one, and the kernel
/// sends nothing from an address that is not local.
fn route_v4() -> rustix::io::Result<()> {
    let own = OWN_V4.octets();
    Netlink::open(None)?.change(&[
        add_address(libc::AF_INET, &own),
        add_default_route(libc::AF_INET, libc::RT_TABLE_MAIN, libc::RTN_UNICAST)
            .with(libc::RTA_PREFSRC, &own),
    ])
}

/// IPv6 delivers only by a local route. So rules keep the table of those for packets that come
/// from the sandbox's own addresses, or from the launcher.
fn route_v6() -> rustix::io::Result<()> {
    let rule = |kind, flags, priority: u32, source_bits, rule_flags: u32| {
        let start = [libc::AF_INET6 as u8, 0, source_bits, 0];
        let action = [libc::RT_TABLE_LOCAL, 0, 0, FR_ACT_TO_TBL];
        let structure = [start, action, rule_flags.to_ne_bytes()].concat();
        Request::new(kind, flags, &structure).with(FRA_PRIORITY, &priority.to_ne_bytes())
    };
    // With this flag a rule also serves a socket whose address is yet to be chosen.
    let from = |priority, source: Ipv6Addr| {
        rule(
            libc::RTM_NEWRULE,
            CREATE,
            priority,
            128,
            FIB_RULE_FIND_SADDR,
        )
        .with(FRA_SRC, &source.octets())
    };
    let mut netlink = Netlink::open(None)?;
    netlink.change(&[
        add_address(libc::AF_INET6, &OWN_V6.octets()),
        from(1, OWN_V6),
        from(2, Ipv6Addr::LOCALHOST),
        rule(libc::RTM_NEWRULE, CREATE, 3, 0, 0).with(FRA_FWMARK, &MARK.to_ne_bytes()),
    ])?;
    netlink.change(&[
        rule(libc::RTM_DELRULE, 0, 0, 0, 0),
        add_default_route(libc::AF_INET6, libc::RT_TABLE_LOCAL, libc::RTN_LOCAL),
    ])
}
