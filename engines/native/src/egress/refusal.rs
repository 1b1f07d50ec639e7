//! What the sandbox was not allowed to reach, and why.

use std::fmt;
use std::net::SocketAddr;

use orka_policy::network::{Host, Target};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    pub host: Host,
    /// `None` if it was the lookup of the name that was refused.
    pub port: Option<u16>,
    pub reason: Reason,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    /// No rule of the allow-list covers it.
    NotListed,
    /// A rule allows the name, but none the address that it leads to.
    PrivateAddress(SocketAddr),
    HostItself,
    Metadata,
    Udp,
}

impl Refusal {
    pub(super) fn of(target: &Target, reason: Reason) -> Self {
        Self {
            host: target.host.clone(),
            port: Some(target.port),
            reason,
        }
    }

    /// The host, with its port if that is known.
    pub fn destination(&self) -> String {
        match self.port {
            Some(port) => format!("{}:{port}", self.host),
            None => self.host.to_string(),
        }
    }

    /// The reason, and what changes it.
    pub fn explanation(&self) -> String {
        match self.reason {
            Reason::NotListed => "no --allow-host covers it".into(),
            Reason::PrivateAddress(address) => format!(
                "it resolves to a local or private address; if that is meant, add --allow-host {address}"
            ),
            Reason::HostItself => format!(
                "it is on the host itself; to reach it, add --allow-port {}, or use --net host",
                self.port.unwrap_or_default()
            ),
            Reason::Metadata => {
                "it is a link-local or metadata address; to reach it, use --net host".into()
            }
            Reason::Udp => "UDP does not leave the sandbox; to send it, use --net host".into(),
        }
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            out,
            "refused {}: {}",
            self.destination(),
            self.explanation()
        )
    }
}
