//! The caller's own proxies, through which allowed connections go on. Their credentials stay here.

use std::ffi::OsStr;
use std::fmt;
use std::io::{self, BufReader, Write};
use std::net::{IpAddr, TcpStream};

use base64::Engine;
use orka_policy::network::{Host, Target, parse_authority};

use super::Error;
use super::http::{HEADER_TIMEOUT, Response};

#[derive(Clone, Debug, Default)]
pub struct Upstream {
    for_plain: Option<Proxy>,
    for_tunnels: Option<Proxy>,
    /// The value of `no_proxy`.
    exceptions: String,
    /// Why connections are made directly although a variable names a proxy.
    pub(super) unusable: Option<String>,
}

#[derive(Clone)]
pub(super) struct Proxy {
    pub(super) target: Target,
    /// A whole `Proxy-Authorization` line, or nothing.
    pub(super) authorization: String,
}

impl fmt::Debug for Proxy {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "Proxy({})", self.target)
    }
}

impl Upstream {
    /// Reads the usual variables, in curl's order.
    pub fn from_variables<'a>(variable: impl Fn(&str) -> Option<&'a OsStr>) -> Result<Self, Error> {
        let first = |names: &[&'static str]| {
            names.iter().find_map(|&name| {
                let value = variable(name).filter(|value| !value.is_empty())?;
                Some((name, value.to_string_lossy()))
            })
        };
        let proxy = |lower, upper| {
            let found = first(&[lower, upper, "all_proxy", "ALL_PROXY"]);
            let parsed = found.map(|(variable, url)| {
                Proxy::parse(&url).map_err(|cause| Error::Upstream { variable, cause })
            });
            parsed.transpose()
        };
        let exceptions = first(&["no_proxy", "NO_PROXY"]).map(|(_, list)| list.into_owned());
        Ok(Self {
            for_plain: proxy("http_proxy", "HTTP_PROXY")?,
            for_tunnels: proxy("https_proxy", "HTTPS_PROXY")?,
            exceptions: exceptions.unwrap_or_default(),
            unusable: None,
        })
    }

    /// No proxy, in place of one that cannot be used. The user hears of `error` at the first connection.
    pub fn ignoring(error: Error) -> Self {
        Self {
            unusable: Some(format!("connecting directly, since orka {error}")),
            ..Self::default()
        }
    }

    pub(super) fn is_set(&self) -> bool {
        self.for_plain.is_some() || self.for_tunnels.is_some()
    }

    pub(super) fn proxy_for(&self, target: &Target, is_tunnel: bool) -> Option<&Proxy> {
        // Some clients tunnel plain HTTP too.
        let proxy = if is_tunnel && target.port != 80 {
            &self.for_tunnels
        } else {
            &self.for_plain
        };
        let mut exceptions = self.exceptions.split([',', ' ']);
        proxy
            .as_ref()
            .filter(|_| !exceptions.any(|entry| covers(entry, target)))
    }
}

/// Whether an entry of `no_proxy` covers `target`: `*`, a domain, an address or a range.
fn covers(entry: &str, target: &Target) -> bool {
    if let (Some((start, length)), Host::Address(address)) = (entry.split_once('/'), &target.host) {
        let common = match (start.parse(), address) {
            (Ok(IpAddr::V4(start)), IpAddr::V4(address)) => {
                (start.to_bits() ^ address.to_bits()).leading_zeros()
            }
            (Ok(IpAddr::V6(start)), IpAddr::V6(address)) => {
                (start.to_bits() ^ address.to_bits()).leading_zeros()
            }
            _ => return false,
        };
        return length.parse().is_ok_and(|length| common >= length);
    }
    entry == "*"
        || parse_authority(entry.trim_start_matches(['*', '.'])).is_ok_and(|(host, port)| {
            let is_below = matches!(&host, Host::Name(domain) if target.host.is_below(domain));
            (is_below || host == target.host) && port.is_none_or(|port| port == target.port)
        })
}

/// The error for a final answer of the proxy's that is no success.
pub(super) fn answered(status: u16) -> io::Error {
    let hint = if status == 407 {
        "; put a valid USER:PASSWORD@ in its URL"
    } else {
        ""
    };
    io::Error::other(format!("it answered {status}{hint}"))
}

impl Proxy {
    /// Asks the proxy at the other end of `socket` to join it to `target`.
    pub(super) fn open_tunnel(&self, mut socket: &TcpStream, target: &Target) -> io::Result<()> {
        socket.set_read_timeout(Some(HEADER_TIMEOUT))?;
        let head = format!(
            "CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n{}\r\n",
            self.authorization
        );
        socket.write_all(head.as_bytes())?;
        // A larger buffer could take the first bytes that the server sends.
        let mut answers = BufReader::with_capacity(1, socket);
        loop {
            match Response::read(&mut answers)?.status {
                100..200 => {}
                200..300 => return socket.set_read_timeout(None),
                status => return Err(answered(status)),
            }
        }
    }

    /// The errors never quote `url`, which may hold a password.
    fn parse(url: &str) -> Result<Self, &'static str> {
        let url = url.trim();
        let (scheme, rest) = url.split_once("://").unwrap_or(("http", url));
        if !scheme.eq_ignore_ascii_case("http") {
            return Err("only an http:// proxy is supported");
        }
        let (credentials, authority) = rest.rsplit_once('@').unwrap_or(("", rest));
        let (host, port) = parse_authority(authority.trim_end_matches('/'))?;
        let mut authorization = String::new();
        if !credentials.is_empty() {
            let mut pair: Vec<u8> = percent_encoding::percent_decode_str(credentials).collect();
            pair.extend((!credentials.contains(':')).then_some(b':'));
            let encoded = base64::engine::general_purpose::STANDARD.encode(pair);
            authorization = format!("Proxy-Authorization: Basic {encoded}\r\n");
        }
        Ok(Self {
            target: Target {
                host,
                port: port.unwrap_or(80),
            },
            authorization,
        })
    }
}
