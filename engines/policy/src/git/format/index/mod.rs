//! Git's index, versions 2 to 4, whole or split, as gitformat-index(5) describes it.

mod bitmap;
mod write;

use std::io;
use std::ops::Range;
use std::path::Path;
use std::time::SystemTime;

use orka_host::user_file;
use rustix::fs::Stat;

use super::bytes::Bytes;
use super::id::Id;
use super::tree::{self, DIRECTORY, EXECUTABLE, FILE, GITLINK, SYMLINK};
use crate::files::{self, LARGEST_DATA, path_of};

pub(crate) use write::{cache_tree, encode, encode_unhashed};

const SIGNATURE: &[u8] = b"DIRC";
const LONGEST_NAME: usize = 16 * 1024;

/// Where the fields of an entry are. Its flags follow the object's name.
const MODE_AT: usize = 24;
const ID_AT: usize = 40;

/// Parts of [`Entry::flags`]. The upper half is the extended flags.
pub(crate) const SKIP_WORKTREE: u32 = 0x4000 << 16;
pub(crate) const INTENT_TO_ADD: u32 = 0x2000 << 16;
pub(crate) const ASSUME_UNCHANGED: u32 = 0x8000;
const EXTENDED: u32 = 0x4000;
const STAGE: u32 = 0x3000;
const NAME_LENGTH: u32 = 0xfff;

#[derive(Clone, Copy)]
pub(crate) struct Entry<'a> {
    /// The stat data, which includes the mode, and then the object's id.
    head: &'a [u8],
    /// Whether to write it without stat data, so that git compares the file's content.
    is_unseen: bool,
    pub(crate) flags: u32,
    /// That of a sparse directory ends in a slash.
    pub(crate) name: &'a [u8],
}

impl<'a> Entry<'a> {
    pub(crate) fn path(&self) -> &'a Path {
        path_of(self.name.strip_suffix(b"/").unwrap_or(self.name))
    }

    pub(crate) fn mode(&self) -> u32 {
        Bytes(&self.head[MODE_AT..]).number(4).unwrap_or(0) as u32
    }

    pub(crate) fn id(&self) -> Id {
        Id::from_bytes(&self.head[ID_AT..])
    }

    /// Whether its stat data is that of a file with `status`. Git keeps 32 bits of each number.
    pub(crate) fn has_status(&self, status: &Stat) -> bool {
        let field = |at: usize| {
            Bytes(&self.head[at..])
                .number(4)
                .map(|number| number as u32)
        };
        let expected = [
            (0, status.st_ctime as u32),
            (4, status.st_ctime_nsec as u32),
            (8, status.st_mtime as u32),
            (12, status.st_mtime_nsec as u32),
            (20, status.st_ino as u32),
            (36, status.st_size as u32),
        ];
        expected.iter().all(|&(at, value)| field(at) == Some(value))
    }

    pub(crate) fn with_flags(self, flags: u32) -> Self {
        Self { flags, ..self }
    }

    pub(crate) fn unseen_if(self, is_unseen: bool) -> Self {
        Self { is_unseen, ..self }
    }

    /// Whether it is no side of a conflict.
    pub(crate) fn is_merged(&self) -> bool {
        self.flags & STAGE == 0
    }

    /// Whether it stages the same as `other`, whatever their stat data.
    pub(crate) fn is_like(&self, other: &Self) -> bool {
        self.flags == other.flags
            && self.head[MODE_AT..MODE_AT + 4] == other.head[MODE_AT..MODE_AT + 4]
            && self.head[ID_AT..] == other.head[ID_AT..]
    }

    /// Whether git would have added it. Git does not check that when it reads an index.
    pub(crate) fn is_valid(&self) -> bool {
        let mut names = files::bytes_of(self.path()).split(|&byte| byte == b'/');
        let modes: &[u32] = if self.name.ends_with(b"/") {
            &[DIRECTORY]
        } else {
            &[FILE, EXECUTABLE, SYMLINK, GITLINK]
        };
        modes.contains(&self.mode())
            && self.flags >> 16 << 16 & !(SKIP_WORKTREE | INTENT_TO_ADD) == 0
            && !self.id().is_null()
            && !names.any(tree::is_forbidden_name)
    }

    fn order(&self) -> (&'a [u8], u32) {
        (self.name, self.flags & STAGE)
    }
}

