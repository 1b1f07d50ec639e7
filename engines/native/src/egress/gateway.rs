//! Decides where the sandbox may connect, and makes those connections from the host.
//!
//! Every way out passes through here: captured connections, forwarded ports and the HTTP proxy.

use std::net::{IpAddr, SocketAddr, TcpStream};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{fmt, io};

use orka_host::describe;
use orka_host::sync::lock;
use orka_policy::network::{Allowed, Host, Target, WEB_PORTS};
use orka_runtime::capture::OWN_V4;
use rustix::net::sockopt;

use super::address::{self, Routes};
use super::inside::Inside;
use super::intercept::{Intercepted, Interceptor, Interceptors};
use super::journal::Journal;
use super::names::{self, Names};
use super::refusal::{Reason, Refusal};
use super::upstream::{Proxy, Upstream};
use super::{dial, link, loopback};
use crate::control::Event;
use crate::listen_calls::ListenCalls;

/// A proxy could resolve these where the host cannot.
const METADATA_NAMES: [&str; 3] = ["metadata", "metadata.google.internal", "metadata.goog"];

const PROBE_AFTER: Duration = Duration::from_secs(60);

pub(super) struct Gateway {
    /// `orka allow` adds to it.
    pub(super) allowed: Mutex<Allowed>,
    /// Whether other machines need no rule.
    pub(super) reaches_internet: bool,
    pub(super) upstream: Upstream,
    pub(super) interceptors: Interceptors,
    pub(super) inside: Inside,
    pub(super) journal: Journal,
    pub(super) listen_calls: Arc<ListenCalls>,
    pub(super) names: Names,
    pub(super) routes: Routes,
}

/// Why there is no connection.
pub(super) enum Denial {
    Refused(Refusal),
    Unreachable(Target, io::Error),
}

impl Denial {
    pub(super) fn failed_through(proxy: &Proxy, target: &Target, error: &io::Error) -> Self {
        let why = format!("your proxy {}: {}", proxy.target, describe(error));
        Self::Unreachable(target.clone(), io::Error::other(why))
    }
}

impl fmt::Display for Denial {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Refused(refusal) => refusal.fmt(out),
            Self::Unreachable(target, error) => {
                write!(out, "cannot reach {target}: {}", describe(error))
            }
        }
    }
}

impl Gateway {
    /// Comes before any lookup, since a name can itself carry a secret out.
    pub(super) fn admit(&self, target: &Target) -> Result<(), Denial> {
        let allowed = lock(&self.allowed);
        if allowed.hosts.iter().any(|rule| rule.allows(target)) || is_forwarded(&allowed, target) {
            return Ok(());
        }
        let reason = match &target.host {
            _ if !self.reaches_internet => Reason::NotListed,
            Host::Name(name) if METADATA_NAMES.contains(&name.as_str()) => Reason::Metadata,
            _ => return Ok(()),
        };
        Err(Denial::Refused(Refusal::of(target, reason)))
    }

    /// The user's proxy for a program that has not asked for one. Outside, such a program would
    /// connect directly, so without an allow-list it does here too, where that can work.
    pub(super) fn proxy_for_stream(&self, target: &Target) -> Option<&Proxy> {
        self.upstream.proxy_for(target, true).filter(|_| {
            !self.reaches_internet
                || WEB_PORTS.contains(&target.port)
                || self.resolve(target).is_err()
        })
    }

    /// A stream to an admitted target, by a tunnel through `proxy` if there is one.
    pub(super) fn dial(&self, target: &Target, proxy: Option<&Proxy>) -> Result<TcpStream, Denial> {
        let (server, proxy) = self.connect(target, proxy)?;
        if let Some(proxy) = proxy {
            (proxy.open_tunnel(&server, target))
                .map_err(|error| Denial::failed_through(proxy, target, &error))?;
        }
        Ok(server)
    }

