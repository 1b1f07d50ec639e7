//! A stored layer's list of entries. The content of the entry at index N is the file named N.
//!
//! Each record is `KIND MODE MTIME SIZE`, the path and the link target, each ended by a NUL.
//! The last is of kind `e`, so a list that was cut off cannot pass for a whole one.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::path::Path;

use rustix::fs::{Timespec, Timestamps};

pub const FILE_NAME: &str = "entries";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(u8)]
pub enum Kind {
    File = b'f',
    Directory = b'd',
    Symlink = b's',
    HardLink = b'h',
    /// Removes the path from the layers below.
    Whiteout = b'w',
    /// Removes what the layers below have in this directory.
    Opaque = b'o',
    #[default]
    End = b'e',
}

#[derive(Debug, Default)]
pub struct Entry {
    pub kind: Kind,
    pub mode: u32,
    pub mtime: i64,
    pub size: u64,
    /// Relative, with no empty, `.` or `..` component. The root's is empty.
    pub path: Vec<u8>,
    pub target: Vec<u8>,
}

impl Entry {
    pub fn write(&self, out: &mut impl Write) -> io::Result<()> {
        let kind = self.kind as u8 as char;
        write!(out, "{kind} {:o} {} {}\0", self.mode, self.mtime, self.size)?;
        [&self.path[..], b"\0", &self.target, b"\0"]
            .into_iter()
            .try_for_each(|part| out.write_all(part))
    }

    pub fn times(&self) -> Timestamps {
        let time = Timespec {
            tv_sec: self.mtime,
            tv_nsec: 0,
        };
        Timestamps {
            last_access: time,
            last_modification: time,
        }
    }

    fn set_numbers(&mut self, text: &[u8]) -> Option<()> {
        use Kind::{Directory, End, File, HardLink, Opaque, Symlink, Whiteout};
        let mut words = str::from_utf8(text).ok()?.split(' ');
        let letter = words.next()?.as_bytes();
        let kinds = [File, Directory, Symlink, HardLink, Whiteout, Opaque, End];
        self.kind = kinds.into_iter().find(|&kind| letter == [kind as u8])?;
        self.mode = u32::from_str_radix(words.next()?, 8).ok()?;
        self.mtime = words.next()?.parse().ok()?;
        self.size = words.next()?.parse().ok()?;
        Some(())
    }
}

/// Calls `visit` on each entry of the layer in `directory`, with its index.
pub fn for_each<E: From<io::Error>>(
    directory: &Path,
    mut visit: impl FnMut(u64, &Entry) -> Result<(), E>,
) -> Result<(), E> {
    let damaged = || io::Error::new(io::ErrorKind::InvalidData, "its list of entries is damaged");
    let mut input = BufReader::new(File::open(directory.join(FILE_NAME))?);
    let (mut entry, mut numbers) = (Entry::default(), Vec::new());
    for index in 0.. {
        for field in [&mut numbers, &mut entry.path, &mut entry.target] {
            field.clear();
            input.read_until(0, field)?;
            field.pop().filter(|&end| end == 0).ok_or_else(damaged)?;
        }
        entry.set_numbers(&numbers).ok_or_else(damaged)?;
        if entry.kind == Kind::End {
            break;
        }
        visit(index, &entry)?;
    }
    Ok(())
}

/// Whether each file of the layer has the size that its entry gives.
pub fn is_complete(directory: &Path) -> bool {
    let check = |index: u64, entry: &Entry| {
        if entry.kind == Kind::File
            && directory.join(index.to_string()).metadata()?.len() != entry.size
        {
            return Err(io::Error::from(io::ErrorKind::InvalidData));
        }
        Ok(())
    };
    for_each(directory, check).is_ok()
}

/// The directory and the name in it.
pub fn split(path: &[u8]) -> (&[u8], &[u8]) {
    match path.iter().rposition(|&byte| byte == b'/') {
        Some(slash) => (&path[..slash], &path[slash + 1..]),
        None => (b"", path),
    }
}