/// Whether some entry lies below another one, which no tree can express.
pub(crate) fn has_overlap(entries: &[Entry<'_>]) -> bool {
    let mut outer: Vec<&[u8]> = Vec::new();
    for entry in entries.iter().filter(|entry| entry.is_merged()) {
        while outer.pop_if(|name| !entry.name.starts_with(name)).is_some() {}
        if outer
            .iter()
            .any(|name| name.ends_with(b"/") || entry.name.get(name.len()) == Some(&b'/'))
        {
            return true;
        }
        outer.push(entry.name);
    }
    false
}

/// Where an entry's parts are in [`Index::buffer`].
#[derive(Clone)]
struct Slot {
    head: u32,
    flags: u32,
    name: Range<u32>,
}

#[derive(Default)]
pub(crate) struct Index {
    /// The file; then the other file of a split index, and the names that version 4 abbreviates.
    buffer: Vec<u8>,
    slots: Vec<Slot>,
    extensions: Range<usize>,
    hash_length: usize,
    pub(crate) version: u8,
    /// The index's mtime; `None` if there is no index. Git trusts an entry's stat data only if the
    /// file is older than this.
    pub(crate) modified: Option<SystemTime>,
}

impl Index {
    /// The index in the file `path`; an empty one if there is none.
    pub(crate) fn read(path: &Path, hash_length: usize) -> io::Result<Self> {
        let Some((file, size)) = files::open_file(path)? else {
            return Ok(Self::default());
        };
        let content = user_file::read_regular(&file, size, LARGEST_DATA)
            .map_err(|error| files::error_at(path, error))?;
        let mut index = Self::parse(content, hash_length).ok_or_else(|| files::damaged(path))?;
        index.modified = Some(file.metadata()?.modified()?);
        let shared = index
            .extension(b"link")
            .and_then(|link| link.get(..hash_length))
            .map(Id::from_bytes);
        if let Some(id) = shared.filter(|id| !id.is_null()) {
            let shared = path.with_file_name(format!("sharedindex.{}", id.hex(hash_length)));
            let shared = files::read(&shared, LARGEST_DATA)?;
            shared
                .and_then(|shared| index.merge(&shared))
                .ok_or_else(|| files::damaged(path))?;
        }
        let is_sorted = index
            .entries()
            .is_sorted_by(|one, next| one.order() < next.order());
        if is_sorted {
            Ok(index)
        } else {
            Err(files::damaged(path))
        }
    }

    pub(crate) fn parse(content: Vec<u8>, hash_length: usize) -> Option<Self> {
        let mut index = Self {
            buffer: content,
            hash_length,
            ..Self::default()
        };
        (index.slots, index.extensions) = index.parse_file(0)?;
        // Git does without an extension that starts with a capital.
        let is_understood =
            |(name, _): (&[u8], _)| matches!(name, b"link" | b"sdir" | [b'A'..=b'Z', ..]);
        let is_whole = index.extensions().all(is_understood);
        is_whole.then_some(index)
    }

    /// The entries and the place of the extensions, of the file that fills the buffer from `start` on.
    fn parse_file(&mut self, start: usize) -> Option<(Vec<Slot>, Range<usize>)> {
        let end = self.buffer.len().checked_sub(self.hash_length)?;
        let mut rest = Bytes(self.buffer.get(start..end)?.strip_prefix(SIGNATURE)?);
        let version = rest.number(4).filter(|version| (2..=4).contains(version))?;
        let (mut slots, mut names, mut previous) = (Vec::new(), Vec::new(), 0..0);
        for _ in 0..rest.number(4)? {
            let head = end - rest.0.len();
            rest.take(ID_AT + self.hash_length)?;
            let mut flags = rest.number(2)? as u32;
            if flags & EXTENDED != 0 {
                flags |= (rest.number(2)? as u32) << 16;
            }
            let name = if version == 4 {
                let kept = previous.len().saturating_sub(rest.varint()?);
                let at = names.len();
                names.extend_from_within(previous.start..previous.start + kept);
                names.extend_from_slice(rest.until(0)?);
                previous = at..names.len();
                (names.len() as u64 <= LARGEST_DATA)
                    .then_some(self.buffer.len() + at..self.buffer.len() + names.len())?
            } else {
                let at = end - rest.0.len();
                let name = at..at + rest.until(0)?.len();
                let length = name.end + 1 - head;
                rest.take(length.next_multiple_of(8) - length)
                    .and(Some(name))?
            };
            // Git goes by the length in the flags.
            if name.len().min(NAME_LENGTH as usize) as u32 != flags & NAME_LENGTH
                || name.len() > LONGEST_NAME
            {
                return None;
            }
            slots.push(Slot {
                head: head as u32,
                flags: flags & !(EXTENDED | NAME_LENGTH),
                name: u32::try_from(name.start).ok()?..u32::try_from(name.end).ok()?,
            });
        }
        let extensions = end - rest.0.len()..end;
        self.version = self.version.max(version as u8);
        self.buffer.append(&mut names);
        Some((slots, extensions))
    }

    /// Our own entries first replace some of the `shared` ones, whose names they leave out. The rest
    /// are additions.
    fn merge(&mut self, shared: &[u8]) -> Option<()> {
        let link = self.extension(b"link")?[self.hash_length..].to_vec();
        let mut bitmaps = Bytes(&link);
        let (mut deleted, mut replaced) =
            (bitmap::read(&mut bitmaps)?, bitmap::read(&mut bitmaps)?);
        let start = self.buffer.len();
        self.buffer.extend_from_slice(shared);
        let (shared, _) = self.parse_file(start)?;
        let own = std::mem::take(&mut self.slots).into_iter();
        let (replacements, mut merged): (Vec<_>, Vec<_>) =
            own.partition(|slot| slot.name.is_empty());
        let mut replacements = replacements.into_iter();
        for mut slot in shared {
            if replaced.next() == Some(true) {
                slot = Slot {
                    name: slot.name,
                    ..replacements.next()?
                };
            }
            merged.extend((deleted.next() != Some(true)).then_some(slot));
        }
        // Of two with one name the addition counts, and it comes first.
        merged.sort_by_key(|slot| self.entry(slot).order());
        merged.dedup_by_key(|slot| self.entry(slot).order());
        self.slots = merged;
        replacements.next().is_none().then_some(())
    }

    fn entry(&self, slot: &Slot) -> Entry<'_> {
        Entry {
            head: &self.buffer[slot.head as usize..][..ID_AT + self.hash_length],
            is_unseen: false,
            flags: slot.flags,
            name: &self.buffer[slot.name.start as usize..slot.name.end as usize],
        }
    }

    pub(crate) fn entries(&self) -> impl Iterator<Item = Entry<'_>> {
        self.slots.iter().map(|slot| self.entry(slot))
    }

    /// The positions of the entries whose names start with `prefix`.
    pub(crate) fn starting_with(&self, prefix: &[u8]) -> Range<usize> {
        let name = |slot: &Slot| self.entry(slot).name;
        let start = self.slots.partition_point(|slot| name(slot) < prefix);
        start..start + self.slots[start..].partition_point(|slot| name(slot).starts_with(prefix))
    }

    /// The first entry called `name` among those at `positions`.
    pub(crate) fn find(&self, positions: Range<usize>, name: &[u8]) -> Option<Entry<'_>> {
        let slots = &self.slots[positions];
        let found = slots.get(slots.partition_point(|slot| self.entry(slot).name < name))?;
        Some(self.entry(found)).filter(|entry| entry.name == name)
    }

    fn extensions(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        let mut rest = Bytes(&self.buffer[self.extensions.clone()]);
        std::iter::from_fn(move || {
            let (signature, length) = (rest.take(4)?, rest.number(4)?);
            Some((signature, rest.take(length)?))
        })
    }

    /// The trees that the valid nodes of the `TREE` extension name, as far as it can be read.
    pub(crate) fn cached_trees(&self) -> impl Iterator<Item = Id> {
        let mut rest = Bytes(self.extension(b"TREE").unwrap_or_default());
        let nodes = std::iter::from_fn(move || {
            let (_name, counts) = (rest.until(0)?, rest.until(b'\n')?);
            match counts.starts_with(b"-") {
                true => Some(None),
                false => Some(Some(Id::from_bytes(rest.take(self.hash_length)?))),
            }
        });
        nodes.flatten()
    }

    pub(crate) fn extension(&self, wanted: &[u8]) -> Option<&[u8]> {
        self.extensions()
            .find_map(|(signature, data)| (signature == wanted).then_some(data))
    }
}
