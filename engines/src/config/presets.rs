//! `environments.yaml`: named sets of volumes and variables.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use orka_host::Printable;
use orka_policy::{Caller, Share, Variable};
use serde::Deserialize;
use serde_saphyr::Spanned;

use super::settings::Entries;
use super::{Config, yaml};
use crate::Error;

/// Volumes and variables; later ones win.
#[derive(Debug, Default)]
pub struct Access {
    pub shares: Vec<Share>,
    pub variables: Vec<Variable>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Document {
    environments: Option<Entries<Option<Preset>>>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Preset {
    volumes: Option<Vec<Spanned<String>>>,
    env: Option<Vec<Spanned<String>>>,
}

#[derive(Debug, Default)]
pub struct Presets {
    file: PathBuf,
    presets: Vec<(String, Preset)>,
}

impl Presets {
    pub fn load(caller: &Caller) -> Result<Self, Error> {
        let file = caller.config_home().join("orka/environments.yaml");
        let document: Document = yaml::parse(&file, &yaml::read(&file)?)?;
        let presets = document
            .environments
            .into_iter()
            .flat_map(|entries| entries.0);
        let presets = presets.map(|(name, preset)| (name.value, preset.unwrap_or_default()));
        Ok(Self {
            file,
            presets: presets.collect(),
        })
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.presets.iter().map(|(name, _)| name.as_str())
    }

    fn find(&self, name: &str) -> Result<&Preset, String> {
        let found = self.presets.iter().find(|(other, _)| other == name);
        found.map(|(_, preset)| preset).ok_or_else(|| {
            let problem = yaml::unknown("preset", name, self.names());
            format!(
                "{problem}; presets are defined in {}",
                Printable(&self.file)
            )
        })
    }

    fn add(&self, preset: &Preset, access: &mut Access, caller: &Caller) -> Result<(), Error> {
        for (key, entries) in [("volume", &preset.volumes), ("env", &preset.env)] {
            for entry in entries.iter().flatten() {
                access.add(
                    key,
                    &entry.value,
                    caller,
                    &self.file,
                    entry.referenced.line(),
                )?;
            }
        }
        Ok(())
    }
}

impl Access {
    /// The keys of config.yaml that [`Access::gather`] applies.
    pub const KEYS: [&str; 3] = ["preset", "volume", "env"];

    /// Those of config.yaml's presets, then its own, then those of the `chosen` presets.
    pub fn gather(config: &Config, chosen: &[String], caller: &Caller) -> Result<Self, Error> {
        let is_needed = !chosen.is_empty() || config.values("preset").next().is_some();
        let presets = if is_needed {
            Presets::load(caller)?
        } else {
            Presets::default()
        };
        let mut access = Self::default();
        for (name, line) in config.values("preset") {
            let preset = presets
                .find(name)
                .map_err(|problem| yaml::at(&config.file, *line, problem))?;
            presets.add(preset, &mut access, caller)?;
        }
        for key in ["volume", "env"] {
            for (text, line) in config.values(key) {
                access.add(key, text, caller, &config.file, *line)?;
            }
        }
        for name in chosen {
            presets.add(
                presets.find(name).map_err(Error::Refused)?,
                &mut access,
                caller,
            )?;
        }
        Ok(access)
    }

    fn add(
        &mut self,
        key: &str,
        text: &str,
        caller: &Caller,
        file: &Path,
        line: u64,
    ) -> Result<(), Error> {
        let text = expand(text, caller).map_err(|problem| yaml::at(file, line, problem))?;
        let added = match key {
            "env" => Variable::parse(&text).map(|variable| self.variables.push(variable)),
            _ => Share::parse_volume(&text).map(|share| self.shares.push(share)),
        };
        added.map_err(|problem| yaml::at(file, line, problem))
    }
}

/// Replaces `$NAME`, `${NAME}`, `$$`, and `~` where a path can start: first, or after `:` or `=`.
pub fn expand(text: &str, caller: &Caller) -> Result<OsString, String> {
    expand_with(text, caller.home.as_os_str(), |name| caller.variable(name))
}

fn expand_with<'a>(
    text: &str,
    home: &OsStr,
    lookup: impl Fn(&str) -> Option<&'a OsStr>,
) -> Result<OsString, String> {
    let name_length = |text: &str| {
        text.find(|c: char| !c.is_ascii_alphanumeric() && c != '_')
            .unwrap_or(text.len())
    };
    let (mut expanded, mut rest) = (OsString::new(), text);
    while let Some(at) = rest.find(['$', '~']) {
        expanded.push(&rest[..at]);
        let before = &text[..text.len() - rest.len() + at];
        let sign = &rest[at..=at];
        rest = &rest[at + 1..];
        if sign == "~" {
            let is_home = (before.is_empty() || before.ends_with([':', '=']))
                && (rest.is_empty() || rest.starts_with(['/', ':']));
            expanded.push(if is_home { home } else { sign.as_ref() });
            continue;
        }
        let (name, after) = match rest.strip_prefix('{') {
            Some(inner) => inner
                .split_once('}')
                .filter(|(name, _)| !name.is_empty() && name_length(name) == name.len())
                .ok_or("write ${NAME}, or $$ for a dollar sign")?,
            None => rest.split_at(name_length(rest)),
        };
        if name.is_empty() {
            expanded.push("$");
            rest = rest.strip_prefix('$').unwrap_or(rest);
        } else {
            // As nothing, it would turn $CACHE/ into the root directory.
            expanded.push(
                lookup(name)
                    .filter(|value| !value.is_empty())
                    .ok_or_else(|| {
                        format!("${name} is not set; set it, or write $$ for a dollar sign")
                    })?,
            );
            rest = after;
        }
    }
    expanded.push(rest);
    Ok(expanded)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn expanded(text: &str) -> Result<String, String> {
        let lookup = |name: &str| (name == "A").then_some(OsStr::new("$A~"));
        expand_with(text, "/h".as_ref(), lookup).map(|text| text.into_string().unwrap())
    }

    #[test]
    fn expands_once_and_only_where_a_shell_would() {
        for (text, expected) in [
            ("~", "/h"),
            ("~/a:~/b:ro", "/h/a:/h/b:ro"),
            ("K=~/x", "K=/h/x"),
            ("a~/~b", "a~/~b"),
            ("$A/${A}é", "$A~/$A~é"),
            ("$$A $", "$A $"),
        ] {
            assert_eq!(expanded(text).unwrap(), expected);
        }
        assert!(expanded("$AB").unwrap_err().contains("$AB is not set"));
        assert!(expanded("${A").is_err());
    }

    #[test]
    fn any_text_survives_once_its_dollars_are_doubled() {
        let alphabet = ['$', '{', '}', 'A', 'é', '/', ':'];
        for number in 0..7usize.pow(5) {
            let text: String = (0..5)
                .map(|place| alphabet[number / 7usize.pow(place) % 7])
                .collect();
            let _ = expanded(&text);
            assert_eq!(expanded(&text.replace('$', "$$")).unwrap(), text);
        }
    }
}
