//! Making a pack of some of another pack's objects.
//!
//! Entries are copied as they are stored. Only a delta whose base is left out, or an entry that
//! fails its checksum, is stored again, whole, so nothing of an object that is left out remains.

use std::io::{self, BufWriter, Write};
use std::path::Path;

use super::bytes::push_varint;
use super::id::{Digest, Id};
use super::object_store::ObjectStore;
use super::pack::{self, Base, INDEX_SIGNATURE, LARGE_OFFSET};
use super::zlib;
use crate::files::{self, Draft};

const OFFSET_DELTA: u8 = 6;
/// How much of the source is read at once.
const WINDOW: usize = 1 << 18;

/// An entry of the source.
pub(crate) struct Span {
    pub(crate) id: Id,
    pub(crate) offset: u64,
    pub(crate) length: usize,
    crc: u32,
}

/// The entries at `positions` in the index of the pack `number`, in the pack's own order.
pub(crate) fn spans(
    store: &mut ObjectStore,
    number: usize,
    positions: &[usize],
) -> io::Result<Vec<Span>> {
    let pack = &mut store.packs[number];
    let mut offsets = (0..pack.count()?)
        .map(|position| pack.offset(position))
        .collect::<io::Result<Vec<_>>>()?;
    let mut spans = Vec::with_capacity(positions.len());
    for &position in positions {
        let (id, offset) = (Id::from_bytes(pack.name(position)?), offsets[position]);
        spans.push(Span {
            id,
            offset,
            length: 0,
            crc: pack.crc(position)?,
        });
    }
    spans.sort_unstable_by_key(|span| span.offset);
    offsets.sort_unstable();
    let mut ends = offsets.into_iter().chain([pack.end()]).peekable();
    for span in &mut spans {
        while ends.next_if(|&end| end <= span.offset).is_some() {}
        span.length = (ends.peek().ok_or_else(|| pack.damaged())? - span.offset) as usize;
    }
    Ok(spans)
}

/// A pack and its index that are whole, but have no names yet.
pub(crate) struct NewPack {
    data: Draft,
    index: Draft,
    pub(crate) checksum: Id,
}

impl NewPack {
    /// Writes `spans` of the pack `number` for the directory `packs`.
    pub(crate) fn write(
        store: &mut ObjectStore,
        number: usize,
        spans: &[Span],
        packs: &Path,
    ) -> io::Result<Self> {
        let hash_length = store.hash_length;
        let (data, index) = (Draft::inside(packs, 0o444)?, Draft::inside(packs, 0o444)?);
        let write = |store: &mut ObjectStore| {
            let mut out = Output::new(&data, hash_length);
            out.write(&[&b"PACK\0\0\0\x02"[..], &(spans.len() as u32).to_be_bytes()].concat())?;
            let entries = copy_entries(store, number, spans, &mut out)?;
            let checksum = out.finish(hash_length)?;
            write_index(
                entries,
                checksum,
                Output::new(&index, hash_length),
                hash_length,
            )?;
            io::Result::Ok(checksum)
        };
        let checksum = write(store).map_err(|error| files::error_at(packs, error))?;
        Ok(Self {
            data,
            index,
            checksum,
        })
    }

    pub(crate) fn flush_to_disk(&self) -> io::Result<()> {
        self.data
            .file
            .sync_data()
            .and_then(|()| self.index.file.sync_data())
    }

    /// Git takes notice of a pack when its index appears, so that comes last.
    pub(crate) fn install(&self, index_path: &Path, is_promisor: bool) -> io::Result<()> {
        if is_promisor {
            let marker = index_path.with_extension("promisor");
            Draft::holding(&marker, 0o666, b"")?.link(&marker)?;
        }
        self.data.link(&index_path.with_extension("pack"))?;
        self.index.link(index_path).map(drop)
    }
}

/// A file that ends in the hash of its content.
struct Output<'a> {
    file: BufWriter<&'a std::fs::File>,
    digest: Digest,
    length: u64,
}

impl<'a> Output<'a> {
    fn new(draft: &'a Draft, hash_length: usize) -> Self {
        Self {
            file: BufWriter::with_capacity(WINDOW, &draft.file),
            digest: Digest::new(hash_length),
            length: 0,
        }
    }

    fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.digest.update(bytes);
        self.length += bytes.len() as u64;
        self.file.write_all(bytes)
    }

    fn finish(mut self, hash_length: usize) -> io::Result<Id> {
        let checksum = self.digest.finish();
        self.file.write_all(&checksum.0[..hash_length])?;
        self.file.flush().map(|()| checksum)
    }
}

/// An entry of the new pack.
struct Written {
    id: Id,
    offset: u64,
    crc: u32,
}

fn copy_entries(
    store: &mut ObjectStore,
    number: usize,
    spans: &[Span],
    out: &mut Output<'_>,
) -> io::Result<Vec<Written>> {
    let mut written: Vec<Written> = Vec::with_capacity(spans.len());
    let (mut window, mut window_at, mut head) = (Vec::new(), 0, Vec::new());
    for span in spans {
        let pack = &mut store.packs[number];
        if span.offset + span.length as u64 > window_at + window.len() as u64 {
            (window, window_at) = (
                pack.bytes(span.offset, span.length.max(WINDOW))?,
                span.offset,
            );
        }
        let stored = window[(span.offset - window_at) as usize..].get(..span.length);
        let parsed = stored.and_then(|stored| {
            Some((
                stored,
                pack::header(stored, span.offset, store.hash_length)?,
            ))
        });
        let (stored, (base, size, start)) = parsed.ok_or_else(|| pack.damaged())?;
        let kept_base = pack
            .offset_of(base)?
            .and_then(|base| spans.binary_search_by_key(&base, |span| span.offset).ok());
        // With a damaged index, a span can take in an object that is left out.
        let is_intact = crc_of(&[stored]) == span.crc;
        let whole;
        head.clear();
        let body = match (base, kept_base.map(|base| written.get(base))) {
            (_, Some(Some(base))) if is_intact => {
                push_header(&mut head, OFFSET_DELTA, size);
                push_varint(&mut head, (out.length - base.offset) as usize);
                &stored[start..]
            }
            (Base::Whole(_), _) if is_intact => stored,
            (Base::Named(id), Some(None))
                if is_intact && kept_base.is_some_and(|base| spans[base].id == id) =>
            {
                stored
            }
            _ => {
                let object = store.unpack((number, span.offset))?;
                if !is_intact && Id::of(object.kind, &object.data, store.hash_length) != span.id {
                    return Err(store.packs[number].damaged());
                }
                push_header(&mut head, object.kind as u8, object.data.len());
                whole = zlib::deflate(&[&object.data])?;
                &whole
            }
        };
        let offset = out.length;
        out.write(&head)?;
        out.write(body)?;
        written.push(Written {
            id: span.id,
            offset,
            crc: crc_of(&[&head, body]),
        });
    }
    Ok(written)
}

fn crc_of(parts: &[&[u8]]) -> u32 {
    let mut crc = flate2::Crc::new();
    parts.iter().for_each(|part| crc.update(part));
    crc.sum()
}

fn push_header(out: &mut Vec<u8>, kind: u8, size: usize) {
    let (mut byte, mut rest) = (kind << 4 | size as u8 & 15, size >> 4);
    while rest > 0 {
        out.push(byte | 0x80);
        (byte, rest) = (rest as u8 & 0x7f, rest >> 7);
    }
    out.push(byte);
}

fn write_index(
    mut entries: Vec<Written>,
    checksum: Id,
    mut out: Output<'_>,
    hash_length: usize,
) -> io::Result<()> {
    entries.sort_unstable_by_key(|entry| entry.id);
    let (mut content, mut large) = (INDEX_SIGNATURE.to_vec(), Vec::new());
    for first in 0..=255 {
        content
            .extend((entries.partition_point(|entry| entry.id.0[0] <= first) as u32).to_be_bytes());
    }
    entries
        .iter()
        .for_each(|entry| content.extend_from_slice(&entry.id.0[..hash_length]));
    entries
        .iter()
        .for_each(|entry| content.extend(entry.crc.to_be_bytes()));
    for entry in &entries {
        let mut field = entry.offset as usize;
        if field >= LARGE_OFFSET {
            field = LARGE_OFFSET + large.len() / 8;
            large.extend(entry.offset.to_be_bytes());
        }
        content.extend((field as u32).to_be_bytes());
    }
    [&content, &large, &checksum.0[..hash_length]]
        .into_iter()
        .try_for_each(|part| out.write(part))?;
    out.finish(hash_length).map(drop)
}
