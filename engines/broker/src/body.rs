//! Reads and writes the bodies of HTTP/1 messages, piece by piece as they come.

use std::io::{self, BufRead, BufReader, BufWriter, ErrorKind, Read, Write};

use httparse::{EMPTY_HEADER, Header, Status};
use orka_native::egress::http::{self, MOST_HEADERS, malformed};

use crate::stream::BUFFER_BYTES;

const LONGEST_CHUNK_LINE: u64 = 4096;

/// Longer writes are not copied to the buffer first.
const OUTPUT_BYTES: usize = 32 * 1024;

/// How the end of a body is marked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Framing {
    Length(u64),
    Chunked,
    UntilClose,
}

/// One direction of a connection. All that has been written is sent before it waits for more input,
/// so a streamed event is never delayed, and what comes together leaves together.
pub(crate) struct Relay<R, W: Write> {
    input: BufReader<R>,
    pub(crate) output: BufWriter<W>,
}

impl<R: Read, W: Write> Relay<R, W> {
    pub(crate) fn new(input: R, output: W) -> Self {
        Self {
            input: BufReader::with_capacity(BUFFER_BYTES, input),
            output: BufWriter::with_capacity(OUTPUT_BYTES, output),
        }
    }

    /// Waits for more input.
    pub(crate) fn has_ended(&mut self) -> io::Result<bool> {
        self.fill_buf().map(<[u8]>::is_empty)
    }

    /// Gives `take` each piece of a body, with the output. Returns the trailer's lines.
    pub(crate) fn read_body(
        &mut self,
        framing: Framing,
        mut take: impl FnMut(&[u8], &mut dyn Write) -> io::Result<()>,
    ) -> io::Result<Vec<u8>> {
        match framing {
            Framing::Length(length) => self.read_exactly(length, &mut take)?,
            Framing::UntilClose => while self.read_some(u64::MAX, &mut take)? > 0 {},
            Framing::Chunked => {
                while let length @ 1.. = self.read_chunk_length()? {
                    self.read_exactly(length, &mut take)?;
                    let mut end = [0; 2];
                    self.read_exact(&mut end)?;
                    if end != *b"\r\n" {
                        return Err(malformed("a chunk is longer than it says"));
                    }
                }
                return self.read_trailer();
            }
        }
        Ok(Vec::new())
    }

    fn read_exactly(
        &mut self,
        mut left: u64,
        take: &mut impl FnMut(&[u8], &mut dyn Write) -> io::Result<()>,
    ) -> io::Result<()> {
        while left > 0 {
            match self.read_some(left, take)? {
                0 => return Err(ErrorKind::UnexpectedEof.into()),
                count => left -= count as u64,
            }
        }
        Ok(())
    }

    fn read_some(
        &mut self,
        most: u64,
        take: &mut impl FnMut(&[u8], &mut dyn Write) -> io::Result<()>,
    ) -> io::Result<usize> {
        let count = self
            .fill_buf()?
            .len()
            .min(most.try_into().unwrap_or(usize::MAX));
        if count > 0 {
            take(&self.input.buffer()[..count], &mut self.output)?;
            self.consume(count);
        }
        Ok(count)
    }

    fn read_chunk_length(&mut self) -> io::Result<u64> {
        let mut line = Vec::new();
        http::read_line(self, LONGEST_CHUNK_LINE, &mut line)?;
        match httparse::parse_chunk_size(&line) {
            Ok(Status::Complete((_, length))) if line[0].is_ascii_hexdigit() => Ok(length),
            _ => Err(malformed("a chunk has no length")),
        }
    }

    fn read_trailer(&mut self) -> io::Result<Vec<u8>> {
        let trailer = http::read_head(self)?;
        let mut fields = [EMPTY_HEADER; MOST_HEADERS];
        let Ok(Status::Complete((_, fields))) = httparse::parse_headers(&trailer, &mut fields)
        else {
            return Err(malformed("its trailer is not HTTP"));
        };
        let kept = fields
            .iter()
            .filter(|field| !is_among(field, &FRAMING_HEADERS));
        Ok(kept
            .flat_map(|field| line(field.name, field.value))
            .collect())
    }
}

impl<R: Read, W: Write> Read for Relay<R, W> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.fill_buf()?.read(buffer)?;
        self.consume(count);
        Ok(count)
    }
}

impl<R: Read, W: Write> BufRead for Relay<R, W> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.input.buffer().is_empty() {
            self.output.flush()?;
        }
        self.input.fill_buf()
    }

    fn consume(&mut self, count: usize) {
        self.input.consume(count);
    }
}

/// The broker writes these itself.
pub(crate) const FRAMING_HEADERS: [&str; 2] = ["content-length", "transfer-encoding"];

impl Framing {
    /// The line that announces it.
    pub(crate) fn header(self) -> Vec<u8> {
        match self {
            Self::Length(length) => line("Content-Length", length.to_string().as_bytes()),
            Self::Chunked => line("Transfer-Encoding", b"chunked"),
            Self::UntilClose => line("Connection", b"close"),
        }
    }

    /// `piece` must not be empty, since an empty chunk ends a body.
    pub(crate) fn write_piece(self, piece: &[u8], to: &mut dyn Write) -> io::Result<()> {
        if self != Self::Chunked {
            return to.write_all(piece);
        }
        write!(to, "{:x}\r\n", piece.len())?;
        to.write_all(piece)?;
        to.write_all(b"\r\n")
    }

    pub(crate) fn write_end(self, trailer: &[u8], to: &mut dyn Write) -> io::Result<()> {
        match self {
            Self::Chunked => to.write_all(&[b"0\r\n", trailer, b"\r\n"].concat()),
            _ => Ok(()),
        }
    }
}

pub(crate) fn line(name: &str, value: &[u8]) -> Vec<u8> {
    [name.as_bytes(), b": ", value, b"\r\n"].concat()
}

pub(crate) fn is_among(header: &Header<'_>, names: &[&str]) -> bool {
    names
        .iter()
        .any(|name| header.name.eq_ignore_ascii_case(name))
}

/// The items of a header that is a list, in lower case.
pub(crate) fn items(headers: &[Header<'_>], name: &str) -> Vec<String> {
    let items = http::values(headers, name).flat_map(|list| list.split(|&byte| byte == b','));
    let items = items
        .map(<[u8]>::trim_ascii)
        .filter(|item| !item.is_empty());
    items
        .map(|item| String::from_utf8_lossy(item).to_ascii_lowercase())
        .collect()
}
