//! Moving `/tmp` and the home from memory to disk, where they can grow as they would outside.
//!
//! The sandbox is first laid out with these in memory, which is also what it falls back on. Once the
//! run has a directory for each, that is mounted instead, and the operations that only made its
//! files and links are left out.

use std::path::{Path, PathBuf};

use orka_host::host_path::below;
use orka_policy::scratch::ScratchTree;
use orka_policy::{ImageRoot, Node};
use orka_runtime::sandbox::{Action, Bind, Content, Operation, Source};

const TEMPORARY: [&str; 2] = ["/tmp", "/var/tmp"];

/// What an operation has to do with the scratch tree that has this index.
#[derive(Clone, Copy, Debug)]
enum Role {
    Root(usize),
    /// The tree's skeleton has what it makes.
    Content,
    Other,
}

/// How to change a sandbox's operations once its scratch trees are on disk.
#[derive(Debug, Default)]
pub(crate) struct OnDisk(Vec<Role>);

/// The trees for the temporary directories, and for those of `places` that are in memory.
pub(crate) fn plan(operations: &[Operation], places: &[&Path]) -> (Vec<ScratchTree>, OnDisk) {
    let (mut trees, mut roles) = (
        Vec::<ScratchTree>::new(),
        Vec::with_capacity(operations.len()),
    );
    // Each mount so far, with the index of its tree if it is one.
    let mut mounts: Vec<(&Path, Option<usize>)> = Vec::new();
    for Operation { dest, action, .. } in operations {
        let mut role = Role::Other;
        let node = match action {
            Action::Directory { .. } => Some(Node::Directory),
            Action::File {
                mode,
                content: Content::Bytes(content),
            } => Some(Node::File {
                content: content.to_vec(),
                mode: *mode,
            }),
            Action::Symlink { target } => Some(Node::Link(target.clone())),
            Action::Bind(_)
            | Action::Mount(_)
            | Action::Overlay(_)
            | Action::Scratch { .. }
            | Action::BoundFile { .. } => None,
            _ => {
                roles.push(role);
                continue;
            }
        };
        let is_mount = node.is_none();
        let outer = mounts
            .iter()
            .rev()
            .find_map(|(outer, tree)| Some((below(dest, outer)?, *tree)));
        if let Some((relative, Some(tree))) = outer
            && add(&mut trees[tree], relative, node)
            && !is_mount
        {
            role = Role::Content;
        }
        let is_temporary = TEMPORARY
            .iter()
            .any(|temporary| dest.as_os_str() == *temporary);
        if let Action::Scratch { mode } = *action
            && (is_temporary
                || places
                    .iter()
                    .any(|place| place.as_os_str() == dest.as_os_str()))
        {
            role = Role::Root(trees.len());
            mounts.push((dest, Some(trees.len())));
            trees.push(ScratchTree {
                dest: dest.clone(),
                mode,
                is_temporary,
                names_lost_work: true,
                skeleton: Default::default(),
            });
        } else if is_mount {
            mounts.push((dest, None));
        }
        roles.push(role);
    }
    (trees, OnDisk(roles))
}

/// The same for an image as the root, where users expect nothing to last.
pub(crate) fn plan_for_image(
    operations: &[Operation],
    root: &ImageRoot,
) -> (Vec<ScratchTree>, OnDisk) {
    // Another OCI runtime has the image elsewhere, and makes files that the caller cannot remove.
    if operations
        .first()
        .is_none_or(|first| first.dest != Path::new("/"))
    {
        return Default::default();
    }
    let places = Vec::from_iter(root.scratch.iter().map(PathBuf::as_path));
    let (mut trees, on_disk) = plan(operations, &places);
    trees
        .iter_mut()
        .for_each(|tree| tree.names_lost_work = false);
    (trees, on_disk)
}

/// Returns false if the way to `relative` leads through anything but directories.
fn add(tree: &mut ScratchTree, relative: &Path, node: Option<Node>) -> bool {
    let parents = || relative.ancestors().skip(1).filter(|parent| *parent != "");
    let is_blocked = |parent| {
        tree.skeleton
            .get(parent)
            .is_some_and(|known| *known != Some(Node::Directory))
    };
    if relative == "" || tree.skeleton.contains_key(relative) || parents().any(is_blocked) {
        return false;
    }
    tree.skeleton
        .extend(parents().map(|parent| (parent.to_owned(), Some(Node::Directory))));
    tree.skeleton.insert(relative.to_owned(), node);
    true
}

impl OnDisk {
    pub(crate) fn apply(&self, operations: &mut Vec<Operation>, directories: &[PathBuf]) {
        let mut roles = self.0.iter();
        operations.retain_mut(|operation| match roles.next() {
            Some(&Role::Root(tree)) => {
                operation.action = Action::Bind(Bind {
                    source: Source::Resolved(directories[tree].clone()),
                    recursive: false,
                    ..Bind::of("", true)
                });
                true
            }
            Some(Role::Content) => false,
            _ => true,
        });
    }
}
