//! The network that a project's settings ask for, and how much of that needs trust.
//!
//! An allow-list tightens the host's whole network. It widens any other, since lists add up:
//!
//! | Before the file | `allow-host: [b]`, until it is trusted | Then |
//! |---|---|---|
//! | The host's network | b | b |
//! | `net: none` | No network | b |
//! | `allow-host: [a]` | a | a and b |

use orka_config::{Config, Error, Setting};
use orka_policy::Network;
use orka_policy::network::{Allowed, Rules, parse_port};

use super::given::GivenOptions;
use super::value::parse_each;

/// The network settings of one file.
#[derive(Default)]
pub(super) struct NetworkSettings {
    /// What `net` says.
    mode: Option<Network>,
    allowed: Allowed,
}

impl NetworkSettings {
    pub(super) fn add(&mut self, config: &Config, setting: &Setting) -> Result<(), Error> {
        let mode = |text: &str| match text {
            "host" => Ok(Network::Host),
            "none" => Ok(Network::None),
            _ => Err("write host or none"),
        };
        match setting.key.as_str() {
            "allow-host" => {
                self.allowed.hosts = Rules::flatten(parse_each(config, setting, str::parse)?)
            }
            "allow-port" => self.allowed.host_ports = parse_each(config, setting, parse_port)?,
            "publish" => self.allowed.published = parse_each(config, setting, parse_port)?,
            _ => self.mode = parse_each(config, setting, mode)?.pop(),
        }
        if self.mode == Some(Network::Host) && self.allowed != Allowed::default() {
            let problem = "allow-host, allow-port and publish give the command a private network; remove net: host";
            return Err(config.invalid(&setting.key, setting.line, problem));
        }
        Ok(())
    }

    /// Changes `network`, and returns the keys that wait.
    pub(super) fn apply(
        self,
        network: &mut Network,
        is_trusted: bool,
        given: &GivenOptions,
    ) -> Vec<&'static str> {
        if given.has("net") {
            return Vec::new();
        }
        if self.allowed != Allowed::default() {
            return add_allowed(self.allowed, network, is_trusted);
        }
        match self.mode.filter(|_| !given.has_allow_list()) {
            Some(Network::Host) if !is_trusted && *network != Network::Host => return vec!["net"],
            Some(mode) => *network = mode,
            None => {}
        }
        Vec::new()
    }
}

fn add_allowed(wanted: Allowed, network: &mut Network, is_trusted: bool) -> Vec<&'static str> {
    let may_reach = is_trusted || *network == Network::Host;
    let mut allowed = match std::mem::take(network) {
        Network::Allowed(allowed) => allowed,
        Network::Host | Network::None => Allowed::default(),
    };
    let outcomes = [
        (
            "allow-host",
            add_if(may_reach, wanted.hosts, &mut allowed.hosts),
        ),
        (
            "allow-port",
            add_if(may_reach, wanted.host_ports, &mut allowed.host_ports),
        ),
        // We listen with the user's rights, which may reach a port that the command's do not.
        (
            "publish",
            add_if(is_trusted, wanted.published, &mut allowed.published),
        ),
    ];
    *network = match allowed == Allowed::default() {
        true => Network::None,
        false => Network::Allowed(allowed),
    };
    let waiting = outcomes.into_iter().filter(|(_, has_all)| !has_all);
    waiting.map(|(key, _)| key).collect()
}

/// Returns whether `list` has all that is `wanted` afterwards.
fn add_if<T: PartialEq>(may_add: bool, mut wanted: Vec<T>, list: &mut Vec<T>) -> bool {
    wanted.retain(|entry| !list.contains(entry));
    if may_add {
        list.append(&mut wanted);
    }
    wanted.is_empty()
}
