//! What an address leads to: the host itself, a metadata service, a private network or the internet.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Mutex;

use orka_host::sync::lock;
use orka_policy::network::Rule;
use orka_runtime::netlink::{Netlink, Request};
use rustix::io::Errno;

use super::refusal::Reason;

/// IANA's special-purpose ranges that are not globally reachable, with their prefix lengths.
const SPECIAL_V4: [([u8; 4], u32); 15] = [
    ([0, 0, 0, 0], 8),        // Linux takes 0.0.0.0 for this machine
    ([10, 0, 0, 0], 8),       // private
    ([100, 64, 0, 0], 10),    // carrier-grade NAT, and overlay networks
    ([127, 0, 0, 0], 8),      // loopback
    ([168, 63, 129, 16], 32), // not IANA's: Azure's services for the machine that asks
    ([169, 254, 0, 0], 16),   // link-local, with the clouds' metadata services
    ([172, 16, 0, 0], 12),    // private
    ([192, 0, 0, 0], 24),     // protocol assignments
    ([192, 0, 2, 0], 24),     // documentation
    ([192, 88, 99, 0], 24),   // 6to4 relays
    ([192, 168, 0, 0], 16),   // private
    ([198, 18, 0, 0], 15),    // benchmarking
    ([198, 51, 100, 0], 24),  // documentation
    ([203, 0, 113, 0], 24),   // documentation
    ([224, 0, 0, 0], 3),      // multicast, reserved and broadcast
];

/// The same within 2000::/3, outside which nothing is global unicast; by their first 32 bits.
const SPECIAL_V6: [(u32, u32); 4] = [
    (0x2001_0000, 23), // protocol assignments, with Teredo
    (0x2001_0db8, 32), // documentation
    (0x2002_0000, 16), // 6to4
    (0x3fff_0000, 20), // documentation
];

/// The metadata services that are not link-local: Azure's, Alibaba's and Oracle's.
const METADATA_V4: [[u8; 4]; 3] = [[168, 63, 129, 16], [100, 100, 100, 200], [192, 0, 0, 192]];

/// The same by their first 32 bits: Amazon's, Google's, Oracle's, Akamai's and Scaleway's.
const METADATA_V6: [[u16; 2]; 5] = [
    [0xfd00, 0xec2],
    [0xfd20, 0xce],
    [0xfd00, 0xc1],
    [0xfd00, 0xa9fe],
    [0xfd00, 0x42],
];

/// The IPv4 address that an IPv4-mapped or NAT64 address stands for; any other as it is.
fn destination(address: IpAddr) -> IpAddr {
    const NAT64: Ipv6Addr = Ipv6Addr::new(0x64, 0xff9b, 0, 0, 0, 0, 0, 0);
    match address {
        IpAddr::V6(address) if address.to_bits() >> 32 == NAT64.to_bits() >> 32 => {
            Ipv4Addr::from_bits(address.to_bits() as u32).into()
        }
        other => other.to_canonical(),
    }
}

fn is_public(address: IpAddr) -> bool {
    let is_in = |bits: u32, start: u32, length: u32| (bits ^ start).leading_zeros() >= length;
    match address {
        IpAddr::V4(address) => !SPECIAL_V4
            .iter()
            .any(|&(start, length)| is_in(address.to_bits(), u32::from_be_bytes(start), length)),
        IpAddr::V6(address) => {
            let bits = (address.to_bits() >> 96) as u32;
            let is_special = |&(start, length): &(u32, u32)| is_in(bits, start, length);
            is_in(bits, 0x2000_0000, 3) && !SPECIAL_V6.iter().any(is_special)
        }
    }
}

/// Whether a name that is allowed on `port` may lead to `address`.
pub(super) fn is_acceptable(address: IpAddr, port: u16, rules: &[Rule], is_own: bool) -> bool {
    (is_public(destination(address)) && !is_own) || is_vouched_for(address, port, rules)
}

