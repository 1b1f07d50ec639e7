//! One pack and its version 2 index, as gitformat-pack(5) describes them.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use orka_host::user_file;

use super::bytes::Bytes;
use super::id::{Id, Kind};
use super::object::LARGEST_OBJECT;
use super::zlib;
use crate::files;

pub(crate) const INDEX_SIGNATURE: &[u8] = b"\xfftOc\0\0\0\x02";
/// In an index, an offset with this bit is the position of a longer one.
pub(crate) const LARGE_OFFSET: usize = 1 << 31;
/// Enough for any entry's header, and for all of most deltas.
const ENTRY_START: usize = 512;

const PAGE: usize = 4096;
const FAN_OUT_AT: usize = 8;
const NAMES_AT: usize = FAN_OUT_AT + 256 * 4;

/// What an entry's data is, or is a delta against.
#[derive(Clone, Copy)]
pub(crate) enum Base {
    Whole(Kind),
    Offset(u64),
    Named(Id),
}

/// A file that is read in parts.
struct Source {
    path: PathBuf,
    size: u64,
    /// `None` if it is to be opened for each read.
    file: Option<File>,
}

impl Source {
    fn open(path: PathBuf) -> io::Result<Option<Self>> {
        Ok(files::open_file(&path)?.map(|(file, size)| Self {
            path,
            size,
            file: Some(file),
        }))
    }

    /// `count` bytes, or as many as there are.
    fn read(&self, offset: u64, count: usize) -> io::Result<Vec<u8>> {
        let count = self.size.saturating_sub(offset).min(count as u64);
        let mut bytes = user_file::room_for(count)?;
        bytes.resize(count as usize, 0);
        let reopened;
        let file = match &self.file {
            Some(file) => file,
            None => {
                reopened = files::open_file(&self.path)?;
                &reopened
                    .as_ref()
                    .ok_or_else(|| files::damaged(&self.path))?
                    .0
            }
        };
        let read = file.read_exact_at(&mut bytes, offset);
        read.map_err(|error| files::error_at(&self.path, error))?;
        Ok(bytes)
    }
}

pub(crate) struct Pack {
    data: Source,
    index: Source,
    /// The parts of the index read so far: a few new commits need little of a large one.
    pages: Vec<Vec<u8>>,
    hash_length: usize,
}

impl Pack {
    /// `None` if either file is gone.
    pub(crate) fn open(index_path: &Path, hash_length: usize) -> io::Result<Option<Self>> {
        let index = Source::open(index_path.to_owned())?;
        let Some((index, data)) = index.zip(Source::open(index_path.with_extension("pack"))?)
        else {
            return Ok(None);
        };
        let mut pack = Self {
            data,
            index,
            pages: Vec::new(),
            hash_length,
        };
        if pack.index_bytes(0, 8)? != INDEX_SIGNATURE
            || (pack.count()? * (hash_length + 8)) as u64 > pack.index.size
        {
            return Err(files::damaged(index_path));
        }
        Ok(Some(pack))
    }

    /// Gives up its descriptors, at a cost to each later read.
    pub(crate) fn close(&mut self) {
        (self.data.file, self.index.file) = (None, None);
    }

    pub(crate) fn index_path(&self) -> &Path {
        &self.index.path
    }

    /// Whether a partial clone has fetched it, so that what its objects name may be absent.
    pub(crate) fn is_promisor(&self) -> io::Result<bool> {
        files::exists(&self.index.path.with_extension("promisor"))
    }

    /// Where the last entry ends.
    pub(crate) fn end(&self) -> u64 {
        self.data.size.saturating_sub(self.hash_length as u64)
    }

    /// `count` bytes of the pack, or as many as there are.
    pub(crate) fn bytes(&self, offset: u64, count: usize) -> io::Result<Vec<u8>> {
        self.data.read(offset, count)
    }

    pub(crate) fn damaged(&self) -> io::Error {
        files::damaged(&self.data.path)
    }

