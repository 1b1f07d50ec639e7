//! Unpacks a layer's blob into numbered files and a list of entries.
//!
//! For example, an archive of `bin/` and `bin/sh` becomes the file `entries`, which lists both, and
//! the file `1` with the content of `bin/sh`. No path from the archive is given to the kernel here,
//! because the layer has not been verified yet.
//!
//! One thread fetches, hashes and decompresses. Another hashes the result and writes the files. A blob
//! that is not compressed is its own result, so the second thread need not hash it.

use std::cell::Cell;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::os::fd::BorrowedFd;
use std::os::unix::ffi::OsStrExt;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};

use rustix::fs::{Mode, OFlags};
use tar::EntryType;

use crate::Digest;
use crate::digest::Hasher;
use crate::entries::{self, Entry, Kind};
use crate::error::{Context, Result, refuse};
use crate::limits::{self, Budget};
use crate::owners::{self, Owner};
use crate::pax::{Records, TAR_BLOCK};
use crate::source::{Blob, Stream};
use crate::stream::{CHUNK_BYTES, Compression, HeaderLimit, Watched, decompressed};

const CHUNKS_IN_FLIGHT: usize = 4;
const WHITEOUT: &[u8] = b".wh.";

/// The limits that the layers of one image share.
pub struct Budgets {
    /// The bytes of the decompressed archives. Those of the files are counted separately, since a
    /// sparse file is larger than its archive.
    streams: Budget,
    files: Budget,
    entries: Budget,
}

impl Budgets {
    pub fn new() -> Self {
        Self {
            streams: Budget::bytes(),
            files: Budget::bytes(),
            entries: Budget::entries(),
        }
    }
}

pub struct Unpacker<'a> {
    pub blob: &'a Blob,
    pub diff_id: &'a Digest,
    pub budgets: &'a Budgets,
    /// Called with the size of each read. An error from it stops the work.
    pub advance: &'a (dyn Fn(u64) -> io::Result<()> + Sync),
}

