//! The thread that made a call: its memory, its view of the files, and its credentials.

use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use orka_runtime::{in_root, sys};
use rustix::fs::{AtFlags, CWD, Mode, OFlags, ResolveFlags, StatxFlags};

use super::call::PathArgument;

/// A thread's id in the launcher's PID namespace.
#[derive(Clone, Copy)]
pub(super) struct CallingThread(pub(super) u32);

/// A path that the caller passed.
pub(super) struct CallerPath {
    /// From the caller's root, with no link resolved.
    pub(super) absolute: PathBuf,
    /// For a relative path, the link in `/proc` to where it starts, and that link's text.
    start: Option<(String, PathBuf)>,
}

impl CallingThread {
    pub(super) fn bytes(self, address: u64, length: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; length];
        let read = sys::notify::read_memory(self.0, address as usize, &mut bytes).ok()?;
        (read == length).then_some(bytes)
    }

    pub(super) fn string(self, address: u64) -> Option<OsString> {
        let (mut text, mut chunk) = (Vec::new(), [0; 512]);
        while text.len() < libc::PATH_MAX as usize {
            // A read must not run into the next page, which may not be mapped.
            let next = (address as usize).checked_add(text.len())?;
            let chunk = &mut chunk[..(4096 - next % 4096).min(512)];
            let read = sys::notify::read_memory(self.0, next, chunk).ok();
            read.filter(|&read| read == chunk.len())?;
            let end = memchr::memchr(0, chunk);
            text.extend(&chunk[..end.unwrap_or(chunk.len())]);
            if end.is_some() {
                return (text.len() < libc::PATH_MAX as usize).then(|| OsString::from_vec(text));
            }
        }
        None
    }

    /// `None` unless the path ends in a name, and that name `matters`.
    pub(super) fn path(
        self,
        argument: PathArgument,
        is_directory: bool,
        matters: impl FnOnce(&[u8]) -> bool,
    ) -> Option<CallerPath> {
        let text = self.string(argument.address)?;
        // `Path` would overlook a final slash or dot, which the kernel does not.
        let mut names = text.as_encoded_bytes().rsplit(|&byte| byte == b'/');
        let name = names.find(|name| !(is_directory && name.is_empty()))?;
        if matches!(name, b"" | b"." | b"..") || !matters(name) {
            return None;
        }
        self.locate(argument.directory, text)
    }

    /// Where `text` leads from the caller's descriptor `directory`.
    pub(super) fn locate(self, directory: i32, text: OsString) -> Option<CallerPath> {
        let link = match directory {
            _ if Path::new(&text).is_absolute() => {
                let (absolute, start) = (text.into(), None);
                return Some(CallerPath { absolute, start });
            }
            libc::AT_FDCWD => format!("/proc/{}/cwd", self.0),
            number => format!("/proc/{}/fd/{number}", self.0),
        };
        let start = std::fs::read_link(&link).ok()?;
        Some(CallerPath {
            absolute: start.join(text),
            start: Some((link, start)),
        })
    }

    /// Opens `directory`, an ancestor of `path`, through the caller's own mounts.
    pub(super) fn open(self, path: &CallerPath, directory: &Path) -> Option<OwnedFd> {
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let root = rustix::fs::open(format!("/proc/{}/root", self.0), flags, Mode::empty()).ok()?;
        let open = |path| in_root::open(&root, path, flags, ResolveFlags::NO_MAGICLINKS).ok();
        if let Some((link, text)) = &path.start {
            // The text misleads if the directory is removed, covered, or outside the root.
            let wanted = StatxFlags::INO | StatxFlags::MNT_ID;
            let real = rustix::fs::statx(CWD, link, AtFlags::empty(), wanted).ok()?;
            let named = rustix::fs::statx(open(text)?, c"", AtFlags::EMPTY_PATH, wanted).ok()?;
            let place = |of: rustix::fs::Statx| (of.stx_mnt_id, of.stx_dev_minor, of.stx_ino);
            if place(real) != place(named) {
                return None;
            }
        }
        open(directory)
    }

    /// Its umask, provided that it has the user and groups of this thread.
    pub(super) fn umask_if_same_user(self) -> Option<Mode> {
        let (theirs, ours) = (Status::of(self.0)?, Status::of("thread-self")?);
        let umask = u32::from_str_radix(theirs.field("Umask:")?, 8).ok()?;
        ["Uid:", "Gid:", "Groups:"]
            .iter()
            .all(|name| theirs.field(name) == ours.field(name))
            .then_some(Mode::from_bits_retain(umask))
    }
}

/// A thread's `status` file in procfs.
pub(super) struct Status(Vec<u8>);

impl Status {
    pub(super) fn of(thread: impl std::fmt::Display) -> Option<Self> {
        std::fs::read(format!("/proc/{thread}/status"))
            .ok()
            .map(Self)
    }

    pub(super) fn field(&self, name: &str) -> Option<&str> {
        let mut lines = self.0.split(|&byte| byte == b'\n');
        let value = lines.find_map(|line| line.strip_prefix(name.as_bytes()))?;
        str::from_utf8(value.trim_ascii()).ok()
    }
}