    /// At most a name's worth of the index.
    fn index_bytes(&mut self, at: usize, count: usize) -> io::Result<&[u8]> {
        if at as u64 >= self.index.size {
            return Err(files::damaged(&self.index.path));
        }
        if self.pages.len() <= at / PAGE {
            self.pages.resize(at / PAGE + 1, Vec::new());
        }
        let page = &mut self.pages[at / PAGE];
        if page.is_empty() {
            // With the start of the next, so that no field is cut in two.
            *page = self.index.read((at / PAGE * PAGE) as u64, PAGE + 32)?;
        }
        let bytes = page.get(at % PAGE..at % PAGE + count);
        bytes.ok_or_else(|| files::damaged(&self.index.path))
    }

    fn index_number(&mut self, at: usize, width: usize) -> io::Result<usize> {
        Ok(Bytes(self.index_bytes(at, width)?)
            .number(width)
            .unwrap_or(0))
    }

    /// How many objects it has.
    pub(crate) fn count(&mut self) -> io::Result<usize> {
        self.index_number(NAMES_AT - 4, 4)
    }

    /// The name of the object at `position` in the index.
    pub(crate) fn name(&mut self, position: usize) -> io::Result<&[u8]> {
        self.index_bytes(NAMES_AT + position * self.hash_length, self.hash_length)
    }

    /// The names of all its objects, by position.
    pub(crate) fn ids(&mut self) -> io::Result<Vec<Id>> {
        (0..self.count()?)
            .map(|position| self.name(position).map(Id::from_bytes))
            .collect()
    }

    /// The object's position in the index.
    pub(crate) fn find(&mut self, id: Id) -> io::Result<Option<usize>> {
        let bucket = FAN_OUT_AT + 4 * usize::from(id.0[0]);
        let mut low = if id.0[0] == 0 {
            0
        } else {
            self.index_number(bucket - 4, 4)?
        };
        let mut high = self.index_number(bucket, 4)?;
        let wanted = &id.0[..self.hash_length];
        while low < high {
            let middle = low.midpoint(high);
            match self.name(middle)?.cmp(wanted) {
                std::cmp::Ordering::Less => low = middle + 1,
                std::cmp::Ordering::Greater => high = middle,
                std::cmp::Ordering::Equal => return Ok(Some(middle)),
            }
        }
        Ok(None)
    }

    /// The checksum of the entry's bytes in the pack.
    pub(crate) fn crc(&mut self, position: usize) -> io::Result<u32> {
        let checksums_at = NAMES_AT + self.count()? * self.hash_length;
        Ok(self.index_number(checksums_at + 4 * position, 4)? as u32)
    }

    pub(crate) fn offset(&mut self, position: usize) -> io::Result<u64> {
        let count = self.count()?;
        // A checksum for each object lies between the names and the offsets.
        let offsets_at = NAMES_AT + count * (self.hash_length + 4);
        Ok(match self.index_number(offsets_at + 4 * position, 4)? {
            small @ ..LARGE_OFFSET => small,
            large => self.index_number(offsets_at + 4 * count + 8 * (large - LARGE_OFFSET), 8)?,
        } as u64)
    }

    /// The offset of a delta's base.
    pub(crate) fn offset_of(&mut self, base: Base) -> io::Result<Option<u64>> {
        match base {
            Base::Whole(_) => Ok(None),
            Base::Offset(offset) => Ok(Some(offset)),
            Base::Named(id) => self
                .find(id)?
                .map(|position| self.offset(position))
                .transpose(),
        }
    }

