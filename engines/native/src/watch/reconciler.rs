//! Putting mounts in the running sandbox where changes on the host call for them.

use std::collections::{BTreeMap, BTreeSet};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use orka_host::host_path::{below, is_within};
use orka_policy::shadow::{Guard, Mount};
use orka_runtime::sandbox::{Action, Operation};
use orka_runtime::{LiveRoot, Staged};

use super::directories::{Directories, Level};
use super::mount_table::{MountTable, Place};
use crate::shadows;

type Result<T> = orka_runtime::failure::Result<T>;

pub(super) struct MountReconciler<'a> {
    table: MountTable<'a>,
    directories: &'a Directories<'a>,
    root: LiveRoot<'a>,
    /// The sandbox's directories that have been pinned from here. Several can share what they need.
    pinned: BTreeMap<PathBuf, Rc<Staged>>,
    /// Those that have been covered from here.
    covered: BTreeMap<PathBuf, Rc<Staged>>,
    /// All that those two have ever needed and that has not been released.
    staged: Vec<Rc<Staged>>,
    staged_after_sweep: usize,
    /// A copy of each substitute's mounts, by the index of its operation.
    substitutes: BTreeMap<usize, OwnedFd>,
}

/// A host path that has one of the launch's mounts again.
pub(super) struct Restored {
    pub(super) host: PathBuf,
    pub(super) dest: PathBuf,
    pub(super) is_shadow: bool,
}

impl<'a> MountReconciler<'a> {
    pub(super) fn new(
        table: MountTable<'a>,
        directories: &'a Directories<'a>,
        root: LiveRoot<'a>,
    ) -> Self {
        let (pinned, covered, staged, staged_after_sweep, substitutes) = Default::default();
        Self {
            table,
            directories,
            root,
            pinned,
            covered,
            staged,
            staged_after_sweep,
            substitutes,
        }
    }

    /// Keeps a copy of the private copies' mounts, which the host could drop by replacing what they are on.
    pub(super) fn keep_substitutes(&mut self) -> Result<()> {
        for (index, dest) in self.table.substitutes() {
            self.substitutes
                .extend(self.root.copy_mounts(dest)?.map(|copy| (index, copy)));
        }
        Ok(())
    }

    /// Covers `host` wherever it still shows. Returns one such place, if there was any.
    pub(super) fn hide(&mut self, host: &Path, mount: Mount) -> Result<Option<PathBuf>> {
        let mut shown_at = None;
        for place in self.table.places_of(host) {
            if may_appear_later(&self.root, &place) {
                self.root
                    .reserve(&place.dest, matches!(mount, Mount::EmptyTree(_)))?;
            }
            if self.root.shows_host_file(&place.dest)?
                && self.apply(&[shadows::operation(&place.dest, mount.clone())], &place)?
            {
                shown_at = Some(place.dest.clone());
            }
            if shown_at.is_some() {
                self.watch_parents(host, &place, true, &mut BTreeSet::new());
            }
        }
        Ok(shown_at)
    }

    /// Keeps the command from changing the file or link, or from renaming the directory, at `host`.
    pub(super) fn guard(&mut self, host: &Path, guard: Guard) -> Result<()> {
        for place in self
            .table
            .places_of(host)
            .into_iter()
            .filter(|place| place.writable_root.is_some())
        {
            if guard == Guard::Pinned {
                self.pin(&place.dest, &place)?;
            } else if (host.is_symlink() || host.is_file()) && self.root.is_bare(&place.dest)? {
                self.apply(&[shadows::operation(&place.dest, Mount::ReadOnly)], &place)?;
            }
        }
        Ok(())
    }

    pub(super) fn has_mounts_in(&self, path: &Path) -> bool {
        self.table.mounted_on(path).next().is_some()
    }

    /// The directory `host` has been replaced, and the pins that were in it are gone with it.
    pub(super) fn forget_pins(&mut self, host: &Path) {
        for place in self
            .pinned
            .first_key_value()
            .map(|_| self.table.places_of(host))
            .unwrap_or_default()
        {
            let from = self
                .pinned
                .range::<PathBuf, _>(&place.dest..)
                .map(|(directory, _)| directory);
            for stale in Vec::from_iter(
                from.take_while(|directory| is_within(directory, &place.dest))
                    .cloned(),
            ) {
                self.pinned.remove(&stale);
            }
        }
    }

    /// Watches the directories above the launch's mounts at or below `within`.
    pub(super) fn watch_mounts(&self, within: &Path) {
        let mut watched = BTreeSet::new();
        for (host, mounts) in self.table.mounted_on(within) {
            for (index, place) in mounts {
                self.watch_parents(host, place, self.table.is_shadow(*index), &mut watched);
            }
        }
    }