pub(super) fn is_vouched_for(address: IpAddr, port: u16, rules: &[Rule]) -> bool {
    let vouches = |rule: &Rule| rule.names_address(address.to_canonical(), port);
    rules.iter().any(vouches)
}

/// Why `--net internet` does not include `address`, if it does not.
pub(super) fn outside_internet(address: IpAddr, is_own: bool) -> Option<Reason> {
    match is_metadata(address) {
        true => Some(Reason::Metadata),
        false => is_own.then_some(Reason::HostItself),
    }
}

/// Whether `address` is link-local, or one at which a cloud gives a machine its credentials.
pub(super) fn is_metadata(address: IpAddr) -> bool {
    match destination(address) {
        IpAddr::V4(address) => address.is_link_local() || METADATA_V4.contains(&address.octets()),
        IpAddr::V6(address) => {
            let [first, second, ..] = address.segments();
            address.is_unicast_link_local()
                || METADATA_V6.contains(&[first, second])
                || tunnelled(address).is_some_and(|inner| is_metadata(inner.into()))
        }
    }
}

/// The IPv4 address that a tunnel or a translator of the site's own would take `address` to.
fn tunnelled(address: Ipv6Addr) -> Option<Ipv4Addr> {
    let bits = address.to_bits();
    match address.segments() {
        [0x2002, ..] => Some((bits >> 80) as u32),
        [0x2001, 0, ..] => Some(!bits as u32),
        [0x64, 0xff9b, 1, ..] | [0, 0, 0, 0, 0 | 0xffff, 0, ..] => Some(bits as u32),
        _ => None,
    }
    .map(Ipv4Addr::from_bits)
}

/// Where the host's routes take a packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Route {
    /// To the host itself, past any firewall outside it.
    Local,
    Outward,
    Missing,
}

/// The host's routing table. It is asked each time, since a laptop's addresses change.
#[derive(Default)]
pub(super) struct Routes(Mutex<Option<Netlink>>);

impl Routes {
    /// Whether `address`, in whichever form, is one of the host's.
    pub(super) fn is_own(&self, address: IpAddr) -> io::Result<bool> {
        let inner = match address.to_canonical() {
            IpAddr::V6(v6) => tunnelled(v6).map_or(destination(address), IpAddr::V4),
            v4 => v4,
        };
        let address = address.to_canonical();
        Ok(self.to(address)? == Route::Local
            || (inner != address && self.to(inner)? == Route::Local))
    }

    pub(super) fn to(&self, address: IpAddr) -> io::Result<Route> {
        // Linux takes the unspecified address for this machine too.
        if address.is_loopback() || address.is_unspecified() {
            return Ok(Route::Local);
        }
        let (family, octets) = match address {
            IpAddr::V4(address) => (libc::AF_INET, address.octets().to_vec()),
            IpAddr::V6(address) => (libc::AF_INET6, address.octets().to_vec()),
        };
        // This is a `struct rtmsg`, as is the start of the answer, whose eighth byte is the type.
        let mut question = [0; 12];
        question[..2].copy_from_slice(&[family as u8, 8 * octets.len() as u8]);
        let request = Request::new(libc::RTM_GETROUTE, 0, &question).with(libc::RTA_DST, &octets);
        let mut opened = lock(&self.0);
        let netlink = match &mut *opened {
            Some(netlink) => netlink,
            none => none.insert(Netlink::open(None)?),
        };
        let mut kind = None;
        match netlink.exchange(&[request], |route| kind = route.get(7).copied()) {
            Ok(()) if kind == Some(libc::RTN_UNICAST) => Ok(Route::Outward),
            Ok(()) => Ok(Route::Local),
            // The last two are what `prohibit` and `blackhole` routes give.
            Err(Errno::NETUNREACH | Errno::HOSTUNREACH | Errno::ACCESS | Errno::INVAL) => {
                Ok(Route::Missing)
            }
            // The kernel has no IPv6.
            Err(Errno::OPNOTSUPP) if address.is_ipv6() => Ok(Route::Missing),
            Err(errno) => Err(errno.into()),
        }
    }
}
