//! HTTP/1 heads (RFC 9112). What is passed on is written afresh from what was understood, so the
//! next hop cannot read it differently.

use std::collections::BTreeSet;
use std::io::{self, BufRead, Read};
use std::time::Duration;

use httparse::{EMPTY_HEADER, Header, Status};
use orka_host::Printable;
use orka_policy::network::{Target, parse_authority};

/// How long a client, or the caller's proxy, may be silent within a head.
pub(super) const HEADER_TIMEOUT: Duration = Duration::from_secs(60);

const LONGEST_HEAD: u64 = 64 * 1024;
pub const MOST_HEADERS: usize = 256;

/// These concern one hop only.
const HOP_HEADERS: [&str; 7] = [
    "connection",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "upgrade",
];

/// These are replaced in a request.
const OWN_HEADERS: [&str; 3] = ["host", "content-length", "transfer-encoding"];

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Request {
    pub(super) target: Target,
    /// `None` for CONNECT.
    pub(super) plain: Option<Plain>,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Plain {
    pub(super) method: String,
    pub(super) body: Body,
    /// The value for `Host`.
    authority: String,
    path: String,
    minor_version: u8,
    headers: Vec<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Body {
    None,
    Length(u64),
    Chunked,
}

pub(super) struct Response {
    pub(super) status: u16,
    /// The head to pass on.
    pub(super) head: Vec<u8>,
}

pub fn malformed(why: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, why)
}

/// Appends one line, of at most `limit` bytes with its end.
pub fn read_line(from: &mut impl BufRead, limit: u64, line: &mut Vec<u8>) -> io::Result<()> {
    let length = from.take(limit).read_until(b'\n', line)?;
    match line.last() {
        Some(b'\n') if length > 0 => Ok(()),
        _ if length as u64 == limit => Err(malformed("its header is too long")),
        _ => Err(io::ErrorKind::UnexpectedEof.into()),
    }
}

/// As [`read_head`], after the empty line that some clients send first.
pub fn read_request_head(from: &mut impl BufRead) -> io::Result<Vec<u8>> {
    match read_head(from)? {
        head if head.trim_ascii().is_empty() => read_head(from),
        head => Ok(head),
    }
}

/// Reads up to and including the first empty line.
pub fn read_head(from: &mut impl BufRead) -> io::Result<Vec<u8>> {
    let mut head = Vec::new();
    loop {
        let start = head.len();
        read_line(from, LONGEST_HEAD - start as u64, &mut head)?;
        if matches!(&head[start..], b"\r\n" | b"\n") {
            return Ok(head);
        }
    }
}

impl Request {
    pub(super) fn parse(head: &[u8]) -> Result<Self, String> {
        let mut headers = [EMPTY_HEADER; MOST_HEADERS];
        let mut parsed = httparse::Request::new(&mut headers);
        let outcome = parsed.parse(head).map_err(|error| error.to_string())?;
        let (Status::Complete(_), Some(method), Some(uri), Some(minor_version)) =
            (outcome, parsed.method, parsed.path, parsed.version)
        else {
            return Err("it is incomplete".into());
        };
        let host_and_port = |authority: &str| {
            let shown: String = authority.chars().take(80).collect();
            parse_authority(authority).map_err(|why| format!("{}: {why}", Printable(shown)))
        };
        if method == "CONNECT" {
            let (host, port) = host_and_port(uri)?;
            let port = port.ok_or("CONNECT needs HOST:PORT")?;
            return Ok(Self {
                target: Target { host, port },
                plain: None,
            });
        }
        let rest = match uri.split_once("://") {
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("http") => rest,
            _ => return Err("a proxy takes an http:// URL, or CONNECT for anything else".into()),
        };
        let rest = rest.split('#').next().unwrap_or_default();
        let (authority, path) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
        if authority.contains('@') {
            return Err("its URL has a user name".into());
        }
        let (host, port) = host_and_port(authority)?;
        let plain = Plain {
            method: method.to_owned(),
            body: framing(parsed.headers, minor_version)?,
            authority: port.map_or_else(|| host.to_string(), |port| format!("{host}:{port}")),
            path: format!("/{}", path.strip_prefix('/').unwrap_or(path)),
            minor_version,
            headers: end_to_end(parsed.headers, &OWN_HEADERS),
        };
        Ok(Self {
            target: Target {
                host,
                port: port.unwrap_or(80),
            },
            plain: Some(plain),
        })
    }
}

impl Plain {
    /// The head for the server; for another proxy if `proxy_headers` are given.
    pub(super) fn head(&self, proxy_headers: Option<&str>) -> Vec<u8> {
        let Self {
            method,
            authority,
            path,
            minor_version,
            ..
        } = self;
        let origin = proxy_headers.map_or_else(String::new, |_| format!("http://{authority}"));
        let framing = match self.body {
            Body::None => String::new(),
            Body::Length(length) => format!("Content-Length: {length}\r\n"),
            Body::Chunked => "Transfer-Encoding: chunked\r\n".to_owned(),
        };
        let start = format!(
            "{method} {origin}{path} HTTP/1.{minor_version}\r\nHost: {authority}\r\nConnection: close\r\n{framing}{}",
            proxy_headers.unwrap_or_default()
        );
        [start.as_bytes(), &self.headers, b"\r\n"].concat()
    }
}

pub fn values<'a>(headers: &[Header<'a>], name: &str) -> impl Iterator<Item = &'a [u8]> {
    let all = headers.iter();
    all.filter_map(move |one| one.name.eq_ignore_ascii_case(name).then_some(one.value))
}

