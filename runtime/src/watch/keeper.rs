//! The watching process's work: putting mounts where changes on the host call for them.

use std::collections::{BTreeMap, BTreeSet};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::anchors::Anchors;
use super::directories::Directories;
use super::pace::Pace;
use super::views::{Place, Views};
use super::{Duty, Error};
use crate::failure::{During, Printable, Step, strerror};
use crate::host_path::{below, is_within};
use crate::rootfs::Running;
use crate::sandbox::{Action, Operation};
use crate::shadow::{Lead, Reason, Rescan};
use crate::waiting;

/// Without watches, the trees are searched this often, or if they are large, a fifth of the time.
const SHORTEST_PAUSE: Duration = Duration::from_millis(20);
const MOST_REPORTS: usize = 20;

pub(super) struct Keeper<'a> {
    duty: Duty<'a>,
    views: Views<'a>,
    directories: &'a Directories,
    root: Running<'a>,
    /// The sandbox's directories that have been pinned from here.
    pinned: BTreeSet<PathBuf>,
    rescan: Rescan,
    leads: BTreeSet<Lead>,
    /// A copy of each substitute's mounts, by the index of its operation.
    substitutes: BTreeMap<usize, OwnedFd>,
    reports: usize,
}

impl<'a> Keeper<'a> {
    pub(super) fn new(
        duty: Duty<'a>,
        views: Views<'a>,
        directories: &'a Directories,
        root: Running<'a>,
    ) -> Self {
        Self {
            duty,
            views,
            directories,
            root,
            pinned: BTreeSet::new(),
            rescan: Rescan::of(duty.shadows),
            leads: duty.shadows.leads.iter().cloned().collect(),
            substitutes: BTreeMap::new(),
            reports: 0,
        }
    }

    /// Returns when the process behind the pidfd `sandbox` has ended.
    pub(super) fn keep(&mut self, sandbox: BorrowedFd<'_>) -> Result<(), Error> {
        for (index, dest) in self.views.substitutes() {
            self.substitutes
                .extend(self.root.copy_mounts(dest)?.map(|copy| (index, copy)));
        }
        // Whatever changed between the launch's search and now is caught by the first round.
        let mut arrivals = None;
        let mut next_search: Option<Instant> = None;
        let mut pace = Pace::default();
        let anchors = Anchors::of(self.duty.shadows);
        loop {
            let started = Instant::now();
            let is_due = next_search.is_some_and(|due| due <= started);
            let paths: Option<Vec<PathBuf>> = arrivals.filter(|_| !is_due);
            self.examine(paths.as_deref())?;
            anchors.check(paths.as_deref())?;
            if let Some(errno) = self
                .directories
                .shortfall()
                .filter(|_| paths.is_none() || next_search.is_none())
            {
                if next_search.is_none() {
                    (self.duty.notify)(&format!(
                        "cannot watch for new secrets ({}), so searching for them again and again, which is slower; \
                         raise fs.inotify.max_user_watches and max_user_instances with sysctl",
                        strerror(errno.raw_os_error())
                    ));
                }
                next_search = Some(Instant::now() + SHORTEST_PAUSE.max(started.elapsed() * 4));
            }

            if let Some(rest) = pace.rest(started.elapsed()) {
                waiting::for_any([sandbox], Some(rest)).during(Step::Watch)?;
            }
            let pause = next_search.map(|due| due.saturating_duration_since(Instant::now()));
            let events = self.directories.events().unwrap_or(sandbox);
            if let [true, _] = waiting::for_any([sandbox, events], pause).during(Step::Watch)? {
                return Ok(());
            }
            pace.note_round(started.elapsed());
            arrivals = self.directories.arrivals().during(Step::Watch)?;
        }
    }

    /// Looks at `paths` and all below them; with `None`, at everything.
    fn examine(&mut self, paths: Option<&[PathBuf]>) -> Result<(), Error> {
        let (directories, everything) = (self.directories, [PathBuf::from("/")]);
        for within in paths.unwrap_or(&everything) {
            let restored = self.restore_mounts(within)?;
            let matches = self
                .rescan
                .matches_at(within, &|directory| directories.watch(directory))?;
            for link in matches.links.iter().filter(|link| link.is_symlink()) {
                self.guard(link)?;
            }
            let mut new = Vec::new();
            for (host, reason) in matches.paths {
                // What has replaced a match may have other names.
                if restored.contains(&host) || self.shows(&host)? {
                    new.push((host, reason));
                }
            }
            let first = Lead {
                path: within.to_owned(),
                ..Lead::default()
            };
            let leads = self.leads.range(first..);
            let leads = leads.take_while(|lead| is_within(&lead.path, within));
            let mut leads: Vec<Lead> = leads.cloned().collect();
            // A new lead is followed once more, when the way to it is watched.
            while !(new.is_empty() && leads.is_empty()) {
                leads = self.cover(std::mem::take(&mut new), &leads)?;
                leads.retain(|lead| self.leads.insert(lead.clone()));
            }
        }
        Ok(())
    }

