//! The description of an agent, in the form that both the built-in files and `config.yaml` have.

use std::collections::BTreeMap;
use std::path::{Component, Path};

use orka_config::{Config, Error, yaml};
use orka_policy::home::built_in::DEFINITIONS;
use serde::Deserialize;
use serde_saphyr::Spanned;

use super::template;

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Agent {
    #[serde(skip)]
    pub name: String,
    pub program: String,
    /// They go before all others.
    pub(super) arguments: Vec<String>,
    /// Its package, for an image and for the hint to install it.
    pub(super) npm: Option<String>,
    pub(super) pypi: Option<String>,
    /// For its base image, besides the common ones.
    pub(super) debian_packages: Vec<String>,
    /// What `--allow-host @NAME` stands for.
    pub hosts: Vec<String>,
    pub(super) keys: Vec<Key>,
    /// For an agent whose settings files choose its servers.
    pub(super) key_rules: Option<KeyRules>,
    /// The caller's variables that it gets. A `*` stands for any text.
    pub(super) inherits: Vec<String>,
    pub(super) variables: BTreeMap<String, String>,
    /// Shown if they exist.
    pub(super) read_only: Vec<String>,
    /// What it obeys in a project.
    pub(super) project: Vec<String>,
    pub(super) worktrees: Option<Worktrees>,
    pub(super) inner_sandbox: Option<InnerSandbox>,
    pub(super) directories: Vec<Directory>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Key {
    pub(super) names: Vec<String>,
    pub(super) servers: Vec<String>,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum KeyRules {
    ClaudeCode,
    Codex,
    Opencode,
    Pi,
}

/// Whose way of confining commands it has.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum InnerSandbox {
    ClaudeCode,
    Codex,
}

/// Where the agent makes work trees of its own. They hold the user's work, so the host has them.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Worktrees {
    pub(super) path: String,
    /// If there are any, `path` is made only when one of these options of the agent's asks for a work tree.
    #[serde(default)]
    pub(super) options: Vec<String>,
    /// The name in the agent's first directory that is to lead to `path`.
    pub(super) link: Option<String>,
}

/// See [`orka_policy::home::Home`].
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub(super) struct Directory {
    pub(super) path: String,
    /// Left out unless the host has something in it that is not private.
    pub(super) optional: bool,
    /// The first of these that exists, or else the last.
    pub(super) instructions: Vec<String>,
    pub(super) additions: BTreeMap<String, String>,
    /// Installed programs and packages, which are too large to copy.
    pub(super) read_only: Vec<String>,
    /// Empty in each run, because they hold its sockets or process ids.
    pub(super) temporary: Vec<String>,
    pub(super) history: Vec<String>,
    pub(super) sessions: Vec<String>,
    pub(super) private: Vec<String>,
    pub(super) cached: Vec<String>,
    pub(super) settings: BTreeMap<String, KeyedFile>,
}

/// See [`orka_policy::home::KeyedFile`].
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct KeyedFile {
    /// Where the host has it unless the directory's variable is set.
    pub(super) place: Option<String>,
    pub(super) logins: Vec<String>,
    pub(super) choices: Vec<String>,
    pub(super) held: Vec<String>,
    pub(super) private: Vec<String>,
    pub(super) unless: Vec<String>,
}

/// The agents of `config.yaml`, and the built-in ones whose names those have not taken.
#[derive(Debug, Default, Deserialize)]
pub struct Agents {
    #[serde(default, rename = "agents")]
    users: Option<BTreeMap<String, Spanned<Agent>>>,
}

impl Agents {
    pub const DEFAULT: &str = DEFINITIONS[0].0;
    /// Claude Code also goes by its program's name.
    const ALIAS: (&str, &str) = ("claude", "claude-code");

    pub fn of(config: &Config) -> Result<Self, Error> {
        let agents: Self = yaml::parse(&config.file, &config.text_with_agents)?;
        for (name, agent) in agents.users.iter().flatten() {
            let invalid = |problem| {
                yaml::at(
                    &config.file,
                    agent.referenced.line(),
                    format_args!("agents: {problem}"),
                )
            };
            agent.value.check(name).map_err(invalid)?;
        }
        Ok(agents)
    }