    /// Connects to an admitted target, or to `proxy` for it. Returns the proxy if it was used.
    pub(super) fn connect<'a>(
        &self,
        target: &Target,
        proxy: Option<&'a Proxy>,
    ) -> Result<(TcpStream, Option<&'a Proxy>), Denial> {
        let failed = |error| Denial::Unreachable(target.clone(), error);
        let addresses = match self.resolve(target) {
            Ok(found) => self.acceptable_addresses(target, found)?,
            // Behind a proxy, outside names often resolve only there.
            Err(_) if proxy.is_some() && !target.host.is_below("localhost") => Vec::new(),
            Err(error) => return Err(failed(error)),
        };
        // Another machine's loopback is not the one that was allowed.
        let is_loopback = |address: &SocketAddr| address.ip().to_canonical().is_loopback();
        let proxy = proxy.filter(|_| !addresses.iter().any(is_loopback));
        let server = match proxy {
            Some(proxy) => (self.resolve(&proxy.target))
                .and_then(|addresses| dial::connect(&addresses))
                .map_err(|error| Denial::failed_through(proxy, target, &error)),
            None => dial::connect(&addresses).map_err(failed),
        }?;
        // Whatever could be gathered into larger segments has been, by the sender.
        let _ = server.set_nodelay(true);
        // The command's own probes end at the launcher, and a router forgets a silent connection.
        let _ = sockopt::set_socket_keepalive(&server, true)
            .and_then(|()| sockopt::set_tcp_keepidle(&server, PROBE_AFTER));
        Ok((server, proxy))
    }

    fn resolve(&self, target: &Target) -> io::Result<Vec<SocketAddr>> {
        let addresses = match &target.host {
            Host::Name(name) if name == "localhost" => return Ok(loopback(target.port).into()),
            Host::Name(name) => self.names.look_up(name)?,
            Host::Address(address) => vec![*address],
        };
        let with_port = |address| SocketAddr::new(address, target.port);
        Ok(addresses.into_iter().map(with_port).collect())
    }

    /// Those of the addresses found that the target may lead to; at least one.
    fn acceptable_addresses(
        &self,
        target: &Target,
        found: Vec<SocketAddr>,
    ) -> Result<Vec<SocketAddr>, Denial> {
        let (mut acceptable, mut first_reason) = (Vec::new(), None);
        for address in found {
            let reason = self.reason_against(target, address).map_err(|error| {
                let why = format!("cannot read this machine's routes: {}", describe(&error));
                Denial::Unreachable(target.clone(), io::Error::other(why))
            })?;
            acceptable.extend(reason.is_none().then_some(address));
            first_reason = first_reason.or(reason);
        }
        match first_reason.filter(|_| acceptable.is_empty()) {
            Some(reason) => Err(Denial::Refused(Refusal::of(target, reason))),
            None => Ok(acceptable),
        }
    }

    fn reason_against(&self, target: &Target, address: SocketAddr) -> io::Result<Option<Reason>> {
        let (ip, port) = (address.ip(), address.port());
        let is_own = self.routes.is_own(ip)?;
        let allowed = lock(&self.allowed);
        if is_forwarded(&allowed, target) || address::is_vouched_for(ip, port, &allowed.hosts) {
            return Ok(None);
        }
        Ok(if !self.reaches_internet {
            let is_fine =
                address::is_acceptable(ip, port, &[], is_own) || self.is_outer_stand_in(ip)?;
            (!is_fine).then_some(Reason::PrivateAddress(address))
        } else {
            // An interceptor's target is one that the user has named, such as a local gateway.
            let is_named =
                allowed.host_ports.contains(&port) || self.interceptors.find(target).is_some();
            address::outside_internet(ip, is_own && !is_named)
        })
    }

    /// Whether the launcher is itself in a sandbox, whose rules then judge where `address` leads.
    fn is_outer_stand_in(&self, address: IpAddr) -> io::Result<bool> {
        Ok(names::stand_in_index(address).is_some() && self.routes.is_own(OWN_V4.into())?)
    }

    /// Has `interceptor` serve `client`, which has asked for its `target`.
    pub(super) fn intercept(
        &self,
        (interceptor, target): (&dyn Interceptor, &Target),
        client: &TcpStream,
    ) -> io::Result<()> {
        self.journal
            .log(Event::Connected, target, "through the broker");
        let dial = || {
            let dialled = self.dial(target, self.upstream.proxy_for(target, true));
            dialled.map_err(|denial| io::Error::other(self.report(denial, true)))
        };
        let served = interceptor.serve(&Intercepted {
            inside: client,
            target,
            dial: &dial,
            notify: &|text| self.journal.notify(text),
        });
        served.inspect_err(|_| link::reset(client))
    }

    pub(super) fn report_connection(&self, target: &Target, server: &TcpStream) {
        if let Ok(peer) = server.peer_addr() {
            let is_news = Target::from(peer) != *target;
            let detail = if is_news {
                format!("at {peer}")
            } else {
                String::new()
            };
            self.journal.log(Event::Connected, target, detail);
        }
    }

    /// Records `denial`, and returns it in words. The user is told of a failure only if
    /// `is_obscured`: the command does not get the error that it would get outside.
    pub(super) fn report(&self, denial: Denial, is_obscured: bool) -> String {
        let text = denial.to_string();
        match denial {
            Denial::Refused(refusal) => self.journal.refused(refusal),
            Denial::Unreachable(target, error) => {
                self.journal.log(Event::Failed, &target, describe(&error));
                if is_obscured {
                    self.journal.notify_at_end(&target.to_string(), &text);
                }
            }
        }
        text
    }
}

fn is_forwarded(allowed: &Allowed, target: &Target) -> bool {
    target.host.is_localhost() && allowed.host_ports.contains(&target.port)
}
