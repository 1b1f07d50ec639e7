//! pi's keys: those of its built-in providers, and those that its `models.json` names.

use serde_json::Value;

use super::{Keys, Sources, bedrock_url};
use crate::Error;

const AZURE_SETTINGS: &str = "AZURE_OPENAI_BASE_URL AZURE_OPENAI_RESOURCE_NAME AZURE_OPENAI_API_VERSION AZURE_OPENAI_DEPLOYMENT_NAME_MAP";
const BEDROCK_KEY: &str = "AWS_BEARER_TOKEN_BEDROCK";

pub(in crate::agents) fn find(sources: &Sources<'_>) -> Result<Keys, Error> {
    let parse = |text: &str| serde_json::from_str(&plain_json(text)).ok();
    let models: Value = sources.settings(".pi/agent/models.json", parse)?;
    let configured = &models["providers"];
    let mut keys = Keys {
        settings: sources.matching(AZURE_SETTINGS),
        ..Keys::default()
    };

    // Each provider's name, its own server and its own variables.
    let mut providers: Vec<(&str, Option<String>, Vec<&str>)> = Vec::new();
    for line in include_str!("pi-providers.txt")
        .lines()
        .filter(|line| !line.starts_with('#'))
    {
        if let [name, host, variables @ ..] = &line.split_whitespace().collect::<Vec<_>>()[..] {
            providers.push((name, Some(format!("https://{host}")), variables.into()));
        }
    }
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
    for name in configured
        .as_object()
        .into_iter()
        .flat_map(|all| all.keys())
    {
        if !providers.iter().any(|(known, ..)| known == name) {
            providers.push((name, None, Vec::new()));
        }
    }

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

/// Without the `//` comments and the trailing commas that pi allows.
fn plain_json(text: &str) -> String {
    let (mut plain, mut is_in_string) = (String::new(), false);
    let mut characters = text.chars().peekable();
    while let Some(character) = characters.next() {
        match character {
            '"' => is_in_string = !is_in_string,
            '\\' if is_in_string => {
                plain.extend([character].into_iter().chain(characters.next()));
                continue;
            }
            '/' if !is_in_string && characters.peek() == Some(&'/') => {
                while characters.next_if(|&next| next != '\n').is_some() {}
                continue;
            }
            '}' | ']' if !is_in_string => {
                let kept = plain.trim_end().strip_suffix(',').map(str::len);
                plain.truncate(kept.unwrap_or(plain.len()));
            }
            _ => {}
        }
        plain.push(character);
    }
    plain
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn comments_and_commas_go_and_strings_stay(text in r#"[a"\\/,\]} é\n]{0,12}"#, comment in r#"[a"\\/,}]{0,6}"#) {
            plain_json(&text);
            let text = Value::from(text);
            let relaxed = format!("{{ //{comment}\n{text}: [{text}, ], //{comment}\r\n}}");
            let plain: Value = serde_json::from_str(&plain_json(&relaxed)).unwrap();
            prop_assert_eq!(plain.to_string(), format!("{{{text}:[{text}]}}"));
        }
    }
}
