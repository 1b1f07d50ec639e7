//! Where host paths show in a sandbox, worked out from its operations.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::path::{Path, PathBuf};

use orka_host::host_path::{below, is_within, join};
use orka_policy::View;
use orka_runtime::sandbox::{Action, Operation, Source};

use crate::copies::{is_own_storage, is_private_copy};

/// A mount that others are made on.
struct BaseMount<'a> {
    dest: &'a Path,
    /// The host directory that it shows, if it shows one.
    host: Option<PathBuf>,
    /// Whether writes to it reach the host.
    writable: bool,
    is_overlay: bool,
}

/// One place where a host path shows.
#[derive(Clone)]
pub(super) struct Place<'a> {
    pub(super) dest: PathBuf,
    /// How many names lead to it from the root of its mount.
    pub(super) depth: usize,
    /// The root of the mount that it lies in, if a rename in there would reach the host.
    pub(super) writable_root: Option<&'a Path>,
    pub(super) in_overlay: bool,
}

pub(super) struct MountTable<'a> {
    operations: &'a [Operation],
    view: &'a View,
    bases: Vec<BaseMount<'a>>,
    /// For each host path that the launch mounted something on: the operations that did.
    mount_points: BTreeMap<PathBuf, Vec<(usize, Place<'a>)>>,
}

impl<'a> MountTable<'a> {
    pub(super) fn of(operations: &'a [Operation], view: &'a View) -> Self {
        let mut table = Self {
            operations,
            view,
            bases: Vec::new(),
            mount_points: BTreeMap::new(),
        };
        for (index, operation) in operations.iter().enumerate() {
            let dest = operation.dest.as_path();
            let base = match &operation.action {
                _ if is_private_copy(operation, view) || is_own_storage(operation, view) => {
                    Some((None, false))
                }
                Action::Bind(bind) => match &bind.source {
                    Source::Path(host) | Source::Resolved(host) => {
                        Some((Some(host.as_path()), bind.is_writable()))
                    }
                    _ => Some((None, false)),
                },
                Action::Overlay(overlay) => {
                    Some((overlay.lower.first().map(PathBuf::as_path), false))
                }
                Action::Mount(_) | Action::Scratch { .. } => Some((None, false)),
                Action::EmptyFile
                | Action::EmptyTree(_)
                | Action::Rebind { .. }
                | Action::BoundFile { .. } => None,
                _ => continue,
            };
            if let Some(under) = table.base_at(dest)
                && let Some(host) = &under.host
                && let Some(relative) =
                    below(dest, under.dest).filter(|relative| !relative.as_os_str().is_empty())
            {
                let (host, place) = (host.join(relative), under.place(relative));
                table
                    .mount_points
                    .entry(host)
                    .or_default()
                    .push((index, place));
            }
            table.bases.extend(base.map(|(host, writable)| BaseMount {
                dest,
                host: host.map(Path::to_owned),
                writable,
                is_overlay: matches!(operation.action, Action::Overlay(_)),
            }));
        }
        table
    }

    /// Operations come outermost first, so the last mount that holds `dest` is the one that shows.
    fn base_at(&self, dest: &Path) -> Option<&BaseMount<'a>> {
        self.bases.iter().rfind(|base| is_within(dest, base.dest))
    }

    pub(super) fn places_of(&self, host: &Path) -> Vec<Place<'a>> {
        let places = self.bases.iter().filter_map(|base| {
            let place = base.place(below(host, base.host.as_ref()?)?);
            self.base_at(&place.dest)
                .is_some_and(|top| std::ptr::eq(top, base))
                .then_some(place)
        });
        places.collect()
    }

    /// The launch's mounts on host paths at or below `host`, as the index of each one's operation.
    pub(super) fn mounted_on<'s>(
        &'s self,
        host: &'s Path,
    ) -> impl Iterator<Item = (&'s Path, &'s [(usize, Place<'a>)])> {
        let from = self
            .mount_points
            .range::<Path, _>((Bound::Included(host), Bound::Unbounded));
        from.map(|(path, mounts)| (path.as_path(), mounts.as_slice()))
            .take_while(move |(path, _)| is_within(path, host))
    }

    /// The host has replaced `host`, which shows at `dest`. The binds there are gone with it, and
    /// [`MountTable::repeat_from`] shows what has taken their place.
    pub(super) fn note_replaced(&mut self, host: &Path, dest: &Path) {
        for base in &mut self.bases {
            if let (Some(shown), Some(relative)) = (&mut base.host, below(base.dest, dest)) {
                *shown = join(host, relative);
            }
        }
    }

    /// Whether the operation at `index` hides what it is mounted on.
    pub(super) fn is_shadow(&self, index: usize) -> bool {
        matches!(
            self.operations[index].action,
            Action::EmptyFile | Action::EmptyTree(_)
        )
    }

    /// The places of the private copies, by the index of their operation.
    pub(super) fn substitutes(&self) -> impl Iterator<Item = (usize, &'a Path)> {
        let all = self.operations.iter().enumerate();
        all.filter(|(_, operation)| is_private_copy(operation, self.view))
            .map(|(index, operation)| (index, operation.dest.as_path()))
    }

    /// The operation at `index` and those that built on it, in a form that a running sandbox takes.
    pub(super) fn repeat_from(&self, index: usize) -> Vec<Operation> {
        let first = &self.operations[index];
        let is_leaf = matches!(first.action, Action::EmptyFile | Action::BoundFile { .. });
        let later = self.operations[index + 1..]
            .iter()
            .take_while(|_| !is_leaf)
            .filter(|later| is_within(&later.dest, &first.dest));
        let repeated = [first]
            .into_iter()
            .chain(later)
            .map(|operation| match &operation.action {
                // For one that has gone before the watcher could keep a copy of it.
                _ if is_private_copy(operation, self.view) => {
                    Operation::new(&operation.dest, Action::EmptyTree(Vec::new()))
                }
                // The host's tree is out of reach by now, but what took the mount's place is there.
                Action::Bind(bind) => Operation::new(
                    &operation.dest,
                    Action::Rebind {
                        read_only: !bind.is_writable(),
                    },
                ),
                _ => operation.clone(),
            });
        repeated.collect()
    }
}

impl<'a> BaseMount<'a> {
    fn place(&self, relative: &Path) -> Place<'a> {
        Place {
            dest: join(self.dest, relative),
            depth: relative.iter().count(),
            writable_root: self.writable.then_some(self.dest),
            in_overlay: self.is_overlay,
        }
    }
}
