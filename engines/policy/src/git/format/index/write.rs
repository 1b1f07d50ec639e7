//! Writing an index, whole and with none of the caches that could make git overlook a change.

use std::io;

use super::{EXTENDED, Entry, ID_AT, INTENT_TO_ADD, MODE_AT, NAME_LENGTH, SIGNATURE};
use crate::git::format::bytes::{common_prefix, push_varint};
use crate::git::format::id::{Digest, Id, Kind};
use crate::git::format::tree::DIRECTORY;

/// Deeper trees are left out of the cache.
const DEEPEST_TREE: usize = 256;

/// A file for our own reading. Its checksum is zero, as with git's `index.skipHash`.
pub(crate) fn encode_unhashed(entries: &[Entry<'_>], hash_length: usize) -> Vec<u8> {
    let mut out = body(entries, 2, &[]);
    out.resize(out.len() + hash_length, 0);
    out
}

/// A file of at least `version`, with those of the named `extensions` that are not empty.
pub(crate) fn encode(
    entries: &[Entry<'_>],
    version: u8,
    extensions: &[(&[u8], &[u8])],
    hash_length: usize,
) -> Vec<u8> {
    let mut out = body(entries, version, extensions);
    let checksum = Digest::of(&out, hash_length);
    out.extend_from_slice(&checksum.0[..hash_length]);
    out
}

fn body(entries: &[Entry<'_>], version: u8, extensions: &[(&[u8], &[u8])]) -> Vec<u8> {
    let has_extended_flags = entries.iter().any(|entry| entry.flags >> 16 != 0);
    let version = if version == 4 {
        4
    } else {
        2 + u8::from(has_extended_flags)
    };
    let mut out = Vec::with_capacity(
        entries
            .iter()
            .map(|entry| entry.head.len() + entry.name.len() + 12)
            .sum(),
    );
    out.extend(
        [
            SIGNATURE,
            &[0, 0, 0, version],
            &(entries.len() as u32).to_be_bytes(),
        ]
        .concat(),
    );
    let mut previous: &[u8] = b"";
    for &Entry {
        head,
        is_unseen,
        flags,
        name,
    } in entries
    {
        let (start, extended) = (out.len(), (flags >> 16) as u16);
        let length = name.len().min(NAME_LENGTH as usize) as u32;
        out.extend_from_slice(head);
        if is_unseen {
            out[start..start + MODE_AT].fill(0);
            out[start + MODE_AT + 4..start + ID_AT].fill(0);
        }
        out.extend_from_slice(
            &((flags | length | if extended == 0 { 0 } else { EXTENDED }) as u16).to_be_bytes(),
        );
        if extended != 0 {
            out.extend_from_slice(&extended.to_be_bytes());
        }
        if version == 4 {
            let kept = common_prefix(name, previous);
            push_varint(&mut out, previous.len() - kept);
            out.extend_from_slice(&name[kept..]);
            out.push(0);
            previous = name;
        } else {
            out.extend_from_slice(name);
            out.resize(start + (out.len() + 1 - start).next_multiple_of(8), 0);
        }
    }
    let is_sparse = entries.iter().any(|entry| entry.name.ends_with(b"/"));
    let filled = extensions
        .iter()
        .copied()
        .filter(|(_, data)| !data.is_empty());
    for (signature, data) in filled.chain(is_sparse.then_some((&b"sdir"[..], &b""[..]))) {
        [signature, &(data.len() as u32).to_be_bytes(), data]
            .iter()
            .for_each(|part| out.extend_from_slice(part));
    }
    out
}

/// The `TREE` extension, without which `git status` and `git commit` would compute every tree
/// again. Git commits these trees without checking them, so the extension is computed and never
/// copied. It names only trees that `exist`.
pub(crate) fn cache_tree(
    entries: &[Entry<'_>],
    hash_length: usize,
    exist: &mut dyn FnMut(Id) -> io::Result<bool>,
) -> io::Result<Vec<u8>> {
    let mut builder = CacheTree { hash_length, exist };
    let mut out = Vec::new();
    builder.node(b"", entries, 0, 0, &mut out)?;
    Ok(out)
}

struct CacheTree<'a> {
    hash_length: usize,
    exist: &'a mut dyn FnMut(Id) -> io::Result<bool>,
}

impl CacheTree<'_> {
    /// Writes the node of the directory `name`, whose `entries` start with `prefix` equal bytes.
    /// Returns its tree, if the node is valid.
    fn node(
        &mut self,
        name: &[u8],
        entries: &[Entry<'_>],
        prefix: usize,
        depth: usize,
        out: &mut Vec<u8>,
    ) -> io::Result<Option<Id>> {
        let (mut tree, mut children, mut subtrees) = (Vec::new(), Vec::new(), 0);
        let mut is_valid = depth < DEEPEST_TREE;
        let sparse = entries.first().filter(|entry| entry.name.len() == prefix);
        let mut rest = if sparse.is_some() || !is_valid {
            &[]
        } else {
            entries
        };
        while let Some(first) = rest.first() {
            let own = &first.name[prefix..];
            let (mode, own, id, count) = match own.iter().position(|&byte| byte == b'/') {
                None => {
                    is_valid &= first.is_merged() && first.flags & INTENT_TO_ADD == 0;
                    (
                        first.mode(),
                        own,
                        Some(Id::from_bytes(&first.head[ID_AT..])),
                        1,
                    )
                }
                Some(slash) => {
                    let directory = &first.name[..prefix + slash + 1];
                    let count = rest.partition_point(|entry| entry.name.starts_with(directory));
                    let id = self.node(
                        &own[..slash],
                        &rest[..count],
                        directory.len(),
                        depth + 1,
                        &mut children,
                    )?;
                    subtrees += 1;
                    (DIRECTORY, &own[..slash], id, count)
                }
            };
            is_valid &= id.is_some();
            let digits = (0..6)
                .rev()
                .map(|place| b'0' + (mode >> (3 * place) & 7) as u8);
            tree.extend(digits.skip_while(|&digit| digit == b'0'));
            [
                b" ",
                own,
                b"\0",
                &id.unwrap_or_default().0[..self.hash_length],
            ]
            .iter()
            .for_each(|part| tree.extend_from_slice(part));
            rest = &rest[count..];
        }
        let id = sparse.map_or_else(|| Id::of(Kind::Tree, &tree, self.hash_length), Entry::id);
        let is_valid = is_valid && (self.exist)(id)?;
        let count = if is_valid { entries.len() as i64 } else { -1 };
        out.extend_from_slice(name);
        out.extend_from_slice(format!("\0{count} {subtrees}\n").as_bytes());
        out.extend_from_slice(&id.0[..if is_valid { self.hash_length } else { 0 }]);
        out.append(&mut children);
        Ok(is_valid.then_some(id))
    }
}
