//! Collects what the sandbox shows, in any order, and turns it into ordered operations.
//!
//! The user's trees win: a default that lies in one of them is left out, unless a fresh mount of
//! the kernel's or of temporary space stands between the two, as with `--ro /` and `/tmp`.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use orka_host::host_path::{self, Link, Resolved, below, is_within};
use orka_policy::view::MountedTree;
use orka_policy::{InternalMount, Node, Substitute, View};
use orka_runtime::sandbox::{Action, Attributes, Bind, Operation, Overlay, Source, Upper};

use crate::copies::{self, Writes};
use crate::shadows;

/// Where the project's package caches show.
pub(crate) const PACKAGE_CACHE: &str = "/run/orka/cache";
/// Fresh even when the user mounts `/`.
const ALWAYS_FRESH: [&str; 4] = ["/proc", "/dev", "/tmp", "/run"];

pub(super) struct Layout {
    trees: Vec<MountedTree>,
    defaults: Vec<Operation>,
    /// The directory that stands in for `/etc`.
    etc: Option<PathBuf>,
}

impl Layout {
    pub(super) fn new(trees: Vec<MountedTree>) -> Self {
        Self {
            trees,
            defaults: Vec::with_capacity(96),
            etc: None,
        }
    }

    /// Whether the root is an empty directory of ours, not one of the user's trees.
    pub(super) fn root_is_ours(&self) -> bool {
        self.tree_at(Path::new("/")).is_none()
    }

    /// The user's tree that provides `dest`, if one does.
    fn tree_at(&self, dest: &Path) -> Option<&MountedTree> {
        let is_fresh = || {
            ALWAYS_FRESH
                .iter()
                .any(|fresh| is_within(dest, Path::new(fresh)))
        };
        let providers = self.trees.iter().filter(|tree| {
            is_within(dest, &tree.dest) && (tree.dest.parent().is_some() || !is_fresh())
        });
        providers.max_by_key(|tree| tree.dest.as_os_str().len())
    }

    /// The innermost default that `path` is or lies in.
    fn default_at(&self, path: &Path) -> Option<&Operation> {
        let enclosing = self
            .defaults
            .iter()
            .filter(|operation| is_within(path, &operation.dest));
        enclosing.max_by_key(|operation| operation.dest.as_os_str().len())
    }

    /// Whether the host's real `path` shows at its own place as part of a default.
    pub(super) fn shows_by_default(&self, path: &Path) -> bool {
        self.tree_at(path).is_none()
            && self
                .default_at(path)
                .is_some_and(|operation| matches!(operation.action, Action::Bind(_)))
    }

    /// Whether the host's `path` shows at its own place.
    pub(super) fn shows(&self, path: &Path) -> bool {
        host_path::resolve(path).is_ok_and(|found| {
            self.shows_by_default(&found.real)
                || self
                    .tree_at(&found.real)
                    .is_some_and(|tree| tree.dest == tree.host.real)
        })
    }

    /// Whether none of the user's trees provides `dest`.
    pub(super) fn is_free(&self, dest: &Path) -> bool {
        self.tree_at(dest).is_none()
    }

    /// Whether `dest` is in a directory of ours, where we may make what we like.
    pub(super) fn can_make(&self, dest: &Path) -> bool {
        self.is_free(dest) && !self.is_provided(dest)
    }

    pub(super) fn add_etc(&mut self, copy: PathBuf) {
        self.add(
            "/etc",
            Action::Bind(Bind {
                source: Source::Resolved(copy.clone()),
                recursive: false,
                ..Bind::of("", false)
            }),
        );
        self.etc = Some(copy);
    }

    pub(super) fn add_node(&mut self, dest: PathBuf, node: Node) {
        self.add(
            dest,
            match node {
                Node::Directory => Action::Directory { mode: 0o755 },
                Node::File { content, mode } => Action::File {
                    mode,
                    content: content.into(),
                },
                Node::Link(target) => Action::Symlink { target },
            },
        );
    }

    /// The copy of `/etc` is read-only. If anything else is to show in it, an overlay takes the
    /// mount points. Returns whether it has made one.
    fn make_room_in_etc(&mut self) -> bool {
        let etc = Path::new("/etc");
        let is_inside = |dest: &Path| {
            below(dest, etc).is_some_and(|name| {
                !["", "hosts", "resolv.conf"]
                    .iter()
                    .any(|known| name == *known)
            })
        };
        let is_needed = self
            .trees
            .iter()
            .map(|tree| &tree.dest)
            .chain(self.defaults.iter().map(|operation| &operation.dest))
            .any(|dest| is_inside(dest));
        let mount = self
            .defaults
            .iter_mut()
            .find(|operation| operation.dest == etc);
        let (true, Some(copy), Some(mount)) = (is_needed, self.etc.clone(), mount) else {
            return false;
        };
        mount.action = Action::Overlay(Overlay {
            lower: vec![copy],
            upper: Upper::Discarded { mode: 0o755 },
        });
        true
    }

