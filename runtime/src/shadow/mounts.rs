//! From hidden and guarded host paths to the mounts that one view of them needs.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::{Cover, Guard, Shadows, inside};
use crate::host_path::{below, join};
use crate::sandbox::{Action, Operation, ReplicaEntry};

impl Shadows {
    /// What must directly follow a bind mount of the real path `host` on `dest`.
    pub fn operations(&self, host: &Path, dest: &Path, writable: bool) -> Vec<Operation> {
        if let Some((outer, hidden)) = self.covering(host) {
            let inner = below(host, outer).unwrap_or(Path::new(""));
            return vec![Operation::new(dest, cover_of(&hidden.cover, inner, host))];
        }
        let mut operations = Vec::new();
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
                operations.push(Operation::new(dest, Action::Rebind { read_only: true }));
            }
            for (relative, guard) in inside(&self.guarded, host) {
                match guard {
                    Guard::ReadOnly => {
                        operations.push(Operation::new(
                            join(dest, relative),
                            Action::Rebind { read_only: true },
                        ));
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
            operations.push(Operation::new(
                dest.join(relative),
                cover_of(&hidden.cover, Path::new(""), host),
            ));
            if writable {
                pin(relative.parent());
            }
        }
        if !pinned.is_empty() {
            // First, while the tree has the fewest mounts to copy.
            operations.insert(
                0,
                Operation::new(
                    dest,
                    Action::Pin(pinned.into_iter().rev().map(PathBuf::from).collect()),
                ),
            );
        }
        operations
    }
}

/// The cover for the part at `inner` of a hidden path, which is the real path `host`.
pub(super) fn cover_of(cover: &Cover, inner: &Path, host: &Path) -> Action {
    let Cover::Directory(entries) = cover else {
        return Action::Shadow;
    };
    if !inner.as_os_str().is_empty() && !host.is_dir() {
        return Action::Shadow;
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
    Action::Replica(
        entries
            .iter()
            .map(|entry| ReplicaEntry {
                depth: entry.depth - depth,
                ..entry.clone()
            })
            .collect(),
    )
}
