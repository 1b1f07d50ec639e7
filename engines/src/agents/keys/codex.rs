//! Codex's keys: OpenAI's, and those of the providers in its `config.toml`.

use std::collections::BTreeMap;

use toml::{Table, Value};

use super::{Keys, Sources};
use crate::Error;

/// A later one wins, and `-c` wins over all.
const SETTINGS_FILES: [&str; 2] = ["/etc/codex/config.toml", ".codex/config.toml"];

const OWN_KEYS: [&str; 2] = ["OPENAI_API_KEY", "CODEX_API_KEY"];
const SETTINGS: &str = "OPENAI_BASE_URL OPENAI_ORGANIZATION OPENAI_PROJECT";

/// Each value that is no table, by the keys that lead to it.
#[derive(Default)]
struct Settings(BTreeMap<Vec<String>, Value>);

pub(in crate::agents) fn find(sources: &Sources<'_>) -> Result<Keys, Error> {
    let mut settings = Settings::default();
    for path in SETTINGS_FILES {
        let table: Table = sources.settings(path, |text| text.parse().ok())?;
        settings.set(Vec::new(), table.into());
    }
    for (path, value) in overrides(sources) {
        settings.set(path, value);
    }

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
            (["requires_openai_auth"], Value::Boolean(true)) => keys.bind(OWN_KEYS, url),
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
            Value::Table(table) => {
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

/// Each `-c KEY.KEY=VALUE`. Codex takes a value that is no TOML for a string.
fn overrides(sources: &Sources<'_>) -> Vec<(Vec<String>, Value)> {
    let words = sources
        .arguments
        .iter()
        .map(|word| word.to_str().unwrap_or_default());
    let mut words = words.take_while(|&word| word != "--");
    let mut found = Vec::new();
    while let Some(word) = words.next() {
        let setting = match word {
            "-c" | "--config" => words.next(),
            _ => ["--config=", "-c=", "-c"]
                .iter()
                .find_map(|start| word.strip_prefix(start)),
        };
        if let Some((path, value)) = setting.and_then(|setting| setting.split_once('=')) {
            let value = value.trim();
            let path = path.trim().split('.').map(str::to_owned).collect();
            found.push((path, value.parse().unwrap_or_else(|_| value.into())));
        }
    }
    found
}
