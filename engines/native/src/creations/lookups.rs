//! Recording which paths the command looks up, for `--explain`.
//!
//! The supervisor only reads each call's path, and lets the kernel carry the call out. The command can
//! change the path in between, so the record is a hint for the user and decides nothing.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use super::call;
use super::caller::CallingThread;

/// The calls that start with a directory's descriptor and a path.
const WITH_DIRECTORY: [&str; 8] = [
    "openat",
    "openat2",
    "execveat",
    "newfstatat",
    "statx",
    "faccessat",
    "faccessat2",
    "readlinkat",
];
/// The calls that start with a path.
const WITH_PATH: [&str; 7] = [
    "open", "execve", "stat", "lstat", "access", "readlink", "chdir",
];

/// These bound the launcher's memory: each path counts with its length and the cost of its entry.
const MOST_BYTES: usize = 32 << 20;
const BYTES_PER_ENTRY: usize = 64;

pub(super) fn calls() -> impl Iterator<Item = &'static str> {
    WITH_DIRECTORY
        .into_iter()
        .chain(WITH_PATH)
        .chain(["connect"])
}

/// What the command wanted of a path, from the least to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Use {
    Examine,
    Open,
    Write,
}

#[derive(Debug, Default)]
pub(crate) struct Lookups {
    /// Absolute paths in the sandbox, with no link resolved.
    pub(crate) paths: BTreeMap<PathBuf, Use>,
    /// Whether some were left out for lack of room.
    pub(crate) is_truncated: bool,
    bytes: usize,
    /// The number of each of [`calls`] in the native ABI.
    numbers: Vec<(u32, &'static str)>,
}

impl Lookups {
    pub(super) fn new() -> Self {
        let numbers = calls().filter_map(|name| Some((call::native_number(name)?, name)));
        Self {
            numbers: numbers.collect(),
            ..Self::default()
        }
    }

    pub(super) fn record(&mut self, call: &libc::seccomp_notif) {
        let Some((path, wanted)) = self.decode(call) else {
            return;
        };
        let bytes = self.bytes + path.capacity() + BYTES_PER_ENTRY;
        match self.paths.get_mut(&path) {
            Some(known) => *known = wanted.max(*known),
            None if bytes > MOST_BYTES => self.is_truncated = true,
            None => {
                self.bytes = bytes;
                self.paths.insert(path, wanted);
            }
        }
    }

    fn decode(&self, call: &libc::seccomp_notif) -> Option<(PathBuf, Use)> {
        let number = call::number_if_native(&call.data)?;
        let &(_, name) = self.numbers.iter().find(|(known, _)| *known == number)?;
        let (caller, [a, b, c, ..]) = (CallingThread(call.pid), call.data.args);
        if name == "connect" {
            return Some((socket_path(caller, b, c)?, Use::Open));
        }
        let (directory, address, flags) = match WITH_DIRECTORY.contains(&name) {
            true => (a as i32, b, c),
            false => (libc::AT_FDCWD, a, b),
        };
        let wanted = match name {
            "open" | "openat" => use_of(flags),
            // Its structure starts with the flags.
            "openat2" => use_of(u64::from_ne_bytes(caller.bytes(flags, 8)?.try_into().ok()?)),
            "execve" | "execveat" => Use::Open,
            _ => Use::Examine,
        };
        // With an empty path, the call is about a descriptor that is already open.
        let text = caller.string(address).filter(|text| !text.is_empty())?;
        Some((caller.locate(directory, text)?.absolute, wanted))
    }
}

fn use_of(open_flags: u64) -> Use {
    match open_flags as i32 {
        flags if flags & libc::O_PATH != 0 => Use::Examine,
        flags if flags & libc::O_ACCMODE == libc::O_RDONLY => Use::Open,
        _ => Use::Write,
    }
}

/// The path in a `sockaddr_un`. It is `None` for an abstract name, and for any other family.
fn socket_path(caller: CallingThread, address: u64, length: u64) -> Option<PathBuf> {
    let address = caller.bytes(address, size_of::<libc::sockaddr_un>().min(length as usize))?;
    let name = address.strip_prefix(&(libc::AF_UNIX as u16).to_ne_bytes())?;
    let name = name
        .split(|&byte| byte == 0)
        .next()
        .filter(|name| !name.is_empty())?;
    Some(
        caller
            .locate(libc::AT_FDCWD, OsStr::from_bytes(name).into())?
            .absolute,
    )
}
