//! An image as the root, in place of the host's programs.
//!
//! The image is the lower layer of an overlay whose upper layer, in memory, starts with every
//! mount point and file of ours. So nothing is written to the image, and none of its symbolic
//! links is followed during set-up.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use orka_host::host_path::is_within;
use orka_host::tree::TreeEntry;
use orka_policy::{Caller, ImageRoot, Job, View};
use orka_runtime::Sandbox;
use orka_runtime::sandbox::{Action, Attributes, Bind, IdMaps, Operation, Overlay, Source, Upper};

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
    for temporary in ["/tmp", "/dev/shm"] {
        layout.add(temporary, Action::Scratch { mode: 0o1777 });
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

/// Puts the image beneath the sandbox's operations, and makes the caller its user.
pub(super) fn use_as_root(sandbox: &mut Sandbox, root: &ImageRoot) {
    let overlay = Overlay {
        lower: vec![root.directory.clone()],
        upper: Upper::Seeded(mount_points(&sandbox.filesystem)),
    };
    sandbox
        .filesystem
        .insert(0, Operation::new("/", Action::Overlay(overlay)));
    let filled = root
        .secrets
        .iter()
        .map(|secrets| secrets.directory.as_path())
        .chain([Path::new("/dev")]);
    sandbox.filesystem.extend(filled.map(|directory| {
        Operation::new(directory, Action::Restrict(Attributes::MOUNT_ATTR_RDONLY))
    }));
    sandbox.namespaces.id_maps = IdMaps::Caller {
        uid: root.id,
        gid: root.id,
    };
    let process = &mut sandbox.process;
    process.look_up_home = !process.environment.iter().any(|(name, _)| name == "HOME");
    process.no_shell_fallback = true;
}

/// What `operations` need in the root itself, as opposed to in one of their mounts.
fn mount_points(operations: &[Operation]) -> Vec<TreeEntry> {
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
    let entries = is_directory.into_iter().filter_map(|(path, is_directory)| {
        Some(TreeEntry {
            name: path.file_name()?.to_owned(),
            depth: path.iter().count() - 2,
            is_directory,
        })
    });
    entries.collect()
}