    /// The kernel drops a mount when the host removes or replaces the file under it. This puts back
    /// those of the launch at or below `within`, except a shadow on a file that `is_commands`.
    pub(super) fn restore(
        &mut self,
        within: &Path,
        is_commands: impl Fn(&Path) -> bool,
    ) -> Result<Vec<Restored>> {
        let mounted = self.table.mounted_on(within);
        let mut candidates = Vec::from_iter(mounted.flat_map(|(host, mounts)| {
            mounts
                .iter()
                .map(|(index, place)| (host.to_owned(), *index, place.clone()))
        }));
        // The nearest are the likeliest to have been replaced.
        candidates.sort_by_key(|(host, ..)| host.iter().count());
        let mut restored = Vec::new();
        for (host, index, place) in candidates {
            let is_shadow = self.table.is_shadow(index);
            if !self.root.is_bare(&place.dest)? || is_shadow && is_commands(&host) {
                continue;
            }
            if host.parent() != Some(within) && host != within {
                self.watch_parents(&host, &place, is_shadow, &mut BTreeSet::new());
            }
            if let Some(copy) = self.substitutes.get(&index) {
                self.root.mount_again(copy, &place.dest)?;
                self.apply(&[], &place)?;
                continue;
            }
            self.table.note_replaced(&host, &place.dest);
            if self.apply(&self.table.repeat_from(index), &place)? {
                restored.push(Restored {
                    host,
                    dest: place.dest,
                    is_shadow,
                });
            }
        }
        Ok(restored)
    }

    fn watch_parents(
        &self,
        host: &Path,
        place: &Place<'_>,
        is_shadow: bool,
        watched: &mut BTreeSet<(PathBuf, Level)>,
    ) {
        for (height, parent) in host.ancestors().skip(1).take(place.depth).enumerate() {
            let level = if is_shadow && height == 0 {
                Level::Secret
            } else {
                Level::Guarded
            };
            if watched.insert((parent.to_owned(), level)) {
                self.directories.watch(parent, level);
            }
        }
    }

    /// Returns false if the path changed again meanwhile, of which another event will tell.
    fn apply(&mut self, operations: &[Operation], place: &Place<'_>) -> Result<bool> {
        for operation in operations {
            let is_applied = match operation.action {
                Action::EmptyTree(_) => {
                    let (is_applied, staged) = self.stage(operation)?;
                    self.covered.insert(operation.dest.clone(), staged);
                    is_applied
                }
                _ => self.root.apply(operation)?,
            };
            if !is_applied {
                return Ok(false);
            }
        }
        place
            .dest
            .parent()
            .map_or(Ok(true), |parent| self.pin(parent, place))
    }

    fn stage(&mut self, operation: &Operation) -> Result<(bool, Rc<Staged>)> {
        let (is_applied, staged) = self.root.apply_removably(operation)?;
        let staged = Rc::new(staged);
        self.staged.push(staged.clone());
        Ok((is_applied, staged))
    }

    /// Pins `directory` and its parents in the mount of `place`, unless they are pinned already.
    fn pin(&mut self, directory: &Path, place: &Place<'_>) -> Result<bool> {
        let Some(root) = place.writable_root else {
            return Ok(true);
        };
        let is_new = |parent: &&Path| {
            *parent != root && is_within(parent, root) && !self.pinned.contains_key(*parent)
        };
        let new = Vec::from_iter(directory.ancestors().take_while(is_new));
        if new.is_empty() {
            return Ok(true);
        }
        let relative = new
            .iter()
            .filter_map(|parent| below(parent, root).map(Path::to_owned));
        let (is_applied, staged) =
            self.stage(&Operation::new(root, Action::Pin(relative.collect())))?;
        self.pinned.extend(
            new.into_iter()
                .map(|parent| (parent.to_owned(), staged.clone())),
        );
        Ok(is_applied)
    }

    /// Frees what was made for the directories that have gone, once there may be many.
    pub(super) fn sweep(&mut self) -> Result<()> {
        if self.staged.len() < 2 * self.staged_after_sweep + 16 {
            return Ok(());
        }
        self.pinned
            .retain(|directory, _| !self.root.lacks(directory));
        self.covered
            .retain(|directory, _| !self.root.lacks(directory));
        for unused in self
            .staged
            .extract_if(.., |staged| Rc::strong_count(staged) == 1)
        {
            self.root.release(&unused)?;
        }
        self.staged_after_sweep = self.staged.len();
        Ok(())
    }
}

/// An overlay remembers that a name was missing. What the host has put there since shows only when
/// the kernel drops that memory, which no event announces.
fn may_appear_later(root: &LiveRoot<'_>, place: &Place<'_>) -> bool {
    place.in_overlay && root.lacks(&place.dest)
}
