//! The built-in lists of hosts, such as `@npm`, which are kept in `lists.txt`.

use std::str::FromStr;

use super::Rule;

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

/// Each line's name and hosts.
fn lines() -> impl Iterator<Item = (&'static str, &'static str)> {
    let lines = include_str!("lists.txt").lines();
    lines.filter_map(|line| line.split_once(' ').filter(|_| line.starts_with('@')))
}

fn names() -> Vec<&'static str> {
    let mut names = Vec::from_iter(lines().map(|(name, _)| name));
    names.dedup();
    names
}

impl FromStr for Rules {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if !text.starts_with('@') {
            return Ok(Self(vec![text.parse()?]));
        }
        let own = lines().filter(|(name, _)| name.eq_ignore_ascii_case(text));
        let hosts = own.flat_map(|(_, hosts)| hosts.split_ascii_whitespace());
        let rules: Vec<Rule> = hosts.map(str::parse).collect::<Result<_, _>>()?;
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
