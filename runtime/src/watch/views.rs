//! Where host paths show in a sandbox, worked out from its operations.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::path::{Path, PathBuf};

use crate::host_path::{below, is_within, join};
use crate::sandbox::{Action, Operation, Source};

/// A mount that others are made on.
struct Ground<'a> {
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

pub(super) struct Views<'a> {
    operations: &'a [Operation],
    grounds: Vec<Ground<'a>>,
    /// For each host path that the launch mounted something on: the operations that did.
    mount_points: BTreeMap<PathBuf, Vec<(usize, Place<'a>)>>,
}

impl<'a> Views<'a> {
    pub(super) fn of(operations: &'a [Operation]) -> Self {
        let mut views = Self {
            operations,
            grounds: Vec::new(),
            mount_points: BTreeMap::new(),
        };
        for (index, operation) in operations.iter().enumerate() {
            let dest = operation.dest.as_path();
            let ground = match &operation.action {
                _ if operation.is_substitute => Some((None, false)),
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
                Action::Shadow
                | Action::Replica(_)
                | Action::Rebind { .. }
                | Action::BoundFile { .. } => None,
                _ => continue,
            };
            if let Some(under) = views.ground_at(dest)
                && let Some(host) = &under.host
                && let Some(relative) =
                    below(dest, under.dest).filter(|relative| !relative.as_os_str().is_empty())
            {
                let (host, place) = (host.join(relative), under.place(relative));
                views
                    .mount_points
                    .entry(host)
                    .or_default()
                    .push((index, place));
            }
            views.grounds.extend(ground.map(|(host, writable)| Ground {
                dest,
                host: host.map(Path::to_owned),
                writable,
                is_overlay: matches!(operation.action, Action::Overlay(_)),
            }));
        }
        views
    }

    /// Operations come outermost first, so the last mount that holds `dest` is the one that shows.
    fn ground_at(&self, dest: &Path) -> Option<&Ground<'a>> {
        self.grounds
            .iter()
            .rfind(|ground| is_within(dest, ground.dest))
    }

    pub(super) fn places_of(&self, host: &Path) -> Vec<Place<'a>> {
        let places = self.grounds.iter().filter_map(|ground| {
            let place = ground.place(below(host, ground.host.as_ref()?)?);
            self.ground_at(&place.dest)
                .is_some_and(|top| std::ptr::eq(top, ground))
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
    /// [`Views::repeat_from`] shows what has taken their place.
    pub(super) fn note_replaced(&mut self, host: &Path, dest: &Path) {
        for ground in &mut self.grounds {
            if let (Some(shown), Some(relative)) = (&mut ground.host, below(ground.dest, dest)) {
                *shown = join(host, relative);
            }
        }
    }

    /// The places of the mounts that have `is_substitute`, by the index of their operation.
    pub(super) fn substitutes(&self) -> impl Iterator<Item = (usize, &'a Path)> {
        let all = self.operations.iter().enumerate();
        all.filter(|(_, operation)| operation.is_substitute)
            .map(|(index, operation)| (index, operation.dest.as_path()))
    }

    /// The operation at `index` and those that built on it, in a form that a running sandbox takes.
    pub(super) fn repeat_from(&self, index: usize) -> Vec<Operation> {
        let first = &self.operations[index];
        let is_leaf = matches!(first.action, Action::Shadow | Action::BoundFile { .. });
        let later = self.operations[index + 1..]
            .iter()
            .take_while(|_| !is_leaf)
            .filter(|later| is_within(&later.dest, &first.dest));
        let repeated = [first]
            .into_iter()
            .chain(later)
            .map(|operation| match &operation.action {
                // For one that has gone before the watcher could keep a copy of it.
                _ if operation.is_substitute => {
                    Operation::new(&operation.dest, Action::Replica(Vec::new()))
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

impl<'a> Ground<'a> {
    fn place(&self, relative: &Path) -> Place<'a> {
        Place {
            dest: join(self.dest, relative),
            depth: relative.iter().count(),
            writable_root: self.writable.then_some(self.dest),
            in_overlay: self.is_overlay,
        }
    }
}