/// Where the body ends. Any doubt is refused: a second request could hide in it.
pub fn framing(headers: &[Header<'_>], minor_version: u8) -> Result<Body, &'static str> {
    let values = |name| values(headers, name).collect::<Vec<_>>();
    let body = match (
        &values("content-length")[..],
        &values("transfer-encoding")[..],
    ) {
        ([], []) => Some(Body::None),
        // HTTP/1.0 has no chunks, so a server may read them as anything.
        ([], [coding]) if minor_version > 0 && coding.eq_ignore_ascii_case(b"chunked") => {
            Some(Body::Chunked)
        }
        ([digits], []) if digits.iter().all(u8::is_ascii_digit) => String::from_utf8_lossy(digits)
            .parse()
            .ok()
            .map(Body::Length),
        _ => None,
    };
    body.ok_or("the length of its body is unclear")
}

/// The header lines that are meant for the far end, less those in `replaced`.
fn end_to_end(headers: &[Header<'_>], replaced: &[&str]) -> Vec<u8> {
    // `Connection` names more that are for this hop, but cannot change where a body ends.
    let options = values(headers, "connection").flat_map(|list| list.split(|&byte| byte == b','));
    let options = options.map(|option| option.trim_ascii().to_ascii_lowercase());
    let mut dropped: BTreeSet<Vec<u8>> = options.collect();
    dropped.retain(|option| !OWN_HEADERS.iter().any(|own| own.as_bytes() == option));
    dropped.extend(HOP_HEADERS.iter().chain(replaced).map(|&name| name.into()));
    let mut lines = Vec::new();
    for header in headers {
        if !dropped.contains(header.name.to_ascii_lowercase().as_bytes()) {
            lines.extend([header.name.as_bytes(), b": ", header.value, b"\r\n"].concat());
        }
    }
    lines
}

impl Response {
    pub(super) fn read(from: &mut impl BufRead) -> io::Result<Self> {
        let received = read_head(from)?;
        let mut headers = [EMPTY_HEADER; MOST_HEADERS];
        let mut parsed = httparse::Response::new(&mut headers);
        // RFC 9112 has a proxy remove white space before a response field's colon.
        let outcome = httparse::ParserConfig::default()
            .allow_spaces_after_header_name_in_responses(true)
            .parse_response(&mut parsed, &received);
        let (Ok(Status::Complete(_)), Some(status), Some(minor_version)) =
            (outcome, parsed.code, parsed.version)
        else {
            return Err(malformed("its answer is not HTTP"));
        };
        let reason = parsed.reason.unwrap_or_default();
        let mut head = format!("HTTP/1.{minor_version} {status:03} {reason}\r\n").into_bytes();
        // With both, the coding counts.
        let is_coded = values(parsed.headers, "transfer-encoding").next().is_some();
        head.extend(end_to_end(
            parsed.headers,
            is_coded.then_some("content-length").as_slice(),
        ));
        if status >= 200 {
            head.extend(b"Connection: close\r\n");
        }
        head.extend(b"\r\n");
        Ok(Self { status, head })
    }
}

/// A whole response of the proxy's own.
pub fn own_response(status: u16, text: &str) -> String {
    let reason = match status {
        400 => "Bad Request",
        403 => "Forbidden",
        502 => "Bad Gateway",
        _ => "Error",
    };
    format!(
        "HTTP/1.1 {status} {reason}\r\nContent-Type: text/plain; charset=utf-8\r\nContent-Length: {}\r\nConnection: close\r\n\r\n{text}\n",
        text.len() + 1
    )
}
