//! The HTTP proxy, for a user who has a proxy, and for a kernel on which connections cannot be
//! captured. A connection carries one request, so every request is checked.

use std::io::{self, BufRead, ErrorKind, Read, Write};
use std::net::{Shutdown, TcpStream};

use orka_host::describe;
use orka_policy::network::Target;

use super::gateway::{Denial, Gateway};
use super::http::{self, Body, HEADER_TIMEOUT, Plain, Request, Response};
use super::link::{self, Flow, Reader};
use super::traffic::{PendingUpload, Slot};
use super::upstream::{Proxy, answered};

/// How much of a refused request is read, so that its sender gets as far as reading the answer.
const MOST_DISCARDED: u64 = 16 * 1024 * 1024;

const LONGEST_CHUNK_LINE: u64 = 4096;

const ESTABLISHED: &[u8] = b"HTTP/1.1 200 Connection established\r\n\r\n";

pub(super) fn serve(
    gateway: &Gateway,
    slot: &Slot,
    pending_upload: PendingUpload,
    mut client: &TcpStream,
) -> io::Result<()> {
    client.set_read_timeout(Some(HEADER_TIMEOUT))?;
    let mut inside = link::reader(client);
    let Request { target, plain } = match read_request(gateway, &mut inside)? {
        Ok(request) => request,
        Err(why) => {
            let text = format!("refused a request to the proxy: {why}");
            gateway.journal.notify_at_end(&why, &text);
            return answer(client, 400, &text, Some(pending_upload));
        }
    };
    // Clients show only the status of a failed CONNECT, so the user is told the cause.
    let deny = |denial, pending_upload| {
        let status = if matches!(denial, Denial::Refused(_)) {
            403
        } else {
            502
        };
        answer(
            client,
            status,
            &gateway.report(denial, true),
            pending_upload,
        )
    };
    if let Err(denial) = gateway.admit(&target) {
        return deny(denial, Some(pending_upload));
    }
    if let Some(interceptor) = gateway.interceptors.find(&target) {
        drop(pending_upload);
        client.write_all(ESTABLISHED)?;
        client.set_read_timeout(None)?;
        return gateway.intercept(interceptor, client);
    }

    // A client that waits for its tunnel has sent nothing that the exit should wait for.
    let pending_upload = (plain.is_some() || !inside.buffer().is_empty()).then_some(pending_upload);
    let proxy = gateway.upstream.proxy_for(&target, plain.is_none());
    let connected = match plain {
        Some(_) => gateway.connect(&target, proxy),
        None => gateway.dial(&target, proxy).map(|server| (server, None)),
    };
    let (server, proxy) = match connected {
        Ok((server, proxy)) => (slot.adopt_outside(server), proxy),
        Err(denial) => return deny(denial, pending_upload),
    };
    gateway.report_connection(&target, &server);
    let (traffic, outside) = (slot.traffic(), link::reader(&server));
    let pending_upload = pending_upload.unwrap_or_else(|| traffic.pending_upload());
    match plain {
        Some(plain) => link::join(
            traffic,
            inside,
            outside,
            |flow| send_request(flow, &plain, proxy, pending_upload),
            |flow| return_response(flow, gateway, &target, proxy),
        ),
        None => {
            // What a client sent before it left must still arrive.
            let _ = client.write_all(ESTABLISHED);
            link::tunnel(traffic, pending_upload, inside, outside)
        }
    }
}

/// The inner error says what is wrong with the request.
fn read_request(gateway: &Gateway, inside: &mut Reader<'_>) -> io::Result<Result<Request, String>> {
    let request = match http::read_request_head(inside) {
        Ok(head) => Request::parse(&head),
        Err(error) if error.kind() == ErrorKind::InvalidData => Err(error.to_string()),
        Err(error) => return Err(error),
    };
    Ok(request.and_then(|request| {
        let is_intercepted = gateway.interceptors.find(&request.target).is_some();
        match &request.plain {
            // The caller's proxy would answer it with the request, credentials and all.
            Some(plain) if plain.method.eq_ignore_ascii_case("TRACE") => {
                Err("TRACE is not passed on".into())
            }
            // An interceptor gets the stream from its first byte, which is no longer possible.
            plain if is_intercepted && (plain.is_some() || !inside.buffer().is_empty()) => {
                Err(format!(
                    "{} gets a secret, which takes a CONNECT whose answer the client waits for",
                    request.target
                ))
            }
            _ => Ok(request),
        }
    }))
}

/// Ends the connection with a response of the proxy's own.
fn answer(
    mut client: &TcpStream,
    status: u16,
    text: &str,
    pending_upload: Option<PendingUpload>,
) -> io::Result<()> {
    drop(pending_upload);
    client.write_all(http::own_response(status, &format!("sandbox: {text}")).as_bytes())?;
    client.shutdown(Shutdown::Write)?;
    io::copy(&mut client.take(MOST_DISCARDED), &mut io::sink()).map(drop)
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
    gateway: &Gateway,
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
                let text =
                    gateway.report(Denial::failed_through(proxy, target, &answered(407)), true);
                return own(flow, 502, &format!("sandbox: {text}"));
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
