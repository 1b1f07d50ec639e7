//! What is known of a repository's history, whatever the patterns: its objects, and each blob's paths.
//!
//! Reading a long history takes seconds, and reading this takes a fraction of one. The file is a row
//! of batches, each the listing of one walk behind its length and checksum. It only saves time, so a
//! damaged one is dropped.

use std::io::{self, Write};
use std::path::Path;

use crate::files;
use crate::git::format::bytes::{Bytes, push_varint};
use crate::git::format::id::Id;
use crate::git::format::walk::{Listing, Tip};

const LARGEST: u64 = 8 << 30;

pub(super) fn append(file: &Path, listing: &Listing, hash_length: usize) {
    let mut batch = Vec::new();
    let mut push = |tag: u8, path: &[u8], ids: &[Id]| {
        batch.push(tag);
        push_varint(&mut batch, path.len());
        batch.extend_from_slice(path);
        push_varint(&mut batch, ids.len());
        ids.iter()
            .for_each(|id| batch.extend_from_slice(&id.0[..hash_length]));
    };
    push(b's', b"", &listing.structure);
    push(b'k', b"", &listing.boundary);
    listing
        .absent
        .iter()
        .for_each(|tip| push(b'a', &tip.path, &[tip.id]));
    listing
        .blobs
        .iter()
        .for_each(|(path, ids)| push(b'b', path, ids));
    let framed = [
        &(batch.len() as u64).to_be_bytes()[..],
        &checksum(&batch).to_be_bytes(),
        &batch,
    ]
    .concat();
    let written = files::open_to_append(file).and_then(|mut out| out.write_all(&framed));
    if written.is_err() {
        let _ = files::remove(file);
    }
}

/// All the batches as one listing.
pub(super) fn load(file: &Path, hash_length: usize) -> io::Result<Listing> {
    let content = files::read(file, LARGEST)?.unwrap_or_default();
    parse(&content, hash_length)
        .map_or_else(|| files::remove(file).map(|()| Listing::default()), Ok)
}

fn parse(content: &[u8], hash_length: usize) -> Option<Listing> {
    let (mut rest, mut listing) = (Bytes(content), Listing::default());
    while !rest.0.is_empty() {
        let (length, expected) = (rest.number(8)?, rest.number(4)?);
        let mut batch = Bytes(
            rest.take(length)
                .filter(|batch| checksum(batch) as usize == expected)?,
        );
        while let Some(tag) = batch.number(1) {
            let path = batch.varint().and_then(|length| batch.take(length))?;
            let ids = batch
                .varint()
                .and_then(|count| batch.take(count.checked_mul(hash_length)?))?;
            let ids = ids.chunks(hash_length).map(Id::from_bytes);
            match tag as u8 {
                b's' => listing.structure.extend(ids),
                b'k' => listing.boundary.extend(ids),
                b'a' => listing.absent.extend(ids.map(|id| Tip {
                    id,
                    path: path.to_vec(),
                })),
                b'b' => listing.blobs.entry(path.to_vec()).or_default().extend(ids),
                _ => return None,
            }
        }
    }
    Some(listing)
}

fn checksum(batch: &[u8]) -> u32 {
    let mut crc = flate2::Crc::new();
    crc.update(batch);
    crc.sum()
}
