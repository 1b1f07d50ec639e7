//! OpenCode's keys: those of the well-known providers, and those that its settings name.

use serde_json::Value;

use super::{Keys, Sources, providers};
use crate::Error;

/// A later one wins.
const SETTINGS_FILES: [&str; 5] = [
    "config.json",
    "opencode.json",
    "opencode.jsonc",
    "/etc/opencode/opencode.json",
    "/etc/opencode/opencode.jsonc",
];

/// The libraries of these providers take their server from a variable.
const SERVER_VARIABLES: [(&str, &str); 2] = [
    ("anthropic", "ANTHROPIC_BASE_URL"),
    ("openai", "OPENAI_BASE_URL"),
];

pub(super) fn find(sources: &Sources<'_>) -> Result<Keys, Error> {
    let files: Vec<Value> = SETTINGS_FILES
        .iter()
        .rev()
        .map(|name| sources.settings(name))
        .collect::<Result<_, _>>()?;
    let mut keys = Keys::default();
    keys.settings
        .extend(SERVER_VARIABLES.map(|(_, name)| name.to_owned()));
    let mut all = providers(files.iter().map(|file| &file["provider"]));
    for (name, own_url, variables) in &mut all {
        variables.extend((*name == "google").then_some("GOOGLE_GENERATIVE_AI_API_KEY"));
        let options = || files.iter().map(|file| &file["provider"][*name]["options"]);
        let configured = options().find_map(|options| options["baseURL"].as_str());
        let url = match configured.map(|url| (url, variables_in(url).next())) {
            Some((url, None)) => Some(url.to_owned()),
            Some((url, Some(variable))) => {
                keys.settings.push(variable.to_owned());
                sources
                    .variable(variable)
                    .map(|value| url.replace(&format!("{{env:{variable}}}"), &value))
            }
            None => SERVER_VARIABLES
                .iter()
                .find(|(known, _)| known == name)
                .and_then(|(_, variable)| sources.variable(variable)),
        };
        if let Some(url) = url.or(own_url.take()) {
            keys.bind(variables.iter().copied(), &url);
            for options in options() {
                let headers = options["headers"]
                    .as_object()
                    .into_iter()
                    .flat_map(|all| all.values());
                let values = headers
                    .chain([&options["apiKey"]])
                    .filter_map(Value::as_str);
                keys.bind(values.flat_map(variables_in), &url);
            }
        }
    }
    Ok(keys)
}

/// The name in each `{env:NAME}`.
fn variables_in(value: &str) -> impl Iterator<Item = &str> {
    value
        .split("{env:")
        .skip(1)
        .filter_map(|rest| Some(rest.split_once('}')?.0))
}