impl Unpacker<'_> {
    pub fn run(&self, input: Stream<'_>, directory: BorrowedFd<'_>) -> Result<()> {
        let mut input = BufReader::with_capacity(CHUNK_BYTES, input);
        // A first read that is too short to tell only costs the second hash.
        let start = input.fill_buf()?;
        let is_plain =
            start.len() >= Compression::MAGIC_BYTES && Compression::of(start)? == Compression::None;
        let (sender, receiver) = sync_channel(CHUNKS_IN_FLIGHT);
        std::thread::scope(|scope| {
            let decoder = std::thread::Builder::new()
                .spawn_scoped(scope, || self.decode(Box::new(input), sender))
                .context("cannot start a thread")?;
            let written = self.write(receiver, (!is_plain).then(Hasher::new), directory);
            // Report the decoder's error first, since a bad blob also makes the archive look bad.
            let of_blob = crate::threads::join(decoder)?;
            self.diff_id
                .check(&written?.unwrap_or(of_blob))
                .context("decompressed")
        })
    }

    /// Returns the digest of what it has read.
    fn decode(&self, input: Stream<'_>, chunks: SyncSender<Vec<u8>>) -> Result<Digest> {
        let (mut hasher, mut seen) = (Hasher::new(), 0);
        let mut input = Watched(input, |bytes: &[u8]| {
            seen += bytes.len() as u64;
            if seen > self.blob.size {
                return Err(io::Error::other("it is larger than its manifest says"));
            }
            hasher.update(bytes);
            (self.advance)(bytes.len() as u64)
        });
        let mut archive = decompressed(&mut input)?;
        let is_whole = loop {
            let mut chunk = Vec::with_capacity(CHUNK_BYTES);
            let count = archive
                .by_ref()
                .take(CHUNK_BYTES as u64)
                .read_to_end(&mut chunk)?;
            self.budgets.streams.spend(count as u64)?;
            if count == 0 || chunks.send(chunk).is_err() {
                break count == 0;
            }
        };
        drop(archive);
        let digest = hasher.finish();
        // Otherwise the writer has failed, and says why.
        if is_whole {
            if seen != self.blob.size {
                refuse!("it has {seen} bytes instead of {}", self.blob.size);
            }
            (self.blob.digest.iter()).try_for_each(|expected| expected.check(&digest))?;
        }
        Ok(digest)
    }

    /// Returns the archive's digest, if it is given a `hasher`.
    fn write(
        &self,
        chunks: Receiver<Vec<u8>>,
        hasher: Option<Hasher>,
        directory: BorrowedFd<'_>,
    ) -> Result<Option<Digest>> {
        let (header_limit, has_ended, filler) =
            (HeaderLimit::default(), Cell::new(false), Cell::new(0));
        let mut input = Chunks {
            chunks,
            current: io::Cursor::default(),
            hasher,
            total: 0,
            has_ended: &has_ended,
            filler: &filler,
        };
        let mut list = BufWriter::new(create(directory, entries::FILE_NAME, 0o600)?);
        let mut owners = BufWriter::new(create(directory, owners::FILE_NAME, 0o600)?);
        let mut buffer = vec![0; CHUNK_BYTES];
        let mut archive = tar::Archive::new(header_limit.watch(&mut input));
        let (mut members, mut index) = (archive.entries()?, 0u64);
        while let Some((mut member, headers)) = header_limit.next(&mut members)? {
            self.budgets.entries.spend(1)?;
            let records = Records::among(&headers);
            let name = records
                .get("path")
                .map_or_else(|| member.path_bytes().into_owned(), Vec::from);
            let mut store = || -> Result<()> {
                self.budgets.files.spend(member.size())?;
                if has_no_content(member.header().entry_type()) {
                    filler.set(member.size().next_multiple_of(TAR_BLOCK as u64));
                }
                if let Some(entry) = entry_of(&member, &name, &records)? {
                    if entry.kind == Kind::File {
                        let file = create(directory, &index.to_string(), entry.mode)?;
                        write_content(file, &entry, &mut member, &mut buffer)?;
                    }
                    entry.write(&mut list)?;
                    Owner::of(member.header(), &records).write(&mut owners)?;
                    index += 1;
                }
                io::copy(&mut member, &mut io::sink())?;
                if has_ended.get() {
                    refuse!("the archive is cut off");
                }
                Ok(())
            };
            store().at(OsStr::from_bytes(
                &name[..name.len().min(limits::PATH_BYTES)],
            ))?;
        }
        drop(archive);
        Entry::default().write(&mut list)?;
        list.flush()?;
        owners.flush()?;
        io::copy(&mut input, &mut io::sink())?;
        Ok(input.hasher.map(Hasher::finish))
    }
}

fn create(directory: BorrowedFd<'_>, name: &str, mode: u32) -> io::Result<File> {
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    Ok(rustix::fs::openat(directory, name, flags, Mode::from(mode))?.into())
}

fn write_content(
    mut file: File,
    entry: &Entry,
    content: &mut impl Read,
    buffer: &mut [u8],
) -> Result<()> {
    let mut left = entry.size;
    while left > 0 {
        let part = &mut buffer[..left.min(CHUNK_BYTES as u64) as usize];
        content.read_exact(part).context("the archive is cut off")?;
        file.write_all(part)?;
        left -= part.len() as u64;
    }
    // Set the mode again, because the umask applied when the file was created.
    rustix::fs::fchmod(&file, Mode::from(entry.mode))?;
    Ok(rustix::fs::futimens(&file, &entry.times())?)
}

/// Whether entries of this kind have no content, whatever size their header gives. The tar crate
/// would skip that many bytes, and so lose the entries that follow.
fn has_no_content(kind: EntryType) -> bool {
    use EntryType::{Block, Char, Directory, Fifo, Link, Symlink};
    matches!(kind, Link | Symlink | Char | Block | Directory | Fifo)
}

