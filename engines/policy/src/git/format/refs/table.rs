//! One reftable, as git's Documentation/technical/reftable describes it.

use std::collections::BTreeMap;
use std::io;

use super::{LogEntry, Name, Value};
use crate::git::format::bytes::{Bytes, push_varint};
use crate::git::format::id::Id;
use crate::git::format::zlib;

/// Every so many records, one is listed for a binary search.
const RESTART_INTERVAL: usize = 16;
/// Git merges tables into blocks of 4 KiB, and fails on a record that fits in none.
const LONGEST_LOG_TEXT: usize = 1800;
const LONGEST_KEY: usize = 4096;

/// A record without a value deletes that of an earlier table.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Table {
    pub(crate) first_index: u64,
    pub(crate) last_index: u64,
    /// Each value with, for an annotated tag, what that leads to.
    pub(crate) refs: BTreeMap<Name, Option<(Value, Option<Id>)>>,
    /// By ref and update index.
    pub(crate) logs: BTreeMap<(Name, u64), Option<LogEntry>>,
}

impl Table {
    pub(crate) fn starting_at(index: u64) -> Self {
        Self {
            first_index: index,
            last_index: index,
            ..Self::default()
        }
    }

    pub(crate) fn parse(content: &[u8], hash_length: usize) -> Option<Self> {
        let mut start = Bytes(content.strip_prefix(b"REFT")?);
        let (mut header, footer) = match start.number(4)? >> 24 {
            1 => (24, 68),
            2 => (28, 72),
            _ => return None,
        };
        let mut table = Self::starting_at(start.number(8)? as u64);
        table.last_index = start.number(8)? as u64;
        let mut rest = Bytes(content.get(header..content.len().checked_sub(footer)?)?);
        while let Some(kind) = rest.number(1) {
            if kind == 0 {
                continue;
            }
            // The first block's length counts the file's header.
            let length = rest
                .number(3)?
                .checked_sub(4 + std::mem::take(&mut header))?;
            match kind as u8 {
                b'r' => table.add_block(rest.take(length)?, false, hash_length)?,
                b'g' => {
                    let (block, stored) = zlib::inflate(rest.0, length)?;
                    rest.take(stored)?;
                    table.add_block(&block, true, hash_length)?;
                }
                b'i' | b'o' => drop(rest.take(length)?),
                _ => return None,
            }
        }
        Some(table)
    }

    fn add_block(&mut self, block: &[u8], is_log: bool, hash_length: usize) -> Option<()> {
        let (block, restarts) = block.split_last_chunk()?;
        let restarts = 3 * usize::from(u16::from_be_bytes(*restarts));
        let (mut rest, mut key) = (
            Bytes(block.get(..block.len().checked_sub(restarts)?)?),
            Vec::new(),
        );
        while !rest.0.is_empty() {
            key.truncate(rest.varint()?);
            let length_and_kind = rest.varint()?;
            key.extend_from_slice(rest.take(length_and_kind >> 3)?);
            (key.len() <= LONGEST_KEY).then_some(())?;
            if is_log {
                let (name, index) = key.split_last_chunk()?;
                let entry = match length_and_kind & 7 {
                    0 => None,
                    1 => Some(read_log_entry(&mut rest, hash_length)?),
                    _ => return None,
                };
                self.logs.insert(
                    (
                        name.strip_suffix(b"\0")?.to_vec(),
                        !u64::from_be_bytes(*index),
                    ),
                    entry,
                );
                continue;
            }
            rest.varint()?;
            let mut id = || rest.take(hash_length).map(Id::from_bytes);
            let value = match length_and_kind & 7 {
                0 => None,
                1 => Some((Value::Direct(id()?), None)),
                2 => Some((Value::Direct(id()?), Some(id()?))),
                3 => Some((Value::Symbolic(read_text(&mut rest)?.to_vec()), None)),
                _ => return None,
            };
            self.refs.insert(key.clone(), value);
        }
        Some(())
    }