    /// Covers `matches` and what `leads` lead to. Returns the leads that it met.
    fn cover(
        &mut self,
        matches: Vec<(PathBuf, Reason)>,
        leads: &[Lead],
    ) -> Result<Vec<Lead>, Error> {
        for lead in leads {
            for place in self.views.places_of(&lead.path) {
                let parents = lead.path.ancestors().skip(1).take(place.depth);
                // Outermost first, so that one that is made meanwhile is heard of.
                for parent in parents.collect::<Vec<_>>().into_iter().rev() {
                    self.directories.watch(parent);
                }
            }
        }
        let (covers, leads) = self.duty.shadows.covers_for(matches, leads)?;
        for (host, action, reason) in covers {
            for place in self.views.places_of(&host) {
                if self.is_overdue(&place) {
                    let is_directory = matches!(action, Action::Replica(_));
                    self.root.reserve(&place.dest, is_directory)?;
                }
                if self.root.shows_host_file(&place.dest)?
                    && self.apply(&[Operation::new(&place.dest, action.clone())], &place)?
                {
                    self.report(&format!(
                        "shadowed {}, which appeared during the run: {reason}",
                        Printable(&place.dest)
                    ));
                }
            }
        }
        for link in leads.iter().filter(|lead| lead.is_link) {
            self.guard(&link.path)?;
        }
        Ok(leads)
    }

    /// Keeps the command from changing `link`.
    fn guard(&mut self, link: &Path) -> Result<(), Error> {
        for place in self.views.places_of(link) {
            if place.writable_root.is_some() && self.root.is_bare(&place.dest)? {
                let guard = Operation::new(&place.dest, Action::Rebind { read_only: true });
                self.apply(&[guard], &place)?;
            }
        }
        Ok(())
    }

    /// Whether the sandbox has an uncovered view of `host`.
    fn shows(&self, host: &Path) -> Result<bool, Error> {
        for place in self.views.places_of(host) {
            if self.root.shows_host_file(&place.dest)? || self.is_overdue(&place) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// An overlay remembers that a name was missing. What the host has put there since shows only
    /// when the kernel drops that memory, which no event announces.
    fn is_overdue(&self, place: &Place<'_>) -> bool {
        place.in_overlay && self.root.lacks(&place.dest)
    }

    /// The kernel drops a mount when the host removes or replaces the file under it. Returns the
    /// host paths that have theirs again.
    fn restore_mounts(&mut self, within: &Path) -> Result<BTreeSet<PathBuf>, Error> {
        // The pins there, if any, were on the directories that have been replaced.
        for place in self.views.places_of(within) {
            let from = self.pinned.range::<PathBuf, _>(&place.dest..);
            let stale = from.take_while(|directory| is_within(directory, &place.dest));
            for directory in stale.cloned().collect::<Vec<_>>() {
                self.pinned.remove(&directory);
            }
        }
        let mut dropped = Vec::new();
        let mut watched = BTreeSet::new();
        for (host, mounts) in self.views.mounted_on(within) {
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
            self.views.note_replaced(&host, &place.dest);
            if self.apply(&self.views.repeat_from(index), &place)? {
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
        let pins = self.pins_for(place);
        for operation in operations.iter().chain(&pins) {
            if !self.root.apply(operation)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Pins the parents of `place` that are not yet.
    fn pins_for(&mut self, place: &Place<'_>) -> Option<Operation> {
        let root = place.writable_root?;
        let parents = place
            .dest
            .ancestors()
            .skip(1)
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
            ..=MOST_REPORTS => (self.duty.notify)(text),
            count if count == MOST_REPORTS + 1 => {
                (self.duty.notify)("further files are shadowed as they appear, without a message")
            }
            _ => {}
        }
    }
}
