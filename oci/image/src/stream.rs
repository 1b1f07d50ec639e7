//! Readers for a blob: decompression, and a limit on the memory that tar headers take.

use std::cell::RefCell;
use std::io::{self, BufReader, Cursor, Read};

use crate::limits;
use crate::source::Stream;

pub const CHUNK_BYTES: usize = 128 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Compression {
    None,
    Gzip,
    Zstd,
}

impl Compression {
    pub const MAGIC_BYTES: usize = 6;

    /// Detects the compression from the first bytes. Archives do not declare it, and media types
    /// are often wrong.
    pub fn of(start: &[u8]) -> io::Result<Self> {
        match start {
            [0x1f, 0x8b, 8, ..] => Ok(Self::Gzip),
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Ok(Self::Zstd),
            [0xfd, b'7', b'z', b'X', b'Z', 0, ..] | [b'B', b'Z', b'h', _, b'1', b'A', ..] => Err(
                io::Error::other("it is compressed with xz or bzip2; use gzip, zstd or neither"),
            ),
            _ => Ok(Self::None),
        }
    }
}

pub fn decompressed<'a>(mut input: impl Read + Send + 'a) -> io::Result<Stream<'a>> {
    let mut start = Vec::new();
    (input.by_ref().take(Compression::MAGIC_BYTES as u64)).read_to_end(&mut start)?;
    let compression = Compression::of(&start)?;
    let input = BufReader::with_capacity(CHUNK_BYTES, Cursor::new(start).chain(input));
    Ok(match compression {
        Compression::None => Box::new(input),
        Compression::Gzip => Box::new(flate2::bufread::MultiGzDecoder::new(input)),
        Compression::Zstd => {
            let mut decoder = zstd::Decoder::with_buffer(input)?;
            decoder.window_log_max(limits::ZSTD_WINDOW_LOG)?;
            Box::new(decoder)
        }
    })
}

/// A reader that passes the bytes of each read to a function, and fails if that function does.
pub struct Watched<R, F>(pub R, pub F);

impl<R: Read, F: FnMut(&[u8]) -> io::Result<()>> Read for Watched<R, F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read(buffer)?;
        self.1(&buffer[..count])?;
        Ok(count)
    }
}

impl<R: io::Seek, F> io::Seek for Watched<R, F> {
    fn seek(&mut self, to: io::SeekFrom) -> io::Result<u64> {
        self.0.seek(to)
    }
}

/// Limits and records the bytes that are read for each entry's headers. The tar crate reads long
/// names and extended headers into memory, whatever their size.
#[derive(Default)]
pub struct HeaderLimit(RefCell<Option<Vec<u8>>>);

impl HeaderLimit {
    pub fn watch<R>(&self, input: R) -> Watched<R, impl FnMut(&[u8]) -> io::Result<()>> {
        Watched(input, |bytes: &[u8]| {
            let Some(seen) = &mut *self.0.borrow_mut() else {
                return Ok(());
            };
            seen.extend(bytes);
            if seen.len() > limits::HEADER_BYTES {
                return Err(io::Error::other(format!(
                    "an entry's header is over the limit of {} MiB",
                    limits::HEADER_BYTES >> 20
                )));
            }
            Ok(())
        })
    }

    /// The next of `entries`, which read from [`HeaderLimit::watch`], and what was read for it.
    pub fn next<T>(
        &self,
        entries: &mut impl Iterator<Item = io::Result<T>>,
    ) -> io::Result<Option<(T, Vec<u8>)>> {
        self.0.replace(Some(Vec::new()));
        let (next, seen) = (
            entries.next().transpose(),
            self.0.take().unwrap_or_default(),
        );
        match next {
            // The tar crate's message would quote a whole block of what may be binary data.
            Err(error) if seen.len() <= limits::HEADER_BYTES && error.raw_os_error().is_none() => {
                Err(io::Error::other("it is cut off, or not a tar archive"))
            }
            next => Ok(next?.map(|entry| (entry, seen))),
        }
    }
}
