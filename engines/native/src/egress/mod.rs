//! The ways out of, and into, a sandbox that has a network namespace of its own.
//!
//! The sandbox opens listeners on its loopback and hands them over. Threads of the launcher, which
//! stays in the host's network, accept on them and make the outside connections.
//!
//! - A name is looked up only after a rule has allowed it, and once for a connection.
//! - A direct connection goes to an address from that answer which has been checked.
//! - Nothing outlives the launcher, and only undelivered bytes delay its exit.

mod address;
mod dial;
pub mod http;
mod inside;
mod intercept;
mod link;
mod proxy;
mod serve;
#[cfg(test)]
mod tests;
mod traffic;
mod upstream;

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::os::fd::OwnedFd;
use std::sync::Arc;

use orka_host::describe;
use orka_policy::network::Allowed;
use orka_runtime::sandbox::{Handle, Kinds};

use inside::Inside;
use intercept::Interceptors;
use proxy::HttpProxy;
use serve::Service;

pub use intercept::{Intercepted, Interceptor};
pub use serve::Running;
pub use traffic::Refusal;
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

/// A plan for serving one sandbox.
#[derive(Debug)]
pub struct Egress {
    allowed: Allowed,
    upstream: Upstream,
    interceptors: Interceptors,
    proxy: Option<SocketAddr>,
    /// Where the host's ports appear in the sandbox.
    forwarded: Vec<SocketAddr>,
}

/// An [`Egress`] that holds its ports on the host.
#[derive(Debug)]
pub struct Bound<'a> {
    egress: &'a Egress,
    published: Vec<TcpListener>,
}

impl Egress {
    pub fn new(mut allowed: Allowed, upstream: Upstream) -> Result<Self, Error> {
        for ports in [&mut allowed.host_ports, &mut allowed.published] {
            ports.sort_unstable();
            ports.dedup();
        }
        let (host_ports, published) = (&allowed.host_ports, &allowed.published);
        if let Some(&port) = host_ports.iter().find(|port| published.contains(port)) {
            return Err(Error::BothWays(port));
        }
        let is_free = |port: &u16| !host_ports.contains(port) && !published.contains(port);
        let port = (1..=PROXY_PORT).rev().find(is_free).unwrap_or(PROXY_PORT);
        // `localhost` may mean either address, but a kernel may have no IPv6.
        let has_ipv6 = !host_ports.is_empty() && std::net::UdpSocket::bind(loopback(0)[1]).is_ok();
        let forwarded = host_ports.iter().flat_map(|&port| loopback(port));
        Ok(Self {
            proxy: (!allowed.hosts.is_empty()).then_some(loopback(port)[0]),
            forwarded: forwarded
                .filter(|address| address.is_ipv4() || has_ipv6)
                .collect(),
            allowed,
            upstream,
            interceptors: Interceptors::default(),
        })
    }

    /// Has `interceptor` serve the connections to its targets. Call it before [`Egress::handles`].
    pub fn intercept(&mut self, interceptor: Arc<dyn Interceptor>) {
        self.interceptors.0.push(interceptor);
    }

    /// Where the proxy is in the sandbox, if any host is allowed.
    pub fn proxy(&self) -> Option<SocketAddr> {
        self.proxy
    }

    /// What the sandbox must hand over, for [`Bound::start`].
    pub fn handles(&self) -> Vec<Handle> {
        let listeners = self.proxy.iter().chain(&self.forwarded);
        let mut handles: Vec<_> = listeners.copied().map(Handle::Listener).collect();
        if !self.allowed.published.is_empty() {
            handles.extend([Kinds::CLONE_NEWUSER, Kinds::CLONE_NEWNET].map(Handle::Namespace));
        }
        handles
    }

    /// Call it before the spawn, so that a busy port keeps the command from running.
    pub fn bind(&self) -> Result<Bound<'_>, Error> {
        let bind = |&port| {
            TcpListener::bind(loopback(port)[0]).map_err(|source| Error::Publish { port, source })
        };
        Ok(Bound {
            egress: self,
            published: self
                .allowed
                .published
                .iter()
                .map(bind)
                .collect::<Result<_, _>>()?,
        })
    }
}

impl Bound<'_> {
    /// Takes the descriptors for [`Egress::handles`] from the front of `handles`. Call it while the
    /// [`orka_runtime::Child`] exists, so that the threads inherit its blocked signals.
    pub fn start(
        self,
        handles: &mut impl Iterator<Item = OwnedFd>,
        notify: fn(&str),
    ) -> Result<Running, Error> {
        let Egress {
            allowed,
            upstream,
            interceptors,
            proxy,
            forwarded,
        } = self.egress;
        let mut next = || {
            handles
                .next()
                .ok_or(Error::Start(rustix::io::Errno::BADF.into()))
        };
        let mut listeners = Vec::new();
        if proxy.is_some() {
            let http_proxy = HttpProxy {
                rules: allowed.hosts.clone(),
                upstream: upstream.clone(),
                interceptors: interceptors.clone(),
            };
            listeners.push((next()?.into(), Service::Proxy(http_proxy)));
        }
        for address in forwarded {
            listeners.push((next()?.into(), Service::HostPort(address.port())));
        }
        if !self.published.is_empty() {
            let inside = Arc::new(Inside {
                user: next()?,
                network: next()?,
            });
            let services = allowed
                .published
                .iter()
                .map(|&port| Service::Published(port, inside.clone()));
            listeners.extend(self.published.into_iter().zip(services));
        }
        Running::start(listeners, notify).map_err(Error::Start)
    }
}
