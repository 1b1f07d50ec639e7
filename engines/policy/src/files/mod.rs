//! Reading and writing host files that a hostile command may have laid out.
//!
//! Only [`resolve`] and [`real_path`] follow symbolic links. The other functions that open a file
//! refuse a link in any component of its path, and never block on a pipe. Errors carry the path.

mod item;
pub(crate) mod record;
mod staging;
mod stamp;
mod write;

use std::ffi::OsStr;
use std::fs::{File, Metadata};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use orka_host::host_path::{self, Resolved};
use orka_host::lookup::{self, Entries};
use orka_host::{Printable, describe, user_file};
use rustix::fs::{CWD, FileType, Mode, OFlags};
use rustix::io::Errno;

pub(crate) use item::Item;
pub(crate) use staging::{BlockedSignals, StagingLog, busy, share};
pub(crate) use stamp::{Stamp, Stamps, boot_time, changed_among, stamp};
pub(crate) use write::{
    Draft, copy_read_only, link_or_copy, make_directory, make_own_directory, open_to_append,
    remove, remove_empty_parents, remove_tree, replace, replace_with_link, restore_owner_access,
    set_mode,
};

/// For configuration, pointers and other small text.
pub(crate) const LARGEST_TEXT: u64 = 16 << 20;
/// For an index, a list of refs or a file in a held directory.
pub(crate) const LARGEST_DATA: u64 = 1 << 30;

pub(crate) fn path_of(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

pub(crate) fn bytes_of(path: &Path) -> &[u8] {
    path.as_os_str().as_bytes()
}

/// The lines of `text`, without their line breaks. A final line break gives a last, empty line.
pub(crate) fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(|&byte| byte == b'\n')
}

#[derive(Debug, thiserror::Error)]
#[error("{}: {}", Printable(path), describe(source))]
struct PathError {
    path: PathBuf,
    source: io::Error,
}

/// `error`, with the path that it is about.
pub(crate) fn error_at(path: &Path, error: impl Into<io::Error>) -> io::Error {
    let (path, source) = (path.to_owned(), error.into());
    io::Error::new(source.kind(), PathError { path, source })
}

/// Whether `error` is a failure of the system, such as a lack of memory or descriptors, and so says
/// nothing about the file. Treating it as "the file is absent" would leave the file unprotected.
pub(crate) fn is_system_failure(error: &io::Error) -> bool {
    if let Some(PathError { source, .. }) = error.get_ref().and_then(|inner| inner.downcast_ref()) {
        return is_system_failure(source);
    }
    const ANSWERS: [Errno; 6] = [
        Errno::NOENT,
        Errno::NOTDIR,
        Errno::LOOP,
        Errno::ACCESS,
        Errno::NXIO,
        Errno::ROFS,
    ];
    matches!(
        error.kind(),
        io::ErrorKind::OutOfMemory | io::ErrorKind::FileTooLarge
    ) || Errno::from_io_error(error).is_some_and(|errno| !ANSWERS.contains(&errno))
}

/// Turns an error into `None` if it means that the file is missing, unreadable or malformed. A
/// failure of the system stays an error.
pub(crate) fn usable<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if is_system_failure(&error) => Err(error),
        other => Ok(other.ok()),
    }
}

/// Whether `disk` has room for what we would otherwise keep in memory, such as the copy of `/etc`.
pub(crate) fn has_room(disk: &rustix::fs::StatVfs) -> bool {
    const LEAST_FREE_BYTES: u64 = 64 << 20;
    disk.f_bavail.saturating_mul(disk.f_frsize) >= LEAST_FREE_BYTES
}

pub(crate) fn damaged(path: &Path) -> io::Error {
    error_at(
        path,
        io::Error::other("it is damaged or in an unknown format"),
    )
}

pub(crate) fn open(path: &Path, flags: OFlags) -> rustix::io::Result<OwnedFd> {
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
        other => other.map(Some).map_err(|errno| error_at(path, errno)),
    }
}

/// The regular file at `path` and its size; `None` if nothing is there.
pub(crate) fn open_file(path: &Path) -> io::Result<Option<(File, u64)>> {
    let Some(file) = open_if_present(path, OFlags::RDONLY)?.map(File::from) else {
        return Ok(None);
    };
    let metadata = file.metadata().map_err(|error| error_at(path, error))?;
    if !metadata.is_file() {
        return Err(error_at(path, io::Error::other("it is not a regular file")));
    }
    Ok(Some((file, metadata.len())))
}

pub(crate) fn read(path: &Path, limit: u64) -> io::Result<Option<Vec<u8>>> {
    let content = open_file(path)?.map(|(file, size)| user_file::read_regular(&file, size, limit));
    content.transpose().map_err(|error| error_at(path, error))
}

/// The content of a small file; nothing if it is not [`usable`].
pub(crate) fn text(path: &Path) -> io::Result<Vec<u8>> {
    Ok(usable(read(path, LARGEST_TEXT))?
        .flatten()
        .unwrap_or_default())
}

