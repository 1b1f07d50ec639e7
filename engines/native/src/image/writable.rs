//! An image whose root, or some of whose directories, take writes for one run.
//!
//! The overlay's upper layer is on disk, and the mount points are in a *seed*, a layer in memory above
//! the image. A directory of the seed hides the owner and the mode of the image's, so where those
//! matter, set-up makes the mount point in the upper layer instead.

use std::collections::BTreeSet;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use orka_host::tree::TreeEntry;
use orka_policy::{ImageRoot, ImageWrites};
use orka_runtime::sandbox::{Action, Operation, Upper};

use super::mount_points::{mount_points, tree_of};

/// Changes `operations` to leave the places of `writes` writable, and returns the upper layer.
pub(super) fn open(
    operations: &mut Vec<Operation>,
    root: &ImageRoot,
    writes: &ImageWrites,
) -> Upper {
    let (top, temporary) = (Path::new("/"), Path::new("/tmp"));
    let mut places = BTreeSet::from_iter(writes.places.iter().map(PathBuf::as_path));
    let is_whole = places.remove(top);
    places.insert(temporary);
    let make = |place| Operation::new(place, Action::Directory { mode: 0o755 });
    operations.splice(..0, places.iter().map(make));
    let seed = seed(operations, root);

    // A mount of its own keeps a place writable when the root is made read-only.
    let mounts = places.iter().filter(|_| !is_whole);
    let mounts = mounts.map(|place| Operation::new(place, Action::Rebind { read_only: false }));
    let is_seeded = seed
        .iter()
        .any(|entry| entry.depth == 0 && entry.name == "tmp");
    let is_open =
        !is_seeded && status(root, temporary).is_some_and(|found| found.mode() & 0o7777 == 0o1777);
    let open = (!is_open).then(|| Operation::new(temporary, Action::Chmod { mode: 0o1777 }));
    operations.splice(places.len()..places.len(), mounts.chain(open));
    operations.retain(|operation| {
        !(is_whole && operation.dest == top && matches!(operation.action, Action::Restrict(_)))
    });
    Upper::Throwaway {
        directory: writes.directory.clone(),
        seed,
    }
}

/// The mount points that the image has something else in place of, and those that it lacks if the
/// directories above them are like the seed's.
fn seed(operations: &[Operation], root: &ImageRoot) -> Vec<TreeEntry> {
    let caller = (
        rustix::process::geteuid().as_raw(),
        rustix::process::getegid().as_raw(),
    );
    let is_plain = |directory: &Path| {
        let is_like_seed = |found: Metadata| {
            (found.uid(), found.gid()) == caller && found.mode() & 0o7777 == 0o755
        };
        directory.parent().is_none() || status(root, directory).is_none_or(is_like_seed)
    };
    // The seed's files are read-only, and would stay so.
    let is_written = |path: &Path| {
        let mut files = operations
            .iter()
            .filter(|one| matches!(one.action, Action::File { .. }));
        files.any(|file| file.dest == path)
    };
    let mut needed = mount_points(operations);
    let seeded = needed
        .iter()
        .filter(|&(path, &is_directory)| match status(root, path) {
            Some(found) => found.is_symlink() || found.is_dir() != is_directory,
            None => !is_written(path) && path.ancestors().skip(1).all(is_plain),
        });
    let seeded = BTreeSet::from_iter(seeded.flat_map(|(path, _)| path.ancestors()));
    needed.retain(|path, _| seeded.contains(path));
    tree_of(needed)
}

/// What the image has at `path`, with its access layer.
fn status(root: &ImageRoot, path: &Path) -> Option<Metadata> {
    let relative = path.strip_prefix("/").unwrap_or(path);
    let mut layers = root.access_layer.iter().chain([&root.directory]);
    layers.find_map(|layer| layer.join(relative).symlink_metadata().ok())
}
