//! pi's keys: those of its built-in providers, and those that its `models.json` names.

use serde_json::Value;

use super::{Keys, Sources, bedrock_url, providers};
use crate::Error;

const AZURE_SETTINGS: &str = "AZURE_OPENAI_BASE_URL AZURE_OPENAI_RESOURCE_NAME AZURE_OPENAI_API_VERSION AZURE_OPENAI_DEPLOYMENT_NAME_MAP";
const BEDROCK_KEY: &str = "AWS_BEARER_TOKEN_BEDROCK";

pub(super) fn find(sources: &Sources<'_>) -> Result<Keys, Error> {
    let models = sources.settings("models.json")?;
    let configured = &models["providers"];
    let mut keys = Keys {
        settings: sources.matching(AZURE_SETTINGS),
        ..Keys::default()
    };

    let mut providers = providers([configured].into_iter());
    providers.retain(|(name, ..)| !["azure", "amazon-bedrock"].contains(name));
    if sources.caller.variable(BEDROCK_KEY).is_some() {
        keys.settings
            .extend(sources.matching("AWS_REGION AWS_DEFAULT_REGION"));
        let url = bedrock_url(|name| sources.variable(name), "bedrock-runtime");
        providers.push(("amazon-bedrock", Some(url), vec![BEDROCK_KEY]));
    }
    let azure = sources.variable("AZURE_OPENAI_BASE_URL").or_else(|| {
        let resource = sources.variable("AZURE_OPENAI_RESOURCE_NAME")?;
        Some(format!("https://{resource}.openai.azure.com"))
    });
    // For Azure alone, the variables win over the file.
    azure.inspect(|url| keys.bind(["AZURE_OPENAI_API_KEY"], url));
    providers.push(("azure", None, vec!["AZURE_OPENAI_API_KEY"]));
    for (name, own_url, own_variables) in providers {
        let provider = &configured[name];
        let url = provider["baseUrl"].as_str().or(own_url.as_deref());
        let models = provider["models"].as_array().into_iter().flatten();
        for entry in models.chain([provider]) {
            let Some(url) = entry["baseUrl"].as_str().or(url) else {
                continue;
            };
            keys.bind(own_variables.iter().copied(), url);
            let headers = [provider, entry].map(|one| one["headers"].as_object());
            let values = headers
                .into_iter()
                .flatten()
                .flat_map(|headers| headers.values());
            for value in values
                .chain([&provider["apiKey"]])
                .filter_map(Value::as_str)
            {
                keys.bind(variables_in(value), url);
            }
        }
    }
    Ok(keys)
}

/// Each `$NAME` and `${NAME}`. A value that starts with `!` is a command, and `$$` is a dollar sign.
fn variables_in(value: &str) -> impl Iterator<Item = &str> {
    let texts = value.split("$$").filter(|_| !value.starts_with('!'));
    texts
        .flat_map(|text| text.split('$').skip(1))
        .filter_map(|rest| {
            let rest = rest.strip_prefix('{').unwrap_or(rest);
            rest.split(|c: char| !c.is_ascii_alphanumeric() && c != '_')
                .next()
        })
}
