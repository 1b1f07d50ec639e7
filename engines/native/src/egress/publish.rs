//! Follows the command's servers, so that each port on which it listens shows on the host's loopback.
//!
//! The kernel announces no new listener, so the sandbox's sockets are listed again and again.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::{SocketAddr, TcpListener};
use std::time::{Duration, Instant};

use orka_host::describe;

use super::gateway::Gateway;
use super::listening::Listening;
use super::loopback;
use super::service::{Listener, Service};
use crate::control::Event;

/// The pause between two listings grows with the sandbox's age, since most servers start early.
const SHORTEST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);
const AGE_PER_PAUSE: u32 = 100;

/// Each takes two of the launcher's descriptors.
const MOST_PORTS: usize = 64;

pub(super) struct Publisher {
    listening: Listening,
    started: Instant,
    due: Instant,
    /// The command's ports at the last listing, with the addresses to connect to.
    servers: BTreeMap<u16, Vec<SocketAddr>>,
}

impl Publisher {
    pub(super) fn new(listening: Listening) -> Self {
        let now = Instant::now();
        Self {
            listening,
            started: now,
            due: now + SHORTEST_PAUSE,
            servers: BTreeMap::new(),
        }
    }

    pub(super) fn time_left(&self) -> Duration {
        self.due.saturating_duration_since(Instant::now())
    }

    /// Makes `listeners` match the command's servers.
    pub(super) fn update(
        &mut self,
        gateway: &Gateway,
        listeners: &mut Vec<Listener>,
    ) -> io::Result<()> {
        let pause = (self.started.elapsed() / AGE_PER_PAUSE).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
        self.due = Instant::now() + pause;
        let fixed = listeners.iter().filter(|listener| !listener.is_automatic);
        let fixed: BTreeSet<u16> = fixed.map(|listener| listener.port).collect();
        let mut servers = BTreeMap::<_, Vec<_>>::new();
        for address in self.listening.addresses()? {
            let port = address.port();
            let reached = match address.ip().is_unspecified() {
                true => loopback(port)[usize::from(address.is_ipv6())],
                false => address,
            };
            if !fixed.contains(&port) {
                servers.entry(port).or_default().push(reached);
            }
        }
        let is_unchanged = |port| servers.get(&port) == self.servers.get(&port);
        listeners.retain(|listener| !listener.is_automatic || is_unchanged(listener.port));
        let mut shown: BTreeSet<u16> = listeners.iter().map(|listener| listener.port).collect();
        for (&port, addresses) in &servers {
            if shown.contains(&port) {
                continue;
            }
            gateway.journal.withdraw_refusal_of(port);
            // A port that was taken is tried again each time, and shows once it is free.
            let published = match shown.len() < MOST_PORTS + fixed.len() {
                true => listen_on_host(port, addresses),
                false => Err(io::Error::other(format!("{MOST_PORTS} ports show already"))),
            };
            match published {
                Ok(added) => {
                    listeners.extend(added);
                    shown.insert(port);
                    gateway
                        .journal
                        .log(Event::Listening, format_args!("localhost:{port}"), "");
                }
                Err(error) if !self.servers.contains_key(&port) => report(gateway, port, &error),
                Err(_) => {}
            }
        }
        self.servers = servers;
        Ok(())
    }
}

fn report(gateway: &Gateway, port: u16, error: &io::Error) {
    let why = match error.kind() {
        io::ErrorKind::AddrInUse => "it is taken there".to_owned(),
        _ => describe(error),
    };
    let text =
        format!("the command listens on port {port}, which does not show on the host: {why}");
    gateway
        .journal
        .log(Event::Failed, format_args!("localhost:{port}"), &text);
    gateway.journal.notify(&text);
}

/// `localhost` may mean either address, so both must be free. But the host may have no IPv6.
fn listen_on_host(port: u16, addresses: &[SocketAddr]) -> io::Result<Vec<Listener>> {
    let [v4, v6] = loopback(port).map(TcpListener::bind);
    let v6 = match v6 {
        Err(error) if error.kind() != io::ErrorKind::AddrInUse => None,
        bound => Some(bound?),
    };
    let listener = |socket| {
        let listener = Listener::new(socket, Service::Published(addresses.into()))?;
        Ok(Listener {
            is_automatic: true,
            ..listener
        })
    };
    std::iter::once(v4?).chain(v6).map(listener).collect()
}