    /// The entry's base, its inflated data and the bytes that it takes in the pack.
    pub(crate) fn entry(&self, offset: u64) -> io::Result<(Base, Vec<u8>, usize)> {
        let mut stored = self.data.read(offset, ENTRY_START)?;
        let (base, size, start) =
            header(&stored, offset, self.hash_length).ok_or_else(|| self.damaged())?;
        // Deflate grows nothing by more than this.
        let most = start + size + size / 4 + 256;
        if stored.len() < most {
            stored = self.data.read(offset, most)?;
        }
        let inflated = stored
            .get(start..)
            .and_then(|stream| zlib::inflate(stream, size));
        let (data, length) = inflated.ok_or_else(|| self.damaged())?;
        Ok((base, data, start + length))
    }

    /// The kind and size of the object at `offset`, which is at most `depth` deltas from a whole one.
    pub(crate) fn peek(&mut self, mut offset: u64, depth: usize) -> io::Result<(Kind, usize)> {
        let mut result_size = None;
        for _ in 0..depth {
            let stored = self.data.read(offset, ENTRY_START)?;
            let (base, own_size, start) =
                header(&stored, offset, self.hash_length).ok_or_else(|| self.damaged())?;
            if let Base::Whole(kind) = base {
                return Ok((kind, result_size.unwrap_or(own_size)));
            }
            if result_size.is_none() {
                let delta = zlib::inflate_start(&stored[start..], 16).unwrap_or_default();
                let mut sizes = Bytes(&delta);
                result_size = Some(
                    size(&mut sizes)
                        .and(size(&mut sizes))
                        .ok_or_else(|| self.damaged())?,
                );
            }
            offset = self.offset_of(base)?.ok_or_else(|| self.damaged())?;
        }
        Err(self.damaged())
    }
}

/// An entry's base, its inflated size and the length of this header.
pub(crate) fn header(
    stored: &[u8],
    offset: u64,
    hash_length: usize,
) -> Option<(Base, usize, usize)> {
    let mut rest = Bytes(stored);
    let first = rest.number(1)?;
    let upper = if first & 0x80 == 0 {
        0
    } else {
        size(&mut rest)?
    };
    let base = match first >> 4 & 7 {
        number @ 1..=4 => Base::Whole(Kind::ALL[number - 1].0),
        6 => Base::Offset(offset.checked_sub(rest.varint()? as u64)?),
        7 => Base::Named(Id::from_bytes(rest.take(hash_length)?)),
        _ => return None,
    };
    let size = upper << 4 | first & 15;
    (size <= LARGEST_OBJECT).then_some((base, size, stored.len() - rest.0.len()))
}

/// A size in groups of seven bits, the lowest first.
fn size(rest: &mut Bytes<'_>) -> Option<usize> {
    let mut size = 0;
    for shift in [0, 7, 14, 21, 28] {
        let byte = rest.number(1)?;
        size |= (byte & 0x7f) << shift;
        if byte & 0x80 == 0 {
            return Some(size);
        }
    }
    None
}

pub(crate) fn apply_delta(base: &[u8], delta: &[u8]) -> Option<Vec<u8>> {
    let mut rest = Bytes(delta);
    size(&mut rest).filter(|&size| size == base.len())?;
    let wanted = size(&mut rest).filter(|&size| size <= LARGEST_OBJECT)?;
    let mut result = user_file::room_for(wanted as u64).ok()?;
    while let Some(instruction) = rest.number(1) {
        // Each set bit announces one byte of a little-endian number.
        let mut operand = |bits: std::ops::Range<usize>| {
            let mut present = bits
                .enumerate()
                .filter(|(_, bit)| instruction >> bit & 1 == 1);
            present.try_fold(0, |number, (byte, _)| {
                Some(number | rest.number(1)? << (8 * byte))
            })
        };
        let piece = if instruction & 0x80 == 0 {
            rest.take(instruction).filter(|new| !new.is_empty())?
        } else {
            let (start, length) = (operand(0..4)?, operand(4..7)?);
            base.get(start..start + if length == 0 { 0x10000 } else { length })?
        };
        if result.len() + piece.len() > wanted {
            return None;
        }
        result.extend(piece);
    }
    (result.len() == wanted).then_some(result)
}