    /// Returns false if one of the user's trees takes its place.
    pub(super) fn add(&mut self, dest: impl Into<PathBuf>, action: Action) -> bool {
        let dest = dest.into();
        let is_free = self.tree_at(&dest).is_none();
        if is_free {
            self.defaults.push(Operation::new(dest, action));
        }
        is_free
    }

    /// Unlike other defaults, these show inside the user's trees too. Of a directory that has a private copy, only that is mounted.
    pub(super) fn add_internal_mounts(
        &mut self,
        internal_mounts: &[InternalMount],
        copies: &[Substitute],
    ) {
        for mount in internal_mounts {
            let action = match &mount.host {
                Some(host) => Action::Bind(Bind {
                    source: Source::Resolved(
                        copies
                            .iter()
                            .find(|own| own.host == *host && own.objects.is_none())
                            .map_or(host, |own| &own.copy)
                            .clone(),
                    ),
                    ..Bind::of("", mount.writable)
                }),
                None => Action::Scratch { mode: 0o700 },
            };
            self.defaults
                .push(Operation::new(self.through_links(&mount.dest), action));
        }
    }

    pub(super) fn add_links(&mut self, links: &[Link]) {
        for link in links {
            if !self.is_provided(&link.path) {
                self.add(
                    &link.path,
                    Action::Symlink {
                        target: link.target.clone(),
                    },
                );
            }
        }
    }

    /// Whether a default already puts something at `path`.
    fn is_provided(&self, path: &Path) -> bool {
        self.default_at(path)
            .is_some_and(|operation| match operation.action {
                Action::Scratch { .. } => operation.dest == path,
                _ => true,
            })
    }

    /// Shows a host path read-only at its own place, with the links that lead to it.
    pub(super) fn show(&mut self, host: Resolved) {
        if !self.is_provided(&host.real) {
            self.add(host.real.clone(), Action::Bind(Bind::of(host.real, false)));
        }
        self.add_links(&host.links);
    }

    /// As [`Layout::show`], with no mount for what another of them already shows.
    pub(super) fn show_all(&mut self, mut hosts: Vec<Resolved>) {
        hosts.sort_by_key(|host| host.real.as_os_str().len());
        let links: Vec<Link> = hosts
            .iter_mut()
            .flat_map(|host| std::mem::take(&mut host.links))
            .collect();
        hosts.into_iter().for_each(|host| self.show(host));
        self.add_links(&links);
    }

    /// Outer mounts first, each bind followed by its shadows.
    pub(super) fn into_operations(mut self, view: &View) -> Vec<Operation> {
        let has_patterns = view.shadows.trees_with_patterns().next().is_some();
        view.trees
            .iter()
            .for_each(|tree| self.add_links(&tree.host.links));
        let is_etc_writable = self.make_room_in_etc();
        let trees = self.trees.iter();
        let trees: Vec<_> = trees
            .map(|tree| self.operation_for(tree, has_patterns))
            .collect();
        // A link of ours that lies in a bind is there already, being a copy of the host's.
        let is_needed = |default: &Operation| {
            !(matches!(default.action, Action::Symlink { .. })
                && default
                    .dest
                    .parent()
                    .is_some_and(|parent| self.shows_by_default(parent)))
        };
        let mut needed = Vec::from_iter(self.defaults.iter().map(is_needed)).into_iter();

        // In place, since each copy of the list costs a launch several page faults.
        let mut operations = std::mem::take(&mut self.defaults);
        operations.retain(|_| needed.next() == Some(true));
        operations.extend(trees);
        operations.sort_by_cached_key(|entry| entry.dest.components().count());
        for index in (0..operations.len()).rev() {
            let following = match &operations[index] {
                Operation {
                    dest,
                    action: Action::Scratch { .. },
                    ..
                } => pins_above_trees(dest, view),
                operation => what_follows(operation, view),
            };
            operations.splice(index + 1..index + 1, following);
        }
        if is_etc_writable {
            operations.push(Operation::new(
                "/etc",
                Action::Restrict(Attributes::MOUNT_ATTR_RDONLY),
            ));
        }
        if self.root_is_ours() {
            operations.push(Operation::new(
                "/",
                Action::Restrict(Attributes::MOUNT_ATTR_RDONLY),
            ));
        }
        operations
    }

