//! Git's index, versions 2 to 4, whole or split.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, Mode, OFlags};
use sha2::Digest;

use super::files::{self, Bytes, LARGEST_DATA, path_of};
use super::objects::Id;

const LONGEST_NAME: usize = 16 * 1024;
/// Where the mode and the file's size are in an entry.
const MODE_AT: usize = 24;
const SIZE_AT: usize = 36;

pub(super) const GITLINK: usize = 0o160000;
const SYMLINK: usize = 0o120000;
pub(super) const DIRECTORY: usize = 0o040000;
pub(super) const KIND: usize = 0o170000;

pub(super) struct Entry<'a> {
    pub(super) name: &'a Path,
    /// The bits of its mode that [`KIND`] selects.
    pub(super) kind: usize,
    pub(super) id: Id,
    is_executable: bool,
    offset: usize,
}

/// Calls `each` for the entries of the index in `git_dir`. Of a split index it also gives those of
/// the shared part that have since been removed.
pub(super) fn visit(
    git_dir: &Path,
    hash_length: usize,
    mut each: impl FnMut(&Entry<'_>) -> io::Result<()>,
) -> io::Result<()> {
    let mut read = |path: &Path, any_may_be_gitlink: bool| {
        let Some(content) = files::read(path, LARGEST_DATA)? else {
            return Ok((None, false));
        };
        let (mut outcome, mut nameless_gitlink) = (Ok(()), false);
        let shared = parse(&content, hash_length, |mut entry| {
            // An entry without a name replaces one of the shared part.
            if entry.name.as_os_str().is_empty() {
                nameless_gitlink |= entry.kind == GITLINK;
            } else if outcome.is_ok() {
                outcome = each(&entry);
                if any_may_be_gitlink && outcome.is_ok() {
                    entry.kind = GITLINK;
                    outcome = each(&entry);
                }
            }
        });
        outcome.and(
            shared
                .map(|shared| (shared, nameless_gitlink))
                .ok_or_else(|| files::damaged(path)),
        )
    };
    if let (Some(shared), nameless_gitlink) = read(&git_dir.join("index"), false)? {
        read(
            &git_dir.join(format!("sharedindex.{}", shared.hex(hash_length))),
            nameless_gitlink,
        )?;
    }
    Ok(())
}

/// The name of the shared part, if there is one; `None` if `content` is no index.
pub(super) fn parse(
    content: &[u8],
    hash_length: usize,
    mut each: impl FnMut(Entry<'_>),
) -> Option<Option<Id>> {
    let body = content.get(..content.len().checked_sub(hash_length)?)?;
    let mut rest = Bytes(body.strip_prefix(b"DIRC")?);
    let version = rest.number(4).filter(|version| (2..=4).contains(version))?;
    let (mut name, mut offsets) = (Vec::new(), Vec::new());
    for _ in 0..rest.number(4)? {
        let offset = body.len() - rest.0.len();
        offsets.push(offset);
        let mode = Bytes(&rest.take(SIZE_AT + 4)?[MODE_AT..]).number(4)?;
        let id = Id::from_bytes(rest.take(hash_length)?);
        let flags = rest.number(2)?;
        rest.take(if flags & 0x4000 == 0 { 0 } else { 2 })?;
        let kept = if version == 4 {
            name.len().saturating_sub(rest.varint()?)
        } else {
            0
        };
        name.truncate(kept);
        name.extend(rest.until(0)?);
        // Git goes by the length in the flags, so a name that differs would read differently there.
        if name.len().min(0xfff) != flags & 0xfff || name.len() > LONGEST_NAME {
            return None;
        }
        if version < 4 {
            let length = body.len() - rest.0.len() - offset;
            rest.take(length.next_multiple_of(8) - length)?;
        }
        let name = path_of(name.strip_suffix(b"/").unwrap_or(&name));
        each(Entry {
            name,
            kind: mode & KIND,
            is_executable: mode & 0o100 != 0,
            id,
            offset,
        });
    }
    // Git's threads start reading where two extensions say, and must find no other entries there.
    let last_extension = body
        .len()
        .checked_sub(12 + hash_length)
        .map(|at| &body[at..]);
    if let Some(end) = last_extension.and_then(|last| last.strip_prefix(b"EOIE"))
        && Bytes(&end[4..]).number(4)? != body.len() - rest.0.len()
    {
        return None;
    }
    let mut shared = None;
    while let (Some(signature), Some(length)) = (rest.take(4), rest.number(4)) {
        let extension = rest.take(length)?;
        if signature == b"IEOT" {
            let (mut blocks, mut entries) = (Bytes(extension.get(4..)?), 0);
            while let (Some(offset), Some(count)) = (blocks.number(4), blocks.number(4)) {
                offsets
                    .get(entries)
                    .filter(|&&expected| expected == offset)?;
                entries += count;
            }
        } else if signature == b"link" {
            shared = Some(Id::from_bytes(extension.get(..hash_length)?)).filter(|id| !id.is_null());
        }
    }
    Some(shared)
}

/// The real path that an entry names; `None` if the name leads out of the work tree.
pub(super) fn place(work_tree: &Path, name: &Path) -> Option<PathBuf> {
    let mut parts = files::bytes_of(name).split(|&byte| byte == b'/');
    parts
        .all(|part| !matches!(part, b"" | b"." | b".."))
        .then(|| work_tree.join(name))
}

/// What the index says of masks that a mask, being a plain file, does not.
#[derive(Clone, Copy, Default)]
pub(super) struct MaskedModes {
    pub(super) executable: bool,
    pub(super) symlink: bool,
}

/// Zeroes the recorded file size of each mask, as git itself does to those whose
/// timestamps it cannot trust. Git takes any other difference in size for a change without
/// comparing content, and so would call every mask modified. Notes their `modes` on the way.
pub(super) fn forget_sizes(
    git_dir: &Path,
    hash_length: usize,
    modes: &mut MaskedModes,
    is_mask: impl Fn(&Path) -> bool,
) -> io::Result<()> {
    let path = git_dir.join("index");
    let Some((original, size)) = files::open_file(&path)? else {
        return Ok(());
    };
    let before = original.metadata()?;
    let mut content = crate::user_file::read_to_limit(&original, size, LARGEST_DATA)?;
    let mut sizes = Vec::new();
    parse(&content, hash_length, |entry| {
        let size = entry.offset + SIZE_AT..entry.offset + SIZE_AT + 4;
        if is_mask(entry.name) {
            modes.executable |= entry.is_executable;
            modes.symlink |= entry.kind == SYMLINK;
            sizes.extend(Some(size).filter(|size| content[size.clone()] != [0; 4]));
        }
    })
    .ok_or_else(|| files::damaged(&path))?;
    if sizes.is_empty() {
        return Ok(());
    }
    sizes.into_iter().for_each(|size| content[size].fill(0));
    content.truncate(content.len() - hash_length);
    match hash_length {
        20 => content.extend(sha1::Sha1::digest(&content)),
        _ => content.extend(sha2::Sha256::digest(&content)),
    }

    let (directory, _) = files::parent_of(&path)?;
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    let mut lock = File::from(rustix::fs::openat(
        &directory,
        "index.lock",
        flags,
        Mode::RUSR,
    )?);
    let mut commit = || {
        // The open file keeps its inode number from being used again.
        if rustix::fs::lstat(&path)?.st_ino != rustix::fs::fstat(&original)?.st_ino {
            return Err(io::ErrorKind::Interrupted.into());
        }
        lock.write_all(&content)?;
        lock.set_permissions(before.permissions())?;
        // Git judges by the index's own time which entries it can trust.
        lock.set_modified(before.modified()?)?;
        Ok(rustix::fs::renameat(
            &directory,
            "index.lock",
            &directory,
            "index",
        )?)
    };
    commit().inspect_err(|_: &io::Error| {
        let _ = rustix::fs::unlinkat(&directory, "index.lock", AtFlags::empty());
    })
}