    pub fn built_in_names() -> impl Iterator<Item = &'static str> {
        DEFINITIONS
            .iter()
            .map(|(name, _)| *name)
            .chain([Self::ALIAS.0])
    }

    /// The agent's own name, or an error that says which is nearest.
    pub fn resolve<'a>(&self, name: &'a str) -> Result<&'a str, String> {
        let users = self.users.iter().flatten().map(|(name, _)| name.as_str());
        let known =
            Vec::from_iter(users.chain(Self::built_in_names().map(|name| -> &str { name })));
        match known.iter().position(|known| *known == name) {
            None => Err(yaml::unknown("agent", name, known)),
            Some(at) if at + 1 == known.len() => Ok(Self::ALIAS.1),
            Some(_) => Ok(name),
        }
    }

    /// The user's own agent of this name.
    pub fn take_users(&mut self, name: &str) -> Option<Agent> {
        let agent = self.users.as_mut()?.remove(name)?.value;
        Some(Agent {
            name: name.to_owned(),
            ..agent
        })
    }

    /// The agent whose own name this is.
    pub fn take(mut self, name: &str) -> Result<Agent, Error> {
        if let Some(agent) = self.take_users(name) {
            return Ok(agent);
        }
        let text = DEFINITIONS
            .iter()
            .find(|(known, _)| *known == name)
            .map_or("", |(_, text)| text);
        Ok(Agent {
            name: name.to_owned(),
            ..yaml::parse(name.as_ref(), text)?
        })
    }
}

impl Agent {
    /// The command that installs it, if its package is known.
    pub(super) fn installer(&self) -> Option<String> {
        let by_npm = self
            .npm
            .as_ref()
            .map(|package| format!("npm install -g {package}"));
        by_npm.or(self
            .pypi
            .as_ref()
            .map(|package| format!("uv tool install {package}")))
    }

    fn check(&self, name: &str) -> Result<(), String> {
        let is_word = |text: &str, others: &str| {
            text.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '@')
                && text
                    .chars()
                    .all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || others.contains(c))
        };
        let quoted = |text: &str| format!("'{}'", orka_host::Printable(text));
        if !is_word(name, "-") {
            return Err(format!(
                "{} cannot name an agent; use small letters, digits and -",
                quoted(name)
            ));
        }
        if self.program.is_empty() || self.program.starts_with('-') {
            return Err(format!(
                "{name} has no program; add a line such as: program: {name}"
            ));
        }
        let mut packages = self
            .npm
            .iter()
            .chain(&self.pypi)
            .chain(&self.debian_packages);
        if let Some(package) =
            packages.find(|package| !is_word(&package.to_ascii_lowercase(), "@/._+-"))
        {
            return Err(format!("{} is no package's name", quoted(package)));
        }
        for host in &self.hosts {
            host.parse::<orka_policy::network::Rule>()
                .map_err(|why| format!("the host {}: {why}", quoted(host)))?;
        }
        let places = self.directories.iter().flat_map(|directory| {
            let files = directory
                .settings
                .values()
                .filter_map(|file| file.place.as_ref());
            files.chain([&directory.path])
        });
        for path in places.chain(&self.read_only) {
            let default = template::expand(path, "/home".as_ref(), &|_| None);
            if default.is_none_or(|path| !Path::new(&path).is_absolute()) {
                return Err(format!(
                    "{} is no absolute path; start it with ~/, / or ${{NAME:-~/...}}",
                    quoted(path)
                ));
            }
        }
        let inner = self.directories.iter().flat_map(|own| {
            let lists = [
                &own.instructions,
                &own.read_only,
                &own.temporary,
                &own.history,
                &own.sessions,
                &own.private,
                &own.cached,
            ];
            lists
                .into_iter()
                .flatten()
                .chain(own.settings.keys())
                .chain(own.additions.keys())
        });
        let is_below = |name: &str| {
            let is_plain = |part| matches!(part, Component::Normal(part) if part != "~");
            !name.is_empty() && Path::new(name).components().all(is_plain)
        };
        if let Some(path) = inner
            .chain(&self.project)
            .chain(self.worktrees.iter().flat_map(|own| &own.link))
            .find(|path| !is_below(path))
        {
            return Err(format!(
                "{} must be a relative path, without . or ..",
                quoted(path)
            ));
        }
        let mut files = self.directories.iter().flat_map(|own| own.settings.keys());
        match files.find(|name| {
            ![".json", ".jsonc", ".toml"]
                .iter()
                .any(|ending| name.ends_with(ending))
        }) {
            Some(file) => Err(format!(
                "{} is neither JSON nor TOML, so its keys cannot be told apart; leave it out, and it is held whole",
                quoted(file)
            )),
            None => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use orka_policy::home::built_in::list;

    use super::*;

    #[test]
    fn the_built_in_agents_are_valid_and_their_one_line_lists_are_whole() {
        for (name, text) in DEFINITIONS {
            let agent = Agents::default().take(name).unwrap();
            assert_eq!(agent.check(name), Ok(()));
            assert_eq!(agent.hosts, Vec::from_iter(list(text, "hosts")));
            assert_eq!(agent.project, Vec::from_iter(list(text, "project")));
        }
    }
}
