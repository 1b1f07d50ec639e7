//! Shadows: finding the host paths that patterns hide, and the mounts that hide them.
//!
//! A shadowed file is empty and read-only inside the sandbox. For example, with the pattern `*.key`:
//!
//! ```text
//! ~/app/tls/prod.key -> ../vault/pem    hidden, since it matches
//! ~/app/vault/pem                       hidden, since it has the same content
//! ~/app/tls, ~/app/vault                pinned, or a rename would hide them from the next search
//! ```
//!
//! The [`Search`] yields host paths. [`Shadows::mounts`] then gives the mounts for one place where a
//! tree shows, so a secret is covered everywhere, whichever tree's pattern named it.

mod aliases;
mod approval;
pub(crate) mod backups;
pub(crate) mod built_in;
mod by_patterns;
mod error;
pub(crate) mod file;
mod hidden;
mod host_paths;
mod inodes;
pub(crate) mod known;
mod links;
mod matcher;
mod mistakes;
mod mounts;
mod origin;
mod outline;
pub(crate) mod packages;
mod pattern;
mod prefilter;
mod reload;
mod rules;
mod search;
mod select;
mod sources;
mod unchanged;
pub(crate) mod walk;
mod watching;

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::ops::Bound;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use orka_host::host_path::{self, Resolved, below, join};

use crate::settings_file::SettingsFile;
use crate::trust::Records;
use sources::Sources;

pub use approval::approve;
pub use backups::{is_anonymous_draft, is_copy_of};
pub use built_in::is_sample;
pub use error::Error;
pub use hidden::{Cover, Guard, Hidden, Reason};
pub use known::Known;
pub use matcher::{NameMatcher, PathMatcher};
pub use mounts::Mount;
pub use origin::Origin;
pub use packages::holds_no_secrets;
pub use pattern::{Pattern, literal_pattern};
pub use search::{Found, Search};
pub(crate) use select::is_skipped;
pub use sources::keep_within_repository;
pub use watching::{Need, Watching};

pub const PATTERN_FILE: &str = ".orkashadow";

/// Whether this content of a pattern file is from a commit that a sandbox has made.
pub type FromSandbox<'a> = &'a dyn Fn(&Path, &[u8]) -> bool;

/// Where patterns come from, besides each tree's own files.
#[derive(Clone, Copy)]
#[allow(missing_debug_implementations)]
pub struct Request<'a> {
    pub global_file: &'a Path,
    /// What `~/` stands for.
    pub home: &'a Path,
    pub known: &'a Known,
    pub command_line: &'a [String],
    pub settings_files: &'a [SettingsFile],
    /// Says whose negations count.
    pub records: &'a Records,
    pub is_from_sandbox: FromSandbox<'a>,
}

/// Host paths to hide or guard. All are absolute, with no links in their parents.
#[derive(Debug, Default)]
pub struct Shadows {
    search: Search,
    repositories: Vec<PathBuf>,
    distrusted: Vec<PathBuf>,
    new_approvals: Vec<PathBuf>,
    /// None lies inside another.
    hidden: BTreeMap<PathBuf, Hidden>,
    guarded: BTreeMap<PathBuf, Guard>,
}

impl Shadows {
    /// Searches `trees`, the real paths of the files and directories that the user asked for.
    pub fn find(trees: &[&Path], request: Request<'_>) -> Result<Self, Error> {
        let mut sources = Sources::new(request, trees)?;
        let (search, found) = loop {
            let mut search = Search::new(trees, &request.known.with_env_file, &mut sources)?;
            let found = search.run_for_launch(request.known.cache.as_deref())?;
            // A pattern file that was not known changes the result, and may lead the search to more.
            let unread = found
                .pattern_files
                .iter()
                .filter(|file| !sources.files.contains(file));
            let before = sources.nested.len();
            let unread = Vec::from_iter(unread.filter_map(|file| Some(file.parent()?.to_owned())));
            sources.nested.extend(unread);
            if sources.nested.len() == before {
                break (search, found);
            }
        };
        let mut shadows = Self {
            search,
            repositories: found.repositories,
            distrusted: sources.distrusted,
            new_approvals: sources.new_approvals,
            hidden: found.hidden,
            guarded: found.guarded,
        };
        shadows.repositories.sort_unstable();
        shadows.repositories.dedup();
        sources.files.sort_unstable();
        sources.files.dedup();
        sources
            .files
            .iter()
            .try_for_each(|file| shadows.make_read_only(file))?;
        Ok(shadows)
    }

    /// The search, to be run again where the host changes while the sandbox lasts.
    pub fn search(&self) -> &Search {
        &self.search
    }

    /// Whether a change on the host could call for a mount.
    pub fn need_watching(&self) -> bool {
        !self.search.trees().is_empty() || !self.guarded.is_empty() || !self.hidden.is_empty()
    }

    /// The trees in which the user's own patterns apply.
    pub fn trees_with_patterns(&self) -> impl Iterator<Item = &Path> {
        self.patterns()
            .filter_map(|(tree, mut patterns)| patterns.next().map(|_| tree))
    }

    /// The files to create in the trust records, for the pattern files that were found to be the user's.
    pub(crate) fn new_approvals(&self) -> &[PathBuf] {
        &self.new_approvals
    }

