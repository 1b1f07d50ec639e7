//! Sparing a launch the subtrees that had no match, and have not changed since.
//!
//! Adding, removing or renaming an entry changes its directory's ctime, which no program can set.
//! So a search of a large tree leaves a record with a [`Stamp`] for each directory in which it found
//! nothing. The next search with the same patterns compares the stamps, and reads only the other
//! directories and those above them. The record is in the cache, where no sandbox can write.

use std::cell::LazyCell;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use orka_host::host_path::below;
use orka_host::lookup;
use rustix::fs::{AtFlags, FileType};

use super::built_in;
use super::rules::Rules;
use super::walk::Entry;
use crate::files::record::{self, Cache, Name};
use crate::files::{self, Stamp, bytes_of};
use crate::threads;

/// A record is written once it would have saved reading this many directories.
const WORTH_SAVING: usize = 100;

/// Each directory that the search entered, sorted by its [`key`]. One that has to be read in any case
/// has no stamp.
type Directories<'a> = Vec<(&'a [u8], Option<Stamp>)>;

/// The record of one tree under one list of patterns.
#[derive(Debug)]
pub(super) struct Record {
    root: PathBuf,
    file: PathBuf,
    content: Vec<u8>,
}

/// A record that has been compared with the tree.
#[derive(Debug)]
pub(super) struct Unchanged<'a> {
    record: &'a Record,
    /// Those that need no reading, nor does anything below them.
    directories: Directories<'a>,
}

/// A directory that the search has entered.
#[derive(Debug)]
pub(super) struct Visited {
    pub(super) path: PathBuf,
    /// Its stamp from before it was read, and its device, if that stamp can stand for reading it again.
    pub(super) proof: Option<(Stamp, u64)>,
}

impl Record {
    pub(super) fn load(root: &Path, rules: &Rules, cache: &Cache) -> Self {
        // Which names match can differ between releases.
        let mut name = Name::of(concat!("search ", env!("CARGO_PKG_VERSION")));
        name.add(bytes_of(root));
        for (base, pattern) in rules.patterns() {
            name.add(bytes_of(base)).add(&pattern.text);
        }
        let file = cache.directory.join(name.finish());
        Self {
            root: root.to_owned(),
            content: (files::read(&file, files::LARGEST_DATA).ok().flatten()).unwrap_or_default(),
            file,
        }
    }

    pub(super) fn compare(&self) -> Unchanged<'_> {
        let mut directories: Directories<'_> = record::decode(&self.content).unwrap_or_default();
        let mut needs_reading = vec![false; directories.len()];
        for changed in self.changed_among(&directories) {
            let path = directories[changed].0;
            let ends = (0..=path.len()).rev();
            for end in ends.filter(|&end| end == 0 || path[end - 1] == b'/') {
                if let Ok(index) = directories.binary_search_by_key(&&path[..end], |(key, _)| key)
                    && std::mem::replace(&mut needs_reading[index], true)
                {
                    break;
                }
            }
        }
        let mut needs_reading = needs_reading.into_iter();
        directories.retain(|_| needs_reading.next() == Some(false));
        Unchanged {
            record: self,
            directories,
        }
    }

    /// The indices of those that cannot be shown to be unchanged.
    fn changed_among(&self, directories: &Directories<'_>) -> Vec<usize> {
        let now = SystemTime::now();
        threads::failing(directories, || {
            // Threads that shared a descriptor would contend for its reference count.
            let root = LazyCell::new(|| files::open(&self.root, lookup::HANDLE));
            move |&(key, stamp): &(&[u8], Option<Stamp>)| {
                // With its last slash, the path would be followed if it were a link.
                let path = key.strip_suffix(b"/").unwrap_or(b".");
                let status = |root| rustix::fs::statat(root, path, AtFlags::SYMLINK_NOFOLLOW).ok();
                stamp.is_some_and(|stamp| {
                    (root.as_ref().ok().and_then(status))
                        .is_some_and(|status| stamp.proves_unchanged(Stamp::of(&status, now)))
                })
            }
        })
    }
}

