//! Connections: name look-up and proxies.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use rustls::ClientConfig;
use ureq::config::Config;
use ureq::http::Uri;
use ureq::unversioned::resolver::{ResolvedSocketAddrs, Resolver};
use ureq::unversioned::transport::{ConnectProxyConnector, Connector, NextTimeout, TcpConnector};
use ureq::{Agent, Proxy, ProxyProtocol};

use super::tls::TlsConnector;
use crate::error::{Result, refuse};
use crate::stream::CHUNK_BYTES;

const CONNECT_TIME: Duration = Duration::from_secs(15);
const LONGEST_SILENCE: Duration = Duration::from_secs(60);

/// The capacity of [`ResolvedSocketAddrs`].
const MOST_ADDRESSES: usize = 16;

/// Loopback is never reached through a proxy.
pub fn agent(tls: Option<Arc<ClientConfig>>, is_loopback: bool) -> Result<Agent> {
    let config = Agent::config_builder()
        .http_status_as_error(false)
        .max_redirects(0)
        .user_agent(concat!("orka/", env!("CARGO_PKG_VERSION")))
        .timeout_connect(Some(CONNECT_TIME))
        .timeout_recv_response(Some(LONGEST_SILENCE))
        .timeout_per_read(Some(LONGEST_SILENCE))
        .timeout_per_write(Some(LONGEST_SILENCE))
        .input_buffer_size(CHUNK_BYTES)
        .max_idle_connections_per_host(crate::limits::MOST_WORKERS)
        .proxy(if is_loopback { None } else { proxy()? });
    let connector =
        ().chain(ConnectProxyConnector::default())
            .chain(TcpConnector::default())
            .chain(TlsConnector(tls));
    Ok(Agent::with_parts(
        config.build(),
        connector,
        BuiltInResolver,
    ))
}

/// ureq's own reading of the variables would connect directly when one is mistyped.
fn proxy() -> Result<Option<Proxy>> {
    let first = |names: &[&'static str]| {
        names.iter().find_map(|&name| {
            let value = std::env::var_os(name).filter(|value| !value.is_empty())?;
            Some((name, value.to_string_lossy().into_owned()))
        })
    };
    let Some((name, url)) = first(&["https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY"]) else {
        return Ok(None);
    };
    let exceptions = first(&["no_proxy", "NO_PROXY"]).unwrap_or_default().1;
    match proxy_except(url.trim(), &exceptions) {
        Some(proxy) => Ok(Some(proxy)),
        None => refuse!("{name} must be http://[USER:PASSWORD@]HOST:PORT, or the same with https"),
    }
}

fn proxy_except(url: &str, exceptions: &str) -> Option<Proxy> {
    let is_http =
        |proxy: &Proxy| matches!(proxy.protocol(), ProxyProtocol::Http | ProxyProtocol::Https);
    let given = Proxy::new(url).ok().filter(is_http)?;
    let mut proxy = Proxy::builder(given.protocol())
        .host(given.host())
        .port(given.port());
    if let Some(user) = given.username() {
        proxy = proxy
            .username(user)
            .password(given.password().unwrap_or_default());
    }
    for entry in exceptions
        .split([',', ' '])
        .filter(|entry| !entry.is_empty())
    {
        // A domain covers the names below it.
        proxy = proxy.no_proxy(entry).no_proxy(&format!(".{entry}"));
    }
    proxy.build().ok()
}

#[derive(Debug)]
struct BuiltInResolver;

impl Resolver for BuiltInResolver {
    fn resolve(
        &self,
        uri: &Uri,
        _: &Config,
        _: NextTimeout,
    ) -> Result<ResolvedSocketAddrs, ureq::Error> {
        let host = super::url::host(uri).trim_matches(['[', ']']);
        let port = uri
            .port_u16()
            .unwrap_or(if uri.scheme_str() == Some("https") {
                443
            } else {
                80
            });
        // `localhost` may use plain HTTP, so a name server must not decide where it leads.
        let found: Vec<SocketAddr> = if host.eq_ignore_ascii_case("localhost") {
            vec![
                (Ipv4Addr::LOCALHOST, port).into(),
                (Ipv6Addr::LOCALHOST, port).into(),
            ]
        } else {
            orka_runtime::sys::resolve(host, port).unwrap_or_default()
        };
        if found.is_empty() {
            return Err(ureq::Error::HostNotFound);
        }
        let mut addresses = self.empty();
        (found.into_iter().take(MOST_ADDRESSES)).for_each(|address| addresses.push(address));
        Ok(addresses)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn exceptions_cover_domains() {
        let proxy = super::proxy_except("proxy.example:3128", "a.example, .b.example").unwrap();
        for (host, is_direct) in [
            ("a.example", true),
            ("x.a.example", true),
            ("x.b.example", true),
            ("xa.example", false),
        ] {
            let uri = format!("https://{host}/").parse().unwrap();
            assert_eq!(proxy.is_no_proxy(&uri), is_direct, "{host}");
        }
    }
}
