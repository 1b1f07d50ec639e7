//! The HTTP proxy. A connection carries one request, so every request is checked.

use std::io::{self, BufRead, ErrorKind, Read, Write};
use std::net::{IpAddr, Shutdown, SocketAddr, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use orka_host::describe;
use orka_policy::network::{Host, Rule, Target};
use orka_runtime::sys;

use super::http::{self, Body, Plain, Request, Response};
use super::intercept::{Intercepted, Interceptors};
use super::link::{self, Flow, Reader};
use super::traffic::{PendingUpload, Refusal, Traffic};
use super::upstream::Proxy;
use super::{Upstream, address, dial};

/// How long a client, or the caller's proxy, may be silent within a head.
const HEADER_TIMEOUT: Duration = Duration::from_secs(60);

/// How much of a refused request is read, so that its sender gets as far as reading the answer.
const MOST_DISCARDED: u64 = 16 * 1024 * 1024;

const LONGEST_CHUNK_LINE: u64 = 4096;

pub(super) struct HttpProxy {
    pub(super) rules: Vec<Rule>,
    pub(super) upstream: Upstream,
    pub(super) interceptors: Interceptors,
}

/// Why a request goes no further.
struct Denial {
    status: u16,
    /// For the client, and for the user.
    text: String,
    /// The user hears once of each subject.
    subject: String,
    refusal: Option<Refusal>,
}

impl Denial {
    fn malformed(why: &str) -> Self {
        Self {
            status: 400,
            text: format!("refused a malformed request to the proxy: {why}"),
            subject: why.to_owned(),
            refusal: None,
        }
    }

    fn refused(target: &Target, is_for_address: bool, why: &str) -> Self {
        Self {
            status: 403,
            text: format!("refused {target}: {why}"),
            subject: target.host.to_string(),
            refusal: Some(Refusal {
                target: target.clone(),
                is_for_address,
            }),
        }
    }

    /// Clients show only the status of a failed CONNECT, so the user is told the cause.
    fn unreachable(target: &Target, why: &str) -> Self {
        Self {
            status: 502,
            text: format!("cannot reach {target}: {why}"),
            subject: target.to_string(),
            refusal: None,
        }
    }

    fn deliver(
        self,
        traffic: &Traffic,
        pending_upload: Option<PendingUpload>,
        mut client: &TcpStream,
    ) -> io::Result<()> {
        traffic.notify_once(&self.subject, &self.text);
        if let Some(refusal) = self.refusal {
            traffic.record(refusal);
        }
        drop(pending_upload);
        client.write_all(
            http::own_response(self.status, &format!("sandbox: {}", self.text)).as_bytes(),
        )?;
        client.shutdown(Shutdown::Write)?;
        io::copy(&mut client.take(MOST_DISCARDED), &mut io::sink()).map(drop)
    }
}

impl HttpProxy {
    pub(super) fn serve(
        &self,
        traffic: &Arc<Traffic>,
        pending_upload: PendingUpload,
        mut client: &TcpStream,
    ) -> io::Result<()> {
        client.set_read_timeout(Some(HEADER_TIMEOUT))?;
        let mut inside = link::reader(client);
        let request = match http::read_request_head(&mut inside) {
            Ok(head) => Request::parse(&head),
            Err(error) if error.kind() == ErrorKind::InvalidData => Err(error.to_string()),
            Err(error) => return Err(error),
        };
        let request = request.map_err(|why| Denial::malformed(&why));
        let Request { target, plain } = match request.and_then(|request| self.admit(request)) {
            Ok(request) => request,
            Err(denial) => return denial.deliver(traffic, Some(pending_upload), client),
        };

        if let (Some((interceptor, target)), None) = (self.interceptors.find(&target), &plain) {
            drop(pending_upload);
            client.write_all(b"HTTP/1.1 200 Connection established\r\n\r\n")?;
            client.set_read_timeout(None)?;
            let dial = || {
                self.dial(target).map_err(|denial| {
                    traffic.notify_once(&denial.subject, &denial.text);
                    io::Error::other(denial.text)
                })
            };
            let served = interceptor.serve(&Intercepted {
                inside: client,
                target,
                dial: &dial,
                notify: &|text| traffic.notify_once(text, text),
            });
            return served.inspect_err(|_| link::reset(client));
        }

        // A client that waits for its tunnel has sent nothing that the exit should wait for.
        let pending_upload =
            (plain.is_some() || !inside.buffer().is_empty()).then_some(pending_upload);
        let (server, proxy) = match self.connect(&target, plain.is_none()) {
            Ok((server, proxy)) => (traffic.adopt(server), proxy),
            Err(denial) => return denial.deliver(traffic, pending_upload, client),
        };
        let mut outside = link::reader(&server);
        if let (Some(proxy), None) = (proxy, &plain)
            && let Err(error) = open_tunnel(proxy, &target, &mut outside)
        {
            return failed_through(proxy, &target, &error).deliver(traffic, pending_upload, client);
        }
        let pending_upload = pending_upload.unwrap_or_else(|| traffic.pending_upload());
        match plain {
            Some(plain) => link::join(
                traffic,
                inside,
                outside,
                |flow| send_request(flow, &plain, proxy, pending_upload),
                |flow| return_response(flow, traffic, &target, proxy),
            ),
            None => {
                // What a client sent before it left must still arrive.
                let _ = client.write_all(b"HTTP/1.1 200 Connection established\r\n\r\n");
                link::tunnel(traffic, pending_upload, inside, outside)
            }
        }
    }

    /// Comes before any look-up, since a name can itself carry a secret out.
    fn admit(&self, request: Request) -> Result<Request, Denial> {
        if !self.rules.iter().any(|rule| rule.allows(&request.target)) {
            return Err(Denial::refused(
                &request.target,
                false,
                "no --allow-host covers it",
            ));
        }
        // The caller's proxy would answer it with the request, credentials and all.
        if request
            .plain
            .as_ref()
            .is_some_and(|plain| plain.method.eq_ignore_ascii_case("TRACE"))
        {
            return Err(Denial::malformed("TRACE is not passed on"));
        }
        Ok(request)
    }

    /// A stream to an allowed target, by a tunnel through the caller's proxy if there is one.
    fn dial(&self, target: &Target) -> Result<TcpStream, Denial> {
        let (server, proxy) = self.connect(target, true)?;
        if let Some(proxy) = proxy {
            // A larger buffer could take the first bytes that the server sends.
            open_tunnel(proxy, target, &mut Reader::with_capacity(1, &server))
                .and_then(|()| server.set_read_timeout(None))
                .map_err(|error| failed_through(proxy, target, &error))?;
        }
        let _ = server.set_nodelay(true);
        Ok(server)
    }

    /// Connects to an allowed target, or to the caller's proxy for it.
    fn connect(
        &self,
        target: &Target,
        is_tunnel: bool,
    ) -> Result<(TcpStream, Option<&Proxy>), Denial> {
        let failed = |error: io::Error| Denial::unreachable(target, &describe(&error));
        let proxy = self.upstream.proxy_for(target, is_tunnel);
        let addresses = match resolve(target) {
            Ok(found) => self.acceptable_addresses(target, found)?,
            // Behind a proxy, outside names often resolve only there.
            Err(_) if proxy.is_some() && !is_localhost(&target.host) => Vec::new(),
            Err(error) => return Err(failed(error)),
        };
        // Another machine's loopback is not the one that was allowed.
        let is_loopback = addresses
            .iter()
            .any(|address| address.ip().to_canonical().is_loopback());
        match proxy.filter(|_| !is_loopback) {
            Some(proxy) => resolve(&proxy.target)
                .and_then(|addresses| dial::connect(&addresses))
                .map(|server| (server, Some(proxy)))
                .map_err(|error| failed_through(proxy, target, &error)),
            None => dial::connect(&addresses)
                .map(|server| (server, None))
                .map_err(failed),
        }
    }

    /// Those of the addresses found that the target may lead to; at least one.
    fn acceptable_addresses(
        &self,
        target: &Target,
        mut found: Vec<SocketAddr>,
    ) -> Result<Vec<SocketAddr>, Denial> {
        let (Host::Name(_), Some(&first)) = (&target.host, found.first()) else {
            return Ok(found);
        };
        let own: Vec<IpAddr> = address::own().map_err(|error| {
            let why = format!("cannot list this machine's addresses: {}", describe(&error));
            Denial::unreachable(target, &why)
        })?;
        found.retain(|one| address::is_acceptable(one.ip(), target.port, &self.rules, &own));
        if found.is_empty() {
            let why = format!(
                "it resolves to a local or private address; if that is meant, add --allow-host {first}"
            );
            return Err(Denial::refused(target, true, &why));
        }
        Ok(found)
    }
}

fn is_localhost(host: &Host) -> bool {
    host.is_below("localhost") || matches!(host, Host::Name(name) if name == "localhost")
}

fn resolve(target: &Target) -> io::Result<Vec<SocketAddr>> {
    match &target.host {
        Host::Name(name) => sys::resolve(name, target.port),
        Host::Address(address) => Ok(vec![SocketAddr::new(*address, target.port)]),
    }
}

fn failed_through(proxy: &Proxy, target: &Target, error: &io::Error) -> Denial {
    let why = format!("your proxy {}: {}", proxy.target, describe(error));
    Denial::unreachable(target, &why)
}

fn answered(status: u16) -> io::Error {
    let hint = if status == 407 {
        "; put a valid USER:PASSWORD@ in its URL"
    } else {
        ""
    };
    io::Error::other(format!("it answered {status}{hint}"))
}

fn open_tunnel(proxy: &Proxy, target: &Target, outside: &mut Reader<'_>) -> io::Result<()> {
    let mut socket = *outside.get_ref();
    socket.set_read_timeout(Some(HEADER_TIMEOUT))?;
    let head = format!(
        "CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n{}\r\n",
        proxy.authorization
    );
    socket.write_all(head.as_bytes())?;
    loop {
        match Response::read(outside)?.status {
            100..200 => {}
            200..300 => return Ok(()),
            status => return Err(answered(status)),
        }
    }
}

fn send_request(
    flow: &mut Flow<'_>,
    plain: &Plain,
    proxy: Option<&Proxy>,
    pending_upload: PendingUpload,
) -> io::Result<()> {
    flow.send(&plain.head(proxy.map(|proxy| proxy.authorization.as_str())))?;
    match plain.body {
        Body::None => {}
        Body::Length(length) => flow.copy_exactly(length)?,
        Body::Chunked => send_chunks(flow)?,
    }
    drop(pending_upload);
    // Whatever follows has not been checked. Only its end is passed on.
    loop {
        match flow.wait()? {
            0 => return Ok(()),
            unchecked => flow.from.consume(unchecked),
        }
    }
}

/// Leaves out chunk extensions and trailers, on which parsers disagree.
fn send_chunks(flow: &mut Flow<'_>) -> io::Result<()> {
    let next_line = |flow: &mut Flow<'_>| {
        let mut line = Vec::new();
        flow.wait()?;
        http::read_line(&mut flow.from, LONGEST_CHUNK_LINE, &mut line).map(|()| line)
    };
    loop {
        let line = next_line(flow)?;
        // The parser takes no digits for zero, which would end the body as if it were whole.
        let (true, Ok(httparse::Status::Complete((_, size)))) = (
            line[0].is_ascii_hexdigit(),
            httparse::parse_chunk_size(&line),
        ) else {
            return Err(http::malformed("a chunk has no size"));
        };
        if size == 0 {
            http::read_head(&mut flow.from)?;
            return flow.send(b"0\r\n\r\n");
        }
        flow.send(format!("{size:x}\r\n").as_bytes())?;
        flow.copy_exactly(size)?;
        if next_line(flow)? != b"\r\n" {
            return Err(http::malformed("a chunk is longer than its size"));
        }
        flow.send(b"\r\n")?;
    }
}

