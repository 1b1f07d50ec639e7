//! Shadows: finding the host paths that patterns hide, and the mounts that hide them.
//!
//! The search yields host paths, not mounts. [`Shadows::operations`] then projects them through
//! each bind mount, so a secret is covered wherever it shows, whichever tree's pattern named it.

mod aliases;
mod approval;
mod crossings;
mod error;
mod matcher;
mod mounts;
mod outline;
mod pattern;
mod rescan;
mod rules;
mod search;
mod sieve;
mod sources;
mod walk;

use std::collections::{BTreeMap, VecDeque};
use std::ffi::OsStr;
use std::fmt;
use std::ops::Bound;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::failure::Printable;
use crate::host_path::{self, Resolved, below, join};
use crate::sandbox::ReplicaEntry;
use crate::trust::Records;
use aliases::Gatherer;
use crossings::{Crossings, Search};
use search::Finding;
use sources::Sources;

pub(crate) use aliases::Lead;
pub use approval::approve;
pub use error::Error;
pub use matcher::NameMatcher;
pub use pattern::{Origin, Pattern};
#[cfg(feature = "native")]
pub(crate) use rescan::Rescan;

pub const PATTERN_FILE: &str = ".orkashadow";

/// Where patterns come from, besides each tree's own files.
#[derive(Clone, Copy, Debug)]
pub struct Request<'a> {
    pub global_file: &'a Path,
    pub command_line: &'a [String],
    /// Says whose negations count.
    pub records: &'a Records,
    /// Write nothing to the records.
    pub is_dry_run: bool,
}

#[derive(Clone, Debug)]
pub struct Hidden {
    pub cover: Cover,
    pub reason: Reason,
}

#[derive(Clone, Debug)]
pub enum Cover {
    File,
    Directory(Vec<ReplicaEntry>),
}

#[derive(Clone, Debug)]
pub enum Reason {
    Pattern(Arc<Pattern>),
    /// It is the target of this hidden symbolic link, or a hard link to this hidden file.
    Alias(PathBuf),
    Unlistable,
    TooDeep,
    /// Not a pattern's doing; completes "it is hidden because ...".
    Policy(&'static str),
}

impl fmt::Display for Reason {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pattern(pattern) => {
                write!(out, "{} ({})", Printable(&pattern.text), pattern.origin)
            }
            Self::Alias(path) => write!(out, "the same content as {}", Printable(path)),
            Self::Unlistable => out.write_str("it cannot be searched for matches"),
            Self::TooDeep => out.write_str("it lies too deep to be searched for matches"),
            Self::Policy(why) => out.write_str(why),
        }
    }
}

/// What the command may not do to a path that it can see.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Guard {
    /// Change, rename or remove it, or anything in it.
    ReadOnly,
    /// Rename or remove this directory.
    Pinned,
    /// Reach it at all: see [`Shadows::substitute`].
    Substituted,
}

/// Host paths to hide or guard. All are absolute, with no links in their parents.
#[derive(Debug, Default)]
pub struct Shadows {
    searches: Vec<Search>,
    crossings: Crossings,
    repositories: Vec<PathBuf>,
    distrusted: Vec<PathBuf>,
    /// None lies inside another.
    hidden: BTreeMap<PathBuf, Hidden>,
    guarded: BTreeMap<PathBuf, Guard>,
    pub(crate) leads: Vec<Lead>,
}

impl Shadows {
    /// Searches `trees`, the real paths of the files and directories that the user asked for.
    pub fn find(trees: &[&Path], request: Request<'_>) -> Result<Self, Error> {
        let mut sources = Sources::new(request)?;
        let mut gatherer = Gatherer::new(trees);
        let mut shadows = Self {
            crossings: Crossings::new(trees),
            ..Self::default()
        };
        let mut pending = VecDeque::new();
        for &tree in trees {
            let is_directory = host_path::status(tree)?.is_some_and(|found| found.is_dir());
            let rules = match sources.rules_for(tree, is_directory) {
                // Its owner could open it from inside, and it may have a pattern file.
                Err(Error::Path(error)) if error.is_refusal() => {
                    gatherer.hide(tree.to_owned(), Reason::Unlistable)?;
                    continue;
                }
                rules => rules?,
            };
            pending.push_back(Search {
                root: tree.to_owned(),
                is_directory,
                rules: Arc::new(rules),
                ways: Vec::new(),
            });
        }

        while let Some(job) = pending.pop_front() {
            let findings = search::by_patterns(&job.rules, &job.root, job.is_directory)?;
            if findings
                .iter()
                .any(|found| matches!(found, Finding::Hide(..)))
            {
                job.ways.iter().for_each(|way| shadows.keep_way(way));
            }
            for finding in findings {
                match finding {
                    Finding::Hide(path, reason) => gatherer.hide(path, reason)?,
                    Finding::PatternFile(path) => sources.files.push(path),
                    Finding::Repository(path) => shadows.repositories.push(path),
                    Finding::Crossing(link, rest) => match crossings::way_from(&link) {
                        Err(error) if error.is_refusal() => {
                            gatherer.hide(link, Reason::Unlistable)?
                        }
                        way => pending.extend(shadows.crossings.beyond(way?, rest, &job)?),
                    },
                }
            }
            shadows.searches.push(job);
        }
        gatherer
            .left
            .drain(..)
            .for_each(|directory| shadows.pin(directory));
        (shadows.hidden, shadows.leads) = gatherer.finish()?;
        for lead in &shadows.leads {
            if lead.is_link && !shadows.hidden.contains_key(&lead.path) {
                shadows.guarded.insert(lead.path.clone(), Guard::ReadOnly);
            }
        }
        shadows.distrusted = sources.distrusted;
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

    /// Whether the search skipped no directory of `tree` for want of a pattern.
    pub fn searched_all_of(&self, tree: &Path) -> bool {
        self.searches
            .iter()
            .any(|search| search.root == tree && search.rules.hides_at_any_depth)
    }

    /// For each tree, its patterns with the directories that they are relative to, in rising precedence.
    pub fn patterns(
        &self,
    ) -> impl Iterator<Item = (&Path, impl Iterator<Item = (&Path, &Pattern)>)> {
        self.searches
            .iter()
            .map(|search| (search.root.as_path(), search.rules.patterns()))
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
            self.keep_way(&resolved);
            self.keep(resolved.real);
        }
        Ok(())
    }

    /// Keeps the way that was taken to `resolved` from being changed.
    pub fn keep_way(&mut self, resolved: &Resolved) {
        resolved
            .links
            .iter()
            .for_each(|link| self.keep(link.path.clone()));
        resolved
            .left
            .iter()
            .for_each(|directory| self.pin(directory.clone()));
    }

    /// Makes the real path `path` read-only; of a symbolic link, only the link.
    pub fn keep(&mut self, path: PathBuf) {
        self.guarded.insert(path, Guard::ReadOnly);
    }

    /// Stops guarding the pattern file in `directory`, which this run does not read. Returns it if it was guarded.
    pub fn release_pattern_file(&mut self, directory: &Path) -> Option<PathBuf> {
        let is_read = self
            .searches
            .iter()
            .any(|search| host_path::is_within(&search.root, directory));
        let file = (!is_read).then(|| directory.join(PATTERN_FILE))?;
        self.guarded.remove(&file).map(|_| file)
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