/// The entry to store for a member of the archive, or `None` if it is ignored.
fn entry_of(
    member: &tar::Entry<'_, impl Read>,
    name: &[u8],
    records: &Records<'_>,
) -> Result<Option<Entry>> {
    let kind = member.header().entry_type();
    if kind.is_pax_global_extensions() {
        return Ok(None);
    }
    let path = normalize(name)?;
    let (parent, last) = entries::split(&path);
    if parent
        .split(|&byte| byte == b'/')
        .any(|part| part.starts_with(WHITEOUT))
    {
        // It is within a removed directory, or is part of the bookkeeping of AUFS.
        return Ok(None);
    }
    if let Some(hidden) = last.strip_prefix(WHITEOUT) {
        let (kind, path) = match hidden {
            b"" | b"." | b".." => refuse!("the whiteout names no file"),
            b".wh..opq" => (Kind::Opaque, parent.to_vec()),
            _ => (
                Kind::Whiteout,
                [&path[..path.len() - last.len()], hidden].concat(),
            ),
        };
        return Ok(Some(Entry {
            kind,
            path,
            ..Entry::default()
        }));
    }
    let in_header = member.link_name_bytes().unwrap_or_default();
    let target = records.get("linkpath").unwrap_or(&in_header);
    let (kind, size, target) = match kind {
        EntryType::Directory => (Kind::Directory, 0, Vec::new()),
        EntryType::Regular if name.ends_with(b"/") => (Kind::Directory, 0, Vec::new()),
        EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
            // The tar crate would give such a file's map of holes as its content.
            if records
                .all()
                .any(|(key, _)| key.starts_with(b"GNU.sparse."))
            {
                refuse!("it is a sparse file in PAX form; write the layer without --sparse");
            }
            (Kind::File, member.size(), Vec::new())
        }
        // These become empty files. A FIFO would connect all who run the image, even on a read-only
        // mount.
        EntryType::Char | EntryType::Block | EntryType::Fifo => (Kind::File, 0, Vec::new()),
        EntryType::Symlink => (Kind::Symlink, 0, check_path(target)?.to_vec()),
        EntryType::Link => (Kind::HardLink, 0, normalize(target)?),
        other => refuse!(
            "its type '{}' is not one that a layer may hold",
            other.as_byte().escape_ascii()
        ),
    };
    if path.is_empty() && kind != Kind::Directory {
        refuse!("the root must be a directory");
    }
    // Some writers leave these fields blank.
    let (mode, mtime) = (
        member.header().mode().unwrap_or(0),
        member.header().mtime().unwrap_or(0),
    );
    // All files will belong to one user, who therefore gets the access that any user had.
    let mode = match kind {
        Kind::Directory => mode & 0o1777 | 0o700,
        _ if mode & 0o111 != 0 => mode & 0o777 | 0o500,
        _ => mode & 0o777 | 0o400,
    };
    Ok(Some(Entry {
        kind,
        mode,
        mtime: mtime as i64,
        size,
        path,
        target,
    }))
}

fn check_path(name: &[u8]) -> Result<&[u8]> {
    if name.len() > limits::PATH_BYTES {
        refuse!("a path is over the limit of {} bytes", limits::PATH_BYTES);
    }
    if name.contains(&0) {
        refuse!("a path holds a NUL byte");
    }
    Ok(name)
}

fn normalize(name: &[u8]) -> Result<Vec<u8>> {
    let mut parts = Vec::new();
    for part in check_path(name)?.split(|&byte| byte == b'/') {
        match part {
            b"" | b"." => {}
            b".." if parts.pop().is_none() => refuse!("it leads out of the image's root"),
            b".." => {}
            _ => parts.push(part),
        }
    }
    Ok(parts.join(&b'/'))
}

/// The decompressed archive, hashed as it passes.
struct Chunks<'a> {
    chunks: Receiver<Vec<u8>>,
    current: io::Cursor<Vec<u8>>,
    hasher: Option<Hasher>,
    total: u64,
    has_ended: &'a Cell<bool>,
    /// The number of zero bytes to insert next, for the tar crate to skip: see [`has_no_content`].
    filler: &'a Cell<u64>,
}

impl Read for Chunks<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if let left @ 1.. = self.filler.get() {
            let count = io::repeat(0).take(left).read(buffer)?;
            self.filler.set(left - count as u64);
            return Ok(count);
        }
        let is_used_up = self.current.position() == self.current.get_ref().len() as u64;
        if is_used_up && !buffer.is_empty() && !self.has_ended.get() {
            self.current = io::Cursor::new(match self.chunks.recv() {
                Ok(chunk) => {
                    self.hasher
                        .iter_mut()
                        .for_each(|hasher| hasher.update(&chunk));
                    self.total += chunk.len() as u64;
                    chunk
                }
                // Supply the last file's padding. Go's reader, and so every engine, accepts an
                // archive without it.
                Err(_) => {
                    self.has_ended.set(true);
                    vec![0; (self.total.next_multiple_of(TAR_BLOCK as u64) - self.total) as usize]
                }
            });
        }
        self.current.read(buffer)
    }
}
