//! An agent's API keys: which variables are its own, and which server each of them is for.
//!
//! The servers come from the user's variables and from the agent's settings in the home, which the
//! sandbox cannot change. A project's settings have no say, or a repository could ask for the key.

mod claude_code;
mod codex;
mod opencode;
mod pi;

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use orka_host::{Printable, host_path, user_file};
use orka_policy::home::{Glob, parse_settings};
use orka_policy::network::Allowed;
use orka_policy::secrets::{Scope, SecretVariable};
use orka_policy::{Caller, Job, Network, Variable};
use serde_json::Value;

use super::definition::{Agent, KeyRules};
use super::{places, template};
use crate::{Engine, Error};

const LARGEST_SETTINGS: u64 = 16 << 20;

/// What decides an agent's keys.
struct Sources<'a> {
    /// The agent's first directory.
    directory: PathBuf,
    job: &'a Job,
    caller: &'a Caller,
    /// The user's arguments for the agent.
    arguments: &'a [OsString],
}

#[derive(Default)]
struct Keys {
    /// Variables, each with a URL of a server that it is for.
    bound: Vec<(String, String)>,
    /// The URLs of all its servers, with a key or without.
    servers: Vec<String>,
    /// The variables that choose a provider, a server or a model. They hold no secret.
    settings: Vec<String>,
}

impl Keys {
    fn bind(&mut self, names: impl IntoIterator<Item = impl Into<String>>, url: &str) {
        self.servers.push(url.to_owned());
        self.bound
            .extend(names.into_iter().map(|name| (name.into(), url.to_owned())));
    }
}

impl Sources<'_> {
    /// The value that the agent would see, unless it is empty.
    fn variable(&self, name: &str) -> Option<String> {
        let value = places::variable(name, self.job, self.caller)?;
        Some(value.to_string_lossy().into_owned())
    }

    /// What `--env` says of it.
    fn given(&self, name: &str) -> Option<&Variable> {
        self.job
            .variables
            .iter()
            .rfind(|variable| variable.name == name)
    }

    /// The caller's variables with one of these names, in which a `*` stands for any text.
    fn matching(&self, patterns: &str) -> Vec<String> {
        let globs = Vec::from_iter(patterns.split_whitespace().map(Glob::new));
        let matches = |name: &&str| globs.iter().any(|glob| glob.matches(name.as_bytes()));
        let names = self
            .caller
            .variables()
            .filter_map(|(name, _)| name.to_str());
        names.filter(matches).map(str::to_owned).collect()
    }

    fn settings(&self, name: &str) -> Result<Value, Error> {
        read_settings(&self.directory.join(name))
    }

    fn keys_of(&self, agent: &Agent) -> Result<Keys, Error> {
        let mut keys = match agent.key_rules {
            None => Keys::default(),
            Some(KeyRules::ClaudeCode) => claude_code::find(self)?,
            Some(KeyRules::Codex) => codex::find(self)?,
            Some(KeyRules::Opencode) => opencode::find(self)?,
            Some(KeyRules::Pi) => pi::find(self)?,
        };
        keys.settings
            .extend(self.matching(&agent.inherits.join(" ")));
        for key in &agent.keys {
            for server in &key.servers {
                keys.settings
                    .extend(template::variables(server).map(str::to_owned));
                let value_of = |name: &str| self.variable(name).map(OsString::from);
                if let Some(url) = template::expand(server, &self.caller.home, &value_of) {
                    keys.bind(&key.names, &url.to_string_lossy());
                }
            }
        }
        // A pattern must not let a key through in clear.
        keys.settings
            .retain(|name| !keys.bound.iter().any(|(key, _)| key == name));
        Ok(keys)
    }
}

/// Null if the file is missing or damaged, which the agent will make nothing of either.
pub(super) fn read_settings(path: &Path) -> Result<Value, Error> {
    let content = match user_file::read(path, LARGEST_SETTINGS) {
        // Too large, or of the wrong kind, to be settings.
        Err(error) if error.raw_os_error().is_none() => None,
        read => host_path::if_reachable(path, read)?,
    };
    Ok(content
        .and_then(|(bytes, _)| parse_settings(path, &bytes))
        .unwrap_or_default())
}

/// A provider's name, its own server and the variables that hold its keys.
type Provider<'a> = (&'a str, Option<String>, Vec<&'a str>);

