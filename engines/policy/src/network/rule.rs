//! One entry of the allow-list.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::PublishedPort;
use super::target::{Host, Target, parse_authority};

/// What may cross the edge of the sandbox's network.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Allowed {
    /// The names and addresses that can be reached.
    pub hosts: Vec<Rule>,
    /// Ports of the host's loopback that appear on the sandbox's.
    pub host_ports: Vec<u16>,
    /// Ports of the sandbox's loopback that appear on the host's.
    pub published: Vec<PublishedPort>,
}

impl Allowed {
    /// Whether this port of the sandbox appears on the host.
    pub fn publishes(&self, inside: u16) -> bool {
        self.published.iter().any(|port| port.inside == inside)
    }
}

/// What a rule without a port allows.
pub const WEB_PORTS: [u16; 2] = [80, 443];

/// `NAME[:PORT]`, `*.NAME[:PORT]` or `ADDRESS[:PORT]`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rule {
    host: Host,
    /// It means the names below `host`, and not `host` itself.
    wildcard: bool,
    port: Option<u16>,
}

impl Rule {
    pub fn allows(&self, target: &Target) -> bool {
        self.covers(&target.host) && self.ports().contains(&target.port)
    }

    /// Whether it allows `host` on any port.
    pub fn covers(&self, host: &Host) -> bool {
        match &self.host {
            Host::Name(domain) if self.wildcard => host.is_below(domain),
            own => own == host,
        }
    }

    /// Whether it is for an address, and so can lead to the host or into a private network.
    pub fn is_for_address(&self) -> bool {
        matches!(self.host, Host::Address(_))
    }

    fn ports(&self) -> &[u16] {
        self.port.as_ref().map_or(&WEB_PORTS, std::slice::from_ref)
    }

    /// All that it allows. A wildcard, which has no such list, gives nothing.
    pub fn targets(&self) -> impl Iterator<Item = Target> {
        let ports = self.ports().iter().filter(|_| !self.wildcard);
        ports.map(|&port| Target {
            host: self.host.clone(),
            port,
        })
    }

    /// Whether it lets a name that is allowed on `port` lead to `address`.
    pub fn names_address(&self, address: IpAddr, port: u16) -> bool {
        self.host == Host::Address(address) && self.port.is_none_or(|own| own == port)
    }

    /// Whether it is for exactly this name or address, on whichever port.
    pub fn names(&self, host: &str) -> bool {
        !self.wildcard && parse_authority(host).is_ok_and(|(host, _)| host == self.host)
    }
}

impl FromStr for Rule {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let below = text.strip_prefix("*.");
        let authority = below.unwrap_or(text);
        if authority.contains('/') {
            return Err(
                "give one host, such as example.com, without a scheme, path or prefix length",
            );
        }
        if authority.contains('*') || authority.starts_with('.') {
            return Err("write a wildcard as *.example.com");
        }
        if authority.contains([',', ' ']) {
            return Err("give one host, and repeat the option for more");
        }
        match parse_authority(authority)? {
            (Host::Address(_), _) if below.is_some() => Err("an address takes no wildcard"),
            (Host::Address(address), _) if address.is_unspecified() || address.is_multicast() => {
                Err("this is not the address of one host")
            }
            (host, port) => Ok(Self {
                host,
                wildcard: below.is_some(),
                port,
            }),
        }
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let wildcard = if self.wildcard { "*." } else { "" };
        write!(out, "{wildcard}{}", self.host)?;
        self.port.map_or(Ok(()), |port| write!(out, ":{port}"))
    }
}
