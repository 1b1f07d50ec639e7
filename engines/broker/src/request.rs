//! A request's head: which rules cover it, and what the server gets in its place.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use httparse::{EMPTY_HEADER, Header, Status};
use memchr::memmem;
use orka_native::egress::http::{self, Body, MOST_HEADERS};
use orka_policy::network::{Target, parse_authority};
use orka_policy::secrets::{Injection, SecretRule};

use crate::body::{FRAMING_HEADERS, Framing, is_among, items, line};

/// With one of these, a server may act on another host, path or method than the one that was checked.
const OVERRIDING_HEADERS: [&str; 7] = [
    "x-forwarded-host",
    "x-host",
    "x-http-method",
    "x-http-method-override",
    "x-method-override",
    "x-original-url",
    "x-rewrite-url",
];

/// These could turn the response into something that cannot be searched for a secret.
const NEGOTIATING_HEADERS: [&str; 5] = [
    "accept-encoding",
    "http2-settings",
    "sec-websocket-extensions",
    "te",
    "upgrade",
];

/// What reading the response depends on.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Expectation {
    pub(crate) is_head: bool,
    pub(crate) is_websocket: bool,
    pub(crate) takes_chunks: bool,
    pub(crate) takes_gzip: bool,
}

pub(crate) struct Request<'a> {
    /// For the server.
    pub(crate) head: Vec<u8>,
    pub(crate) framing: Framing,
    pub(crate) expectation: Expectation,
    /// A rule whose placeholder the request has, although the rule does not cover it.
    pub(crate) withheld: Option<&'a SecretRule>,
}

impl<'a> Request<'a> {
    /// `rules` are those for the server that the connection leads to.
    pub(crate) fn rewrite(
        head: &[u8],
        rules: &'a [SecretRule],
        is_plain: bool,
    ) -> Result<Self, String> {
        let mut headers = [EMPTY_HEADER; MOST_HEADERS];
        let mut parsed = httparse::Request::new(&mut headers);
        let outcome = parsed.parse(head).map_err(|error| error.to_string())?;
        let (Status::Complete(_), Some(method), Some(resource), Some(minor_version)) =
            (outcome, parsed.method, parsed.path, parsed.version)
        else {
            return Err("it is incomplete".into());
        };
        if method.eq_ignore_ascii_case("CONNECT") {
            return Err("a secret's server cannot be used as a proxy".into());
        }
        let headers = &*parsed.headers;
        let framing = match http::framing(headers, minor_version)? {
            Body::None => None,
            Body::Length(length) => Some(Framing::Length(length)),
            Body::Chunked => Some(Framing::Chunked),
        };
        let (covering, others): (Vec<_>, Vec<_>) = rules.iter().partition(|rule| {
            rule.scope.is_plain_http == is_plain
                && is_addressed_to(rule, resource, headers)
                && rule.scope.covers_request(method, resource)
        });
        let expectation = Expectation {
            is_head: method == "HEAD",
            is_websocket: items(headers, "upgrade") == ["websocket"],
            takes_chunks: minor_version > 0,
            takes_gzip: items(headers, "accept-encoding")
                .iter()
                .any(|item| item.starts_with("gzip") && !item.ends_with("q=0")),
        };

        let mut head = format!("{method} {resource} HTTP/1.{minor_version}\r\n").into_bytes();
        let set = headers_to_set(&covering);
        let replaced = Vec::from_iter(set.iter().map(|&(name, _)| name));
        let mut withheld = None;
        for header in headers {
            let dropped = [&FRAMING_HEADERS[..], &NEGOTIATING_HEADERS, &replaced];
            if !dropped.iter().any(|names| is_among(header, names)) {
                let value = substitute(header.value, &covering);
                let value = value.as_deref().unwrap_or(header.value);
                head.extend(line(header.name, value));
                let is_wanted = |rule: &&SecretRule| substitute(value, &[rule]).is_some();
                withheld = withheld.or_else(|| others.iter().copied().find(is_wanted));
            }
        }
        head.extend(set.iter().flat_map(|(name, value)| line(name, value)));
        head.extend(line(
            "Accept-Encoding",
            accepted_encoding(headers, expectation),
        ));
        if expectation.is_websocket {
            head.extend(line("Upgrade", b"websocket"));
        }
        head.extend(framing.map(Framing::header).unwrap_or_default());
        head.extend(b"\r\n");
        Ok(Self {
            head,
            framing: framing.unwrap_or(Framing::Length(0)),
            expectation,
            withheld,
        })
    }
}

