//! Host files that a hostile command may have laid out. Nothing here follows a symbolic link, in
//! any component, or blocks on a pipe.

use std::ffi::OsStr;
use std::fs::{File, Metadata};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, FileType, Mode, OFlags};
use rustix::io::Errno;

use crate::failure::{Printable, describe};
use crate::host_path::{self, Resolved};
use crate::lookup::{self, Entries};
use crate::user_file::{self, draft_of};

/// For configuration, pointers and other small text.
pub(super) const LARGEST_TEXT: u64 = 16 << 20;
/// For an index, a list of refs or one object.
pub(super) const LARGEST_DATA: u64 = 1 << 30;

pub(super) fn path_of(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

pub(super) fn bytes_of(path: &Path) -> &[u8] {
    path.as_os_str().as_bytes()
}

/// How many bytes the two start with alike.
pub(super) fn common_prefix(one: &[u8], other: &[u8]) -> usize {
    let blocks = one
        .as_chunks::<32>()
        .0
        .iter()
        .zip(other.as_chunks::<32>().0);
    let start = 32 * blocks.take_while(|(one, other)| one == other).count();
    let rest = one[start..].iter().zip(&other[start..]);
    start + rest.take_while(|(one, other)| one == other).count()
}

#[derive(Debug, thiserror::Error)]
#[error("{}: {}", Printable(path), describe(source))]
struct About {
    path: PathBuf,
    source: io::Error,
}

/// `error`, with the path that it is about.
pub(super) fn about(path: &Path, error: impl Into<io::Error>) -> io::Error {
    let (path, source) = (path.to_owned(), error.into());
    io::Error::new(source.kind(), About { path, source })
}

impl From<crate::host_path::Error> for io::Error {
    fn from(error: crate::host_path::Error) -> Self {
        about(&error.path, error.source)
    }
}

/// Whether `error` is the system's failure, as for want of memory or descriptors, and so says
/// nothing about the file. To take that for absence would leave the file unguarded.
pub(super) fn is_failure(error: &io::Error) -> bool {
    if let Some(About { source, .. }) = error.get_ref().and_then(|inner| inner.downcast_ref()) {
        return is_failure(source);
    }
    const ANSWERS: [Errno; 6] = [
        Errno::NOENT,
        Errno::NOTDIR,
        Errno::LOOP,
        Errno::ACCESS,
        Errno::NXIO,
        Errno::ROFS,
    ];
    error.kind() == io::ErrorKind::OutOfMemory
        || Errno::from_io_error(error).is_some_and(|errno| !ANSWERS.contains(&errno))
}

/// `None` if the file is missing, closed to us, or not what it should be.
pub(super) fn usable<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if is_failure(&error) => Err(error),
        other => Ok(other.ok()),
    }
}

pub(super) fn damaged(path: &Path) -> io::Error {
    about(
        path,
        io::Error::other("it is damaged or in an unknown format"),
    )
}

pub(super) fn open(path: &Path, flags: OFlags) -> rustix::io::Result<OwnedFd> {
    let mode = if flags.contains(OFlags::CREATE) {
        0o666
    } else {
        0
    };
    let (flags, mode) = (flags | OFlags::CLOEXEC, Mode::from_raw_mode(mode));
    lookup::open_without_links(CWD, path, flags, mode)
}

fn open_if_present(path: &Path, flags: OFlags) -> io::Result<Option<OwnedFd>> {
    match open(path, flags | OFlags::NONBLOCK | OFlags::NOCTTY) {
        Err(Errno::NOENT | Errno::NOTDIR) => Ok(None),
        other => other.map(Some).map_err(|errno| about(path, errno)),
    }
}

/// The regular file at `path` and its size; `None` if nothing is there.
pub(super) fn open_file(path: &Path) -> io::Result<Option<(File, u64)>> {
    let Some(file) = open_if_present(path, OFlags::RDONLY)?.map(File::from) else {
        return Ok(None);
    };
    let metadata = file.metadata().map_err(|error| about(path, error))?;
    if !metadata.is_file() {
        return Err(about(path, io::Error::other("it is not a regular file")));
    }
    Ok(Some((file, metadata.len())))
}

pub(super) fn read(path: &Path, limit: u64) -> io::Result<Option<Vec<u8>>> {
    let content = open_file(path)?.map(|(file, size)| user_file::read_regular(&file, size, limit));
    content.transpose().map_err(|error| about(path, error))
}

