//! Passes a response on to the command, with the secrets in it blanked.

use std::io::{self, Read, Write};

use flate2::write::{MultiGzDecoder, ZlibDecoder};
use httparse::{EMPTY_HEADER, Header, Status};
use orka_native::egress::http::{MOST_HEADERS, malformed};

use crate::blank::{Blanker, Patterns};
use crate::body::{FRAMING_HEADERS, Framing, Relay, is_among, items, line};
use crate::request::Expectation;

/// Compression that the broker never asks for, and cannot undo.
const OPAQUE_ENCODINGS: [&str; 6] = ["br", "compress", "dcb", "dcz", "x-compress", "zstd"];

/// What follows a response on its connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Next {
    /// It was informational, so another answers the same request.
    SameRequest,
    NewRequest,
    WebSocket,
    Close,
}

pub(crate) struct Response {
    /// For the command, without the empty line at its end.
    head: Vec<u8>,
    received: Framing,
    sent: Framing,
    decoder: Option<Decoder>,
    pub(crate) next: Next,
}

impl Response {
    /// The error completes "the response of HOST cannot be passed on: ...".
    pub(crate) fn parse(
        head: &[u8],
        expectation: Expectation,
        patterns: &Patterns,
    ) -> io::Result<Self> {
        let mut headers = [EMPTY_HEADER; MOST_HEADERS];
        let mut parsed = httparse::Response::new(&mut headers);
        let outcome = httparse::ParserConfig::default()
            .allow_spaces_after_header_name_in_responses(true)
            .parse_response(&mut parsed, head);
        let (Ok(Status::Complete(_)), Some(status), Some(minor_version)) =
            (outcome, parsed.code, parsed.version)
        else {
            return Err(malformed("it is not HTTP"));
        };
        let (reason, headers) = (parsed.reason.unwrap_or_default(), &*parsed.headers);
        let has_body = !expectation.is_head && !matches!(status, ..200 | 204 | 304);
        let received = if has_body {
            framing(headers)?
        } else {
            Framing::Length(0)
        };
        let decoder = match received {
            Framing::Length(0) => None,
            _ => Decoder::for_body(headers)?,
        };
        let sent = match received {
            Framing::Length(_) if decoder.is_none() => received,
            Framing::UntilClose => received,
            _ if expectation.takes_chunks && minor_version > 0 => Framing::Chunked,
            _ => Framing::UntilClose,
        };
        let is_plain_websocket = expectation.is_websocket
            && items(headers, "upgrade") == ["websocket"]
            && items(headers, "sec-websocket-extensions").is_empty();
        let next = match status {
            101 if is_plain_websocket => Next::WebSocket,
            101 => {
                return Err(malformed(
                    "it switches to a protocol that was not asked for",
                ));
            }
            ..200 => Next::SameRequest,
            _ if sent == Framing::UntilClose => Next::Close,
            _ => Next::NewRequest,
        };

        // It would lead the client to HTTP/3 or another port, and so past the broker.
        let mut dropped = vec!["alt-svc"];
        dropped.extend(FRAMING_HEADERS.into_iter().filter(|_| has_body));
        dropped.extend(decoder.as_ref().map(|_| "content-encoding"));
        dropped.extend((next == Next::Close).then_some("connection"));
        let mut lines = format!("{reason}\r\n").into_bytes();
        for header in headers.iter().filter(|header| !is_among(header, &dropped)) {
            lines.extend(line(header.name, header.value));
        }
        let mut head = format!("HTTP/1.{minor_version} {status:03} ").into_bytes();
        head.extend(patterns.blanked(&lines));
        if has_body {
            head.extend(sent.header());
        }
        Ok(Self {
            head,
            received,
            sent,
            decoder,
            next,
        })
    }

    pub(crate) fn is_unpacked(&self) -> bool {
        self.decoder.is_some()
    }

    /// Sends the head, and then the body as it comes.
    pub(crate) fn pass_on(
        mut self,
        relay: &mut Relay<impl Read, impl Write>,
        patterns: &Patterns,
    ) -> io::Result<()> {
        relay
            .output
            .write_all(&[&self.head[..], b"\r\n"].concat())?;
        let mut blanker = Blanker::new(patterns);
        let mut send = |piece: &[u8], is_last, to: &mut dyn Write| {
            blanker.push(piece, is_last, |blanked| self.sent.write_piece(blanked, to))
        };
        let trailer = relay.read_body(self.received, |mut piece, to| {
            let Some(decoder) = &mut self.decoder else {
                return send(piece, false, to);
            };
            while !piece.is_empty() {
                send(&decoder.step(&mut piece)?, false, to)?;
            }
            Ok(())
        })?;
        let rest = self.decoder.map(Decoder::finish).transpose()?;
        send(&rest.unwrap_or_default(), true, &mut relay.output)?;
        self.sent
            .write_end(&patterns.blanked(&trailer), &mut relay.output)
    }
}

fn framing(headers: &[Header<'_>]) -> io::Result<Framing> {
    let mut lengths = items(headers, "content-length");
    lengths.dedup();
    let framing = match (&items(headers, "transfer-encoding")[..], &lengths[..]) {
        ([], []) => Some(Framing::UntilClose),
        ([], [length]) => length.parse().ok().map(Framing::Length),
        ([coding], _) if coding == "chunked" => Some(Framing::Chunked),
        _ => None,
    };
    framing.ok_or_else(|| malformed("the length of its body is unclear"))
}

enum Decoder {
    Gzip(MultiGzDecoder<Vec<u8>>),
    Deflate(ZlibDecoder<Vec<u8>>),
}

impl Decoder {
    fn for_body(headers: &[Header<'_>]) -> io::Result<Option<Self>> {
        let mut encodings = items(headers, "content-encoding");
        encodings.retain(|encoding| encoding != "identity");
        match Vec::from_iter(encodings.iter().map(String::as_str))[..] {
            ["gzip" | "x-gzip"] => Ok(Some(Self::Gzip(MultiGzDecoder::new(Vec::new())))),
            ["deflate"] => Ok(Some(Self::Deflate(ZlibDecoder::new(Vec::new())))),
            [] => Ok(None),
            // Servers put all sorts of things there, such as `utf-8`, and clients ignore them.
            [other] if !OPAQUE_ENCODINGS.contains(&other) => Ok(None),
            _ => Err(malformed(
                "it is compressed in a way that was not asked for, and that could hide a secret",
            )),
        }
    }

    /// Unpacks the start of `input`: never so much that a small input could fill the memory.
    fn step(&mut self, input: &mut &[u8]) -> io::Result<Vec<u8>> {
        let writer: &mut dyn Write = match self {
            Self::Gzip(decoder) => decoder,
            Self::Deflate(decoder) => decoder,
        };
        match writer.write(input)? {
            0 => return Err(malformed("its compressed body goes on after its end")),
            taken => *input = &input[taken..],
        }
        writer.flush()?;
        Ok(std::mem::take(match self {
            Self::Gzip(decoder) => decoder.get_mut(),
            Self::Deflate(decoder) => decoder.get_mut(),
        }))
    }

    fn finish(self) -> io::Result<Vec<u8>> {
        match self {
            Self::Gzip(decoder) => decoder.finish(),
            Self::Deflate(decoder) => decoder.finish(),
        }
    }
}
