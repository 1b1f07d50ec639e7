//! The logins that Podman and Docker have stored, as in containers-auth.json(5).
//!
//! No error quotes a file or a helper's answer.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use base64::Engine;
use base64::engine::{DecodePaddingMode, GeneralPurpose, general_purpose};
use orka_host::Printable;
use orka_host::user_file::read_to_limit;
use serde::Deserialize;

use super::locations;
use crate::documents::or_default;
use crate::error::{Context, Result, if_present, refuse};
use crate::reference::{DEFAULT_REGISTRY, canonical_registry};
use crate::{Progress, Remote, limits};

/// What Docker calls the default registry when it stores a login.
const DOCKERS_KEY: &str = "https://index.docker.io/v1/";
/// The user name with which a helper marks a refresh token.
const TOKEN_USER: &str = "<token>";

pub struct Credential {
    pub secret: Secret,
    /// The file or the helper, for messages.
    pub origin: String,
}

pub enum Secret {
    /// `USER:PASSWORD`.
    Password(Vec<u8>),
    RefreshToken(String),
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Logins {
    #[serde(deserialize_with = "or_default")]
    auths: BTreeMap<String, Stored>,
    #[serde(deserialize_with = "or_default")]
    cred_helpers: BTreeMap<String, String>,
    creds_store: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Stored {
    #[serde(deserialize_with = "or_default")]
    auth: String,
    #[serde(deserialize_with = "or_default")]
    username: String,
    #[serde(deserialize_with = "or_default")]
    password: String,
    #[serde(deserialize_with = "or_default")]
    identitytoken: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct HelperAnswer {
    username: String,
    secret: String,
}

pub fn find(remote: &Remote, progress: &dyn Progress) -> Result<Option<Credential>> {
    for path in files() {
        let Some(logins) = read(&path).at(&path)? else {
            continue;
        };
        if let Some(name) = logins.helper_for(&remote.registry) {
            let program = format!("docker-credential-{name}");
            match ask_helper(&program, &remote.registry).at(&program) {
                Ok(Some(secret)) => {
                    return Ok(Some(Credential {
                        secret,
                        origin: program,
                    }));
                }
                Ok(None) => {}
                // A public image needs no login.
                Err(error) => progress.note(&format!(
                    "{error}; going on without this helper, which {} names",
                    Printable(&path)
                )),
            }
        }
        if let Some(secret) = logins.stored(remote).at(&path)? {
            return Ok(Some(Credential {
                secret,
                origin: Printable(&path).to_string(),
            }));
        }
    }
    Ok(None)
}

fn files() -> impl Iterator<Item = PathBuf> {
    let podmans = locations::podmans_logins().into_iter();
    podmans.chain([locations::dockers_logins()]).flatten()
}

pub fn read(path: &Path) -> Result<Option<Logins>> {
    read_as(path)
}

pub fn read_as<T: serde::de::DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    let file = match if_present(std::fs::File::open(path)) {
        // Root's Podman makes this directory for itself alone.
        Err(error)
            if error.kind() == io::ErrorKind::PermissionDenied
                && path.starts_with("/run/containers") =>
        {
            None
        }
        other => other?,
    };
    let Some(file) = file else {
        return Ok(None);
    };
    let bytes = read_to_limit(file, 0, limits::DOCUMENT_BYTES)?;
    let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
    if text.trim_ascii().is_empty() {
        return Ok(None);
    }
    match serde_json::from_slice(text) {
        Ok(logins) => Ok(Some(logins)),
        Err(error) => refuse!(
            "it is not a login file in UTF-8 JSON at line {}, column {}; mend it, or remove it and log in again",
            error.line(),
            error.column()
        ),
    }
}

/// The registry, or the part of one, that a key stands for. The path of a URL means nothing, and
/// neither does the version of the API.
pub fn scope_of(key: &str) -> String {
    let url = key.split_once("://").map(|(_, rest)| rest);
    let text = url.unwrap_or(key).trim_end_matches('/');
    match text.split_once('/') {
        Some((host, path)) if url.is_none() && !["v1", "v2"].contains(&path) => {
            format!("{}/{path}", canonical_registry(host))
        }
        Some((host, _)) => canonical_registry(host),
        None => canonical_registry(text),
    }
}

/// Docker's login through a browser keeps two tokens beside the login, which no registry takes.
fn is_browser_token(key: &str) -> bool {
    key.ends_with("/v1/access-token") || key.ends_with("/v1/refresh-token")
}

impl Logins {
    /// The name of the helper that keeps the logins for `registry`.
    pub fn helper_for(&self, registry: &str) -> Option<&String> {
        let own = (self.cred_helpers.iter()).find(|(key, _)| scope_of(key) == registry);
        let helper = own.map(|(_, name)| name).or(self.creds_store.as_ref());
        helper.filter(|name| !name.is_empty())
    }

    /// The login with the narrowest scope that covers `remote`.
    fn stored(&self, remote: &Remote) -> Result<Option<Secret>> {
        let name = format!("{}/{}/", remote.registry, remote.repository);
        let is_filled = |login: &Stored| {
            [&login.auth, &login.username, &login.identitytoken]
                .iter()
                .any(|text| !text.is_empty())
        };
        let scoped = self
            .auths
            .iter()
            .filter(|(key, _)| !is_browser_token(key))
            .map(|(key, login)| (scope_of(key) + "/", login));
        let covering = scoped.filter(|(scope, login)| name.starts_with(scope) && is_filled(login));
        let Some((_, login)) = covering.max_by_key(|(scope, _)| scope.len()) else {
            return Ok(None);
        };
        if !login.identitytoken.is_empty() {
            return Ok(Some(Secret::RefreshToken(login.identitytoken.clone())));
        }
        if login.auth.is_empty() {
            return Ok(Some(password(&login.username, &login.password)));
        }
        let padding = general_purpose::PAD.with_decode_padding_mode(DecodePaddingMode::Indifferent);
        // base64(1) wraps a long token, and Go's decoder allows that.
        let encoded = login.auth.replace(['\r', '\n'], "");
        match GeneralPurpose::new(&base64::alphabet::STANDARD, padding).decode(encoded) {
            Ok(pair) if pair.contains(&b':') => Ok(Some(Secret::Password(pair))),
            _ => refuse!(
                "the login for {} is not USER:PASSWORD in base64; log in again",
                remote.registry
            ),
        }
    }
}

pub fn password(user: &str, password: &str) -> Secret {
    Secret::Password(format!("{user}:{password}").into_bytes())
}

fn ask_helper(program: &str, registry: &str) -> Result<Option<Secret>> {
    if program.contains('/') {
        refuse!("a helper's name may not hold a slash");
    }
    for key in (registry == DEFAULT_REGISTRY)
        .then_some(DOCKERS_KEY)
        .into_iter()
        .chain([registry])
    {
        // Write the input before the helper starts, so that one which exits without reading cannot
        // cause SIGPIPE here.
        let (input, mut writer) = io::pipe()?;
        writer.write_all(key.as_bytes())?;
        drop(writer);
        let output = Command::new(program)
            .arg("get")
            .stdin(input)
            .stderr(Stdio::inherit())
            .output()?;
        if output.stdout.trim_ascii() == b"credentials not found in native keychain" {
            continue;
        }
        match serde_json::from_slice::<HelperAnswer>(&output.stdout) {
            _ if !output.status.success() => refuse!("it failed with {}", output.status),
            Err(_) => refuse!("its answer is not a login"),
            Ok(answer) if answer.secret.is_empty() => {}
            Ok(answer) if answer.username == TOKEN_USER => {
                return Ok(Some(Secret::RefreshToken(answer.secret)));
            }
            Ok(answer) => return Ok(Some(password(&answer.username, &answer.secret))),
        }
    }
    Ok(None)
}

#[cfg(test)]
mod tests {
    use super::{Logins, Remote, Secret};

    #[test]
    fn a_login_covers_its_own_registry_and_namespace_alone() {
        let keys = [
            "https://index.docker.io/v1/",
            "a.example",
            "a.example/team",
            "http://b.example:5000/v2/",
            "https://index.docker.io/v1/access-token",
            "https://index.docker.io/v1/refresh-token",
        ];
        let auths: serde_json::Map<_, _> = keys
            .iter()
            .map(|&key| (key.into(), serde_json::json!({"username": key})))
            .collect();
        let logins: Logins = serde_json::from_value(serde_json::json!({"auths": auths})).unwrap();
        for (name, expected) in [
            ("golang", Some(keys[0])),
            ("a.example/x", Some(keys[1])),
            ("a.example/team/x", Some(keys[2])),
            ("a.example/teammate", Some(keys[1])),
            ("b.example:5000/x", Some(keys[3])),
            ("b.example/x", None),
            ("a.example:5000/x", None),
            ("a.example.org/x", None),
        ] {
            let found = match logins.stored(&Remote::parse(name).unwrap()).unwrap() {
                Some(Secret::Password(pair)) => String::from_utf8(pair).ok(),
                _ => None,
            };
            assert_eq!(found, expected.map(|key| format!("{key}:")), "{name}");
        }
    }
}