    fn operation_for(&self, tree: &MountedTree, has_patterns: bool) -> Operation {
        let dest = self.through_links(&tree.dest);
        let host = tree.host.real.clone();
        let action = if tree.discards_writes {
            let mode = host.metadata().map_or(0o755, |found| found.mode() & 0o7777);
            Action::Overlay(Overlay {
                lower: vec![host],
                upper: Upper::Discarded { mode },
            })
        } else {
            Action::Bind(Bind {
                source: Source::Resolved(host),
                // A later mount would be writable, and inotify does not tell of it. Below a
                // read-only `/`, Landlock stops the writes, and automounts go on working.
                private: has_patterns || (!tree.writable && dest.parent().is_some()),
                ..Bind::of("", tree.writable)
            })
        };
        let mut operation = Operation::new(dest, action);
        // A mount point made inside a host directory would stay there afterwards.
        if operation
            .dest
            .parent()
            .is_some_and(|parent| self.shows_by_default(parent) || self.tree_at(parent).is_some())
        {
            operation.parent_mode = None;
            // The mount would follow a link there, and its shadows would not. A real path has none.
            operation.refuse_links =
                has_patterns && self.trees.iter().any(|tree| tree.dest != tree.host.real);
        }
        operation
    }

    /// `dest` with the links that we make, such as `/bin`, followed: shadows follow none.
    fn through_links(&self, dest: &Path) -> PathBuf {
        if let Some(Operation {
            dest: link,
            action: Action::Symlink { .. },
            ..
        }) = self.default_at(dest)
            && let (Ok(target), Some(rest)) = (host_path::resolve(link), below(dest, link))
        {
            return host_path::join(&target.real, rest);
        }
        dest.to_owned()
    }
}

/// The watcher finds a tree by its path, so the command must not rename a directory above one. These
/// pin those in the scratch directory `root`, before it has mounts that pinning would have to copy.
fn pins_above_trees(root: &Path, view: &View) -> Vec<Operation> {
    let outermost = view.trees.iter().filter(|tree| {
        let is_between = |other: &MountedTree| {
            other.dest != tree.dest
                && is_within(&tree.dest, &other.dest)
                && is_within(&other.dest, root)
        };
        view.shadows.need_watching() && !view.trees.iter().any(is_between)
    });
    let parents = outermost.filter_map(|tree| below(tree.dest.parent()?, root));
    let mut operations = Vec::new();
    for parent in BTreeSet::from_iter(parents.filter(|parent| *parent != "")) {
        let above = parent.ancestors().filter(|directory| *directory != "");
        operations.push(Operation::new(
            root.join(parent),
            Action::Directory { mode: 0o755 },
        ));
        operations.push(Operation::new(
            root,
            Action::Pin(above.map(Path::to_owned).collect()),
        ));
    }
    operations
}

/// The shadows and the private copies for the host tree that `entry` shows, if it shows one.
fn what_follows(entry: &Operation, view: &View) -> Vec<Operation> {
    let shown = match &entry.action {
        // A copy has the same secrets as the original.
        _ if view.etc.is_some() && entry.dest.as_os_str() == "/etc" => {
            Some((&entry.dest, Writes::Refused))
        }
        // Ours, though it lies in a directory that is guarded against the user's trees.
        _ if entry.dest.as_os_str() == PACKAGE_CACHE || copies::is_private_copy(entry, view) => {
            None
        }
        Action::Bind(
            bind @ Bind {
                source: Source::Path(host) | Source::Resolved(host),
                ..
            },
        ) => Some((
            host,
            if bind.is_writable() {
                Writes::Kept
            } else {
                Writes::Refused
            },
        )),
        Action::Overlay(overlay) => overlay.lower.first().map(|host| (host, Writes::Discarded)),
        _ => None,
    };
    let Some((host, writes)) = shown else {
        return Vec::new();
    };
    let mounts = view
        .shadows
        .mounts(host, &entry.dest, writes == Writes::Kept);
    let mut operations = Vec::from_iter(
        mounts
            .into_iter()
            .map(|(dest, mount)| shadows::operation(dest, mount)),
    );
    operations.extend(copies::operations(&view.copies, host, &entry.dest, writes));
    operations
}
