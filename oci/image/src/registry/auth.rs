//! Answering a registry's challenge: with a password, or with a token from its token service.

use base64::Engine;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;

use super::challenge::{self, Challenge};
use super::credentials::{self, Credential, Secret};
use super::http::{Client, Reply, Request};
use super::url::Url;
use crate::error::{Context, Result, refuse};
use crate::{Progress, Remote};

pub struct Login<'a> {
    remote: Remote,
    progress: &'a dyn Progress,
    is_anonymous: bool,
    /// Whether to try with no login if the stored one fails. Once the registry has answered, what it
    /// sent may be private, so the login has to stay.
    may_give_up: bool,
    /// The stored login. It is looked up only at the first challenge, since a credential helper can
    /// be slow or can prompt.
    credential: Option<Option<Credential>>,
    /// The value of the `Authorization` header.
    pub authorization: Option<String>,
}

/// A stored login that the registry has refused.
pub struct StaleLogin<'a> {
    registry: String,
    origin: String,
    progress: &'a dyn Progress,
}

impl StaleLogin<'_> {
    pub fn tell(&self) {
        let Self {
            registry, origin, ..
        } = self;
        self.progress.note(&format!(
            "{registry} refuses the login from {origin}, but this image needs none; `orka image login {registry}` renews it"
        ));
    }
}

#[derive(Deserialize)]
struct TokenResponse {
    token: Option<String>,
    access_token: Option<String>,
}

impl<'a> Login<'a> {
    pub fn new(remote: Remote, is_anonymous: bool, progress: &'a dyn Progress) -> Self {
        Self {
            remote,
            progress,
            is_anonymous,
            may_give_up: true,
            credential: is_anonymous.then_some(None),
            authorization: None,
        }
    }

    /// A login that the user has just typed.
    pub fn to_check(remote: Remote, credential: Credential, progress: &'a dyn Progress) -> Self {
        Self {
            may_give_up: false,
            credential: Some(Some(credential)),
            ..Self::new(remote, false, progress)
        }
    }

    /// Stops using the stored login and returns it, if it has just failed at its first use.
    pub fn give_up_unless(&mut self, has_worked: bool) -> Option<StaleLogin<'a>> {
        if !std::mem::take(&mut self.may_give_up) || has_worked {
            return None;
        }
        let Credential { origin, .. } = self.credential.as_mut()?.take()?;
        self.authorization = None;
        let (registry, progress) = (self.remote.registry.clone(), self.progress);
        Some(StaleLogin {
            registry,
            origin,
            progress,
        })
    }

    /// The authorization to try next, if any, after the registry has refused the one that was
    /// `used`.
    pub fn answer(
        &mut self,
        client: &Client<'_>,
        refusal: &Reply,
        used: Option<&str>,
    ) -> Result<Option<String>> {
        if self.authorization.as_deref() != used {
            // Another thread has renewed it.
            return Ok(self.authorization.clone());
        }
        if self.credential.is_none() {
            self.credential = Some(credentials::find(&self.remote, self.progress)?);
        }
        let headers = refusal
            .response
            .headers()
            .get_all("www-authenticate")
            .iter();
        let challenges: Vec<Challenge> = headers
            .filter_map(|value| value.to_str().ok())
            .flat_map(challenge::parse)
            .collect();
        let offered = |scheme| {
            challenges
                .iter()
                .find(|challenge| challenge.scheme == scheme)
        };
        self.authorization = match (offered("bearer"), offered("basic")) {
            (Some(bearer), _) => Some(format!("Bearer {}", self.token(client, bearer)?)),
            (None, Some(_)) => self.basic(),
            (None, None) => None,
        };
        Ok(self.authorization.clone())
    }

    /// What the user can do about a refusal.
    pub fn remedy(&self) -> String {
        let registry = &self.remote.registry;
        let login = format!("`orka image login {registry}`");
        match self.credential.iter().flatten().next() {
            _ if self.remote.repository.is_empty() => {
                "check the user name and the password".to_owned()
            }
            Some(Credential { origin, .. }) => {
                format!("check the name, or renew the login from {origin} with {login}")
            }
            None if self.is_anonymous => "check the name".to_owned(),
            None => format!("check the name, or log in with {login}"),
        }
    }

    pub fn secret(&self) -> Option<&Secret> {
        Some(&self.credential.as_ref()?.as_ref()?.secret)
    }

    fn basic(&self) -> Option<String> {
        let Secret::Password(pair) = self.secret()? else {
            return None;
        };
        Some(format!(
            "Basic {}",
            base64::engine::general_purpose::STANDARD.encode(pair)
        ))
    }

    fn token(&self, client: &Client<'_>, challenge: &Challenge) -> Result<String> {
        let Some(realm) = challenge.parameters.get("realm") else {
            refuse!("the registry asks for a token, but names no service that gives one");
        };
        // Whatever scope the challenge names, we need no more than this.
        let scope = format!("repository:{}:pull", self.remote.repository);
        let mut fields = Vec::from_iter(
            (!self.remote.repository.is_empty()).then_some(("scope", scope.as_str())),
        );
        fields.extend(
            challenge
                .parameters
                .get("service")
                .map(|service| ("service", service.as_str())),
        );
        let (address, form) = match self.secret() {
            Some(Secret::RefreshToken(token)) => {
                fields.extend([
                    ("grant_type", "refresh_token"),
                    ("client_id", "orka"),
                    ("refresh_token", token),
                ]);
                (realm.clone(), Some(encode(&fields)))
            }
            _ => {
                let mark = if realm.contains('?') { '&' } else { '?' };
                (format!("{realm}{mark}{}", encode(&fields)), None)
            }
        };
        let (url, basic) = (Url::parse(&address)?, self.basic());
        let request = Request {
            url: &url,
            headers: &[],
            authorization: basic.as_deref(),
            form: form.as_deref(),
        };
        let reply = client.send(&request).context("cannot get a token")?;
        if !reply.status().is_success() {
            refuse!("cannot get a token: {}; {}", reply.summary(), self.remedy());
        }
        let tokens = reply
            .json::<TokenResponse>()
            .into_iter()
            .flat_map(|grant| [grant.token, grant.access_token]);
        match tokens.flatten().find(|token| !token.is_empty()) {
            Some(token) => Ok(token),
            None => refuse!("the answer of {} holds no token", url.origin()),
        }
    }
}

fn encode(fields: &[(&str, &str)]) -> String {
    let pair = |(name, value): &(&str, &str)| {
        format!("{name}={}", utf8_percent_encode(value, NON_ALPHANUMERIC))
    };
    fields.iter().map(pair).collect::<Vec<_>>().join("&")
}