/// What `path` itself is, if anything.
pub(crate) fn kind(path: &Path) -> io::Result<Option<FileType>> {
    match rustix::fs::lstat(path) {
        Ok(status) => Ok(Some(FileType::from_raw_mode(status.st_mode))),
        Err(Errno::NOENT) => Ok(None),
        Err(errno) => usable(Err(error_at(path, errno))),
    }
}

pub(crate) fn exists(path: &Path) -> io::Result<bool> {
    Ok(kind(path)?.is_some())
}

pub(crate) fn status(path: &Path) -> io::Result<Option<Metadata>> {
    usable(
        path.symlink_metadata()
            .map_err(|error| error_at(path, error)),
    )
}

/// Where `path` leads, if anywhere, and which symbolic links lead there.
pub(crate) fn resolve(path: &Path) -> io::Result<Option<Resolved>> {
    usable(host_path::resolve(path).map_err(|error| error_at(path, error)))
}

/// The paths in a directory; none if it is missing.
pub(crate) fn list(path: &Path) -> io::Result<Vec<(PathBuf, FileType)>> {
    let mut found = Vec::new();
    let Some(directory) = open_if_present(path, OFlags::DIRECTORY)? else {
        return Ok(found);
    };
    let mut buffer = [MaybeUninit::uninit(); 4096];
    let mut entries = Entries::new(&directory, &mut buffer);
    while let Some(entry) = entries.next() {
        let entry = entry.map_err(|errno| error_at(path, errno))?;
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

/// As [`list`], but also empty if the directory is not [`usable`].
pub(crate) fn list_if_usable(path: &Path) -> io::Result<Vec<(PathBuf, FileType)>> {
    Ok(usable(list(path))?.unwrap_or_default())
}

/// The subdirectories in a directory's listing.
pub(crate) fn directories(entries: Vec<(PathBuf, FileType)>) -> impl Iterator<Item = PathBuf> {
    entries
        .into_iter()
        .filter_map(|(path, kind)| (kind == FileType::Directory).then_some(path))
}

/// The directory that `path` is in, and its name there.
pub(crate) fn parent_of(path: &Path) -> io::Result<(OwnedFd, &OsStr)> {
    let (parent, name) = path
        .parent()
        .zip(path.file_name())
        .ok_or(io::ErrorKind::InvalidInput)?;
    let handle = open(parent, lookup::HANDLE).map_err(|errno| error_at(parent, errno))?;
    Ok((handle, name))
}

/// The last component of `path`.
pub(crate) fn name_of(path: &Path) -> &[u8] {
    path.file_name().unwrap_or_default().as_bytes()
}

/// The regular files at any depth below `directory`. `enter` is called with each directory before
/// it is read.
pub(crate) fn list_below(
    directory: &Path,
    mut enter: impl FnMut(&Path),
) -> io::Result<Vec<PathBuf>> {
    let (mut pending, mut found) = (vec![directory.to_owned()], Vec::new());
    while let Some(directory) = pending.pop() {
        enter(&directory);
        for (path, kind) in list(&directory)? {
            match kind {
                FileType::Directory => pending.push(path),
                FileType::RegularFile => found.push(path),
                _ => {}
            }
        }
    }
    Ok(found)
}

/// `path` without `.` and `..`, as if no component were a link.
pub(crate) fn normalize(path: &Path) -> PathBuf {
    let mut normal = PathBuf::new();
    for part in path.components() {
        match part {
            Component::ParentDir => drop(normal.pop()),
            Component::CurDir => {}
            _ => normal.push(part),
        }
    }
    normal
}

/// `path` with its symbolic links resolved. Its last components need not exist.
pub(crate) fn real_path(path: &Path) -> io::Result<PathBuf> {
    let found = host_path::resolve_as_far_as_it_exists(path);
    found
        .map(|found| found.real)
        .map_err(|error| error_at(&error.path, error.source))
}

/// When a file was created, in nanoseconds since 1970. It is zero if the filesystem does not say.
pub(crate) fn birth_time(file: &Metadata) -> u128 {
    let born = file.created().unwrap_or(UNIX_EPOCH);
    born.duration_since(UNIX_EPOCH)
        .unwrap_or_default()
        .as_nanos()
}

/// The path that `error` is about, if it says.
pub(crate) fn path_in_error(error: &io::Error) -> Option<&Path> {
    let error_at: &PathError = error.get_ref()?.downcast_ref()?;
    path_in_error(&error_at.source).or(Some(&error_at.path))
}

/// How long it takes to list a directory of so many entries. The time is estimated and not measured, so that a busy machine searches as far as an idle one.
pub(crate) fn cost_of_listing(entries: usize) -> Duration {
    Duration::from_micros(12) + Duration::from_nanos(500) * entries as u32
}
