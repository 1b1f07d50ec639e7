//! The requests that may carry a secret.

use std::fmt;

use percent_encoding::percent_decode;
use serde::{Deserialize, Serialize};

use crate::network::{Host, Target, parse_authority};

/// How many servers in a row, each decoding the path once more, are reckoned with.
const MOST_DECODINGS: usize = 4;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Scope {
    pub host: Host,
    pub port: u16,
    /// The server speaks HTTP without TLS. Otherwise only requests over TLS are covered.
    pub is_plain_http: bool,
    /// Prefixes of whole segments, as a URL has them: `/a/b` covers `/a/b` and `/a/b/c`, but not
    /// `/a/bc`. With none, every path is covered.
    pub paths: Vec<String>,
    /// In capitals. With none, every method is covered.
    pub methods: Vec<String>,
}

impl Scope {
    /// Every request to this server over TLS.
    pub fn https(host: Host, port: u16) -> Self {
        Self {
            host,
            port,
            is_plain_http: false,
            paths: Vec::new(),
            methods: Vec::new(),
        }
    }

    /// Reads `[https://|http://]HOST[:PORT][/PATH]`.
    pub fn parse(url: &str) -> Result<Self, &'static str> {
        let (is_plain_http, rest) = match url.split_once("://") {
            None => (false, url),
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("https") => (false, rest),
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("http") => (true, rest),
            Some(_) => return Err("a URL must start with https:// or http://"),
        };
        let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        if authority.contains('@') {
            return Err("the URL has a user name or a password");
        }
        if authority.contains(['*', ',', ' ']) {
            return Err("give one host, without a wildcard");
        }
        if path.contains(['?', '#']) || may_climb(path) {
            return Err("give a path without a query, a fragment or '..'");
        }
        let (host, port) = parse_authority(authority)?;
        let path = path.trim_end_matches('/');
        Ok(Self {
            is_plain_http,
            paths: Vec::from_iter((!path.is_empty()).then(|| path.to_owned())),
            ..Self::https(host, port.unwrap_or(if is_plain_http { 80 } else { 443 }))
        })
    }

    /// Whether `target` is its server.
    pub fn is_for(&self, target: &Target) -> bool {
        self.port == target.port
            && (self.host == target.host || self.host.is_localhost() && target.host.is_localhost())
    }

    pub fn target(&self) -> Target {
        Target {
            host: self.host.clone(),
            port: self.port,
        }
    }

    /// Whether it covers a request to its server. `resource` is the path and the query, as sent.
    pub fn covers_request(&self, method: &str, resource: &str) -> bool {
        let path = resource.split('?').next().unwrap_or_default();
        // The server answers TRACE with the request's own headers.
        !method.eq_ignore_ascii_case("TRACE")
            && (self.methods.is_empty() || self.methods.iter().any(|own| own == method))
            && (self.paths.is_empty() || self.paths.iter().any(|own| is_below(path, own)))
    }
}

fn is_below(path: &str, prefix: &str) -> bool {
    let decoded = |segment: &str| percent_decode(segment.as_bytes()).collect::<Vec<u8>>();
    let Some(path) = path.strip_prefix('/') else {
        return false;
    };
    let mut segments = path.split('/');
    let mut wanted = prefix.split('/').filter(|segment| !segment.is_empty());
    wanted.all(|own| segments.next().map(decoded) == Some(decoded(own))) && !may_climb(path)
}

/// Whether some server might find a `..` segment in `path`. Servers differ in how often they decode,
/// in whether `\` and `%2F` separate segments, and in what they ignore at a segment's end.
fn may_climb(path: &str) -> bool {
    let mut path = path.as_bytes().to_vec();
    for _ in 0..MOST_DECODINGS {
        let decoded: Vec<u8> = percent_decode(&path).collect();
        if decoded == path {
            let is_parent = |segment: &[u8]| {
                let name = segment.split(|byte| b";?#".contains(byte)).next();
                let name = name.unwrap_or_default();
                name.starts_with(b"..") && name.iter().all(|byte| b". ".contains(byte))
            };
            // Overlong UTF-8 has been read as dots, and so has IIS's `%u002e`.
            return str::from_utf8(&path).map_or(true, |text| text.contains("%u"))
                || path.iter().any(u8::is_ascii_control)
                || path.split(|byte| b"/\\".contains(byte)).any(is_parent);
        }
        path = decoded;
    }
    true
}

/// As a URL, with one entry for each path.
impl fmt::Display for Scope {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scheme = if self.is_plain_http { "http" } else { "https" };
        let origin = format!("{scheme}://{}", self.target());
        let urls = self.paths.iter().map(|path| format!("{origin}{path}"));
        match self.paths.is_empty() {
            true => out.write_str(&origin)?,
            false => out.write_str(&urls.collect::<Vec<_>>().join(" "))?,
        }
        match self.methods.is_empty() {
            true => Ok(()),
            false => write!(out, " ({})", self.methods.join(", ")),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_scope_reads_back_as_itself(url in r"(https?://)?(a|\.|:|@|80|\[::1\]|é){0,4}(/|a|\.|%2e|%|\?|é){0,6}") {
            if let Ok(scope) = Scope::parse(&url) {
                prop_assert_eq!(Scope::parse(&scope.to_string()), Ok(scope));
            }
        }
    }

    #[test]
    fn no_spelling_of_a_path_gets_round_a_prefix() {
        let scope = Scope {
            paths: vec!["/team/a b.git/".into()],
            methods: vec!["GET".into()],
            ..Scope::https(Host::Name("example.com".into()), 443)
        };
        let covers = |rest: &str| scope.covers_request("GET", &format!("/team/a%20b.git{rest}"));
        for rest in ["", "/", "?a=../b", "/info/refs", "/@scope%2fname", "/a..b"] {
            assert!(covers(rest), "{rest}");
        }
        let climbing = "x %2fx ;x /.. /../x /%2e%2E/x /.%2e /..%2fx /%252e%252e/x /..;a/x /..\\x \
                        /x%5c..%5cy /..%20/x /..%00/x /%c0%ae%c0%ae/x /%u002e%u002e/x /..#/x";
        for rest in climbing.split(' ') {
            assert!(!covers(rest), "{rest}");
        }
        for resource in [
            "*",
            "team/a%20b.git",
            "//team/a%20b.git",
            "/team%2fa%20b.git",
        ] {
            assert!(!scope.covers_request("GET", resource), "{resource}");
        }
        assert!(!scope.covers_request("POST", "/team/a%20b.git"));
    }
}
