//! Cargo's other registries. The token for crates.io is only for publishing, so it is never used.

use std::collections::BTreeMap;

use super::found::{Found, above_index, in_capitals};
use crate::logins::error::Error;
use crate::logins::http_url::{HttpUrl, Login};

const PREFIX: &str = "CARGO_REGISTRIES_";

pub(super) fn add(found: &mut Found<'_>) -> Result<(), Error> {
    let home = found.place("CARGO_HOME", ".cargo");
    // By the name of the variable for each, without its prefix. Later ones win.
    let mut settings = BTreeMap::new();
    for name in ["config.toml", "config", "credentials.toml", "credentials"] {
        let file = found.read_toml(&home.join(name))?;
        for (name, registry) in file
            .get("registries")
            .and_then(toml::Value::as_table)
            .into_iter()
            .flatten()
        {
            for key in ["index", "token"] {
                let value = registry.get(key).and_then(toml::Value::as_str);
                settings.extend(
                    value.map(|value| (in_capitals(&format!("{name}_{key}")), value.to_owned())),
                );
            }
        }
    }
    for (name, value) in found.caller.variables() {
        let name = name.to_str().and_then(|name| name.strip_prefix(PREFIX));
        settings.extend(
            name.map(str::to_owned)
                .zip(value.to_str().map(str::to_owned)),
        );
    }
    for (key, index) in &settings {
        if let Some(name) = key.strip_suffix("_INDEX")
            && let Some(token) = settings.get(&format!("{name}_TOKEN"))
            && let Some(url) = HttpUrl::parse(index.trim_start_matches("sparse+"))
            && let Some(login) = Login::header("Authorization", token)
        {
            if !index.starts_with("sparse+") {
                found.skip(
                    "cargo",
                    &url,
                    "is for an index in git; use the registry's sparse index",
                );
                continue;
            }
            found.allow_reading("cargo", &above_index(url, &["index"]), login);
            // Cargo does not use a registry that asks for a token until it has one.
            found.set_placeholder(format!("{PREFIX}{name}_TOKEN"));
            found.set(format!("{PREFIX}{name}_CREDENTIAL_PROVIDER"), "cargo:token");
        }
    }
    Ok(())
}