/// The well-known providers, and then the other ones that are keys in the `configured` objects.
fn providers<'a>(configured: impl Iterator<Item = &'a Value>) -> Vec<Provider<'a>> {
    let lines = include_str!("providers.txt")
        .lines()
        .filter(|line| !line.starts_with('#'));
    let mut all = Vec::from_iter(lines.filter_map(|line| {
        let mut words = line.split_ascii_whitespace();
        Some((
            words.next()?,
            Some(format!("https://{}", words.next()?)),
            words.collect(),
        ))
    }));
    for name in configured
        .filter_map(Value::as_object)
        .flat_map(|object| object.keys())
    {
        if !all.iter().any(|(known, ..)| known == name) {
            all.push((name, None, Vec::new()));
        }
    }
    all
}

/// Gives `job` the keys of `agent`: through the broker where there is one, otherwise in clear.
pub(super) fn add_to(
    job: &mut Job,
    agent: &Agent,
    arguments: &[OsString],
    engine: Engine,
    caller: &Caller,
) -> Result<(), Error> {
    let directory = agent
        .directories
        .first()
        .map_or("~", |directory| &directory.path);
    let sources = Sources {
        directory: places::on_host(directory, job, caller),
        job,
        caller,
        arguments,
    };
    let Keys {
        mut bound,
        servers,
        mut settings,
    } = sources.keys_of(agent)?;
    // The user's own `--env` or `--secret` decides for that variable.
    let is_left_to_us = |name: &str| {
        SecretVariable::is_name(name)
            && caller.variable(name).is_some_and(|value| !value.is_empty())
            && sources.given(name).is_none()
            && !job
                .secret_variables
                .iter()
                .any(|secret| secret.name == name)
    };
    bound.retain(|(name, _)| is_left_to_us(name));
    settings.retain(|name| is_left_to_us(name));
    if let Some(name) = settings
        .iter()
        .find(|name| caller.variable(name).is_some_and(has_login))
    {
        return Err(Error::Refused(format!(
            "{name} has a user name or a password, which the agent could read; take that out, or pass it in clear with --env {name}"
        )));
    }

    if engine == Engine::Native && job.network != Network::Host {
        reach_local_servers(&mut job.network, &servers);
        for (name, url) in bound {
            let key = key_for(name, &url)?;
            if !job.secret_variables.contains(&key) {
                job.secret_variables.push(key);
            }
        }
    } else {
        let mut names = Vec::from_iter(bound.into_iter().map(|(name, _)| name));
        names.sort();
        names.dedup();
        if engine == Engine::Native && !names.is_empty() {
            let names = names.join(", ");
            (caller.notify)(&format!(
                "with --net host the agent can read {names}; leave that option out to keep its keys outside"
            ));
        }
        settings.append(&mut names);
    }
    let passed = settings.into_iter().map(|name| Variable {
        name: name.into(),
        value: None,
    });
    job.variables.splice(..0, passed);
    Ok(())
}

/// The default network leaves out the host's loopback, but the agent cannot work without its model.
fn reach_local_servers(network: &mut Network, urls: &[String]) {
    let servers = urls.iter().flat_map(|url| Scope::parse(&origin(url)));
    for server in servers.filter(|server| server.host.is_localhost()) {
        if *network == Network::Usual {
            *network = Network::Internet(Allowed::default());
        }
        if let Network::Internet(allowed) = network
            && !allowed.host_ports.contains(&server.port)
        {
            allowed.host_ports.push(server.port);
        }
    }
}

/// The key is for the whole server, since agents also ask for paths beside the one that they are given.
fn key_for(name: String, url: &str) -> Result<SecretVariable, Error> {
    let server = origin(url);
    match Scope::parse(&server) {
        Ok(scope) => Ok(SecretVariable {
            name,
            scope,
            is_agents_key: true,
        }),
        Err(why) => Err(Error::Refused(format!(
            "cannot keep {name} for the agent's server {}: {why}; correct that setting, or name the server with --secret {name}@HOST",
            Printable(server)
        ))),
    }
}

/// `SCHEME://HOST[:PORT]`, without any password.
fn origin(url: &str) -> String {
    let (scheme, rest) = url.trim().split_once("://").unwrap_or(("https", url));
    let authority = rest.split(['/', '?', '#']).next().unwrap_or_default();
    format!(
        "{scheme}://{}",
        authority.rsplit('@').next().unwrap_or_default()
    )
}

fn has_login(value: &OsStr) -> bool {
    let value = value.to_string_lossy();
    let authority = value
        .split_once("://")
        .and_then(|(_, rest)| rest.split('/').next());
    authority.is_some_and(|authority| authority.contains('@'))
}

/// Where Amazon Bedrock runs models, unless a setting names another server.
fn bedrock_url(variable: impl Fn(&str) -> Option<String>, service: &str) -> String {
    let region = variable("AWS_REGION").or_else(|| variable("AWS_DEFAULT_REGION"));
    format!(
        "https://{service}.{}.amazonaws.com",
        region.as_deref().unwrap_or("us-east-1")
    )
}
