//! An image as the root, in place of the host's programs.
//!
//! The image is the lower layer of an overlay whose upper layer, in memory, starts with every
//! mount point and file of ours. So nothing is written to the image, and none of its symbolic
//! links is followed during set-up.
//!
//! If the job may write to the image, the upper layer is on disk, and set-up makes the mount points
//! in it. Only what is in their way is covered beforehand, so that directories keep their owners.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use orka_host::host_path::is_within;
use orka_host::tree::TreeEntry;
use orka_policy::{Caller, ImageRoot, ImageWrites, Job, View};
use orka_runtime::Sandbox;
use orka_runtime::sandbox::{Action, Attributes, Bind, Operation, Overlay, Source, Upper};

use super::layout::Layout;
use super::{git, system};
use crate::Error;
use crate::environment::Environment;
use crate::network::{RESOLVER_FILES, shares_resolver_file};

/// Returns the environment and the working directory.
pub(super) fn add_to(
    layout: &mut Layout,
    job: &Job,
    root: &ImageRoot,
    caller: &Caller,
    view: &View,
) -> Result<(Environment, PathBuf), Error> {
    layout.add("/dev/shm", Action::Scratch { mode: 0o1777 });
    if root.writes.is_none() {
        layout.add("/tmp", Action::Scratch { mode: 0o1777 });
    }
    for directory in root
        .scratch
        .iter()
        .map(PathBuf::as_path)
        .chain([Path::new("/dev")])
    {
        layout.add(directory, Action::Scratch { mode: 0o755 });
    }
    system::add_kernel_files(layout, job, caller)?;
    for (name, text) in RESOLVER_FILES {
        let file = Path::new("/etc").join(name);
        let content = match shares_resolver_file(job, name) {
            true => std::fs::read(&file).unwrap_or_default().into(),
            false => text.as_bytes().into(),
        };
        layout.add(
            file,
            Action::File {
                mode: 0o644,
                content,
            },
        );
    }
    for (path, content) in &root.files {
        let (mode, content) = (0o644, content[..].into());
        layout.add(path, Action::File { mode, content });
    }
    if let Some(directory) = &root.new_workdir {
        layout.add(directory, Action::Directory { mode: 0o755 });
    }
    if let Some(secrets) = &root.secrets {
        layout.add(&secrets.directory, Action::Scratch { mode: 0o555 });
        for (name, content) in &secrets.files {
            let content = content[..].into();
            layout.add(
                secrets.directory.join(name),
                Action::File {
                    mode: 0o444,
                    content,
                },
            );
        }
    }

    let mut environment = BTreeMap::new();
    if !job.shares.is_empty() {
        let for_git = git::add_to(layout, view, caller, None, true);
        environment.extend(
            for_git
                .into_iter()
                .map(|(name, value)| (name.into(), value)),
        );
    }
    for variable in &job.variables {
        environment.extend(
            variable
                .value
                .clone()
                .map(|value| (variable.name.clone(), value)),
        );
    }
    let workdir = Path::new("/").join(job.workdir.as_deref().unwrap_or(Path::new("/")));
    Ok((environment.into_iter().collect(), workdir))
}

/// Puts the image beneath the sandbox's operations.
pub(super) fn use_as_root(sandbox: &mut Sandbox, root: &ImageRoot, view: &View) {
    let upper = match &root.writes {
        None => Upper::Seeded(tree_of(mount_points(&sandbox.filesystem))),
        Some(writes) => open_for_writing(&mut sandbox.filesystem, &root.directory, writes),
    };
    let lower = Vec::from_iter(root.access_layer.iter().chain([&root.directory]).cloned());
    let overlay = Action::Overlay(Overlay { lower, upper });
    sandbox.filesystem.insert(0, Operation::new("/", overlay));
    // The watcher finds a tree by its path, so the command must not rename a directory above one.
    for tree in &view.trees {
        let above = tree
            .dest
            .ancestors()
            .skip(1)
            .filter_map(|parent| parent.strip_prefix("/").ok());
        let above = Vec::from_iter(above.filter(|parent| *parent != "").map(Path::to_owned));
        if !above.is_empty() {
            sandbox
                .filesystem
                .push(Operation::new("/", Action::Pin(above)));
        }
    }
    let filled = root
        .secrets
        .iter()
        .map(|secrets| secrets.directory.as_path())
        .chain([Path::new("/dev")]);
    sandbox.filesystem.extend(filled.map(|directory| {
        Operation::new(directory, Action::Restrict(Attributes::MOUNT_ATTR_RDONLY))
    }));
    let process = &mut sandbox.process;
    process.look_up_home = !process.environment.iter().any(|(name, _)| name == "HOME");
    process.no_shell_fallback = true;
    process.privileged_workdir = true;
}

/// Changes `operations` to leave the places of `writes` writable, and returns the upper layer.
fn open_for_writing(operations: &mut Vec<Operation>, image: &Path, writes: &ImageWrites) -> Upper {
    let (top, temporary) = (Path::new("/"), Path::new("/tmp"));
    let mut places = BTreeSet::from_iter(writes.places.iter().map(PathBuf::as_path));
    let is_whole = places.remove(top);
    places.insert(temporary);
    let make = |place| Operation::new(place, Action::Directory { mode: 0o755 });
    operations.splice(..0, places.iter().map(make));

    let mut needed = mount_points(operations);
    let is_in_the_way = |path: &Path, wants_directory: bool| {
        let found = image
            .join(path.strip_prefix(top).unwrap_or(path))
            .symlink_metadata();
        found.is_ok_and(|found| found.is_symlink() || found.is_dir() != wants_directory)
    };
    let covered = needed
        .iter()
        .filter(|&(path, &kind)| is_in_the_way(path, kind));
    let covered = BTreeSet::from_iter(covered.flat_map(|(path, _)| path.ancestors()));
    needed.retain(|path, _| covered.contains(path));
    let seed = tree_of(needed);

    // A mount of its own keeps a place writable when the root is made read-only.
    let mounts = places.iter().filter(|_| !is_whole);
    let mounts = mounts.map(|place| Operation::new(place, Action::Rebind { read_only: false }));
    let open = Operation::new(temporary, Action::Chmod { mode: 0o1777 });
    operations.splice(places.len()..places.len(), mounts.chain([open]));
    operations.retain(|operation| {
        !(is_whole && operation.dest == top && matches!(operation.action, Action::Restrict(_)))
    });
    Upper::Throwaway {
        directory: writes.directory.clone(),
        seed,
    }
}

/// What `operations` need in the root itself, as opposed to in one of their mounts, with whether
/// each is a directory.
fn mount_points(operations: &[Operation]) -> BTreeMap<&Path, bool> {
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

fn tree_of(is_directory: BTreeMap<&Path, bool>) -> Vec<TreeEntry> {
    let entries = is_directory.into_iter().filter_map(|(path, is_directory)| {
        Some(TreeEntry {
            name: path.file_name()?.to_owned(),
            depth: path.iter().count() - 2,
            is_directory,
        })
    });
    entries.collect()
}

/// The usual advice for a missing program is to share it from the host, which is no use in an image.
pub(super) fn reworded(error: Error, job: &Job) -> Error {
    // For a whole command line in one word, the usual advice is right.
    let is_name = |word: &OsString| {
        !word
            .as_encoded_bytes()
            .iter()
            .any(|byte| b" =".contains(byte))
    };
    let applies =
        job.root.is_some() && error.status() == 127 && job.command.first().is_some_and(is_name);
    match error {
        Error::Launch(failure) if applies => Error::NotInImage(failure),
        other => other,
    }
}
