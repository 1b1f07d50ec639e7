//! A port of the sandbox that shows on the host's loopback.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::parse_port;

/// `[[127.0.0.1:]HOST:]PORT[/tcp]`, as for `docker run`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct PublishedPort {
    pub host: u16,
    pub inside: u16,
}

impl FromStr for PublishedPort {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let ports = text.strip_suffix("/tcp").unwrap_or(text);
        if ports.contains('/') {
            return Err("only TCP ports can be published");
        }
        let mut parts = ports.rsplitn(3, ':');
        let inside = parse_port(parts.next().unwrap_or_default())?;
        let host = parts.next().map_or(Ok(inside), parse_port)?;
        match parts.next() {
            None | Some("127.0.0.1" | "localhost") => Ok(Self { host, inside }),
            Some(_) => Err("a port shows only on the host's 127.0.0.1; write HOST_PORT:PORT"),
        }
    }
}

impl fmt::Display for PublishedPort {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self { host, inside } if host == inside => write!(out, "{host}"),
            Self { host, inside } => write!(out, "{host}:{inside}"),
        }
    }
}
