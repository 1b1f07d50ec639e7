//! From hidden and guarded host paths to the mounts that one view of them needs.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use orka_host::host_path::{below, join};
use orka_host::tree::TreeEntry;

use super::{Cover, Guard, Hidden, Shadows, inside};

/// A mount that hides or guards a path, in terms that every engine can carry out.
#[derive(Clone, Debug)]
pub enum Mount {
    /// An empty read-only file.
    EmptyFile,
    /// A read-only directory with these names in it, each file empty.
    EmptyTree(Vec<TreeEntry>),
    /// The path itself, read-only.
    ReadOnly,
    /// Keeps these directories below the path from being renamed. Each comes before its parent.
    Pin(Vec<PathBuf>),
}

impl Hidden {
    /// The mount that hides the whole path.
    pub fn into_mount(self) -> Mount {
        match self.cover {
            Cover::File => Mount::EmptyFile,
            Cover::Directory(entries) => Mount::EmptyTree(entries),
        }
    }
}

impl Shadows {
    /// What must directly follow a bind mount of the real path `host` on `dest`.
    pub fn mounts(&self, host: &Path, dest: &Path, writable: bool) -> Vec<(PathBuf, Mount)> {
        if let Some((outer, hidden)) = self.covering(host) {
            let inner = below(host, outer).unwrap_or(Path::new(""));
            return vec![(dest.to_owned(), cover_of(&hidden.cover, inner, host))];
        }
        let mut mounts = Vec::new();
        // Renaming a parent would move a path out of the reach of its pattern, or of its guard.
        let mut pinned = BTreeSet::<OsString>::new();
        let mut pin = |directory: Option<&Path>| {
            let directories = directory.into_iter().flat_map(Path::ancestors);
            directories
                .take_while(|directory| {
                    !directory.as_os_str().is_empty() && pinned.insert(directory.into())
                })
                .count()
        };
        if writable {
            let is_read_only = |path: &Path| self.guarded.get(path) == Some(&Guard::ReadOnly);
            if host.ancestors().skip(1).any(is_read_only) {
                mounts.push((dest.to_owned(), Mount::ReadOnly));
            }
            for (relative, guard) in inside(&self.guarded, host) {
                match guard {
                    Guard::ReadOnly => {
                        mounts.push((join(dest, relative), Mount::ReadOnly));
                        pin(relative.parent())
                    }
                    Guard::Pinned => pin(Some(relative)),
                    Guard::Substituted => pin(relative.parent()),
                };
            }
        }
        let substituted =
            inside(&self.guarded, host).filter(|(_, guard)| **guard == Guard::Substituted);
        let substituted: Vec<&Path> = substituted.map(|(relative, _)| relative).collect();
        let shows = |relative: &Path| !substituted.iter().any(|outer| relative.starts_with(outer));
        for (relative, hidden) in inside(&self.hidden, host).filter(|(relative, _)| shows(relative))
        {
            mounts.push((
                dest.join(relative),
                cover_of(&hidden.cover, Path::new(""), host),
            ));
            if writable {
                pin(relative.parent());
            }
        }
        if !pinned.is_empty() {
            // First, while the tree has the fewest mounts to copy.
            mounts.insert(
                0,
                (
                    dest.to_owned(),
                    Mount::Pin(pinned.into_iter().rev().map(PathBuf::from).collect()),
                ),
            );
        }
        mounts
    }
}

/// The cover for the part at `inner` of a hidden path, which is the real path `host`.
fn cover_of(cover: &Cover, inner: &Path, host: &Path) -> Mount {
    let Cover::Directory(entries) = cover else {
        return Mount::EmptyFile;
    };
    if !inner.as_os_str().is_empty() && !host.is_dir() {
        return Mount::EmptyFile;
    }
    let mut entries = entries.as_slice();
    let mut depth = 0;
    for name in inner {
        let start = entries
            .iter()
            .position(|entry| entry.depth == depth && entry.name == name)
            .map_or(entries.len(), |at| at + 1);
        let length = entries[start..]
            .iter()
            .take_while(|entry| entry.depth > depth)
            .count();
        entries = &entries[start..start + length];
        depth += 1;
    }
    Mount::EmptyTree(
        entries
            .iter()
            .map(|entry| TreeEntry {
                depth: entry.depth - depth,
                ..entry.clone()
            })
            .collect(),
    )
}
