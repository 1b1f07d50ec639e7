//! The options that choose a job's network.

use clap::{Args, ValueEnum};
use orka_policy::Network;
use orka_policy::network::{Allowed, PublishedPort, Rules, parse_port};

#[derive(Debug, Default, Args)]
pub struct NetworkOptions {
    /// Which network the command has [default: internet]
    #[arg(long, value_name = "MODE")]
    net: Option<Mode>,
    /// Reach only these hosts; *.NAME and lists such as @npm work; the ports default to 80 and 443
    #[arg(long, value_name = "NAME[:PORT]")]
    allow_host: Vec<Rules>,
    /// Reach this port of the host's loopback too; with --net none, nothing else
    #[arg(long, value_name = "PORT", value_parser = parse_port)]
    allow_port: Vec<u16>,
    /// Show this port on the host's loopback from the start, and with --allow-host or --net none
    #[arg(long, value_name = "[HOST_PORT:]PORT")]
    publish: Vec<PublishedPort>,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Mode {
    /// Any machine but the host itself and the metadata services
    Internet,
    /// The host's own network, with its loopback
    Host,
    /// Only the sandbox's own loopback
    None,
}

impl NetworkOptions {
    pub fn into_network(self) -> Result<Network, &'static str> {
        let allowed = Allowed {
            hosts: Rules::flatten(self.allow_host),
            host_ports: self.allow_port,
            published: self.publish,
        };
        match (self.net, allowed == Allowed::default()) {
            (None, true) => Ok(Network::Usual),
            (Some(Mode::Host), true) => Ok(Network::Host),
            (Some(Mode::None), true) => Ok(Network::None),
            (Some(Mode::Host), false) => Err(
                "--allow-host, --allow-port and --publish give the command a private network; leave out --net host",
            ),
            (None | Some(Mode::Internet), _) if allowed.hosts.is_empty() => {
                Ok(Network::Internet(allowed))
            }
            (Some(Mode::Internet), _) => {
                Err("--allow-host limits the command to those hosts; leave out --net internet")
            }
            (None | Some(Mode::None), false) => Ok(Network::Allowed(allowed)),
        }
    }
}
