//! The files and directories that set-up needs in an image's root.

use std::collections::BTreeMap;
use std::path::Path;

use orka_host::host_path::is_within;
use orka_host::tree::TreeEntry;
use orka_runtime::sandbox::{Action, Bind, Operation, Source};

/// What `operations` need in the root itself, as opposed to in one of their mounts, with whether
/// each is a directory.
pub(super) fn mount_points(operations: &[Operation]) -> BTreeMap<&Path, bool> {
    let mut mounts: Vec<&Path> = Vec::new();
    let mut is_directory: BTreeMap<&Path, bool> = BTreeMap::new();
    for Operation { dest, action, .. } in operations {
        if dest.parent().is_none() || mounts.iter().any(|mount| is_within(dest, mount)) {
            continue;
        }
        is_directory.extend(dest.ancestors().skip(1).map(|parent| (parent, true)));
        let wants_directory = match action {
            Action::Symlink { .. } => continue,
            Action::File { .. } | Action::BoundFile { .. } | Action::Socket(_) => false,
            Action::Bind(Bind {
                source: Source::Path(host) | Source::Resolved(host),
                ..
            }) => host.metadata().map_or(true, |found| found.is_dir()),
            _ => true,
        };
        is_directory.insert(dest, wants_directory);
        mounts.extend((!matches!(action, Action::Directory { .. })).then_some(dest.as_path()));
    }
    is_directory
}

pub(super) fn tree_of(is_directory: BTreeMap<&Path, bool>) -> Vec<TreeEntry> {
    let entries = is_directory.into_iter().filter_map(|(path, is_directory)| {
        Some(TreeEntry {
            name: path.file_name()?.to_owned(),
            depth: path.iter().count() - 2,
            is_directory,
        })
    });
    entries.collect()
}