    /// With one block of each kind, which needs no index.
    pub(crate) fn encode(&self, hash_length: usize) -> io::Result<Vec<u8>> {
        let header_length = if hash_length == 20 { 24 } else { 28 };
        let refs = self.refs.iter().map(|(name, value)| {
            let mut body = vec![0];
            let kind = match value {
                None => 0,
                Some((Value::Symbolic(target), _)) => {
                    push_text(&mut body, target);
                    3
                }
                Some((Value::Direct(id), peeled)) => {
                    [id].into_iter()
                        .chain(peeled)
                        .for_each(|id| body.extend(&id.0[..hash_length]));
                    1 + usize::from(peeled.is_some())
                }
            };
            (name.clone(), kind, body)
        });
        let refs = encode_block(b'r', refs.collect(), header_length);
        let logs = self.logs.iter().map(|((name, index), entry)| {
            let key = [name, &b"\0"[..], &(!index).to_be_bytes()].concat();
            let body = entry
                .as_ref()
                .map(|entry| encode_log_entry(entry, hash_length));
            (key, usize::from(body.is_some()), body.unwrap_or_default())
        });
        let logs = encode_block(
            b'g',
            logs.collect(),
            if refs.is_empty() { header_length } else { 0 },
        );
        // With room for a log block that compression has made larger.
        let block_size = (refs.len().max(logs.len() + logs.len() / 8) + 1024).max(4096) as u32;

        let mut header = [
            &b"REFT"[..],
            &block_size.to_be_bytes(),
            &self.first_index.to_be_bytes(),
            &self.last_index.to_be_bytes(),
        ]
        .concat();
        header[4] = if hash_length == 20 { 1 } else { 2 };
        header.extend(if hash_length == 20 { &b""[..] } else { b"s256" });
        let mut out = [&header[..], &refs].concat();
        let logs_at = if logs.is_empty() || refs.is_empty() {
            0
        } else {
            out.len() as u64
        };
        if let Some((start, records)) = logs.split_at_checked(4) {
            out.extend(start);
            out.extend(zlib::deflate(&[records])?);
        }
        let footer = [&header[..], &[0; 24], &logs_at.to_be_bytes(), &[0; 8]].concat();
        let mut crc = flate2::Crc::new();
        crc.update(&footer);
        Ok([&out[..], &footer, &crc.sum().to_be_bytes()].concat())
    }
}

/// Each record is a key, a kind and a body. Offsets count the `before` bytes of the file's header.
fn encode_block(kind: u8, mut records: Vec<(Vec<u8>, usize, Vec<u8>)>, before: usize) -> Vec<u8> {
    if records.is_empty() {
        return Vec::new();
    }
    records.sort_unstable();
    let (mut block, mut restarts) = (vec![0; 4], Vec::new());
    for (number, (key, kind, body)) in records.iter().enumerate() {
        if number % RESTART_INTERVAL == 0 {
            restarts.extend(&((before + block.len()) as u32).to_be_bytes()[1..]);
        }
        block.push(0);
        push_varint(&mut block, key.len() << 3 | kind);
        block.extend(key.iter().chain(body));
    }
    block.extend(&restarts);
    block.extend(((restarts.len() / 3) as u16).to_be_bytes());
    let length = (before + block.len()) as u32;
    block[..4].copy_from_slice(&(u32::from(kind) << 24 | length).to_be_bytes());
    block
}

fn read_text<'a>(rest: &mut Bytes<'a>) -> Option<&'a [u8]> {
    let length = rest.varint()?;
    rest.take(length)
}

fn push_text(out: &mut Vec<u8>, text: &[u8]) {
    push_varint(out, text.len());
    out.extend_from_slice(text);
}

/// The zone stays the number that is stored, whichever unit the git that wrote it uses.
fn read_log_entry(rest: &mut Bytes<'_>, hash_length: usize) -> Option<LogEntry> {
    let (old, new) = (
        Id::from_bytes(rest.take(hash_length)?),
        Id::from_bytes(rest.take(hash_length)?),
    );
    let (name, email) = (read_text(rest)?, read_text(rest)?);
    let when = format!("> {} {:+05}", rest.varint()?, rest.number(2)? as u16 as i16);
    let message = read_text(rest)?;
    let message = message.strip_suffix(b"\n").unwrap_or(message);
    let tab: &[u8] = if message.is_empty() { b"" } else { b"\t" };
    let mut text = [name, b" <", email, when.as_bytes(), tab, message].concat();
    text.retain(|&byte| byte != b'\n');
    Some(LogEntry {
        old,
        new,
        rest: text,
    })
}

fn encode_log_entry(entry: &LogEntry, hash_length: usize) -> Vec<u8> {
    let mut rest = Bytes(&entry.rest[..entry.rest.len().min(LONGEST_LOG_TEXT)]);
    let (name, email) = (
        rest.until(b'<').unwrap_or_default(),
        rest.until(b'>').unwrap_or_default(),
    );
    let when = rest
        .until(b'\t')
        .unwrap_or_else(|| std::mem::take(&mut rest.0));
    let mut when = str::from_utf8(when).unwrap_or_default().split_whitespace();
    let mut body = [&entry.old.0[..hash_length], &entry.new.0[..hash_length]].concat();
    push_text(&mut body, name.strip_suffix(b" ").unwrap_or(name));
    push_text(&mut body, email);
    push_varint(
        &mut body,
        when.next().and_then(|time| time.parse().ok()).unwrap_or(0),
    );
    body.extend(
        when.next()
            .and_then(|zone| zone.parse::<i16>().ok())
            .unwrap_or(0)
            .to_be_bytes(),
    );
    push_text(&mut body, &[rest.0, b"\n"].concat());
    body
}
