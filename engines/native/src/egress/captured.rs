//! What each packet that the sandbox sends calls for: a connection, a refusal, or nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use orka_host::sync::lock;
use orka_policy::network::{Host, Target};
use orka_runtime::capture::{OWN_V4, OWN_V6};

use super::gateway::Gateway;
use super::listening::Listening;
use super::packet::{ACK, Packet, RST, Rejection, SYN, TCP, UDP};
use super::refusal::{Reason, Refusal};
use super::{dns, raw};

/// A client that waits for a server tries its port again and again. It is examined this seldom.
const EXAMINE_EVERY: Duration = Duration::from_secs(1);

/// Browsers try QUIC on this port, and use TCP when it fails.
const QUIC_PORT: u16 = 443;

#[derive(Default)]
pub(super) struct Captured {
    /// The SYNs that have a thread. A client repeats its SYN while the real server is slow.
    served: Arc<Mutex<BTreeSet<Packet>>>,
    examined: BTreeMap<u16, Instant>,
}

/// A SYN that needs a thread. Until this is dropped, the same one is ignored.
pub(super) struct Attempt {
    pub(super) syn: Packet,
    served: Arc<Mutex<BTreeSet<Packet>>>,
}

impl Drop for Attempt {
    fn drop(&mut self) {
        lock(&self.served).remove(&self.syn);
    }
}

impl Captured {
    /// Deals with `packet`, unless it asks for a connection.
    pub(super) fn sort(&mut self, gateway: &Gateway, packet: Packet) -> Option<Attempt> {
        let leaves = !is_sandbox(packet.to.ip()) && !packet.to.ip().is_multicast();
        match (packet.protocol, packet.flags) {
            (TCP, SYN) if leaves && lock(&self.served).insert(packet) => {
                let (syn, served) = (packet, self.served.clone());
                return Some(Attempt { syn, served });
            }
            (TCP, flags)
                if flags == RST | ACK && packet.sequence == 0 && packet.from.ip().is_loopback() =>
            {
                self.examine_closed_port(gateway, packet.from);
            }
            (UDP, _) if leaves && !(packet.to.is_ipv4() && packet.to.port() == dns::PORT) => {
                if packet.to.port() != QUIC_PORT {
                    (gateway.journal).refused(Refusal::of(&packet.to.into(), Reason::Udp));
                }
                raw::reject(&gateway.inside, &packet, Rejection::ConnectionRefused);
            }
            _ => {}
        }
        None
    }

    /// The kernel has refused a connection to the sandbox's loopback. If the host has a server at
    /// that address, the command would have reached it outside, so the user is told.
    fn examine_closed_port(&mut self, gateway: &Gateway, address: SocketAddr) {
        let port = address.port();
        if self
            .examined
            .get(&port)
            .is_some_and(|last| last.elapsed() < EXAMINE_EVERY)
        {
            return;
        }
        self.examined.insert(port, Instant::now());
        let servers = |listening: std::io::Result<Listening>| {
            let all = listening.and_then(|mut listening| listening.addresses());
            all.into_iter()
                .flatten()
                .filter(move |one| one.port() == port)
        };
        let mut target = Target::from(address);
        let is_localhost = target.host.is_localhost();
        let would_answer = |server: SocketAddr| {
            let is_alike = is_localhost && Target::from(server).host.is_localhost();
            server.ip().is_unspecified() || server.ip() == address.ip() || is_alike
        };
        // A client of the command's own server may try the other address family first.
        if servers(Listening::on_host()).any(would_answer)
            && servers(Listening::in_sandbox(&gateway.inside))
                .next()
                .is_none()
        {
            if is_localhost {
                target.host = Host::Name("localhost".into());
            }
            gateway
                .journal
                .refused(Refusal::of(&target, Reason::HostItself));
        }
    }
}

fn is_sandbox(address: IpAddr) -> bool {
    address.is_loopback() || address == OWN_V4 || address == OWN_V6
}
