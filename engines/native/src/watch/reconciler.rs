//! The watching process's work: putting mounts where changes on the host call for them.

use std::collections::{BTreeMap, BTreeSet};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use orka_host::host_path::{below, is_within};
use orka_host::{Printable, strerror, waiting};
use orka_policy::shadow::{Guard, Hidden, Mount, Search, Watching};
use orka_runtime::LiveRoot;
use orka_runtime::failure::{During, Step};
use orka_runtime::sandbox::{Action, Operation};

use super::directories::Directories;
use super::mount_table::{MountTable, Place};
use super::pace::Pace;
use super::tree_roots::TreeRoots;
use super::{Error, WatcherConfig};
use crate::shadows;

/// Without watches, the trees are searched this often, or if they are large, a fifth of the time.
const SHORTEST_PAUSE: Duration = Duration::from_millis(20);
const MOST_REPORTS: usize = 20;

pub(super) struct MountReconciler<'a> {
    config: WatcherConfig<'a>,
    table: MountTable<'a>,
    directories: &'a Directories,
    root: LiveRoot<'a>,
    /// The sandbox's directories that have been pinned from here.
    pinned: BTreeSet<PathBuf>,
    search: Search,
    /// A copy of each substitute's mounts, by the index of its operation.
    substitutes: BTreeMap<usize, OwnedFd>,
    reports: usize,
}

impl<'a> MountReconciler<'a> {
    pub(super) fn new(
        config: WatcherConfig<'a>,
        table: MountTable<'a>,
        directories: &'a Directories,
        root: LiveRoot<'a>,
    ) -> Self {
        Self {
            config,
            table,
            directories,
            root,
            pinned: BTreeSet::new(),
            search: config.view.shadows.search().clone(),
            substitutes: BTreeMap::new(),
            reports: 0,
        }
    }

    /// Returns when the process behind the pidfd `sandbox` has ended.
    pub(super) fn run(&mut self, sandbox: BorrowedFd<'_>) -> Result<(), Error> {
        for (index, dest) in self.table.substitutes() {
            self.substitutes
                .extend(self.root.copy_mounts(dest)?.map(|copy| (index, copy)));
        }
        // Whatever changed between the launch's search and now is caught by the first round.
        let mut arrivals = None;
        let mut next_search: Option<Instant> = None;
        let mut pace = Pace::default();
        let roots = TreeRoots::of(&self.config.view.shadows);
        loop {
            let started = Instant::now();
            let is_due = next_search.is_some_and(|due| due <= started);
            let paths: Option<Vec<PathBuf>> = arrivals.filter(|_| !is_due);
            self.examine(paths.as_deref())?;
            roots.check(paths.as_deref())?;
            if let Some(errno) = self
                .directories
                .shortfall()
                .filter(|_| paths.is_none() || next_search.is_none())
            {
                if next_search.is_none() {
                    orka_host::say(format_args!(
                        "cannot watch for new secrets ({}), so searching for them again and again, which is slower; \
                         raise fs.inotify.max_user_watches and max_user_instances with sysctl",
                        strerror(errno.raw_os_error())
                    ));
                }
                next_search = Some(Instant::now() + SHORTEST_PAUSE.max(started.elapsed() * 4));
            }

            if let Some(rest) = pace.rest(started.elapsed()) {
                waiting::for_any([sandbox], Some(rest)).during(Step::UpdateMounts)?;
            }
            let pause = next_search.map(|due| due.saturating_duration_since(Instant::now()));
            let events = self.directories.events().unwrap_or(sandbox);
            if let [true, _] =
                waiting::for_any([sandbox, events], pause).during(Step::UpdateMounts)?
            {
                return Ok(());
            }
            pace.note_round(started.elapsed());
            arrivals = self.directories.arrivals().during(Step::UpdateMounts)?;
        }
    }

    /// Looks at `paths` and all below them; with `None`, at everything.
    fn examine(&mut self, paths: Option<&[PathBuf]>) -> Result<(), Error> {
        for path in paths.unwrap_or(&[PathBuf::from("/")]) {
            let restored = self.restore_mounts(path)?;
            let (directories, table, root) = (self.directories, &self.table, &self.root);
            let watching = Watching {
                before_reading: &|directory| directories.watch(directory),
                // What has replaced a match may have other names. An error here is met again below.
                is_covered: &|host| {
                    !restored.contains(host)
                        && table.places_of(host).iter().all(|place| {
                            root.shows_host_file(&place.dest).is_ok_and(|shows| !shows)
                                && !may_appear_later(root, place)
                        })
                },
            };
            let found = self.search.run(path, Some(watching))?;
            for (host, hidden) in found.hidden {
                self.hide(&host, hidden)?;
            }
            for (host, guard) in found.guarded {
                self.guard(&host, guard)?;
            }
        }
        Ok(())
    }

