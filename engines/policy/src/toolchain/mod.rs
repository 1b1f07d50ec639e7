//! Finding the installations that a command needs, so that they can be mounted read-only.
//!
//! Two things are looked for: the toolchains on `PATH`, and the command's own installation. What a
//! sandbox can write to, or may have written in an earlier run, steers neither: such a link or `#!`
//! line can lead only to a compiled program or to a toolchain of a known kind, and such a name does
//! not make a directory a toolchain.

mod command;
mod layouts;

use std::ffi::{OsStr, OsString};
use std::io;
use std::path::{Path, PathBuf};

use orka_host::host_path::{self, Resolved, is_within};

use crate::trust::{Records, RunHistory};

/// The host, as far as the search depends on it. All paths are real.
#[derive(Clone, Copy, Debug)]
pub struct Search<'a> {
    /// The `PATH` that the command will have.
    pub path: &'a OsStr,
    pub home: &'a Path,
    pub workdir: &'a Path,
    /// Directories that the sandbox shows anyway.
    pub system: &'a [PathBuf],
    /// Trees in which nothing is believed.
    pub writable: &'a [&'a Path],
    /// What tells the work of earlier runs in other places.
    pub records: &'a Records,
    /// The caller's `XDG_CONFIG_HOME`, or its default.
    pub config_home: &'a Path,
    /// The caller's `RUSTUP_HOME`.
    pub rustup_home: Option<&'a Path>,
}

#[derive(Debug, Default)]
pub struct Toolchains {
    /// To be shown, each with the links that lead to it.
    pub installations: Vec<Resolved>,
    /// Directories on `PATH` that are reached through links, of which only the links are shown.
    pub path_links: Vec<host_path::Link>,
    /// Files that hold credentials, and may lie in what is shown.
    pub credentials: Vec<PathBuf>,
    /// Settings files, with only the part that selects versions.
    pub settings: Vec<(PathBuf, Vec<u8>)>,
    pub variables: Vec<(&'static str, OsString)>,
}

struct Finder<'a> {
    search: Search<'a>,
    history: RunHistory<'a>,
    found: Toolchains,
    /// The real paths of the directories on `PATH` that exist.
    path: Vec<PathBuf>,
    /// The first place where the command or credentials may lie unnoticed. Elsewhere, an error only shows less.
    unexamined: Option<host_path::Error>,
}

/// What `program`, and the programs that it is likely to call, need besides the system directories.
pub fn find(search: Search<'_>, program: &OsStr) -> Result<Toolchains, host_path::Error> {
    let mut finder = Finder {
        search,
        history: RunHistory::of(search.records),
        found: Toolchains::default(),
        path: Vec::new(),
        unexamined: None,
    };
    for entry in std::env::split_paths(search.path).filter(|entry| entry.is_absolute()) {
        // What the system directories hold is shown even if this fails.
        let directory = match host_path::resolve(&entry) {
            outcome if finder.is_system(&entry) => finder.examine(&entry, outcome),
            outcome => outcome.ok(),
        };
        if let Some(directory) = directory
            && !finder.is_redirected(&directory)
        {
            finder.found.path_links.extend(directory.links);
            if !finder.path.contains(&directory.real) {
                finder.path.push(directory.real);
            }
        }
    }
    let path = finder.path.clone();
    for (index, directory) in path.iter().enumerate() {
        finder.add_toolchain_at(directory);
        // `sbin` and `bin` come in pairs.
        if index == 0 || path[index - 1].parent() != directory.parent() {
            finder.note_credentials_beside(directory);
        }
    }
    finder.add_rustup_home();
    finder.add_command(program);
    finder.history.finish()?;
    finder.unexamined.map_or(Ok(finder.found), Err)
}

impl Finder<'_> {
    /// The outcome of a look at `path` that must not fail unnoticed.
    fn examine<T>(&mut self, path: &Path, outcome: io::Result<T>) -> Option<T> {
        host_path::if_reachable(path, outcome).unwrap_or_else(|error| {
            self.unexamined.get_or_insert(error);
            None
        })
    }

    fn regular_file(&mut self, path: &Path) -> Option<Resolved> {
        self.examine(path, path.metadata())
            .filter(|found| found.is_file())?;
        self.examine(path, host_path::resolve(path))
    }

    fn is_writable(&self, path: &Path) -> bool {
        self.search
            .writable
            .iter()
            .any(|tree| is_within(path, tree))
    }

    fn passes_writable(&self, resolved: &Resolved) -> bool {
        self.is_writable(&resolved.real)
            || resolved
                .links
                .iter()
                .any(|link| self.is_writable(&link.path))
    }

    fn has_planted_link(&self, resolved: &Resolved) -> bool {
        let mut links = resolved.links.iter();
        links.any(|link| self.history.may_have_planted(&link.path))
    }

    /// Whether a sandbox may have chosen where `resolved` leads. The journals are not read for what
    /// shows anyway.
    fn is_redirected(&self, resolved: &Resolved) -> bool {
        self.passes_writable(resolved)
            || !self.is_system(&resolved.real) && self.has_planted_link(resolved)
    }

    /// Whether something that is no sandbox's work is at `path`, to tell what kind of tree that is.
    fn has_marker(&self, path: &Path) -> bool {
        path.exists() && host_path::resolve(path).is_ok_and(|marker| self.is_users(&marker))
    }

    fn is_users(&self, found: &Resolved) -> bool {
        !(self.passes_writable(found)
            || self.has_planted_link(found)
            || self.history.may_have_planted(&found.real))
    }

    fn is_system(&self, path: &Path) -> bool {
        self.search
            .system
            .iter()
            .any(|directory| is_within(path, directory))
            && !is_within(path, self.search.home)
    }

    /// Whether `directory` holds more of the user's than one installation.
    fn is_shared(&self, directory: &Path) -> bool {
        let home = self.search.home;
        is_within(home, directory)
            || [".local", ".local/share", ".config"]
                .iter()
                .any(|name| directory == home.join(name))
    }

    /// Shows `path`, if it exists and no sandbox can have redirected it.
    fn show(&mut self, path: &Path) -> bool {
        match host_path::resolve(path) {
            Ok(resolved) if !self.is_redirected(&resolved) && !self.is_shared(&resolved.real) => {
                self.found.installations.push(resolved);
                true
            }
            _ => false,
        }
    }
}
