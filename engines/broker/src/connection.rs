//! The start of a connection: finding out what the command speaks, and the two TLS handshakes.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use orka_host::describe;
use orka_native::egress::http;
use orka_native::secrets::protocol::{self, Event, Handover};
use orka_policy::network::{Host, Target, parse_authority};
use orka_policy::secrets::SecretRule;
use rustix::event::{PollFd, PollFlags};
use rustls::pki_types::ServerName;
use rustls::server::{Accepted, Acceptor};
use rustls::{CertificateError, ClientConfig, ClientConnection, ServerConfig};

use crate::blank::Patterns;
use crate::body::Relay;
use crate::exchange::{self, Exchange};
use crate::roots::Roots;
use crate::stream::{HTTP_1, Stream};

/// The first byte of every TLS connection.
const HANDSHAKE_RECORD: u8 = 0x16;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(30);

pub(crate) struct Broker {
    rules: Vec<SecretRule>,
    server_config: Arc<ServerConfig>,
    roots: Roots,
    client_config: OnceLock<Result<Arc<ClientConfig>, rustls::Error>>,
}

impl Broker {
    pub(crate) fn new(
        rules: Vec<SecretRule>,
        server_config: Arc<ServerConfig>,
        roots: Roots,
    ) -> Self {
        Self {
            rules,
            server_config,
            roots,
            client_config: OnceLock::new(),
        }
    }

    pub(crate) fn serve(&self, handover: Handover<OwnedFd>) {
        let Some(rule) = self.rules.get(handover.rule as usize) else {
            return;
        };
        let target = rule.scope.target();
        let (inside, server) = (
            TcpStream::from(handover.inside),
            TcpStream::from(handover.server),
        );
        let events = UnixStream::from(handover.events);
        let own = self.rules.iter().filter(|rule| rule.scope.is_for(&target));
        let rules = Vec::from_iter(own.cloned());
        let blanked = rules.iter().filter(|rule| rule.value.is_blanked);
        let exchange = Exchange {
            target: &target,
            rules: &rules,
            patterns: &Patterns::of(blanked.map(|rule| rule.value.expose())),
            is_plain: false,
            notify: &|line| drop(protocol::send(&events, &Event::Notice(line))),
        };
        if self.converse(exchange, &inside, &server).is_ok() {
            let _ = protocol::send(&events, &Event::Done);
        }
    }

    fn converse(
        &self,
        mut exchange: Exchange<'_>,
        inside: &TcpStream,
        server: &TcpStream,
    ) -> io::Result<()> {
        inside.set_nodelay(true)?;
        server.set_nodelay(true)?;
        match first_byte(inside, server)? {
            Some(HANDSHAKE_RECORD) => {}
            Some(letter) if letter.is_ascii_alphabetic() => {
                exchange.is_plain = true;
                return exchange.run(&Stream::plain(inside), &Stream::plain(server));
            }
            Some(_) => {
                let target = exchange.target;
                (exchange.notify)(format!(
                    "a connection to {target} gets no secret, because it is not HTTP; pass the value with --env"
                ));
                return tunnel(&[], inside, server);
            }
            None => return tunnel(&[], inside, server),
        }
        let (accepted, hello) = read_hello(inside)?;
        let Some(accepted) = accepted.filter(|accepted| is_for_broker(accepted, &exchange)) else {
            return tunnel(&hello, inside, server);
        };
        let tls = accepted.into_connection(self.server_config.clone());
        let tls = tls.map_err(|(error, _)| io::Error::other(error));
        let inside = tls.and_then(|tls| Stream::secure(inside, tls.into())).inspect_err(|error| {
            if let Some(rustls::Error::AlertReceived(_)) = tls_error(error) {
                (exchange.notify)(format!(
                    "a program did not accept this run's certificate for {}; have it trust the file in $SSL_CERT_FILE",
                    exchange.target
                ));
            }
        })?;
        match self.connect(exchange.target, server) {
            Ok(server) => exchange.run(&inside, &server),
            Err(error) => {
                let mut relay = Relay::new(inside.reader(), inside.writer());
                http::read_request_head(&mut relay)?;
                exchange.refuse(502, unverified(exchange.target, &error), &mut relay.output)?;
                // Closing the socket with a body unread could cost the command the answer.
                relay.output.flush()?;
                inside.finish_like(&inside);
                io::copy(&mut relay, &mut io::sink()).map(drop)
            }
        }
    }

