//! The addresses that a pull may visit.

use std::net::IpAddr;

use ureq::http::Uri;

use crate::error::{Result, refuse};

/// Absolute, HTTP or HTTPS, and without a user name. It has no `Display`, since the query of a
/// redirect is a secret.
#[derive(Clone)]
pub struct Url(Uri);

impl Url {
    pub fn parse(text: &str) -> Result<Self> {
        let is_valid = |uri: &Uri| {
            matches!(uri.scheme_str(), Some("http" | "https"))
                && uri
                    .authority()
                    .is_some_and(|authority| !authority.as_str().contains('@'))
        };
        match text.parse().ok().filter(is_valid) {
            Some(uri) => Ok(Self(uri)),
            None => refuse!("the registry gave an address that is not a plain HTTP or HTTPS one"),
        }
    }

    pub fn join(&self, reference: &str) -> Result<Self> {
        let (origin, path) = (self.origin(), self.0.path());
        let before_path = reference.split(['/', '?']).next().unwrap_or_default();
        Self::parse(&match reference.as_bytes() {
            [b'/', b'/', ..] => format!("{}:{reference}", self.scheme()),
            [b'/', ..] => format!("{origin}{reference}"),
            [b'?', ..] => format!("{origin}{path}{reference}"),
            _ if before_path.contains(':') => reference.to_owned(),
            _ => format!(
                "{origin}{}/{reference}",
                path.rsplit_once('/').unwrap_or_default().0
            ),
        })
    }

    pub fn uri(&self) -> &Uri {
        &self.0
    }

    fn scheme(&self) -> &str {
        if self.is_secure() { "https" } else { "http" }
    }

    pub fn is_secure(&self) -> bool {
        self.0.scheme_str() == Some("https")
    }

    /// The scheme, the host, and the port unless it is the usual one.
    pub fn origin(&self) -> String {
        let usual = if self.is_secure() { 443 } else { 80 };
        let port = self.0.port_u16().filter(|&port| port != usual);
        let port = port.map(|port| format!(":{port}")).unwrap_or_default();
        format!(
            "{}://{}{port}",
            self.scheme(),
            host(&self.0).to_ascii_lowercase()
        )
    }

    pub fn is_loopback(&self) -> bool {
        let host = host(&self.0);
        host.eq_ignore_ascii_case("localhost")
            || (host.trim_matches(['[', ']']).parse::<IpAddr>())
                .is_ok_and(|address| address.to_canonical().is_loopback())
    }

    /// Refuses an address to which the registry may not redirect us. The rules depend on whether
    /// the registry is on this machine.
    pub fn check(&self, registry_is_loopback: bool, allows_plain: bool) -> Result<()> {
        if self.is_loopback() && !registry_is_loopback {
            refuse!(
                "a registry elsewhere may not send us to {}, on this machine",
                self.origin()
            );
        }
        if !self.is_loopback() && !self.is_secure() && !allows_plain {
            refuse!(
                "the registry sends us to {}, but plain HTTP is only for loopback",
                self.origin()
            );
        }
        Ok(())
    }
}

pub fn host(uri: &Uri) -> &str {
    uri.host().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::Url;

    #[test]
    fn references_resolve_against_their_base() {
        let base = Url::parse("https://A.example:443/v2/x/blobs/1?old").unwrap();
        for (reference, expected) in [
            (
                "https://b.example/c?d=http://e",
                "https://b.example/c?d=http://e",
            ),
            ("//b.example/c", "https://b.example/c"),
            ("/c?d=http://e", "https://a.example/c?d=http://e"),
            ("c/sha256:1", "https://a.example/v2/x/blobs/c/sha256:1"),
            ("?new", "https://a.example/v2/x/blobs/1?new"),
        ] {
            assert_eq!(base.join(reference).unwrap().uri(), expected);
        }
        for reference in ["file:///etc/passwd", "https://a.example@b.example/", "/a b"] {
            assert!(base.join(reference).is_err(), "{reference}");
        }
    }

    #[test]
    fn plain_http_stays_on_loopback() {
        for (url, from_loopback, from_elsewhere) in [
            ("http://localhost:5000/", true, false),
            ("http://127.8.0.1/", true, false),
            ("https://[::1]:5000/", true, false),
            ("http://[::ffff:127.0.0.1]/", true, false),
            ("http://127.0.0.1.example/", false, false),
            ("http://localhost.example/", false, false),
            ("http://192.0.2.1/", false, false),
            ("https://a.example/", true, true),
        ] {
            let allowed = |loopback| Url::parse(url).unwrap().check(loopback, false).is_ok();
            assert_eq!(
                (allowed(true), allowed(false)),
                (from_loopback, from_elsewhere),
                "{url}"
            );
        }
    }
}
