//! Which addresses of the sandbox's loopback lead to the host's.

use std::cell::LazyCell;
use std::net::{SocketAddr, UdpSocket};

use orka_policy::network::{Allowed, Host, Rule, Target};

use super::loopback;

/// Each address that needs a listener in the sandbox, with its target on the host. They come from
/// the allowed ports, and from those rules and `others` that are for loopback.
pub(super) fn addresses(
    allowed: &Allowed,
    others: impl Iterator<Item = Target>,
) -> Vec<(SocketAddr, Target)> {
    let ports = allowed.host_ports.iter().map(|&port| Target {
        host: Host::Name("localhost".into()),
        port,
    });
    // `localhost` may mean either address, but a kernel may have no IPv6.
    let has_ipv6 = LazyCell::new(|| UdpSocket::bind(loopback(0)[1]).is_ok());
    let mut found: Vec<(SocketAddr, Target)> = Vec::new();
    for target in ports
        .chain(allowed.hosts.iter().flat_map(Rule::targets))
        .chain(others)
    {
        let addresses = match &target.host {
            Host::Address(address) if address.is_loopback() => vec![(*address, target.port).into()],
            host if host.is_localhost() => loopback(target.port).into(),
            _ => continue,
        };
        for address in addresses {
            if (address.is_ipv4() || *has_ipv6) && found.iter().all(|(other, _)| *other != address)
            {
                found.push((address, target.clone()));
            }
        }
    }
    found
}
