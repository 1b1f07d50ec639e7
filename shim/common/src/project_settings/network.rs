//! The network that a project's settings ask for, and how much of that needs trust.
//!
//! A list of names tightens a network that reaches the internet. It widens any other, since lists add up:
//!
//! | Before the file | `allow-host: [b]`, until it is trusted | Then |
//! |---|---|---|
//! | The internet, or the host's network | b | b |
//! | `net: none` | No network | b |
//! | `allow-host: [a]` | a | a and b |
//!
//! A port or an address can lead to the host, so it widens every network but the host's own.

use orka_config::{Config, Error, Setting};
use orka_policy::Network;
use orka_policy::network::{Allowed, Rule, Rules, parse_port};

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
            "internet" => Ok(Network::Internet(Allowed::default())),
            "host" => Ok(Network::Host),
            "none" => Ok(Network::None),
            _ => Err("write internet, host or none"),
        };
        match setting.key.as_str() {
            "allow-host" => {
                self.allowed.hosts = Rules::flatten(parse_each(config, setting, str::parse)?)
            }
            "allow-port" => self.allowed.host_ports = parse_each(config, setting, parse_port)?,
            "publish" => self.allowed.published = parse_each(config, setting, str::parse)?,
            _ => self.mode = parse_each(config, setting, mode)?.pop(),
        }
        if self.mode == Some(Network::Host) && self.allowed != Allowed::default() {
            let problem = "allow-host, allow-port and publish give the command a private network; remove net: host";
            return Err(config.invalid(&setting.key, setting.line, problem));
        }
        if matches!(self.mode, Some(Network::Internet(_))) && !self.allowed.hosts.is_empty() {
            let problem = "allow-host limits the command to those hosts; remove net: internet";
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
        let before = std::mem::take(network);
        let has_lists = self.allowed != Allowed::default() || given.has_allow_list();
        let mut allowed = before.allowed().cloned().unwrap_or_default();
        let mut reaches_internet = before.reaches_internet() && self.allowed.hosts.is_empty();
        let (mut waiting, mut is_explicit) = (Vec::new(), false);
        match &self.mode {
            // The command line's lists win over a mode that would undo them.
            Some(Network::Host | Network::Internet(_)) if given.has_allow_list() => {}
            Some(Network::Host) if !is_trusted && before != Network::Host => waiting.push("net"),
            Some(Network::Internet(_)) if !is_trusted && !reaches_internet => waiting.push("net"),
            Some(Network::Internet(_)) => {
                allowed.hosts.clear();
                is_explicit = true;
                reaches_internet = true;
            }
            Some(Network::None) if has_lists => reaches_internet = false,
            Some(mode) => {
                *network = mode.clone();
                return waiting;
            }
            None => {}
        }
        waiting.extend(add_allowed(self.allowed, &mut allowed, &before, is_trusted));
        *network = match (reaches_internet, allowed == Allowed::default()) {
            (true, true) if !is_explicit => before,
            (true, _) => Network::Internet(allowed),
            (false, true) => Network::None,
            (false, false) => Network::Allowed(allowed),
        };
        waiting
    }
}

/// Adds what is `wanted` and may be added to the network `before`. Returns the keys that wait.
fn add_allowed(
    wanted: Allowed,
    allowed: &mut Allowed,
    before: &Network,
    is_trusted: bool,
) -> Vec<&'static str> {
    let may_reach_host = is_trusted || *before == Network::Host;
    let may_name =
        |rule: &Rule| may_reach_host || (before.reaches_internet() && !rule.is_for_address());
    let outcomes = [
        (
            "allow-host",
            add_if(may_name, wanted.hosts, &mut allowed.hosts),
        ),
        (
            "allow-port",
            add_if(
                |_| may_reach_host,
                wanted.host_ports,
                &mut allowed.host_ports,
            ),
        ),
        // We listen with the user's rights, which may reach a port that the command's do not.
        (
            "publish",
            add_if(|_| is_trusted, wanted.published, &mut allowed.published),
        ),
    ];
    let waiting = outcomes.into_iter().filter(|(_, has_all)| !has_all);
    waiting.map(|(key, _)| key).collect()
}

/// Returns whether `list` has all that is `wanted` afterwards.
fn add_if<T: PartialEq>(
    may_add: impl Fn(&T) -> bool,
    mut wanted: Vec<T>,
    list: &mut Vec<T>,
) -> bool {
    wanted.retain(|entry| !list.contains(entry));
    list.extend(wanted.extract_if(.., |entry| may_add(entry)));
    wanted.is_empty()
}
