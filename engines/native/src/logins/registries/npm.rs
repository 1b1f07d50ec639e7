//! npm's `.npmrc`, which pnpm, bun and Yarn 1 read too, and the `.yarnrc.yml` of later Yarns.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;

use super::found::{Found, above_index, assignments};
use crate::logins::error::Error;
use crate::logins::http_url::{HttpUrl, Login};

const NPM_REGISTRY: &str = "https://registry.npmjs.org";
/// Yarn's default, which it gives the login for npm's.
const YARN_REGISTRY: &str = "https://registry.yarnpkg.com";

pub(super) fn add(found: &mut Found<'_>) -> Result<(), Error> {
    add_npmrc(found)?;
    add_yarnrc(found)
}

fn allow(found: &mut Found<'_>, registry: &str, login: &Login) {
    let Some(url) = HttpUrl::parse(registry) else {
        return;
    };
    if registry.trim_end_matches('/') == NPM_REGISTRY {
        allow(found, YARN_REGISTRY, login);
    }
    found.allow_reading("npm", &above_index(url.clone(), &[]), login.clone());
    // An audit only reads, but sends its list of packages with POST.
    found.allow("npm", &url, "/-/npm/v1/security", &["POST"], login.clone());
}

fn add_npmrc(found: &mut Found<'_>) -> Result<(), Error> {
    let pnpm = found.caller.config_home().join("pnpm");
    let user = found.place("NPM_CONFIG_USERCONFIG", ".npmrc");
    let mut settings = BTreeMap::new();
    for file in [
        pnpm.join("rc"),
        pnpm.join("auth.ini"),
        found.place("npm_config_userconfig", user),
    ] {
        for (key, value) in assignments(&found.read(&file)?) {
            settings.extend(found.expand(key, "").zip(found.expand(value, "")));
        }
    }
    for (name, value) in found.caller.variables() {
        let (name, value) = (name.to_string_lossy(), value.to_string_lossy());
        if let Some(key) = name
            .strip_prefix("npm_config_")
            .or(name.strip_prefix("NPM_CONFIG_"))
        {
            let key = if key.starts_with("//") {
                key.to_owned()
            } else {
                key.to_lowercase()
            };
            settings.insert(key, value.into_owned());
        }
    }
    settings.retain(|_, value| !value.is_empty());
    let is_registry = |key: &str| key == "registry" || key.ends_with(":registry");
    let registries = settings.iter().filter(|(key, _)| is_registry(key));
    let registries = Vec::from_iter(registries.map(|(_, url)| url));

    let login = |prefix: &str| {
        let get = |key| settings.get(&format!("{prefix}{key}"));
        let password = get("_password").and_then(|encoded| BASE64_STANDARD.decode(encoded).ok());
        let pair = get("username").zip(password.and_then(|bytes| String::from_utf8(bytes).ok()));
        (get("_authToken").map(|token| Login::authorization("Bearer ", token)))
            .or(get("_auth").map(|encoded| Login::authorization("Basic ", encoded)))
            .or(pair.map(|(user, password)| Login::basic(user, password)))
    };
    // These keys are `//HOST/PATH:NAME`, for either scheme.
    let places = settings.keys().filter(|key| key.starts_with("//"));
    for (place, _) in places.filter_map(|key| key.rsplit_once(':')) {
        let plain = format!("http:{}/", place.trim_end_matches('/'));
        let is_plain = (registries.iter()).any(|url| format!("{url}/").starts_with(&plain));
        let url = if is_plain {
            plain
        } else {
            format!("https:{place}")
        };
        login(&format!("{place}:")).inspect(|login| allow(found, &url, login));
    }
    for registry in registries {
        let own = HttpUrl::parse(registry).and_then(|url| url.login);
        own.inspect(|login| allow(found, registry, login));
    }
    let default = settings
        .get("registry")
        .map_or(NPM_REGISTRY, String::as_str);
    login("").inspect(|login| allow(found, default, login));
    Ok(())
}

/// The file as a whole, or its settings for one scope or registry.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct YarnSettings {
    npm_registry_server: Option<String>,
    npm_auth_token: Option<String>,
    npm_auth_ident: Option<String>,
    npm_scopes: BTreeMap<String, YarnSettings>,
    npm_registries: BTreeMap<String, YarnSettings>,
}

impl YarnSettings {
    fn login(&self, found: &Found<'_>) -> Option<Login> {
        let value = |text: &Option<String>| {
            found
                .expand(text.as_ref()?, "")
                .filter(|text| !text.is_empty())
        };
        let token = value(&self.npm_auth_token).map(|token| Login::authorization("Bearer ", token));
        token.or(
            value(&self.npm_auth_ident).map(|identity| match identity.split_once(':') {
                Some((user, password)) => Login::basic(user, password),
                None => Login::authorization("Basic ", identity),
            }),
        )
    }
}

fn add_yarnrc(found: &mut Found<'_>) -> Result<(), Error> {
    let path = found.caller.home.join(".yarnrc.yml");
    let mut all = match &*found.read(&path)? {
        "" => None,
        // The parser's own message would quote the line, which may hold a token.
        text => {
            serde_saphyr::from_str::<Option<YarnSettings>>(text).map_err(|_| Error::Settings {
                path,
                cause: "it is not YAML with Yarn's settings".into(),
            })?
        }
    }
    .unwrap_or_default();
    for (name, setting) in [
        ("YARN_NPM_REGISTRY_SERVER", &mut all.npm_registry_server),
        ("YARN_NPM_AUTH_TOKEN", &mut all.npm_auth_token),
        ("YARN_NPM_AUTH_IDENT", &mut all.npm_auth_ident),
    ] {
        *setting = found.variable(name).map(str::to_owned).or(setting.take());
    }
    let default = all.npm_registry_server.as_deref().unwrap_or(YARN_REGISTRY);
    let by_url = all
        .npm_registries
        .iter()
        .map(|(url, own)| (url.as_str(), own));
    let by_scope = all.npm_scopes.values();
    let by_scope = by_scope.map(|own| (own.npm_registry_server.as_deref().unwrap_or(default), own));
    for (url, settings) in by_url.chain(by_scope).chain([(default, &all)]) {
        if let (Some(url), Some(login)) = (found.expand(url, ""), settings.login(found)) {
            let scheme = if url.starts_with("//") { "https:" } else { "" };
            allow(found, &format!("{scheme}{url}"), &login);
        }
    }
    Ok(())
}
