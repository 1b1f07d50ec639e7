//! A variable of the caller's that holds a secret, and the placeholder that stands in for it.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use serde::{Deserialize, Serialize};

use super::{Injection, Scope, SecretRule, SecretValue};
use crate::Caller;

/// Clients tell Anthropic's kinds of token by how they start, so a placeholder starts alike.
const PUBLIC_PREFIXES: [&str; 3] = ["sk-ant-oat01-", "sk-ant-oat", "sk-ant-"];

/// A shorter key of an agent's is a word such as `ollama`, for a local server that needs none.
/// Blanking it would damage the model's answers.
const SHORTEST_REAL_KEY: usize = 12;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SecretVariable {
    /// Letters, digits and underscores.
    pub name: String,
    pub scope: Scope,
    /// An agent gets it by default, as opposed to through `--secret`.
    pub is_agents_key: bool,
}

impl SecretVariable {
    /// `NAME@HOST[:PORT]` or `NAME@URL`. An error never quotes `text`, which may hold a value by mistake.
    pub fn parse(text: &str) -> Result<Self, String> {
        let parts = text.split_once('@').filter(|(name, _)| Self::is_name(name));
        let (name, url) = parts.ok_or(
            "write NAME@HOST, where NAME is a variable that holds the secret, as in GH_TOKEN@api.github.com",
        )?;
        Ok(Self {
            name: name.to_owned(),
            scope: Scope::parse(url).map_err(|why| format!("after the @: {why}"))?,
            is_agents_key: false,
        })
    }

    pub fn is_name(name: &str) -> bool {
        let fits = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'_';
        !name.is_empty() && name.bytes().all(fits)
    }

    /// Its rule, and the placeholder in that. The error completes "the variable ...".
    ///
    /// The placeholder is the same in every run, since Claude Code asks about each key that is new to it.
    pub fn resolve(&self, caller: &Caller) -> Result<(SecretRule, String), &'static str> {
        let value = caller.variable(&self.name).map(OsStr::as_bytes);
        let mut value = SecretValue::borrowed(value.ok_or("is not set")?)?;
        value.is_blanked = !self.is_agents_key || value.expose().len() >= SHORTEST_REAL_KEY;
        let starts = |prefix: &&str| value.expose().starts_with(prefix.as_bytes());
        let prefix = PUBLIC_PREFIXES.into_iter().find(starts).unwrap_or_default();
        let placeholder = format!("{prefix}orka-{}-placeholder", self.name);
        let rule = SecretRule {
            label: self.name.clone(),
            scope: self.scope.clone(),
            injection: Injection::Placeholder(placeholder.clone()),
            value,
        };
        Ok((rule, placeholder))
    }
}
