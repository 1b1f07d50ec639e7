//! Loose objects: one compressed file each, named after the object.

use std::io::{self, BufRead, BufReader, Read, Seek};
use std::path::{Path, PathBuf};

use flate2::bufread::ZlibDecoder;
use orka_host::user_file;
use rustix::fs::FileType;

use super::bytes::Bytes;
use super::id::{Digest, Id, Kind};
use super::object::{LARGEST_OBJECT, Object};
use super::zlib;
use crate::files::{self, Draft, name_of};

/// Enough of a file for its header, however it is compressed.
const START: u64 = 1024;

pub(crate) fn path(directory: &Path, id: Id, hash_length: usize) -> PathBuf {
    let hex = id.hex(hash_length);
    directory.join(&hex[..2]).join(&hex[2..])
}

/// The objects in `directory`. `enter` is asked before each of its 256 subdirectories is read.
pub(crate) fn list(
    directory: &Path,
    hash_length: usize,
    mut enter: impl FnMut(&Path) -> bool,
) -> io::Result<Vec<Id>> {
    let mut ids = Vec::new();
    for (inner, kind) in files::list(directory)? {
        if kind == FileType::Directory && name_of(&inner).len() == 2 && enter(&inner) {
            for (file, kind) in files::list(&inner)? {
                let hex = [name_of(&inner), name_of(&file)].concat();
                if kind == FileType::RegularFile && hex.len() == 2 * hash_length {
                    ids.extend(Id::from_hex(&hex, hash_length));
                }
            }
        }
    }
    Ok(ids)
}

/// The kind and size that `start` announces, and the length of that header.
fn header(start: &[u8]) -> Option<(Kind, usize, usize)> {
    let mut rest = Bytes(start);
    let name = rest.until(b' ')?;
    let (kind, _) = Kind::ALL
        .into_iter()
        .find(|(_, known)| known.as_bytes() == name)?;
    let size = str::from_utf8(rest.until(0)?).ok()?.parse().ok()?;
    let length = start.len() - rest.0.len();
    (start[..length] == kind.header(size)).then_some((kind, size, length))
}

/// The kind and size of the object in `file`, if there is such a file.
pub(crate) fn peek(file: &Path) -> io::Result<Option<(Kind, usize)>> {
    let Some((source, _)) = files::open_file(file)? else {
        return Ok(None);
    };
    let mut stored = Vec::with_capacity(START as usize);
    source.take(START).read_to_end(&mut stored)?;
    let found = zlib::inflate_start(&stored, 32).and_then(|start| header(&start));
    found
        .map(|(kind, size, _)| Some((kind, size)))
        .ok_or_else(|| files::damaged(file))
}

pub(crate) fn read(file: &Path) -> io::Result<Option<Object>> {
    let parse = |stored: Vec<u8>| {
        let (kind, size, length) = header(&zlib::inflate_start(&stored, 32)?)?;
        let (mut data, _) = zlib::inflate(
            &stored,
            length + Some(size).filter(|&size| size <= LARGEST_OBJECT)?,
        )?;
        data.drain(..length);
        Some(Object { kind, data })
    };
    let stored = files::read(file, LARGEST_OBJECT as u64)?;
    stored
        .map(|stored| parse(stored).ok_or_else(|| files::damaged(file)))
        .transpose()
}

/// Stores `object` under the name `id`, whatever its hash is.
pub(crate) fn write(
    directory: &Path,
    id: Id,
    object: &Object,
    hash_length: usize,
) -> io::Result<()> {
    let stored = zlib::deflate(&[&object.kind.header(object.data.len()), &object.data])?;
    let file = path(directory, id, hash_length);
    Draft::holding(&file, 0o444, &stored)?.link(&file).map(drop)
}

/// Copies the object `id` from one directory to another, unless it is not what its name says.
///
/// It is the copy that is verified, since the command can change the original at any time.
pub(crate) fn copy_verified(
    from: &Path,
    to: &Path,
    id: Id,
    hash_length: usize,
) -> io::Result<bool> {
    let (original, copy) = (path(from, id, hash_length), path(to, id, hash_length));
    let Some((mut source, _)) = files::usable(files::open_file(&original))?.flatten() else {
        return Ok(false);
    };
    // First, so that a huge file that is no object takes no room on the host.
    if !is_genuine(&source, id, hash_length)? {
        return Ok(false);
    }
    let size = source.stream_position()?;
    source.rewind()?;
    let mut draft = Draft::inside(copy.parent().unwrap_or(to), 0o444)?;
    io::copy(&mut source.take(size), &mut draft.file)
        .map_err(|error| files::error_at(&copy, error))?;
    draft.file.rewind()?;
    let is_copied = is_genuine(&draft.file, id, hash_length)?;
    if is_copied {
        draft.link(&copy)?;
    }
    Ok(is_copied)
}

/// Whether `source` is the well-formed object `id`, and nothing more. A blob may have any size.
pub(crate) fn is_genuine(source: impl Read, id: Id, hash_length: usize) -> io::Result<bool> {
    let mut stream = BufReader::with_capacity(1 << 16, ZlibDecoder::new(BufReader::new(source)));
    let mut verify = || {
        let mut start = Vec::new();
        (&mut stream).take(32).read_until(0, &mut start)?;
        let Some((kind, size, _)) = header(&start) else {
            return Ok(false);
        };
        if kind != Kind::Blob {
            let limit = size.min(LARGEST_OBJECT) as u64;
            let mut data = user_file::room_for(limit)?;
            (&mut stream).take(limit + 1).read_to_end(&mut data)?;
            return Ok(data.len() == size && Object { kind, data }.is_genuine(id, hash_length));
        }
        let (mut digest, mut length) = (Digest::new(hash_length), 0);
        digest.update(&start);
        while let chunk @ [_, ..] = stream.fill_buf()? {
            let count = chunk.len();
            digest.update(chunk);
            length += count;
            stream.consume(count);
        }
        io::Result::Ok(length == size && digest.finish() == id)
    };
    let is_genuine = files::usable(verify())? == Some(true);
    Ok(is_genuine && stream.into_inner().into_inner().fill_buf()?.is_empty())
}
