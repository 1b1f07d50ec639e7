//! Codex's keys: OpenAI's, and those of the providers in its `config.toml`.

use std::collections::BTreeMap;

use serde_json::Value;

use orka_policy::home::parse_settings;

use super::{Keys, Sources};
use crate::Error;

/// A later one wins. Then come the file of `--profile`, `-c`, and last the organisation's file.
const SETTINGS_FILES: [&str; 2] = ["/etc/codex/config.toml", "config.toml"];
const MANAGED_FILE: &str = "/etc/codex/managed_config.toml";

const OWN_KEYS: [&str; 2] = ["OPENAI_API_KEY", "CODEX_API_KEY"];
const SETTINGS: &str = "OPENAI_BASE_URL OPENAI_ORGANIZATION OPENAI_PROJECT";

/// Each value that is no table, by the keys that lead to it.
#[derive(Default)]
struct Settings(BTreeMap<Vec<String>, Value>);

pub(super) fn find(sources: &Sources<'_>) -> Result<Keys, Error> {
    let mut settings = Settings::default();
    let profile = values_of(sources, "-p", "--profile")
        .pop()
        .map(|name| format!("{name}.config.toml"));
    for path in SETTINGS_FILES.into_iter().chain(profile.as_deref()) {
        settings.set(Vec::new(), sources.settings(path)?);
    }
    for (path, text) in values_of(sources, "-c", "--config")
        .iter()
        .filter_map(|setting| setting.split_once('='))
    {
        // Codex takes a value that is no TOML for a string.
        let parsed = parse_settings("-c.toml".as_ref(), format!("value = {text}").as_bytes());
        let value = parsed.map_or_else(|| text.trim().into(), |mut parsed| parsed["value"].take());
        settings.set(path.trim().split('.').map(str::to_owned).collect(), value);
    }
    settings.set(Vec::new(), sources.settings(MANAGED_FILE)?);

    let mut keys = Keys {
        settings: sources.matching(SETTINGS),
        ..Keys::default()
    };
    for (path, value) in &settings.0 {
        let path = Vec::from_iter(path.iter().map(String::as_str));
        let ["model_providers", provider, ref rest @ ..] = path[..] else {
            continue;
        };
        let Some(url) = settings.text(&["model_providers", provider, "base_url"]) else {
            continue;
        };
        match (rest, value) {
            (["env_key"] | ["env_http_headers", _], Value::String(name)) => keys.bind([name], url),
            (["base_url"], _) => keys.servers.push(url.to_owned()),
            (["requires_openai_auth"], Value::Bool(true)) => keys.bind(OWN_KEYS, url),
            _ => {}
        }
    }
    if settings
        .text(&["model_provider"])
        .is_none_or(|provider| provider == "openai")
    {
        match settings.text(&["openai_base_url"]) {
            Some(url) => keys.bind(OWN_KEYS, url),
            // Only older releases of Codex obey the variable. Newer ones go to OpenAI all the same.
            None => {
                let urls = sources.variable("OPENAI_BASE_URL").into_iter();
                for url in urls.chain(["https://api.openai.com".into()]) {
                    keys.bind(OWN_KEYS, &url);
                }
            }
        }
    }
    Ok(keys)
}

impl Settings {
    fn set(&mut self, path: Vec<String>, value: Value) {
        match value {
            Value::Object(table) => {
                for (key, value) in table {
                    self.set([&path[..], &[key]].concat(), value);
                }
            }
            value => drop(self.0.insert(path, value)),
        }
    }

    fn text(&self, path: &[&str]) -> Option<&str> {
        self.0
            .get(&Vec::from_iter(path.iter().map(|&key| key.to_owned())))?
            .as_str()
    }
}

/// The values that the user's arguments give to one of Codex's options.
fn values_of<'a>(sources: &Sources<'a>, short: &str, long: &str) -> Vec<&'a str> {
    let words = sources
        .arguments
        .iter()
        .map(|word| word.to_str().unwrap_or_default());
    let mut words = words.take_while(|&word| word != "--");
    let mut found = Vec::new();
    while let Some(word) = words.next() {
        found.extend(match (word.strip_prefix(long), word.strip_prefix(short)) {
            (Some(""), _) | (_, Some("")) => words.next(),
            (Some(rest), _) => rest.strip_prefix('='),
            (_, rest) => rest.map(|rest| rest.trim_start_matches('=')),
        });
    }
    found
}
