//! An image as the root, in place of the host's programs.
//!
//! The image is the lower layer of an overlay whose upper layer, in memory, starts with every
//! mount point and file of ours. So nothing is written to the image, and none of its symbolic
//! links is followed during set-up.
//!
//! [`writable`] has what differs if the job may write to the image.

mod mount_points;
mod user;
mod writable;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use orka_policy::{Caller, ImageRoot, ImageWrites, Job, View};
use orka_runtime::Sandbox;
use orka_runtime::sandbox::{Action, Attributes, Operation, Overlay, Upper};

use self::mount_points::{mount_points, tree_of};
pub(super) use self::user::run_as;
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
        // A mount spares a writable root the copy of the file and its directory to the disk.
        let (mode, read_only) = (0o644, false);
        let is_whole = |writes: &ImageWrites| writes.places.iter().any(|place| place == "/");
        layout.add(
            file,
            match root.writes.as_ref().is_some_and(is_whole) {
                true => Action::BoundFile {
                    mode,
                    content,
                    read_only,
                },
                false => Action::File { mode, content },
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
        Some(writes) => writable::open(&mut sandbox.filesystem, root, writes),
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
