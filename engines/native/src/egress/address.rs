//! Which addresses an allowed name may lead to.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use orka_policy::network::Rule;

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

/// Whether a name that is allowed on `port` may lead to `address`, on a machine that has `own`.
pub(super) fn is_acceptable(address: IpAddr, port: u16, rules: &[Rule], own: &[IpAddr]) -> bool {
    let reached = destination(address);
    let vouches = |rule: &Rule| rule.names_address(address.to_canonical(), port);
    (is_public(reached) && !own.contains(&reached)) || rules.iter().any(vouches)
}

/// The addresses of this machine's interfaces. A connection to one passes no outside firewall.
pub(super) fn own() -> io::Result<Vec<IpAddr>> {
    let addresses = nix::ifaddrs::getifaddrs()?.filter_map(|interface| {
        let address = interface.address?;
        let v4 = address.as_sockaddr_in().map(|v4| v4.ip().into());
        v4.or(address.as_sockaddr_in6().map(|v6| v6.ip().into()))
    });
    Ok(addresses.collect())
}
