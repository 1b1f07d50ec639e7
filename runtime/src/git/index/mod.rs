//! Git's index, versions 2 to 4, whole or split, as gitformat-index(5) describes it.

mod bitmap;
mod rewrite;

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use super::files::{self, Bytes, LARGEST_DATA, path_of};
use super::objects::Id;

pub(super) use rewrite::MONITOR_TOKEN;

const SIGNATURE: &[u8] = b"DIRC";
const LONGEST_NAME: usize = 16 * 1024;

/// Where the fields of an entry are. Its flags follow the object's name.
const INODE_AT: usize = 20;
const MODE_AT: usize = 24;
const SIZE_AT: usize = 36;
const ID_AT: usize = 40;

/// Parts of the flags.
const EXTENDED: usize = 0x4000;
const STAGE: usize = 0x3000;
const NAME_LENGTH: usize = 0xfff;

pub(super) const GITLINK: usize = 0o160000;
pub(super) const SYMLINK: usize = 0o120000;
pub(super) const DIRECTORY: usize = 0o040000;
pub(super) const KIND: usize = 0o170000;

#[derive(Clone, Copy)]
pub(super) struct Entry<'a> {
    /// All that comes before the name.
    head: &'a [u8],
    /// That of a sparse directory ends in a slash.
    stored_name: &'a [u8],
    pub(super) hash_length: usize,
}

impl<'a> Entry<'a> {
    fn field(&self, at: usize, width: usize) -> usize {
        Bytes(&self.head[at..]).number(width).unwrap_or(0)
    }

    fn flags(&self) -> usize {
        self.field(ID_AT + self.hash_length, 2)
    }

    pub(super) fn name(&self) -> &'a Path {
        let name = self.stored_name;
        path_of(name.strip_suffix(b"/").unwrap_or(name))
    }

    pub(super) fn mode(&self) -> usize {
        self.field(MODE_AT, 4)
    }

    pub(super) fn kind(&self) -> usize {
        self.mode() & KIND
    }

    pub(super) fn id(&self) -> Id {
        Id::from_bytes(&self.head[ID_AT..ID_AT + self.hash_length])
    }

    /// The size and the inode number of the file that git last saw, cut to 32 bits.
    pub(super) fn file(&self) -> (u32, u32) {
        (
            self.field(SIZE_AT, 4) as u32,
            self.field(INODE_AT, 4) as u32,
        )
    }

    /// Whether it is no side of a conflict.
    pub(super) fn is_merged(&self) -> bool {
        self.flags() & STAGE == 0
    }

    fn order(&self) -> (&'a [u8], usize) {
        (self.stored_name, self.flags() & STAGE)
    }
}

pub(super) struct Index {
    path: PathBuf,
    /// Open, so that its inode number is not used again.
    file: File,
    content: Vec<u8>,
    extensions_at: usize,
    /// The other file of a split index.
    shared: Option<Vec<u8>>,
    hash_length: usize,
}

impl Index {
    /// `None` if `git_dir` has none.
    pub(super) fn read(git_dir: &Path, hash_length: usize) -> io::Result<Option<Self>> {
        let path = git_dir.join("index");
        let Some((file, size)) = files::open_file(&path)? else {
            return Ok(None);
        };
        let content = crate::user_file::read_regular(&file, size, LARGEST_DATA)
            .map_err(|error| files::about(&path, error))?;
        let extensions_at = parse(&content, hash_length, |_| {});
        let mut index = Self {
            extensions_at: extensions_at.ok_or_else(|| files::damaged(&path))?,
            path,
            file,
            content,
            shared: None,
            hash_length,
        };
        if let Some(link) = index.extension(b"link") {
            let id = link.get(..hash_length).map(Id::from_bytes);
            let id = id.ok_or_else(|| files::damaged(&index.path))?;
            if !id.is_null() {
                let shared = git_dir.join(format!("sharedindex.{}", id.hex(hash_length)));
                let content = files::read(&shared, LARGEST_DATA)?;
                index.shared = Some(content.ok_or_else(|| files::damaged(&index.path))?);
            }
        }
        Ok(Some(index))
    }

    fn extensions(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        let end = self.content.len() - self.hash_length;
        let mut rest = Bytes(&self.content[self.extensions_at..end]);
        std::iter::from_fn(move || next_extension(&mut rest))
    }

    fn extension(&self, wanted: &[u8]) -> Option<&[u8]> {
        let mut all = self.extensions();
        all.find_map(|(signature, data)| (signature == wanted).then_some(data))
    }

    /// Calls `each` for the entries, in their order, until it fails.
    pub(super) fn visit(
        &self,
        mut each: impl FnMut(Entry<'_>) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut outcome = Ok(());
        let each = |entry: Entry<'_>| {
            if outcome.is_ok() {
                outcome = each(entry);
            }
        };
        let whole = match &self.shared {
            None => parse(&self.content, self.hash_length, each).map(drop),
            Some(shared) => self.merge(shared, each),
        };
        outcome.and(whole.ok_or_else(|| files::damaged(&self.path)))
    }

