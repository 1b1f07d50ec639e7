//! Hosts and ports, in the one spelling that is checked, resolved and passed on.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use serde::{Deserialize, Serialize};

/// The limits of DNS, from RFC 1035.
const LONGEST_NAME: usize = 253;
const LONGEST_LABEL: usize = 63;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Host {
    /// In lower case, without a final dot, and nothing that a resolver would read as an address.
    Name(String),
    /// Never IPv4-mapped.
    Address(IpAddr),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    pub host: Host,
    pub port: u16,
}

impl Host {
    fn parse(text: &str) -> Result<Self, &'static str> {
        if let Some(bracketed) = text.strip_prefix('[') {
            let address = bracketed.strip_suffix(']').map(str::parse::<Ipv6Addr>);
            return match address {
                Some(Ok(address)) => Ok(Self::Address(address.to_canonical())),
                _ => Err("write an IPv6 address as [2001:db8::1], without a zone"),
            };
        }
        let name = text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase();
        if !name.is_ascii() {
            return Err("write an international name in its xn-- form");
        }
        let is_label = |label: &str| {
            let fits = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
            (1..=LONGEST_LABEL).contains(&label.len()) && label.bytes().all(fits)
        };
        if name.len() > LONGEST_NAME || !name.split('.').all(is_label) {
            return Err("this is not a host name");
        }
        // inet_aton(3) also reads 127.1, 0x7f000001 and 0177.0.0.1, which hide what they mean.
        let last = name.rsplit('.').next().unwrap_or_default();
        let is_number = match last.strip_prefix("0x") {
            Some(digits) => digits.bytes().all(|byte| byte.is_ascii_hexdigit()),
            None => last.bytes().all(|byte| byte.is_ascii_digit()),
        };
        if !is_number {
            return Ok(Self::Name(name));
        }
        name.parse::<Ipv4Addr>()
            .map(|address| Self::Address(address.into()))
            .map_err(|_| "write an IPv4 address as four decimal numbers, without leading zeros")
    }

    /// Whether this is one of the three usual ways for a machine to mean itself.
    pub fn is_localhost(&self) -> bool {
        match self {
            Self::Name(name) => name == "localhost",
            Self::Address(address) => {
                *address == Ipv4Addr::LOCALHOST || *address == Ipv6Addr::LOCALHOST
            }
        }
    }

    /// Whether this is a name below `domain`, at any depth.
    pub fn is_below(&self, domain: &str) -> bool {
        matches!(self, Self::Name(name) if name.strip_suffix(domain).is_some_and(|start| start.ends_with('.')))
    }
}

/// Reads `HOST[:PORT]`, or an IPv6 address without brackets.
pub fn parse_authority(text: &str) -> Result<(Host, Option<u16>), &'static str> {
    if let Ok(address) = text.parse::<Ipv6Addr>() {
        return Ok((Host::Address(address.to_canonical()), None));
    }
    match text.rsplit_once(':').filter(|_| !text.ends_with(']')) {
        Some((host, port)) => Ok((Host::parse(host)?, Some(parse_port(port)?))),
        None => Ok((Host::parse(text)?, None)),
    }
}

pub fn parse_port(text: &str) -> Result<u16, &'static str> {
    let port = text.parse().ok();
    port.filter(|&port| port != 0 && !text.starts_with('+'))
        .ok_or("a port is a number from 1 to 65535")
}

impl From<SocketAddr> for Target {
    fn from(address: SocketAddr) -> Self {
        Self {
            host: Host::Address(address.ip().to_canonical()),
            port: address.port(),
        }
    }
}

impl fmt::Display for Host {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => out.write_str(name),
            Self::Address(IpAddr::V4(address)) => write!(out, "{address}"),
            Self::Address(IpAddr::V6(address)) => write!(out, "[{address}]"),
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}:{}", self.host, self.port)
    }
}