    /// Covers `host` wherever it still shows.
    fn hide(&mut self, host: &Path, hidden: Hidden) -> Result<(), Error> {
        let (reason, mount) = (hidden.reason.clone(), hidden.into_mount());
        for place in self.table.places_of(host) {
            if may_appear_later(&self.root, &place) {
                self.root
                    .reserve(&place.dest, matches!(mount, Mount::EmptyTree(_)))?;
            }
            if self.root.shows_host_file(&place.dest)?
                && self.apply(&[shadows::operation(&place.dest, mount.clone())], &place)?
            {
                self.report(&format!(
                    "shadowed {}, which appeared during the run: {reason}",
                    Printable(&place.dest)
                ));
            }
        }
        Ok(())
    }

    /// Keeps the command from changing the link, or from renaming the directory, at `host`.
    fn guard(&mut self, host: &Path, guard: Guard) -> Result<(), Error> {
        for place in self
            .table
            .places_of(host)
            .into_iter()
            .filter(|place| place.writable_root.is_some())
        {
            if guard == Guard::Pinned {
                let pins = self.pins_for(&place.dest, &place);
                pins.map(|pins| self.root.apply(&pins)).transpose()?;
            } else if host.is_symlink() && self.root.is_bare(&place.dest)? {
                self.apply(&[shadows::operation(&place.dest, Mount::ReadOnly)], &place)?;
            }
        }
        Ok(())
    }

    /// The kernel drops a mount when the host removes or replaces the file under it. Returns the
    /// host paths that have theirs again.
    fn restore_mounts(&mut self, within: &Path) -> Result<BTreeSet<PathBuf>, Error> {
        // The pins there, if any, were on the directories that have been replaced.
        for place in self.table.places_of(within) {
            let from = self.pinned.range::<PathBuf, _>(&place.dest..);
            let stale = from.take_while(|directory| is_within(directory, &place.dest));
            for directory in stale.cloned().collect::<Vec<_>>() {
                self.pinned.remove(&directory);
            }
        }
        let mut dropped = Vec::new();
        let mut watched = BTreeSet::new();
        for (host, mounts) in self.table.mounted_on(within) {
            for (index, place) in mounts {
                let parents = host
                    .ancestors()
                    .skip(1)
                    .take(place.depth)
                    .filter(|&parent| watched.insert(parent));
                parents.for_each(|parent| self.directories.watch(parent));
                dropped.push((host.to_owned(), *index, place.clone()));
            }
        }
        let mut restored = BTreeSet::new();
        for (host, index, place) in dropped {
            if !self.root.is_bare(&place.dest)? {
                continue;
            }
            if let Some(copy) = self.substitutes.get(&index) {
                self.root.mount_again(copy, &place.dest)?;
                self.apply(&[], &place)?;
                continue;
            }
            self.table.note_replaced(&host, &place.dest);
            if self.apply(&self.table.repeat_from(index), &place)? {
                self.report(&format!(
                    "protected {} again after it was replaced",
                    Printable(&place.dest)
                ));
                restored.insert(host);
            }
        }
        Ok(restored)
    }

    /// Returns false if the path changed again meanwhile, of which another event will tell.
    fn apply(&mut self, operations: &[Operation], place: &Place<'_>) -> Result<bool, Error> {
        let pins = place
            .dest
            .parent()
            .and_then(|parent| self.pins_for(parent, place));
        for operation in operations.iter().chain(&pins) {
            if !self.root.apply(operation)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Pins `directory` and its parents in the mount of `place`, unless they are pinned already.
    fn pins_for(&mut self, directory: &Path, place: &Place<'_>) -> Option<Operation> {
        let root = place.writable_root?;
        let parents = directory
            .ancestors()
            .take_while(|&parent| parent != root && is_within(parent, root));
        let new: Vec<PathBuf> = parents
            .take_while(|&parent| self.pinned.insert(parent.to_owned()))
            .filter_map(|parent| below(parent, root).map(Path::to_owned))
            .collect();
        (!new.is_empty()).then(|| Operation::new(root, Action::Pin(new)))
    }

    fn report(&mut self, text: &str) {
        self.reports += 1;
        match self.reports {
            ..=MOST_REPORTS => orka_host::say(text),
            count if count == MOST_REPORTS + 1 => {
                orka_host::say("further files are shadowed as they appear, without a message")
            }
            _ => {}
        }
    }
}

/// An overlay remembers that a name was missing. What the host has put there since shows only when
/// the kernel drops that memory, which no event announces.
fn may_appear_later(root: &LiveRoot<'_>, place: &Place<'_>) -> bool {
    place.in_overlay && root.lacks(&place.dest)
}