    /// Our own entries first replace some of the `shared` ones, whose names they leave out. The
    /// rest are additions.
    fn merge(&self, shared: &[u8], mut each: impl FnMut(Entry<'_>)) -> Option<()> {
        let hash_length = self.hash_length;
        let mut bitmaps = Bytes(&self.extension(b"link")?[hash_length..]);
        let mut deleted = bitmap::read(&mut bitmaps)?;
        let mut replaced = bitmap::read(&mut bitmaps)?;
        let mut own = Vec::new();
        parse(&self.content, hash_length, |entry| {
            own.push((entry.head.to_vec(), entry.stored_name.to_vec()));
        })?;
        let entries = own.iter().map(|(head, stored_name)| Entry {
            head,
            stored_name,
            hash_length,
        });
        let (replacements, additions): (Vec<_>, Vec<_>) =
            entries.partition(|entry| entry.stored_name.is_empty());
        let mut replacements = replacements.into_iter();
        let mut additions = additions.into_iter().peekable();
        let mut are_enough = true;
        parse(shared, hash_length, |entry| {
            let mut entry = entry;
            if replaced.next() == Some(true) {
                let replacement = replacements.next();
                are_enough &= replacement.is_some();
                entry.head = replacement.map_or(entry.head, |new| new.head);
            }
            while let Some(added) = additions.next_if(|added| added.order() < entry.order()) {
                each(added);
            }
            let is_added = |added: &Entry<'_>| added.order() == entry.order();
            if deleted.next() != Some(true) && !additions.peek().is_some_and(is_added) {
                each(entry);
            }
        })?;
        additions.for_each(&mut each);
        let are_all_used = replacements.next().is_none();
        (are_enough && are_all_used).then_some(())
    }
}

/// Where the extensions start; `None` if `content` is no index, or git might read it differently.
pub(super) fn parse(
    content: &[u8],
    hash_length: usize,
    mut each: impl FnMut(Entry<'_>),
) -> Option<usize> {
    let body = content.get(..content.len().checked_sub(hash_length)?)?;
    let mut rest = Bytes(body.strip_prefix(SIGNATURE)?);
    let version = rest.number(4).filter(|version| (2..=4).contains(version))?;
    // For each entry its offset, if it can be read without the one before.
    let (mut name, mut starts) = (Vec::new(), Vec::new());
    for _ in 0..rest.number(4)? {
        let offset = body.len() - rest.0.len();
        rest.take(ID_AT + hash_length)?;
        let flags = rest.number(2)?;
        rest.take(if flags & EXTENDED == 0 { 0 } else { 2 })?;
        let head = &body[offset..body.len() - rest.0.len()];
        let kept = match version {
            4 => name.len().saturating_sub(rest.varint()?),
            _ => 0,
        };
        starts.push(if kept == 0 { offset as u32 } else { u32::MAX });
        name.truncate(kept);
        name.extend_from_slice(rest.until(0)?);
        // Git goes by the length in the flags.
        if name.len().min(NAME_LENGTH) != flags & NAME_LENGTH || name.len() > LONGEST_NAME {
            return None;
        }
        if version < 4 {
            let length = body.len() - rest.0.len() - offset;
            rest.take(length.next_multiple_of(8) - length)?;
        }
        each(Entry {
            head,
            stored_name: &name,
            hash_length,
        });
    }
    // Git's threads start reading where two extensions say, and must find no other entries there.
    let extensions_at = body.len() - rest.0.len();
    let last = body.len().checked_sub(12 + hash_length);
    if let Some(end) = last.and_then(|at| body[at..].strip_prefix(b"EOIE"))
        && Bytes(&end[4..]).number(4)? != extensions_at
    {
        return None;
    }
    let mut links = 0;
    while rest.0.len() >= 8 {
        let (signature, data) = next_extension(&mut rest)?;
        links += usize::from(signature == b"link");
        if signature == b"IEOT" {
            let (mut blocks, mut entries) = (Bytes(data.get(4..)?), 0);
            while let (Some(offset), Some(count)) = (blocks.number(4), blocks.number(4)) {
                let start = *starts.get(entries)?;
                (start as usize == offset).then_some(())?;
                entries += count;
            }
        }
    }
    (links < 2).then_some(extensions_at)
}

/// A signature, and the data.
fn next_extension<'a>(rest: &mut Bytes<'a>) -> Option<(&'a [u8], &'a [u8])> {
    let (signature, length) = (rest.take(4)?, rest.number(4)?);
    Some((signature, rest.take(length)?))
}

/// Whether the entry `name` stays within the work tree.
pub(super) fn stays_inside(name: &Path) -> bool {
    let mut parts = files::bytes_of(name).split(|&byte| byte == b'/');
    parts.all(|part| !matches!(part, b"" | b"." | b".."))
}

/// The real path that an entry names; `None` if the name leads out of the work tree.
pub(super) fn place(work_tree: &Path, name: &Path) -> Option<PathBuf> {
    stays_inside(name).then(|| work_tree.join(name))
}
