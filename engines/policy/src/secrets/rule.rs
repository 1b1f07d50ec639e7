//! One secret, and how it gets into a request.

use std::borrow::Cow;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::Scope;

/// Servers take no more than this in one header.
const LONGEST_VALUE: usize = 16 << 10;

/// Puts `value` into the headers of the requests that `scope` covers.
///
/// A request that no rule covers is passed on as it is. If several rules would set one header, the
/// first counts.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SecretRule {
    /// What messages and dry runs call it, such as a variable's name.
    pub label: String,
    pub scope: Scope,
    pub injection: Injection,
    pub value: SecretValue,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Injection {
    /// Replaces this text in any header's value, and within Basic authentication.
    Placeholder(String),
    /// Sets the header `name` to `prefix` and the value, in place of any that the request has.
    Header { name: String, prefix: String },
    /// Sets `Authorization` to Basic authentication, with the value as the password.
    Basic { user: String },
}

/// Bytes that fit in an HTTP header. `Debug` does not show them.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct SecretValue {
    bytes: Cow<'static, [u8]>,
    /// Whether the broker overwrites it in responses.
    pub is_blanked: bool,
}

impl SecretValue {
    /// White space at either end is dropped, as HTTP drops it. The error completes "its value ...".
    pub fn new(value: impl AsRef<[u8]>) -> Result<Self, &'static str> {
        check(value.as_ref()).map(|value| Self::of(value.to_vec().into()))
    }

    /// For a variable's value. It is not copied, since the sandbox's init wipes only the original.
    pub fn borrowed(value: &'static [u8]) -> Result<Self, &'static str> {
        check(value).map(|value| Self::of(value.into()))
    }

    fn of(bytes: Cow<'static, [u8]>) -> Self {
        Self {
            bytes,
            is_blanked: true,
        }
    }

    pub fn expose(&self) -> &[u8] {
        &self.bytes
    }
}

fn check(value: &[u8]) -> Result<&[u8], &'static str> {
    match value.trim_ascii() {
        [] => Err("is empty"),
        value if value.len() > LONGEST_VALUE => Err("is longer than 16 KiB"),
        value if value.iter().any(u8::is_ascii_control) => {
            Err("has a line break or another control character, which no header can hold")
        }
        value => Ok(value),
    }
}

impl fmt::Debug for SecretValue {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("SecretValue(..)")
    }
}