    pub fn hidden(&self) -> impl Iterator<Item = (&Path, &Hidden)> {
        self.hidden
            .iter()
            .map(|(path, hidden)| (path.as_path(), hidden))
    }

    /// The pattern files whose negations are left out, because a sandbox may have written them.
    pub fn distrusted(&self) -> &[PathBuf] {
        &self.distrusted
    }

    /// A path in `tree` that is hidden or read-only, if there is one.
    pub fn first_in<'a>(&'a self, tree: &'a Path) -> Option<PathBuf> {
        let hidden = inside(&self.hidden, tree).map(|(relative, _)| relative);
        let guarded = inside(&self.guarded, tree).map(|(relative, _)| relative);
        let first = hidden
            .chain(guarded)
            .next()
            .map(|relative| join(tree, relative));
        first.or_else(|| self.covering(tree).map(|_| tree.to_owned()))
    }

    /// Each `.git` that the search met. It skips directories in which no pattern can match.
    pub fn repositories(&self) -> &[PathBuf] {
        &self.repositories
    }

    /// `directory` is a real path.
    pub fn matcher_in(&self, directory: PathBuf) -> Result<NameMatcher<'_>, Error> {
        NameMatcher::new(
            self.search.scopes.iter().map(|scope| &*scope.rules),
            directory,
        )
    }

    /// For each tree, its patterns with the directories that they are relative to, in rising precedence.
    pub fn patterns(
        &self,
    ) -> impl Iterator<Item = (&Path, impl Iterator<Item = (&Path, &Pattern)>)> {
        self.search
            .scopes
            .iter()
            .map(|scope| (scope.root.as_path(), scope.rules.patterns()))
    }

    /// The hidden path that `path` is, or lies in.
    pub fn covering(&self, path: &Path) -> Option<(&Path, &Hidden)> {
        let (nearest, hidden) = self
            .hidden
            .range::<Path, _>((Bound::Unbounded, Bound::Included(path)))
            .next_back()?;
        host_path::is_within(path, nearest).then_some((nearest, hidden))
    }

    /// Hides the real path `path`; a directory is left with no names in it.
    pub fn hide(&mut self, path: PathBuf, reason: Reason) -> Result<(), host_path::Error> {
        match host_path::if_reachable(&path, path.metadata())? {
            Some(found) if found.is_dir() => self.hide_directory(path, reason),
            _ => self.cover(path, Cover::File, reason),
        }
        Ok(())
    }

    /// As [`Shadows::hide`], for a directory that need not exist yet.
    pub fn hide_directory(&mut self, path: PathBuf, reason: Reason) {
        self.cover(path, Cover::Directory(Vec::new()), reason);
    }

    fn cover(&mut self, path: PathBuf, cover: Cover, reason: Reason) {
        if self.covering(&path).is_none() {
            self.hidden
                .retain(|inner, _| !host_path::is_within(inner, &path));
            self.hidden.insert(path, Hidden { cover, reason });
        }
    }

    /// Notes that another directory is mounted over the real `path`. Nothing in it needs a mount
    /// then, and it must stay where it is.
    pub fn substitute(&mut self, path: &Path) {
        self.guarded
            .retain(|inner, _| !host_path::is_within(inner, path));
        self.guarded.insert(path.to_owned(), Guard::Substituted);
    }

    /// Guards what `path` leads to, and every link on the way.
    pub fn make_read_only(&mut self, path: &Path) -> Result<(), host_path::Error> {
        if let Some(resolved) = host_path::if_present(path, host_path::resolve(path))? {
            self.protect_symlink_chain(&resolved);
            self.make_real_path_read_only(resolved.real);
        }
        Ok(())
    }

    /// Keeps the command from changing where the path that led to `resolved` leads.
    pub fn protect_symlink_chain(&mut self, resolved: &Resolved) {
        links::protect(resolved, &mut self.guarded);
    }

    /// Makes the real path `path` read-only; of a symbolic link, only the link.
    pub fn make_real_path_read_only(&mut self, path: PathBuf) {
        self.guarded.insert(path, Guard::ReadOnly);
    }

    /// Stops guarding the pattern files below `directory`, unless the run starts there. Returns them.
    pub fn release_pattern_files(&mut self, directory: &Path) -> Vec<PathBuf> {
        if self
            .search
            .trees()
            .iter()
            .any(|tree| host_path::is_within(tree, directory))
        {
            return Vec::new();
        }
        let is_released = |file: &PathBuf, _: &mut Guard| {
            file.ends_with(PATTERN_FILE) && host_path::is_within(file, directory)
        };
        self.guarded
            .extract_if(.., is_released)
            .map(|(file, _)| file)
            .collect()
    }

    /// Keeps the directory at the real path `path` where it is.
    pub fn pin(&mut self, path: PathBuf) {
        self.guarded.entry(path).or_insert(Guard::Pinned);
    }
}

/// The entries at or below `directory`, relative to it.
fn inside<'a, T>(
    paths: &'a BTreeMap<PathBuf, T>,
    directory: &'a Path,
) -> impl Iterator<Item = (&'a Path, &'a T)> {
    let from = paths.range::<Path, _>((Bound::Included(directory), Bound::Unbounded));
    from.map_while(move |(path, value)| Some((below(path, directory)?, value)))
}

fn os_name(name: &[u8]) -> &OsStr {
    OsStr::from_bytes(name)
}
