//! Reading, writing and walking cgroupfs with as few system calls as it takes.

use std::ffi::{CString, OsStr};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::{Duration, Instant};

use rustix::buffer::spare_capacity;
use rustix::fs::{Access, AtFlags, CWD, Dir, FileType, Mode, OFlags};
use rustix::io::Errno;
use rustix::process::Pid;

use super::error::{Error, Result, is_gone};

/// How long the kernel gets to freeze or to end the tasks of a cgroup.
const PATIENCE: Duration = Duration::from_secs(10);

/// The kernel fills a read that is so far below a page, unless the file ends. Most files do.
const FIRST_READ: usize = 1024;

pub(super) fn open(path: &Path, flags: OFlags) -> Result<OwnedFd> {
    open_at(CWD, path, flags).map_err(|errno| Error::os("open", path, errno))
}

pub(super) fn open_at(
    directory: impl AsFd,
    path: impl rustix::path::Arg,
    flags: OFlags,
) -> rustix::io::Result<OwnedFd> {
    rustix::fs::openat(directory, path, flags | OFlags::CLOEXEC, Mode::empty())
}

pub(super) fn read_at(directory: impl AsFd, path: &Path) -> rustix::io::Result<Vec<u8>> {
    let file = open_at(directory, path, OFlags::RDONLY)?;
    let mut bytes = Vec::new();
    loop {
        bytes.reserve(FIRST_READ);
        let read = || rustix::io::read(&file, spare_capacity(&mut bytes));
        if rustix::io::retry_on_intr(read)? == 0 || bytes.len() < FIRST_READ {
            return Ok(bytes);
        }
    }
}

pub(super) fn read_bytes(path: &Path) -> Result<Vec<u8>> {
    read_at(CWD, path).map_err(|errno| Error::os("read", path, errno))
}

/// The content of a control file, without the final newline.
pub(super) fn read(path: &Path) -> Result<String> {
    let bytes = read_bytes(path)?;
    Ok(String::from_utf8_lossy(bytes.trim_ascii_end()).into_owned())
}

/// Like [`read`], but a file that this kernel or cgroup lacks reads as empty.
pub(super) fn read_or_empty(path: &Path) -> Result<String> {
    match read(path) {
        Err(error) if error.is_gone() || error.errno == Some(Errno::OPNOTSUPP) => Ok(String::new()),
        other => other,
    }
}

pub(super) fn write(path: &Path, value: &str) -> Result<()> {
    write_each(path, [value])
}

/// Writes each value with a call of its own, since the kernel parses one entry per write.
pub(super) fn write_each(
    path: &Path,
    values: impl IntoIterator<Item = impl AsRef<str>>,
) -> Result<()> {
    let file = open(path, OFlags::WRONLY)?;
    for value in values {
        let value = value.as_ref();
        rustix::io::retry_on_intr(|| rustix::io::write(&file, value.as_bytes()))
            .map_err(|errno| Error::os(format!("write {value:?}"), path, errno))?;
    }
    Ok(())
}

/// The number after `key` in a file of `key value` lines.
pub(super) fn field(text: &str, key: &str) -> Option<u64> {
    fields(text).find_map(|(name, value)| (name == key).then_some(value))
}

pub(super) fn fields(text: &str) -> impl Iterator<Item = (&str, u64)> {
    text.lines().filter_map(|line| {
        let (name, value) = line.split_once(' ')?;
        Some((name, value.parse().ok()?))
    })
}

pub(super) fn has_word(text: &str, word: &str) -> bool {
    text.split([' ', ',']).any(|other| other == word)
}

pub(super) fn exists(path: &Path) -> bool {
    rustix::fs::stat(path).is_ok()
}

pub(super) fn check_writable(path: &Path) -> Result<()> {
    rustix::fs::accessat(CWD, path, Access::WRITE_OK, AtFlags::EACCESS)
        .map_err(|errno| Error::os("write", path, errno))
}

pub(super) fn subdirectories(directory: impl AsFd) -> rustix::io::Result<Vec<CString>> {
    let mut names = Vec::new();
    for entry in Dir::read_from(directory)? {
        let entry = entry?;
        let name = entry.file_name();
        if entry.file_type() == FileType::Directory && name != c"." && name != c".." {
            names.push(name.to_owned());
        }
    }
    Ok(names)
}

/// Calls `visit(parent, name)` for every cgroup beneath `top`, deepest first, and then for `top`.
/// Cgroups that vanish meanwhile are skipped.
///
/// A container with a writable cgroup chooses the depth, so this uses neither recursion nor full
/// paths, and holds one descriptor. Going up by `..` is safe: cgroups cannot change their parent.
pub(super) fn walk(
    top: &Path,
    mut visit: impl FnMut(BorrowedFd<'_>, &Path) -> rustix::io::Result<()>,
) -> rustix::io::Result<()> {
    let skip_gone = |result: rustix::io::Result<()>| match result {
        Err(errno) if is_gone(errno) => Ok(()),
        other => other,
    };
    let mut current = match open_at(CWD, top, OFlags::DIRECTORY) {
        Ok(directory) => directory,
        Err(errno) => return skip_gone(Err(errno)),
    };
    let mut pending = subdirectories(&current)?;
    let mut above: Vec<(CString, Vec<CString>)> = Vec::new();
    loop {
        if let Some(name) = pending.pop() {
            skip_gone(
                open_at(&current, &name, OFlags::DIRECTORY).and_then(|child| {
                    let siblings = std::mem::replace(&mut pending, subdirectories(&child)?);
                    above.push((name, siblings));
                    current = child;
                    Ok(())
                }),
            )?;
        } else if let Some((name, siblings)) = above.pop() {
            current = open_at(&current, c"..", OFlags::DIRECTORY)?;
            pending = siblings;
            let name = Path::new(OsStr::from_bytes(name.as_bytes()));
            skip_gone(visit(current.as_fd(), name))?;
        } else {
            return skip_gone(visit(CWD, top));
        }
    }
}

/// Repeats `attempt`, with growing pauses, until it answers true. False means that time ran out.
pub(super) fn wait_until(mut attempt: impl FnMut() -> Result<bool>) -> Result<bool> {
    let start = Instant::now();
    let mut pause = Duration::from_micros(50);
    while !attempt()? {
        if start.elapsed() > PATIENCE {
            return Ok(false);
        }
        std::thread::sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(20));
    }
    Ok(true)
}

/// Moves a process by writing its pid to the `cgroup.procs` file at `procs`.
pub(super) fn move_process(procs: &Path, pid: Pid) -> Result<()> {
    write(procs, &pid.as_raw_nonzero().to_string()).map_err(|error| Error {
        operation: "move the process to its cgroup".to_owned(),
        ..error
    })
}
