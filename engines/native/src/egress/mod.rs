//! The ways out of, and into, a sandbox that has a network namespace of its own.
//!
//! The namespace has only loopback. The sandbox hands over sockets that [show the launcher what it
//! sends](orka_runtime::capture). Threads of the launcher, which stays in the host's network, make
//! each connection outside, and then stand in for the server inside. Where the kernel cannot do
//! that, variables point programs at an HTTP proxy in the launcher, under the same rules.
//!
//! - Under an allow-list, a name is looked up only after a rule has allowed it.
//! - A direct connection goes to an address that has been checked.
//! - A sandbox that ends at once, and sends nothing, costs no thread and no file.
//! - Nothing outlives the launcher, and only undelivered bytes delay its exit.

mod address;
mod captured;
mod dial;
mod dns;
mod forwarded;
mod gateway;
pub mod http;
mod inside;
mod intercept;
mod journal;
mod link;
mod listening;
mod names;
mod packet;
mod proxy;
mod publish;
mod question;
mod raw;
mod refusal;
mod serve;
mod service;
#[cfg(test)]
mod tests;
mod traffic;
mod upstream;
mod widen;

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, Mutex};

use orka_host::describe;
use orka_policy::network::{Allowed, Host, Target};
use orka_runtime::capture::Capture;
use orka_runtime::sandbox::{Handle, Kinds};

use crate::control::Listing;
use crate::listen_calls::ListenCalls;
use address::Routes;
use gateway::Gateway;
use inside::Inside;
use intercept::Interceptors;
use journal::Journal;
use serve::CaptureSockets;
use service::{Listener, Service};

pub use intercept::{Intercepted, Interceptor};
pub use journal::Summary;
pub use listening::can_find_listeners;
pub use refusal::{Reason, Refusal};
pub use serve::Running;
pub use upstream::Upstream;

/// Above the range that Linux picks ports from, and no well-known server's.
const PROXY_PORT: u16 = 63128;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "cannot publish port {port}: {}; {}",
        describe(source),
        publish_hint(source)
    )]
    Publish { port: u16, source: io::Error },
    #[error("port {0} cannot be forwarded both ways; give it to --allow-port or to --publish")]
    BothWays(u16),
    #[error(
        "cannot use the proxy in {variable}: {cause}; set it to http://[USER:PASSWORD@]HOST:PORT, or unset it"
    )]
    Upstream {
        variable: &'static str,
        cause: &'static str,
    },
    #[error("cannot serve the sandbox's network: {}", describe(.0))]
    Start(io::Error),
}

fn publish_hint(error: &io::Error) -> &'static str {
    match error.kind() {
        io::ErrorKind::AddrInUse => "stop what listens on it, or choose another",
        io::ErrorKind::PermissionDenied => "choose one from 1024 up",
        _ => "check that the host's loopback interface is up",
    }
}

fn loopback(port: u16) -> [SocketAddr; 2] {
    [
        (Ipv4Addr::LOCALHOST, port).into(),
        (Ipv6Addr::LOCALHOST, port).into(),
    ]
}

/// Why `--net internet` with these `--allow-port`s would refuse `target`, if it would. A name is
/// judged by its `addresses`, since nothing is looked up here.
pub fn refusal_by_default(
    target: &Target,
    host_ports: &[u16],
    addresses: &[SocketAddr],
) -> Option<Refusal> {
    let literal = match target.host {
        Host::Address(address) => Some(address),
        Host::Name(_) => None,
    };
    let (routes, is_port_allowed) = (Routes::default(), host_ports.contains(&target.port));
    let mut all = addresses.iter().map(SocketAddr::ip).chain(literal);
    let reason = all.find_map(|address| {
        address::outside_internet(
            address,
            routes.is_own(address).unwrap_or(true) && !is_port_allowed,
        )
    });
    reason.map(|reason| Refusal::of(target, reason))
}

/// A plan for serving one sandbox.
#[derive(Debug)]
pub struct Egress {
    allowed: Allowed,
    reaches_internet: bool,
    upstream: Upstream,
    interceptors: Interceptors,
    captures: bool,
    /// Where the host's servers appear in the sandbox.
    forwarded: Vec<(SocketAddr, Target)>,
}

/// An [`Egress`] that holds its ports on the host.
#[derive(Debug)]
pub struct Bound<'a> {
    egress: &'a Egress,
    published: Vec<TcpListener>,
}

/// An [`Egress`] that has the sandbox's sockets. What arrives on them waits for [`Idle::start`].
#[allow(missing_debug_implementations)]
pub struct Idle<'a> {
    egress: &'a Egress,
    network: OwnedFd,
    capture: Option<CaptureSockets>,
    listeners: Vec<(TcpListener, Service)>,
    listing: Option<Listing>,
}

impl Egress {
    /// If `reaches_internet`, other machines need no entry in `allowed`.
    pub fn new(
        mut allowed: Allowed,
        reaches_internet: bool,
        upstream: Upstream,
    ) -> Result<Self, Error> {
        allowed.published.sort_unstable();
        allowed.published.dedup();
        let forwarded = forwarded::addresses(&allowed, std::iter::empty());
        let mut ports = forwarded.iter().map(|(address, _)| address.port());
        if let Some(port) = ports.find(|&port| allowed.publishes(port)) {
            return Err(Error::BothWays(port));
        }
        Ok(Self {
            allowed,
            reaches_internet,
            upstream,
            interceptors: Interceptors::default(),
            captures: true,
            forwarded,
        })
    }

