//! Reading or replacing a file that a user, or a sandboxed command, may have put in our way.

use std::fs::{File, Metadata};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{Access, AtFlags, CWD, Mode, OFlags, RawMode};

/// The content and metadata of the regular file at `path`, of at most `limit` bytes. A pipe or a
/// device in its place is an error, and never blocks.
pub fn read(path: &Path, limit: u64) -> io::Result<(Vec<u8>, Metadata)> {
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::open(path, flags, Mode::empty())?);
    let metadata = file.metadata()?;
    if !metadata.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    Ok((read_regular(&file, metadata.len(), limit)?, metadata))
}

/// All of a regular `file` that was just seen to hold `size` bytes, and may hold `limit`.
pub fn read_regular(file: &File, size: u64, limit: u64) -> io::Result<Vec<u8>> {
    if (1..=limit).contains(&size) {
        // A read that stops at that size, with room for more, has met the end.
        let mut content = room_for(size)?;
        content.resize(size as usize + 1, 0);
        if file.read_at(&mut content, 0).ok() == Some(size as usize) {
            content.pop();
            return Ok(content);
        }
    }
    read_to_limit(file, size, limit)
}

/// All of `source`, which is expected to hold about `expected` bytes and may hold `limit`.
pub fn read_to_limit(source: impl Read, expected: u64, limit: u64) -> io::Result<Vec<u8>> {
    if expected <= limit {
        let mut content = room_for(expected)?;
        if source.take(limit + 1).read_to_end(&mut content)? as u64 <= limit {
            return Ok(content);
        }
    }
    let cause = format!("it is larger than the limit of {} KiB", limit / 1024);
    Err(io::Error::new(io::ErrorKind::FileTooLarge, cause))
}

/// A buffer with room for `size` bytes and one more. Want of memory is an error, not an abort.
pub fn room_for(size: u64) -> io::Result<Vec<u8>> {
    let mut buffer = Vec::new();
    buffer.try_reserve_exact(size as usize + 1)?;
    Ok(buffer)
}

/// Makes `directory` and its missing parents, each open to its owner alone.
pub fn make_private_directory(directory: &Path) -> io::Result<()> {
    make_directory(directory, 0o700)
}

/// Makes `directory` and its missing parents, each with `mode` less the umask.
pub fn make_directory(directory: &Path, mode: u32) -> io::Result<()> {
    let mut builder = std::fs::DirBuilder::new();
    match builder.recursive(true).mode(mode).create(directory) {
        // The standard library also says this if it has failed to look at what is there.
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => match directory.metadata() {
            Ok(found) if found.is_dir() => Ok(()),
            Err(cause) if cause.kind() != io::ErrorKind::NotFound => Err(cause),
            _ => Err(error),
        },
        made => made,
    }
}

/// Whether the caller can write in `directory`, or could after making it.
pub fn can_make_files_in(directory: &Path) -> bool {
    let nearest = directory.ancestors().find(|directory| directory.exists());
    nearest.is_some_and(|directory| {
        directory.is_dir()
            && rustix::fs::access(directory, Access::WRITE_OK | Access::EXEC_OK).is_ok()
    })
}

/// Writes a new file that only its owner can read, with its directories. Returns false if the name
/// is taken.
pub fn create(path: &Path, content: &[u8]) -> io::Result<bool> {
    make_private_directory(path.parent().unwrap_or(path))?;
    match File::options()
        .write(true)
        .create_new(true)
        .mode(0o600)
        .open(path)
    {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(false),
        file => file?
            .write_all(content)
            .map(|()| true)
            .inspect_err(|_| drop(std::fs::remove_file(path))),
    }
}

/// Puts a file that only its owner can read at `path`. Whoever looks, also after a power cut, finds
/// the old content or the new.
pub fn replace(path: &Path, content: &[u8]) -> io::Result<()> {
    publish(CWD, &draft_of(path), 0o600, content, |file, draft| {
        file.sync_data()?;
        std::fs::rename(draft, path)
    })
}

/// A free name beside `path`, with an ending that git takes for no ref's.
pub fn draft_of(path: impl AsRef<Path>) -> PathBuf {
    let ending = format!("{:x}.lock", unique());
    path.as_ref().with_added_extension(ending)
}

/// Writes `content` to the new file `draft`, which is relative to `directory`, for `finish` to
/// move into place. On an error no draft is left.
pub fn publish(
    directory: impl AsFd,
    draft: &Path,
    mode: RawMode,
    content: &[u8],
    finish: impl FnOnce(&File, &Path) -> io::Result<()>,
) -> io::Result<()> {
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    let mut file = File::from(rustix::fs::openat(
        &directory,
        draft,
        flags,
        Mode::from_raw_mode(mode),
    )?);
    (file.write_all(content).and_then(|()| finish(&file, draft))).inspect_err(|_| {
        let _ = rustix::fs::unlinkat(&directory, draft, AtFlags::empty());
    })
}

/// A number for a name that another run, or a command, cannot have taken beforehand.
pub fn unique() -> u64 {
    RandomState::new().hash_one(())
}