/// The content of a small file; nothing if it is not [`usable`].
pub(super) fn text(path: &Path) -> io::Result<Vec<u8>> {
    Ok(usable(read(path, LARGEST_TEXT))?
        .flatten()
        .unwrap_or_default())
}

/// What `path` itself is, if anything.
pub(super) fn kind(path: &Path) -> io::Result<Option<FileType>> {
    match rustix::fs::lstat(path) {
        Ok(status) => Ok(Some(FileType::from_raw_mode(status.st_mode))),
        Err(Errno::NOENT) => Ok(None),
        Err(errno) => usable(Err(about(path, errno))),
    }
}

pub(super) fn exists(path: &Path) -> io::Result<bool> {
    Ok(kind(path)?.is_some())
}

pub(super) fn status(path: &Path) -> io::Result<Option<Metadata>> {
    usable(path.symlink_metadata().map_err(|error| about(path, error)))
}

/// Where `path` leads, if anywhere. This alone follows links, and says which.
pub(super) fn resolve(path: &Path) -> io::Result<Option<Resolved>> {
    usable(host_path::resolve(path).map_err(|error| about(path, error)))
}

/// The paths in a directory; none if it is missing.
pub(super) fn list(path: &Path) -> io::Result<Vec<(PathBuf, FileType)>> {
    list_at_most(path, usize::MAX)
}

pub(super) fn list_at_most(path: &Path, most: usize) -> io::Result<Vec<(PathBuf, FileType)>> {
    let mut found = Vec::new();
    let Some(directory) = open_if_present(path, OFlags::DIRECTORY)? else {
        return Ok(found);
    };
    let mut buffer = [MaybeUninit::uninit(); 4096];
    let mut entries = Entries::new(&directory, &mut buffer);
    while found.len() < most
        && let Some(entry) = entries.next()
    {
        let entry = entry.map_err(|errno| about(path, errno))?;
        let name = entry.file_name().to_bytes();
        if !matches!(name, b"." | b"..") {
            let path = path.join(path_of(name));
            let kind = match entry.file_type() {
                FileType::Unknown => kind(&path)?,
                known => Some(known),
            };
            found.extend(kind.map(|kind| (path, kind)));
        }
    }
    Ok(found)
}

/// The directory that `path` is in, and its name there.
pub(super) fn parent_of(path: &Path) -> io::Result<(OwnedFd, &OsStr)> {
    let (parent, name) = path
        .parent()
        .zip(path.file_name())
        .ok_or(io::ErrorKind::InvalidInput)?;
    Ok((open(parent, lookup::HANDLE)?, name))
}

/// Puts `content` at `path` in one step, so that no reader sees part of it.
pub(super) fn replace(path: &Path, content: &[u8]) -> io::Result<()> {
    let (parent, name) = parent_of(path)?;
    user_file::publish(&parent, &draft_of(name), 0o666, content, |_, draft| {
        Ok(rustix::fs::renameat(&parent, draft, &parent, name)?)
    })
}

/// A cursor over binary data. Each method gives `None` at the end of the data.
#[derive(Clone, Copy)]
pub(super) struct Bytes<'a>(pub(super) &'a [u8]);

impl<'a> Bytes<'a> {
    pub(super) fn take(&mut self, count: usize) -> Option<&'a [u8]> {
        self.0.split_off(..count)
    }

    /// A big-endian number of `width` bytes.
    pub(super) fn number(&mut self, width: usize) -> Option<usize> {
        let digits = self.take(width)?.iter();
        Some(digits.fold(0, |number, &byte| number << 8 | usize::from(byte)))
    }

    /// What comes before `end`, which is passed over too.
    pub(super) fn until(&mut self, end: u8) -> Option<&'a [u8]> {
        let before = self.take(memchr::memchr(end, self.0)?);
        self.take(1).and(before)
    }

    /// The variable-length number that pack offsets, index version 4 and reftables share.
    pub(super) fn varint(&mut self) -> Option<usize> {
        let mut byte = self.number(1)?;
        let mut value = byte & 0x7f;
        while byte & 0x80 != 0 {
            byte = self.number(1)?;
            value = value.checked_add(1)?.checked_mul(128)? | byte & 0x7f;
        }
        Some(value)
    }
}
