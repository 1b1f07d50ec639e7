//! The built-in lists of hosts, such as `@npm`, which are kept in `lists.txt` and in the agents'
//! definitions.

use std::str::FromStr;
use std::sync::OnceLock;

use super::Rule;
use crate::home::built_in::{DEFINITIONS, list};

/// What one value of `--allow-host` stands for: a rule, or the rules of the list `@NAME`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rules(Vec<Rule>);

impl Rules {
    /// The rules of all the `values`, each once.
    pub fn flatten(values: impl IntoIterator<Item = Self>) -> Vec<Rule> {
        let mut all = Vec::new();
        for rule in values.into_iter().flat_map(|rules| rules.0) {
            if !all.contains(&rule) {
                all.push(rule);
            }
        }
        all
    }
}

/// Gives the hosts of an agent that the user has defined.
pub type UsersAgents = fn(&str) -> Option<Vec<String>>;

static USERS_AGENTS: OnceLock<UsersAgents> = OnceLock::new();

/// Each host of each built-in list, after the list's name.
fn built_in() -> impl Iterator<Item = (&'static str, &'static str)> {
    let lines = include_str!("lists.txt").lines();
    let lists = lines.filter_map(|line| line.strip_prefix('@')?.split_once(' '));
    let of_tools = lists
        .flat_map(|(name, hosts)| hosts.split_ascii_whitespace().map(move |host| (name, host)));
    let of_agents = DEFINITIONS
        .into_iter()
        .flat_map(|(name, text)| list(text, "hosts").map(move |host| (name, host)));
    of_tools.chain(of_agents)
}

fn names() -> Vec<String> {
    let mut names = Vec::from_iter(built_in().map(|(name, _)| format!("@{name}")));
    names.dedup();
    names
}

impl Rules {
    /// From now on, `@NAME` also stands for the hosts that `lookup` gives.
    pub fn know_agents(lookup: UsersAgents) {
        USERS_AGENTS.get_or_init(|| lookup);
    }
}

impl FromStr for Rules {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let Some(wanted) = text.strip_prefix('@') else {
            return Ok(Self(vec![text.parse()?]));
        };
        let hosts = USERS_AGENTS
            .get()
            .and_then(|lookup| lookup(wanted))
            .unwrap_or_else(|| {
                let own = built_in().filter(|(name, _)| name.eq_ignore_ascii_case(wanted));
                own.map(|(_, host)| host.to_owned()).collect()
            });
        let rules: Vec<Rule> = hosts
            .iter()
            .map(|host| host.parse())
            .collect::<Result<_, _>>()?;
        if rules.is_empty() {
            let names = names().join(", ");
            return Err(format!("there is no such list; give one of {names}"));
        }
        Ok(Self(rules))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_list_parses() {
        for name in names() {
            assert!(name.parse::<Rules>().is_ok(), "{name}");
        }
    }
}
