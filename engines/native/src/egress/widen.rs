//! Adds to what a running sandbox may reach.

use orka_host::describe;
use orka_host::sync::lock;
use orka_policy::network::{Allowed, Rule};

use super::forwarded;
use super::gateway::Gateway;
use super::service::{Listener, Service};
use crate::control::{Destinations, Event};

/// The error is for the user who has asked.
pub(super) fn carry_out(
    Destinations { hosts, ports }: Destinations,
    gateway: &Gateway,
    listeners: &mut Vec<Listener>,
) -> Result<(), String> {
    let hosts: Result<Vec<Rule>, &str> = hosts.iter().map(|rule| rule.parse()).collect();
    let mut wanted = Allowed {
        hosts: hosts?,
        host_ports: ports,
        published: Vec::new(),
    };
    let mut allowed = lock(&gateway.allowed);
    wanted.hosts.retain(|rule| !allowed.hosts.contains(rule));
    wanted
        .host_ports
        .retain(|port| !allowed.host_ports.contains(port));

    let mut added = Vec::new();
    for (address, target) in forwarded::addresses(&wanted, std::iter::empty()) {
        let is_there =
            |listener: &Listener| listener.socket.local_addr().is_ok_and(|own| own == address);
        let listener = match listeners
            .iter()
            .find(|one| is_there(one))
            .map(|one| &*one.service)
        {
            Some(Service::Forwarded(_)) => continue,
            Some(_) => Err("the sandbox uses that port itself".to_owned()),
            None => (gateway.inside.listen(address))
                .and_then(|socket| Listener::new(socket, Service::Forwarded(target)))
                .map_err(|error| describe(&error)),
        };
        added.push(listener.map_err(|why| format!("cannot forward {address}: {why}"))?);
    }
    listeners.append(&mut added);
    for rule in wanted.hosts {
        gateway.journal.log(Event::Allowed, &rule, "");
        allowed.hosts.push(rule);
    }
    for port in wanted.host_ports {
        gateway
            .journal
            .log(Event::Allowed, format_args!("localhost:{port}"), "");
        allowed.host_ports.push(port);
    }
    Ok(())
}
