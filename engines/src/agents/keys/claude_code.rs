//! Claude Code's keys. It uses one provider at a time, which variables choose.

use serde_json::Value;

use super::{Keys, Sources, bedrock_url};
use crate::Error;

/// The `env` in these files wins over the environment, and the first file over the second.
const SETTINGS_FILES: [&str; 2] = ["/etc/claude-code/managed-settings.json", "settings.json"];

const SETTINGS: &str = "ANTHROPIC_*BASE_URL ANTHROPIC_*MODEL ANTHROPIC_BETAS CLAUDE_CODE_USE_* CLAUDE_CODE_SKIP_*_AUTH \
    ANTHROPIC_BEDROCK_REGION_PREFIX ANTHROPIC_VERTEX_PROJECT_ID CLOUD_ML_REGION VERTEX_REGION_* \
    ANTHROPIC_FOUNDRY_RESOURCE ANTHROPIC_AWS_WORKSPACE_ID";

/// A gateway in front of any provider may want it.
const GATEWAY_TOKEN: &str = "ANTHROPIC_AUTH_TOKEN";

pub(super) fn find(sources: &Sources<'_>) -> Result<Keys, Error> {
    let mut files: Vec<Value> = Vec::new();
    for path in SETTINGS_FILES {
        files.push(sources.settings(path)?);
    }
    let variable = |name: &str| {
        let in_file = files.iter().find_map(|file| match &file["env"][name] {
            Value::Null => None,
            Value::String(text) => Some(text.clone()),
            other => Some(other.to_string()),
        });
        in_file
            .or_else(|| sources.variable(name))
            .filter(|value| !value.is_empty())
    };
    let is_on = |name: &str| {
        variable(name).is_some_and(|value| {
            ["1", "true", "yes", "on"].contains(&&*value.trim().to_lowercase())
        })
    };
    let uses = |provider: &&str| is_on(&format!("CLAUDE_CODE_USE_{provider}"));
    let mut keys = Keys {
        settings: sources.matching(SETTINGS),
        ..Keys::default()
    };

    let Some(provider) = ["BEDROCK", "FOUNDRY", "VERTEX"].into_iter().find(uses) else {
        let url = variable("ANTHROPIC_BASE_URL");
        let names = [
            "ANTHROPIC_API_KEY",
            GATEWAY_TOKEN,
            "CLAUDE_CODE_OAUTH_TOKEN",
        ];
        keys.bind(names, url.as_deref().unwrap_or("https://api.anthropic.com"));
        return Ok(keys);
    };
    let gateway = variable(&format!("ANTHROPIC_{provider}_BASE_URL"));
    if let Some(url) = &gateway {
        keys.bind([GATEWAY_TOKEN], url);
    }
    // A key that signs each request, or that is exchanged for a token, is in no header as it is.
    let in_clear = match provider {
        "BEDROCK" => {
            let own = ["bedrock-runtime", "bedrock"].map(|service| bedrock_url(variable, service));
            for url in gateway.map_or(own.into(), |url| vec![url]) {
                keys.bind(["AWS_BEARER_TOKEN_BEDROCK"], &url);
            }
            keys.settings.extend(sources.matching("AWS_REGION AWS_DEFAULT_REGION"));
            let has_login = variable("AWS_BEARER_TOKEN_BEDROCK").is_some()
                || ["AWS_ACCESS_KEY_ID", "AWS_PROFILE"].iter().any(|name| sources.given(name).is_some());
            (!has_login).then_some(
                "AWS keys cannot be kept outside the sandbox, so the agent has none; set AWS_BEARER_TOKEN_BEDROCK, or pass AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY with --env",
            )
        }
        "FOUNDRY" => {
            let own = variable("ANTHROPIC_FOUNDRY_RESOURCE").map(|name| format!("https://{name}.services.ai.azure.com"));
            if let Some(url) = gateway.or(own) {
                keys.bind(["ANTHROPIC_FOUNDRY_API_KEY", "ANTHROPIC_FOUNDRY_AUTH_TOKEN"], &url);
            }
            None
        }
        _ => sources.given("GOOGLE_APPLICATION_CREDENTIALS").is_none().then_some(
            "a Google login cannot be kept outside the sandbox, so the agent has none; share its file with --volume, and name it with --env GOOGLE_APPLICATION_CREDENTIALS",
        ),
    };
    if let Some(line) = in_clear.filter(|_| !is_on(&format!("CLAUDE_CODE_SKIP_{provider}_AUTH"))) {
        (sources.caller.notify)(line);
    }
    Ok(keys)
}