    fn connect<'a>(&self, target: &Target, socket: &'a TcpStream) -> io::Result<Stream<'a>> {
        let name = match &target.host {
            Host::Name(name) => ServerName::try_from(name.clone()).map_err(io::Error::other)?,
            Host::Address(address) => ServerName::from(*address),
        };
        let config = self
            .client_config
            .get_or_init(|| self.roots.client_config());
        let tls = config
            .clone()
            .and_then(|config| ClientConnection::new(config, name));
        socket.set_read_timeout(Some(HANDSHAKE_TIMEOUT))?;
        let stream = Stream::secure(socket, tls.map_err(io::Error::other)?.into())?;
        socket.set_read_timeout(None).map(|()| stream)
    }
}

/// What the command starts with. `None` if it closes the connection, or if the server is the first to
/// speak or to close.
fn first_byte(inside: &TcpStream, server: &TcpStream) -> io::Result<Option<u8>> {
    let mut polled = [inside, server].map(|socket| PollFd::new(socket, PollFlags::IN));
    rustix::io::retry_on_intr(|| rustix::event::poll(&mut polled, None))?;
    let mut first = [0];
    let has_spoken = !polled[0].revents().is_empty() && inside.peek(&mut first)? > 0;
    Ok(has_spoken.then_some(first[0]))
}

/// Returns the client's greeting if rustls understands it, and the bytes that have been read.
fn read_hello(mut inside: &TcpStream) -> io::Result<(Option<Accepted>, Vec<u8>)> {
    let (mut acceptor, mut received) = (Acceptor::default(), Vec::new());
    loop {
        let mut buffer = [0; 4096];
        let count = inside.read(&mut buffer)?;
        if count == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let mut piece = &buffer[..count];
        received.extend_from_slice(piece);
        while !piece.is_empty() {
            acceptor.read_tls(&mut piece)?;
        }
        match acceptor.accept() {
            Ok(None) => {}
            outcome => return Ok((outcome.ok().flatten(), received)),
        }
    }
}

/// A client that asks for another site at the same address, or that speaks no HTTP/1, is left alone.
fn is_for_broker(accepted: &Accepted, exchange: &Exchange<'_>) -> bool {
    let (hello, port) = (accepted.client_hello(), exchange.target.port);
    let is_own = |name| {
        let named = parse_authority(name).map(|(host, _)| Target { host, port });
        named.is_ok_and(|named| exchange.rules.iter().any(|rule| rule.scope.is_for(&named)))
    };
    if !hello.server_name().is_none_or(is_own) {
        return false;
    }
    let speaks_http_1 = hello
        .alpn()
        .is_none_or(|mut offered| offered.any(|name| HTTP_1.contains(&name)));
    if !speaks_http_1 {
        (exchange.notify)(format!(
            "a connection to {} gets no secret, because its client does not offer HTTP/1.1; pass the value with --env",
            exchange.target
        ));
    }
    speaks_http_1
}

fn tunnel(start: &[u8], inside: &TcpStream, mut server: &TcpStream) -> io::Result<()> {
    server.write_all(start)?;
    let (inside, server) = (Stream::plain(inside), Stream::plain(server));
    exchange::join(&inside, &server, exchange::copy, exchange::copy)
}

fn tls_error(error: &io::Error) -> Option<&rustls::Error> {
    error.get_ref()?.downcast_ref()
}

fn unverified(target: &Target, error: &io::Error) -> String {
    let cause = match tls_error(error) {
        Some(rustls::Error::InvalidCertificate(CertificateError::UnknownIssuer | CertificateError::Other(_))) => {
            "its certificate is from no authority that you trust; if it should be, name that authority's file in SSL_CERT_FILE".into()
        }
        Some(error) => error.to_string(),
        None => describe(error).to_string(),
    };
    format!("nothing was sent to {target}, which could not be verified: {cause}")
}
