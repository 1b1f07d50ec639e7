//! The indexes of pip and of uv.

use std::path::PathBuf;

use super::found::{Found, above_index, assignments, in_capitals};
use crate::logins::error::Error;
use crate::logins::http_url::{HttpUrl, Login};

const URL_KEYS: [&str; 3] = ["index-url", "extra-index-url", "find-links"];
const URL_VARIABLES: &str = "PIP_INDEX_URL PIP_EXTRA_INDEX_URL PIP_FIND_LINKS \
    UV_INDEX UV_DEFAULT_INDEX UV_INDEX_URL UV_EXTRA_INDEX_URL UV_FIND_LINKS";

pub(super) fn add(found: &mut Found<'_>) -> Result<(), Error> {
    // Each is `URL` or `NAME=URL`. Those that win come first.
    let mut indexes = Vec::from_iter(
        URL_VARIABLES
            .split(' ')
            .filter_map(|name| found.variable(name))
            .map(str::to_owned),
    );
    let (home, config) = (&found.caller.home, found.caller.config_home());
    let for_pip = [
        found.place("PIP_CONFIG_FILE", "/dev/null"),
        config.join("pip/pip.conf"),
        home.join(".pip/pip.conf"),
        PathBuf::from("/etc/pip.conf"),
    ];
    for file in for_pip {
        for (key, value) in assignments(&found.read(&file)?) {
            indexes.extend(
                URL_KEYS
                    .contains(&&*key.replace('_', "-"))
                    .then(|| value.to_owned()),
            );
        }
    }
    let uv = found.read_toml(&found.place("UV_CONFIG_FILE", config.join("uv/uv.toml")))?;
    for table in [Some(&uv), uv.get("pip").and_then(toml::Value::as_table)]
        .into_iter()
        .flatten()
    {
        let values = URL_KEYS
            .iter()
            .chain(&["index"])
            .filter_map(|key| table.get(*key));
        for value in values.flat_map(|value| {
            value
                .as_array()
                .map_or(std::slice::from_ref(value), |list| list)
        }) {
            let field = |key| value.get(key).and_then(toml::Value::as_str);
            let url = value.as_str().or(field("url")).unwrap_or_default();
            indexes.push(field("name").map_or(url.to_owned(), |name| format!("{name}={url}")));
        }
    }
    let mut indexes = indexes.iter().flat_map(|list| list.split_whitespace());
    indexes.try_for_each(|index| add_index(found, index))
}

fn add_index(found: &mut Found<'_>, index: &str) -> Result<(), Error> {
    let named = index
        .split_once('=')
        .filter(|(name, _)| !name.contains(':'));
    let (name, url) = named.unwrap_or(("", index));
    let Some(url) = HttpUrl::parse(url) else {
        return Ok(());
    };
    let variables =
        ["USERNAME", "PASSWORD"].map(|end| format!("UV_INDEX_{}_{end}", in_capitals(name)));
    let login = match variables.each_ref().map(|name| found.variable(name)) {
        [user, Some(password)] => Some(Login::basic(user.unwrap_or_default(), password)),
        _ => found.login_in_url_or_netrc(&url)?,
    };
    if let Some(login) = login {
        found.allow_reading("Python", &above_index(url, &["simple", "+simple"]), login);
        // With `authenticate = "always"`, uv sends no request until it has a login.
        for variable in variables.into_iter().filter(|_| named.is_some()) {
            found.set_placeholder(variable);
        }
    }
    Ok(())
}