impl Unchanged<'_> {
    /// Whether nothing at or below `directory` needs reading.
    pub(super) fn includes(&self, directory: &Path) -> bool {
        !self.directories.is_empty()
            && key(directory, &self.record.root).is_some_and(|key| {
                let found = (self.directories).binary_search_by_key(&&key[..], |(key, _)| key);
                found.is_ok()
            })
    }

    /// Has the record replaced, if the next search would gain enough from what this one has `visited`.
    pub(super) fn update(self, visited: &[Visited], cache: &Cache) {
        let Record { root, file, .. } = self.record;
        let provable = visited.iter().filter_map(|visited| visited.proof);
        if provable.filter(|(stamp, _)| stamp.is_settled()).count() < WORTH_SAVING {
            return;
        }
        let Some(device) = system::device_with_exact_times(root) else {
            return;
        };
        let keys = Vec::from_iter(visited.iter().map(|visited| key(&visited.path, root)));
        let read = keys.iter().zip(visited).filter_map(|(key, visited)| {
            let proof = visited.proof.filter(|&(_, own)| own == device);
            Some((key.as_deref()?, proof.map(|(stamp, _)| stamp)))
        });
        let mut directories = Directories::from_iter(read.chain(self.directories.iter().copied()));
        directories.sort_by_key(|&(key, _)| key);
        directories.dedup_by_key(|&mut (key, _)| key);
        // The directories above a match are read by every search, however often they are saved.
        if record::decode::<Directories<'_>>(&self.record.content).as_ref() != Some(&directories) {
            cache.add(file, &directories);
        }
    }
}

/// The path below `root` with a slash after each name, so that it starts with the key of each parent.
fn key(directory: &Path, root: &Path) -> Option<Vec<u8>> {
    Some(match bytes_of(below(directory, root)?) {
        [] => Vec::new(),
        relative => [relative, b"/"].concat(),
    })
}

/// The stamp and the device of a directory that is about to be read.
pub(super) fn proof_for(directory: &OwnedFd) -> Option<(Stamp, u64)> {
    system::proof_for(directory.as_fd(), SystemTime::now())
}

/// Whether `entry` could come to match while its directory stays as it is: a link's target can be
/// replaced, and git can stop tracking a `.env` file.
pub(super) fn can_come_to_match(entry: &Entry<'_>) -> bool {
    entry.kind == FileType::Symlink || built_in::may_hide(entry.name.to_bytes())
}

#[cfg(target_os = "linux")]
mod system {
    use std::os::fd::BorrowedFd;
    use std::path::Path;
    use std::time::SystemTime;

    use rustix::fs::{AtFlags, StatxAttributes, StatxFlags};

    use crate::files::Stamp;

    /// ext4, XFS, Btrfs, tmpfs, F2FS, ZFS and bcachefs. Others have no ctime, or get it from a server
    /// or from a program.
    const WITH_EXACT_TIMES: [u32; 7] = [
        0xEF53,
        0x5846_5342,
        0x9123_683E,
        0x0102_1994,
        0xF2F5_2010,
        0x2FC1_2FC1,
        0xCA45_1A4E,
    ];

    pub(super) fn device_with_exact_times(directory: &Path) -> Option<u64> {
        let kind = rustix::fs::statfs(directory).ok()?.f_type as u32;
        let device = rustix::fs::stat(directory).ok()?.st_dev;
        WITH_EXACT_TIMES.contains(&kind).then_some(device)
    }

    pub(super) fn proof_for(directory: BorrowedFd<'_>, now: SystemTime) -> Option<(Stamp, u64)> {
        let found =
            rustix::fs::statx(directory, c"", AtFlags::EMPTY_PATH, StatxFlags::BASIC_STATS).ok()?;
        let changed = (found.stx_ctime.tv_sec, found.stx_ctime.tv_nsec);
        // The names in an encrypted directory change when it is unlocked, and its ctime does not.
        (!found.stx_attributes.contains(StatxAttributes::ENCRYPTED)).then(|| {
            (
                Stamp::new(found.stx_ino, found.stx_size as i64, changed, now),
                rustix::fs::makedev(found.stx_dev_major, found.stx_dev_minor),
            )
        })
    }
}

/// Elsewhere every search reads every directory.
#[cfg(not(target_os = "linux"))]
mod system {
    use super::{Path, Stamp, SystemTime};

    pub(super) fn device_with_exact_times(_: &Path) -> Option<u64> {
        None
    }

    pub(super) fn proof_for(_: std::os::fd::BorrowedFd<'_>, _: SystemTime) -> Option<(Stamp, u64)> {
        None
    }
}
