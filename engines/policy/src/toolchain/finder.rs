//! The state of a search, and its two basic questions: whose work a path is, and whether to show it.

use std::cell::{Cell, OnceCell};
use std::collections::BTreeSet;
use std::fs::Metadata;
use std::io;
use std::path::{Path, PathBuf};

use orka_host::host_path::{self, Resolved, below, is_within};
use rustix::io::Errno;

use super::layouts::SHARED_IN_HOME;
use super::search::{Search, Toolchains};
use crate::files::Stamps;
use crate::trust::RunHistory;

pub(super) struct Finder<'a> {
    pub(super) search: Search<'a>,
    pub(super) history: RunHistory<'a>,
    pub(super) found: Toolchains,
    /// While these hold, another search would find the same.
    pub(super) stamps: Stamps,
    stamped: BTreeSet<PathBuf>,
    /// The real paths of the directories on `PATH` that exist.
    pub(super) path: Vec<PathBuf>,
    /// The programs and the installations that have been dealt with.
    pub(super) visited: BTreeSet<PathBuf>,
    /// The first place where a program or credentials may lie unnoticed. It makes the search fail.
    unexamined: OnceCell<host_path::Error>,
    /// Whether something on `PATH` was passed over for an error that the next launch may not meet.
    pub(super) is_incomplete: Cell<bool>,
}

/// Whether `error` says nothing about the path, so that a result which rests on it must not be kept.
fn is_passing(error: &io::Error) -> bool {
    matches!(
        Errno::from_io_error(error),
        Some(Errno::IO | Errno::NOMEM | Errno::MFILE | Errno::NFILE)
    )
}

impl<'a> Finder<'a> {
    pub(super) fn new(search: Search<'a>, found: Toolchains) -> Self {
        Self {
            search,
            history: RunHistory::of(search.records),
            found,
            stamps: Stamps::default(),
            stamped: BTreeSet::new(),
            path: Vec::new(),
            visited: BTreeSet::new(),
            unexamined: OnceCell::new(),
            is_incomplete: Cell::new(false),
        }
    }

    pub(super) fn finish(self) -> Result<(Toolchains, Stamps), host_path::Error> {
        self.history.finish()?;
        self.unexamined
            .into_inner()
            .map_or(Ok((self.found, self.stamps)), Err)
    }

    /// Has the next launch search again if `path` changes. For a directory that covers its entries' names.
    pub(super) fn depend_on(&mut self, path: &Path) {
        if self.stamped.insert(path.to_owned()) {
            self.stamps.add(path);
        }
    }

    /// As [`Finder::depend_on`], if only the entry itself matters, and not the content of a file.
    pub(super) fn depend_on_entry(&mut self, path: &Path) {
        if !path
            .parent()
            .is_some_and(|parent| self.stamped.contains(parent))
        {
            self.depend_on(path);
        }
    }

    /// Where `path` leads, if anywhere.
    pub(super) fn resolve(&mut self, path: &Path) -> Option<Resolved> {
        self.depend_on_entry(path);
        let resolved = self.look(path, host_path::resolve(path))?;
        resolved
            .links
            .iter()
            .for_each(|link| self.depend_on_entry(&link.path));
        if !self.is_system(&resolved.real) {
            self.depend_on_entry(&resolved.real);
        }
        Some(resolved)
    }

    /// The outcome of a look at `path` that must not fail unnoticed.
    pub(super) fn examine<T>(&self, path: &Path, outcome: io::Result<T>) -> Option<T> {
        host_path::if_reachable(path, outcome).unwrap_or_else(|error| {
            self.unexamined.get_or_init(|| error);
            None
        })
    }

    /// As [`Finder::examine`], except that a lasting error, such as a stale mount's, passes for absence.
    pub(super) fn look<T>(&self, path: &Path, outcome: io::Result<T>) -> Option<T> {
        match outcome {
            Err(error) if !is_passing(&error) => None,
            outcome => self.examine(path, outcome),
        }
    }