    /// Has `interceptor` serve the connections to its targets. Call it before [`Egress::handles`].
    pub fn intercept(&mut self, interceptor: Arc<dyn Interceptor>) {
        self.interceptors.0.push(interceptor);
        if self.reaches_internet {
            self.forwarded = forwarded::addresses(&self.allowed, self.intercepted().cloned());
        }
    }

    pub(crate) fn intercepted(&self) -> impl Iterator<Item = &Target> {
        self.interceptors.targets()
    }

    /// Has programs use the HTTP proxy, for a kernel on which their connections cannot be captured.
    pub fn fall_back_to_proxy(&mut self) {
        self.captures = false;
    }

    /// Whether programs reach other machines with no setting.
    pub fn captures(&self) -> bool {
        self.captures
    }

    /// Where the HTTP proxy is in the sandbox, if there is one. A user who has a proxy gets it, so
    /// that programs send to it just what they would send to the user's.
    pub fn proxy(&self) -> Option<SocketAddr> {
        let is_free = |port: &u16| {
            !self.allowed.publishes(*port)
                && self
                    .forwarded
                    .iter()
                    .all(|(address, _)| address.port() != *port)
        };
        let port = (1..=PROXY_PORT).rev().find(is_free)?;
        (!self.captures || self.upstream.is_set()).then_some(loopback(port)[0])
    }

    /// What the sandbox must hand over, for [`Bound::receive`].
    pub fn handles(&self) -> Vec<Handle> {
        let captures = [Capture::TcpV4, Capture::TcpV6, Capture::Dns].map(Handle::Capture);
        let forwarded = self.forwarded.iter().map(|(address, _)| *address);
        std::iter::once(Handle::Namespace(Kinds::CLONE_NEWNET))
            .chain(captures.into_iter().filter(|_| self.captures))
            .chain(
                self.proxy()
                    .into_iter()
                    .chain(forwarded)
                    .map(Handle::Listener),
            )
            .collect()
    }

    /// Call it before the spawn, so that a busy port keeps the command from running.
    pub fn bind(&self) -> Result<Bound<'_>, Error> {
        let bind = |port| {
            TcpListener::bind(loopback(port)[0]).map_err(|source| Error::Publish { port, source })
        };
        let published = self
            .allowed
            .published
            .iter()
            .map(|port| port.host)
            .map(bind);
        Ok(Bound {
            egress: self,
            published: published.collect::<Result<_, _>>()?,
        })
    }
}

impl<'a> Bound<'a> {
    /// Takes the descriptors for [`Egress::handles`] from the front of `handles`.
    pub fn receive(self, handles: &mut impl Iterator<Item = OwnedFd>) -> Result<Idle<'a>, Error> {
        let egress = self.egress;
        let mut next = || {
            handles
                .next()
                .ok_or(Error::Start(rustix::io::Errno::BADF.into()))
        };
        let network = next()?;
        let mut capture = None;
        if egress.captures {
            let (tcp, dns) = ([next()?, next()?], next()?);
            capture = Some(CaptureSockets { tcp, dns });
        }
        let mut listeners = Vec::new();
        if egress.proxy().is_some() {
            listeners.push((next()?.into(), Service::Proxy));
        }
        for (_, target) in &egress.forwarded {
            listeners.push((next()?.into(), Service::Forwarded(target.clone())));
        }
        let ports = egress.allowed.published.iter();
        let services = ports.map(|port| Service::Published(loopback(port.inside).into()));
        listeners.extend(self.published.into_iter().zip(services));
        Ok(Idle {
            egress,
            network,
            capture,
            listeners,
            listing: None,
        })
    }
}

impl Idle<'_> {
    /// The sockets whose input calls for [`Idle::start`].
    pub fn sockets(&self) -> Vec<BorrowedFd<'_>> {
        let captures = self
            .capture
            .iter()
            .flat_map(|all| all.tcp.iter().chain([&all.dns]));
        let listeners = self.listeners.iter().map(|(socket, _)| socket.as_fd());
        captures.map(AsFd::as_fd).chain(listeners).collect()
    }

    /// Has the thread that serves the network also list the sandbox, and take its requests.
    pub(crate) fn listed_as(self, listing: Listing) -> Self {
        let listing = Some(listing);
        Self { listing, ..self }
    }

    /// Call it while the [`orka_runtime::Child`] exists, so that the threads inherit its blocked signals.
    pub fn start(self, notify: fn(&str), listen_calls: Arc<ListenCalls>) -> Result<Running, Error> {
        let egress = self.egress;
        let gateway = Gateway {
            allowed: Mutex::new(egress.allowed.clone()),
            reaches_internet: egress.reaches_internet,
            upstream: egress.upstream.clone(),
            interceptors: egress.interceptors.clone(),
            inside: Inside::new(self.network),
            journal: Journal::new(notify),
            listen_calls,
            names: Default::default(),
            routes: Default::default(),
        };
        let listeners = self.listeners.into_iter();
        listeners
            .map(|(socket, service)| Listener::new(socket, service))
            .collect::<io::Result<_>>()
            .and_then(|listeners| Running::start(gateway, listeners, self.capture, self.listing))
            .map_err(Error::Start)
    }
}