fn return_response(
    flow: &mut Flow<'_>,
    traffic: &Traffic,
    target: &Target,
    proxy: Option<&Proxy>,
) -> io::Result<()> {
    let own = |flow: &mut Flow<'_>, status, text: &str| {
        flow.send(http::own_response(status, text).as_bytes())
    };
    loop {
        // A server that hangs up without a word does so to the client too.
        if flow.wait()? == 0 {
            return Ok(());
        }
        let response = match Response::read(&mut flow.from) {
            Ok(response) => response,
            Err(error) => {
                return own(
                    flow,
                    502,
                    &format!("sandbox: {target}: {}", describe(&error)),
                );
            }
        };
        match (response.status, proxy) {
            (407, Some(proxy)) => {
                let Denial {
                    status,
                    text,
                    subject,
                    ..
                } = failed_through(proxy, target, &answered(407));
                traffic.notify_once(&subject, &text);
                return own(flow, status, &format!("sandbox: {text}"));
            }
            // A proxy's error page may quote the request, credentials and all.
            (status @ 400.., Some(proxy)) if !proxy.authorization.is_empty() => {
                return own(
                    flow,
                    status,
                    "sandbox: error pages from behind a proxy password are withheld",
                );
            }
            (..200, _) => flow.send(&response.head)?,
            _ => return flow.send(&response.head).and_then(|()| flow.copy_rest()),
        }
    }
}