    /// The status of an entry of `PATH`, or of a name in one. A dead mount there must not stop every launch.
    pub(super) fn status_on_path(&self, path: &Path) -> Option<Metadata> {
        path.metadata()
            .map_err(|error| {
                if is_passing(&error) && !self.is_incomplete.replace(true) {
                    let error = host_path::Error::new(path, error);
                    (self.search.caller.notify)(&format!(
                        "some programs on PATH may be missing in the sandbox: {error}"
                    ));
                }
            })
            .ok()
    }

    pub(super) fn status(&self, path: &Path) -> Option<Metadata> {
        self.look(path, path.metadata())
    }

    pub(super) fn is_file(&self, path: &Path) -> bool {
        self.status(path).is_some_and(|found| found.is_file())
    }

    pub(super) fn is_directory(&self, path: &Path) -> bool {
        self.status(path).is_some_and(|found| found.is_dir())
    }

    pub(super) fn list(&mut self, directory: &Path) -> Vec<PathBuf> {
        self.depend_on(directory);
        let paths = std::fs::read_dir(directory)
            .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
        let mut paths: Vec<PathBuf> = self.examine(directory, paths).unwrap_or_default();
        paths.sort_unstable();
        paths
    }

    pub(super) fn is_writable(&self, path: &Path) -> bool {
        self.search
            .writable
            .iter()
            .any(|tree| is_within(path, tree))
    }

    pub(super) fn is_system(&self, path: &Path) -> bool {
        let mut system = self.search.system.iter();
        system.any(|directory| is_within(path, directory)) && !is_within(path, self.search.home)
    }

    /// Whether `directory` holds more of the user's than one installation.
    pub(super) fn is_shared(&self, directory: &Path) -> bool {
        let home = self.search.home;
        is_within(home, directory)
            || below(directory, home)
                .is_some_and(|name| SHARED_IN_HOME.split(' ').any(|shared| name == shared))
            || ["/tmp", "/var/tmp", "/var", "/run", "/etc", "/mnt", "/srv"]
                .iter()
                .any(|shared| directory == *shared)
    }

    fn passes_writable(&self, resolved: &Resolved) -> bool {
        self.is_writable(&resolved.real)
            || resolved
                .links
                .iter()
                .any(|link| self.is_writable(&link.path))
    }

    fn has_planted_link(&self, resolved: &Resolved) -> bool {
        resolved
            .links
            .iter()
            .any(|link| self.history.may_have_planted(&link.path))
    }

    /// Whether a sandbox may have chosen where `resolved` leads. The journals are not read for what
    /// shows anyway.
    pub(super) fn is_redirected(&self, resolved: &Resolved) -> bool {
        self.passes_writable(resolved)
            || !self.is_system(&resolved.real) && self.has_planted_link(resolved)
    }

    /// Whether no sandbox can have made `found`, or any link on the way to it.
    pub(super) fn is_users(&self, found: &Resolved) -> bool {
        !(self.passes_writable(found)
            || self.has_planted_link(found)
            || self.history.may_have_planted(&found.real))
    }

    /// Whether something that is no sandbox's work is at `path`, to tell what kind of tree that is.
    pub(super) fn has_marker(&self, path: &Path) -> bool {
        self.status(path).is_some()
            && self
                .look(path, host_path::resolve(path))
                .is_some_and(|marker| self.is_users(&marker))
    }

    pub(super) fn is_shown(&self, real: &Path) -> bool {
        self.is_system(real) || self.found.shown.iter().any(|shown| is_within(real, shown))
    }

    /// Shows `path`, if it exists and no sandbox can have redirected it.
    pub(super) fn show(&mut self, path: &Path) -> bool {
        match self.resolve(path) {
            Some(resolved) if !self.is_redirected(&resolved) && !self.is_shared(&resolved.real) => {
                self.show_resolved(resolved);
                true
            }
            _ => false,
        }
    }

    pub(super) fn show_resolved(&mut self, resolved: Resolved) {
        self.show_links(&resolved);
        if !self.is_shown(&resolved.real) {
            self.found.shown.push(resolved.real);
        }
    }

    pub(super) fn show_links(&mut self, resolved: &Resolved) {
        for link in &resolved.links {
            if !self.is_shown(&link.path) && !self.found.links.contains(link) {
                self.found.links.push(link.clone());
            }
        }
    }
}