/// One address often serves many sites, and the request says which of them gets it.
fn is_addressed_to(rule: &SecretRule, resource: &str, headers: &[Header<'_>]) -> bool {
    let [authority] = http::values(headers, "host").collect::<Vec<_>>()[..] else {
        return false;
    };
    let named = parse_authority(&String::from_utf8_lossy(authority)).map(|(host, port)| Target {
        host,
        port: port.unwrap_or(rule.scope.port),
    });
    // A whole URL in the request's first line would win over `Host`.
    resource.starts_with('/')
        && named.is_ok_and(|named| rule.scope.is_for(&named))
        && !headers
            .iter()
            .any(|header| is_among(header, &OVERRIDING_HEADERS))
}

/// The broker unpacks gzip to search it, which it cannot do for a part of a file.
fn accepted_encoding(headers: &[Header<'_>], expectation: Expectation) -> &'static [u8] {
    let is_whole = http::values(headers, "range").next().is_none();
    match expectation.takes_gzip && is_whole && expectation.takes_chunks && !expectation.is_head {
        true => b"gzip",
        false => b"identity",
    }
}

fn headers_to_set<'a>(rules: &[&'a SecretRule]) -> Vec<(&'a str, Vec<u8>)> {
    let mut headers: Vec<(&str, Vec<u8>)> = Vec::new();
    for rule in rules {
        let secret = rule.value.expose();
        let (name, value) = match &rule.injection {
            Injection::Placeholder(_) => continue,
            Injection::Header { name, prefix } => (&**name, [prefix.as_bytes(), secret].concat()),
            Injection::Basic { user } => (
                "Authorization",
                basic(&[user.as_bytes(), b":", secret].concat()),
            ),
        };
        if !headers
            .iter()
            .any(|(other, _)| other.eq_ignore_ascii_case(name))
        {
            headers.push((name, value));
        }
    }
    headers
}

fn basic(login: &[u8]) -> Vec<u8> {
    format!("Basic {}", BASE64_STANDARD.encode(login)).into()
}

/// A header's value with the secrets in it, or `None` if it has none of their placeholders.
fn substitute(value: &[u8], rules: &[&SecretRule]) -> Option<Vec<u8>> {
    let login = value
        .split_at_checked("Basic ".len())
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case(b"Basic "))
        .and_then(|(_, encoded)| BASE64_STANDARD.decode(encoded.trim_ascii()).ok());
    match login {
        Some(login) => replace(&login, rules).map(|login| basic(&login)),
        None => replace(value, rules),
    }
}

fn replace(mut text: &[u8], rules: &[&SecretRule]) -> Option<Vec<u8>> {
    let first_in = |text: &[u8]| {
        let found = rules.iter().filter_map(|rule| match &rule.injection {
            Injection::Placeholder(placeholder) if !placeholder.is_empty() => {
                let start = memmem::find(text, placeholder.as_bytes())?;
                Some((start, start + placeholder.len(), rule.value.expose()))
            }
            _ => None,
        });
        found.min_by_key(|&(start, ..)| start)
    };
    let mut replaced: Option<Vec<u8>> = None;
    while let Some((start, end, secret)) = first_in(text) {
        replaced
            .get_or_insert_default()
            .extend([&text[..start], secret].concat());
        text = &text[end..];
    }
    replaced.map(|start| [&start, text].concat())
}
