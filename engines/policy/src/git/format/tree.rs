//! The entries of tree objects, and the modes and names that they share with the index.

use super::bytes::Bytes;
use super::id::Id;

pub(crate) const KIND: u32 = 0o170000;
pub(crate) const GITLINK: u32 = 0o160000;
pub(crate) const SYMLINK: u32 = 0o120000;
pub(crate) const FILE: u32 = 0o100644;
pub(crate) const EXECUTABLE: u32 = 0o100755;
pub(crate) const DIRECTORY: u32 = 0o040000;

/// Whether a checkout of the path component `name` could leave the work tree or enter `.git`, on
/// any filesystem. HFS+ passes over some invisible characters, and NTFS over final dots
/// and spaces and a `:STREAM`; it also knows `.git` as `git~1`, and splits at a backslash.
pub(crate) fn is_forbidden_name(name: &[u8]) -> bool {
    let is_ignored = |character: &char| matches!(character, '\u{200c}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{206a}'..='\u{206f}' | '\u{feff}');
    let is_git_on_hfs = || {
        let text = String::from_utf8_lossy(name);
        let visible = text.chars().filter(|character| !is_ignored(character));
        visible
            .map(|character| character.to_ascii_lowercase())
            .eq(".git".chars())
    };
    let is_git_on_ntfs = |part: &[u8]| {
        [&b".git"[..], b"git~1"].iter().any(|git| {
            part.split_at_checked(git.len())
                .is_some_and(|(start, end)| {
                    let mut before_stream = end.iter().take_while(|&&byte| byte != b':');
                    start.eq_ignore_ascii_case(git)
                        && before_stream.all(|byte| b". ".contains(byte))
                })
        })
    };
    matches!(name, b"" | b"." | b"..")
        || name.contains(&b'/')
        || name.split(|&byte| byte == b'\\').any(is_git_on_ntfs)
        || !name.is_ascii() && is_git_on_hfs()
}

pub(crate) struct TreeEntry<'a> {
    pub(crate) mode: u32,
    pub(crate) name: &'a [u8],
    pub(crate) id: Id,
}

impl<'a> TreeEntry<'a> {
    pub(crate) fn next(rest: &mut Bytes<'a>, hash_length: usize) -> Option<Self> {
        let mut text = Bytes(rest.until(0)?);
        let digits = text.until(b' ')?.iter();
        let mode = digits.fold(0, |mode, &digit| mode << 3 | u32::from(digit & 7));
        let name = Some(text.0).filter(|name| name.first().is_some_and(|&first| first != b'/'))?;
        Some(Self {
            mode,
            name,
            id: Id::from_bytes(rest.take(hash_length)?),
        })
    }

    pub(crate) fn kind(&self) -> u32 {
        self.mode & KIND
    }

    /// Trees are sorted as if a directory's name ended in a slash.
    pub(crate) fn order(&self) -> impl Iterator<Item = &'a u8> + use<'a> {
        self.name
            .iter()
            .chain((self.kind() == DIRECTORY).then_some(&b'/'))
    }

    /// Moves along the tree `other` to an entry of this name and kind, if it has one.
    pub(crate) fn seek(&self, other: &mut Bytes<'_>, hash_length: usize) -> Option<Id> {
        loop {
            let mut ahead = *other;
            let candidate = TreeEntry::next(&mut ahead, hash_length)?;
            let is_same = candidate.name == self.name && candidate.kind() == self.kind();
            if !is_same && candidate.order().gt(self.order()) {
                return None;
            }
            *other = ahead;
            if is_same {
                return Some(candidate.id);
            }
        }
    }
}

/// Whether `data` is a sorted tree that is safe to check out.
pub(crate) fn is_well_formed(data: &[u8], hash_length: usize) -> bool {
    let (mut rest, mut previous) = (Bytes(data), None::<TreeEntry<'_>>);
    // The earlier names that this one starts with: `a.b` sorts between a link `a` and a directory `a`.
    let mut prefixes: Vec<&[u8]> = Vec::new();
    while !rest.0.is_empty() {
        let Some(entry) = TreeEntry::next(&mut rest, hash_length) else {
            return false;
        };
        while prefixes
            .pop_if(|name| !entry.name.starts_with(name))
            .is_some()
        {}
        if is_forbidden_name(entry.name)
            || prefixes.last() == Some(&entry.name)
            || previous.is_some_and(|previous| previous.order().ge(entry.order()))
        {
            return false;
        }
        prefixes.push(entry.name);
        previous = Some(entry);
    }
    true
}
