//! What is remembered between runs: lists of tagged fields, and the state of files.

use std::fs::File;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use rustix::fs::CWD;
use sha2::{Digest, Sha256};

use super::files::{self, Bytes, bytes_of, path_of};
use super::lease::Journal;
use crate::user_file::{self, draft_of};

const MAGIC: &[u8] = b"orka git record 1\n";
const KEPT_FOR: Duration = Duration::from_secs(90 * 24 * 60 * 60);

/// Fields, each a tag, a length and bytes. A field with tag 0 ends it, so one cut short is no record.
pub(super) struct Record(Vec<u8>);

impl Record {
    pub(super) fn new() -> Self {
        Self(MAGIC.to_vec())
    }

    pub(super) fn push(&mut self, tag: u8, value: &[u8]) {
        self.0.push(tag);
        self.0.extend((value.len() as u32).to_be_bytes());
        self.0.extend(value);
    }

    pub(super) fn push_paths<'a>(&mut self, tag: u8, paths: impl IntoIterator<Item = &'a PathBuf>) {
        paths
            .into_iter()
            .for_each(|path| self.push(tag, bytes_of(path)));
    }

    pub(super) fn finish(mut self) -> Vec<u8> {
        self.push(0, b"");
        self.0
    }

    /// `None` if `content` is not a whole record of this version.
    pub(super) fn fields(content: &[u8]) -> Option<Vec<(u8, &[u8])>> {
        let (mut rest, mut fields) = (Bytes(content.strip_prefix(MAGIC)?), Vec::new());
        loop {
            match (rest.number(1)?, rest.number(4)?) {
                (0, _) => return Some(fields),
                (tag, length) => fields.push((tag as u8, rest.take(length)?)),
            }
        }
    }
}

/// The directory that records are kept in. The command must not be able to write to it.
#[derive(Clone, Copy)]
pub(super) struct Shelf<'a> {
    pub(super) directory: &'a Path,
    pub(super) is_writable: bool,
}

impl Shelf<'_> {
    pub(super) fn path<'p>(&self, kind: &str, key: impl IntoIterator<Item = &'p [u8]>) -> PathBuf {
        let mut hash = Sha256::new();
        for part in key {
            hash.update(part.len().to_be_bytes());
            hash.update(part);
        }
        self.directory
            .join(format!("{:.32x}.{kind}", hash.finalize()))
    }

    /// Empty if there is none.
    pub(super) fn load(&self, path: &Path) -> io::Result<Vec<u8>> {
        let read = user_file::read(path, files::LARGEST_DATA);
        let found = files::usable(read.map_err(|error| files::about(path, error)))?;
        Ok(found.map(|(content, _)| content).unwrap_or_default())
    }

    pub(super) fn make(&self) -> io::Result<()> {
        std::fs::DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(self.directory)
    }

    /// Removes the old records that only save time. A project that still exists makes them again.
    pub(super) fn prune(&self) {
        for entry in std::fs::read_dir(self.directory)
            .into_iter()
            .flatten()
            .flatten()
        {
            let written = entry.metadata().and_then(|found| found.modified());
            if written.is_ok_and(|time| time.elapsed().is_ok_and(|age| age > KEPT_FOR)) {
                let path = entry.path();
                let _ = match path.extension().and_then(|kind| kind.to_str()) {
                    Some("answer" | "clean" | "commondir") => std::fs::remove_file(path),
                    Some("journal") => Journal::remove_if_closed(path),
                    _ => Ok(()),
                };
            }
        }
    }

    pub(super) fn save(&self, path: &Path, record: Record) -> io::Result<()> {
        if !self.is_writable {
            return Ok(());
        }
        let finish = |_: &File, draft: &Path| std::fs::rename(draft, path);
        self.make()
            .and_then(|()| {
                user_file::publish(CWD, &draft_of(path), 0o600, &record.finish(), finish)
            })
            .map_err(|error| files::about(path, error))
    }
}

/// A digest of the state of the file at `path`, which includes the one time that cannot be set
/// back, and when that time will have moved on for certain.
pub(super) fn stamp(path: &Path) -> (u64, SystemTime) {
    let mut hash = DefaultHasher::new();
    let settled = match rustix::fs::lstat(path) {
        Ok(status) => {
            (
                status.st_ino,
                status.st_size,
                status.st_ctime,
                status.st_ctime_nsec,
            )
                .hash(&mut hash);
            // Timestamps advance by the kernel's tick, or on some filesystems by whole seconds.
            let grain = Duration::from_millis(if status.st_ctime_nsec == 0 { 2000 } else { 20 });
            Duration::new(status.st_ctime.max(0) as u64, status.st_ctime_nsec as u32) + grain
        }
        Err(errno) => {
            errno.raw_os_error().hash(&mut hash);
            Duration::ZERO
        }
    };
    (hash.finish(), SystemTime::UNIX_EPOCH + settled)
}

/// The files that an answer depends on, each as it was before it was read.
#[derive(Default)]
pub(super) struct Stamps {
    files: Vec<(PathBuf, u64)>,
    /// One changed so lately that it could change again and look the same.
    pub(super) are_too_fresh: bool,
}

impl Stamps {
    pub(super) const TAG: u8 = b's';

    pub(super) fn add(&mut self, path: PathBuf) {
        let now = SystemTime::now();
        let (digest, settled) = stamp(&path);
        self.are_too_fresh |= settled > now;
        self.files.push((path, digest));
    }

    pub(super) fn still_hold(&self) -> bool {
        self.files
            .iter()
            .all(|(path, digest)| stamp(path).0 == *digest)
    }

    pub(super) fn write_to(&self, record: &mut Record) {
        for (path, digest) in &self.files {
            record.push(Self::TAG, &[&digest.to_be_bytes(), bytes_of(path)].concat());
        }
    }

    pub(super) fn field_holds(field: &[u8]) -> bool {
        field
            .split_first_chunk()
            .is_some_and(|(digest, path)| stamp(path_of(path)).0.to_be_bytes() == *digest)
    }
}
