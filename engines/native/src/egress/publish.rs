//! Follows the command's servers, so that each port on which it listens shows on the host's loopback.
//!
//! The kernel announces no new listener, so the sandbox's sockets are listed again and again: often just
//! after a [call of `listen`](crate::listen_calls), and then more and more seldom.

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

const SHORTEST_PAUSE: Duration = Duration::from_millis(1);
/// The longest pause if a server could start unannounced, or is waiting for its port on the host.
const WHILE_IN_DOUBT: Duration = Duration::from_millis(100);
/// The longest pause while there are servers, whose end is not announced.
const WHILE_SERVING: Duration = Duration::from_millis(250);
/// The longest pause otherwise. A call through another ABI than the native one is not announced.
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

/// Each takes two of the launcher's descriptors.
const MOST_PORTS: usize = 64;

pub(super) struct Publisher {
    listening: Listening,
    last_call: Instant,
    due: Instant,
    /// The command's ports at the last listing, with the addresses to connect to.
    servers: BTreeMap<u16, Vec<SocketAddr>>,
}

impl Publisher {
    pub(super) fn new(listening: Listening) -> Self {
        let now = Instant::now();
        Self {
            listening,
            last_call: now,
            due: now + 10 * SHORTEST_PAUSE,
            servers: BTreeMap::new(),
        }
    }

    /// The command is about to listen.
    pub(super) fn expect_server(&mut self) {
        self.last_call = Instant::now();
        self.due = self.due.min(self.last_call + SHORTEST_PAUSE);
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
        self.due = Instant::now() + WHILE_IN_DOUBT;
        let fixed = listeners.iter().filter(|listener| !listener.is_automatic);
        let fixed: BTreeSet<u16> = fixed.map(Listener::port_inside).collect();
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
        let longest = match servers.keys().all(|port| shown.contains(port))
            && gateway.listen_calls.are_heard()
        {
            false => WHILE_IN_DOUBT,
            true if servers.is_empty() => LONGEST_PAUSE,
            true => WHILE_SERVING,
        };
        self.due = Instant::now() + self.last_call.elapsed().clamp(SHORTEST_PAUSE, longest);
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
