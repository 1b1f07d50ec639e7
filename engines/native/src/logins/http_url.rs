//! The URL of a repository or a registry, and the login that goes with it.

use orka_policy::network::{Host, parse_authority};
use orka_policy::secrets::{Injection, Scope, SecretRule, SecretValue};
use percent_encoding::percent_decode_str;

/// What authenticates a request. It has no `Debug`, so that it cannot get into a message.
#[derive(Clone, PartialEq, Eq)]
pub(super) enum Login {
    Basic {
        user: String,
        password: String,
    },
    Header {
        name: String,
        prefix: &'static str,
        value: String,
    },
}

impl Login {
    pub(super) fn basic(user: impl Into<String>, password: impl Into<String>) -> Self {
        Self::Basic {
            user: user.into(),
            password: password.into(),
        }
    }

    /// `prefix` is the scheme with its space, or empty.
    pub(super) fn authorization(prefix: &'static str, value: impl Into<String>) -> Self {
        Self::Header {
            name: "Authorization".into(),
            prefix,
            value: value.into(),
        }
    }

    /// Any header. A known scheme is kept apart, so that an echo of the token alone is blanked too.
    pub(super) fn header(name: &str, value: &str) -> Option<Self> {
        let (name, value) = (name.trim(), value.trim());
        let is_name = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
        let has_scheme = |scheme: &&str| {
            (value.get(..scheme.len())).is_some_and(|start| start.eq_ignore_ascii_case(scheme))
        };
        let prefix = ["Basic ", "Bearer "]
            .into_iter()
            .find(has_scheme)
            .unwrap_or("");
        (!name.is_empty() && name.bytes().all(is_name)).then(|| Self::Header {
            name: name.into(),
            prefix,
            value: value[prefix.len()..].into(),
        })
    }

    /// The error completes "its value ...".
    pub(super) fn rule(self, label: String, scope: Scope) -> Result<SecretRule, &'static str> {
        use base64::prelude::{BASE64_STANDARD, Engine};
        let (injection, value) = match self {
            // The user's name is then the token.
            Self::Basic { user, password } if ["", "x-oauth-basic"].contains(&&*password) => {
                let encoded = BASE64_STANDARD.encode(format!("{user}:{password}"));
                return Self::authorization("Basic ", encoded).rule(label, scope);
            }
            Self::Basic { user, password } => (Injection::Basic { user }, password),
            Self::Header {
                name,
                prefix,
                value,
            } => {
                let prefix = prefix.to_owned();
                (Injection::Header { name, prefix }, value)
            }
        };
        Ok(SecretRule {
            label,
            scope,
            injection,
            value: SecretValue::new(value)?,
        })
    }
}

#[derive(Clone, PartialEq, Eq)]
pub(super) struct HttpUrl {
    is_plain_http: bool,
    pub(super) host: Host,
    port: u16,
    /// Without a final slash, so it is empty for the root.
    pub(super) path: String,
    /// The one that is written in the URL.
    pub(super) login: Option<Login>,
}

impl HttpUrl {
    pub(super) fn parse(text: &str) -> Option<Self> {
        let (scheme, rest) = text.split_once("://")?;
        let (is_plain_http, usual_port) = match &*scheme.to_ascii_lowercase() {
            "https" => (false, 443),
            "http" => (true, 80),
            _ => return None,
        };
        let rest = rest.split(['?', '#']).next()?;
        let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        let (login, address) = authority.rsplit_once('@').unwrap_or(("", authority));
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        let decoded = |text| percent_decode_str(text).decode_utf8_lossy();
        let (host, port) = parse_authority(address).ok()?;
        (!text.contains(char::is_control)).then(|| Self {
            is_plain_http,
            host,
            port: port.unwrap_or(usual_port),
            path: path.trim_end_matches('/').to_owned(),
            login: (!login.is_empty()).then(|| Login::basic(decoded(user), decoded(password))),
        })
    }

    /// The requests to this server at or below one of `paths`. With no `methods`, all of them.
    pub(super) fn scope(&self, paths: Vec<String>, methods: &[&str]) -> Scope {
        Scope {
            is_plain_http: self.is_plain_http,
            paths,
            methods: methods.iter().map(|&method| method.to_owned()).collect(),
            ..Scope::https(self.host.clone(), self.port)
        }
    }
}

/// Without the login.
impl std::fmt::Display for HttpUrl {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.scope(vec![self.path.clone()], &[]).fmt(out)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn a_login_is_never_shown(user in "[a-z%@:é]{0,8}", rest in "[a-z0-9./:@#?é\\[\\]]{0,12}") {
            if let Some(url) = HttpUrl::parse(&format!("https://{user}:SECRET@a{rest}")) {
                prop_assert!(!url.to_string().to_uppercase().contains("SECRET"));
                prop_assert!(url.login.is_some());
            }
        }
    }
}
