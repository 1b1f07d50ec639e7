//! Knowing where a tree has repositories, pattern files and `.env` files, without searching it at
//! every launch.
//!
//! The first launch searches the tree, and keeps a record of the directories that matter: those with
//! such an entry, the roots of packages, the parents of both, and the nearest of the rest. A later
//! launch compares the change time of each of those, and searches only what is new in one that has
//! changed. So in a tree of up to [`NEAREST`] directories, nothing is ever missed.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rustix::fs::FileType;
use serde::{Deserialize, Serialize};

use crate::files::record::{self, Cache, Name};
use crate::files::{self, Stamp, bytes_of, cost_of_listing, name_of, path_of};
use crate::shadow::{self, PATTERN_FILE, built_in, packages};

/// Each directory in the record costs every launch one `stat`.
const NEAREST: usize = 1000;
const MOST_PACKAGES: usize = 3000;
/// Git itself fails not far beyond this.
const LONGEST_PATH: usize = 3000;
const LONGEST_SEARCH: Duration = Duration::from_millis(500);
const LONGEST_SEARCH_DURING_RUN: Duration = Duration::from_secs(5);

/// Nothing stops a launch's search but its allowance.
static NEVER: AtomicBool = AtomicBool::new(false);

/// Whether this name marks the root of a package or a service, which is where people put a `.env`.
pub(crate) fn is_manifest(name: &[u8]) -> bool {
    matches!(
        name,
        b"package.json"
            | b"Cargo.toml"
            | b"pyproject.toml"
            | b"setup.py"
            | b"requirements.txt"
            | b"go.mod"
            | b"Gemfile"
            | b"composer.json"
            | b"pom.xml"
            | b"build.gradle"
            | b"build.gradle.kts"
            | b"mix.exs"
            | b"deno.json"
            | b"project.json"
            | b"Dockerfile"
            | b"compose.yaml"
            | b"docker-compose.yml"
            | b"docker-compose.yaml"
            | b".env.example"
            | b".env.sample"
    )
}

/// What a directory holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Contents {
    pub(crate) has_git: bool,
    pub(crate) has_pattern_file: bool,
    /// It is also set if the directory is ours but closed, since a command could open it.
    pub(crate) has_env_file: bool,
    is_package: bool,
}

impl Contents {
    fn of(entries: &[(PathBuf, FileType)]) -> Self {
        let mut contents = Self::default();
        for (path, kind) in entries {
            let (name, is_file) = (name_of(path), *kind != FileType::Directory);
            contents.has_git |= name == b".git";
            contents.has_pattern_file |= is_file && name == PATTERN_FILE.as_bytes();
            contents.has_env_file |= is_file && built_in::may_hide(name);
            contents.is_package = contents.is_package || is_file && is_manifest(name);
        }
        contents
    }

    fn are_sought(self) -> bool {
        self.has_git || self.has_pattern_file || self.has_env_file
    }
}

/// The record of one tree.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Record {
    /// A directory without a stamp has yet to be read.
    directories: Vec<(Vec<u8>, Option<Stamp>, Contents)>,
    /// Whether the tree has directories that are not among them.
    is_partial: bool,
}

/// The names of the subdirectories of each directory in a [`Record`]. There can be thousands, so they
/// are a record of their own, which a launch reads only if one of those has changed.
type Listings = BTreeMap<Vec<u8>, BTreeSet<Vec<u8>>>;

#[derive(Clone, Debug)]
pub(crate) struct Survey {
    pub(crate) root: PathBuf,
    file: PathBuf,
    record: Record,
}

impl Survey {
    /// Brings the record of the directory `root` up to date.
    pub(crate) fn of(root: &Path, cache: &Cache) -> io::Result<Self> {
        let file = cache
            .directory
            .join(Name::of("survey 1").add(bytes_of(root)).finish());
        let record = record::load_if_usable::<Record>(&file)?.unwrap_or_default();
        let mut changed = files::changed_among(&record.directories, |(path, known, _)| {
            (path_of(path), *known)
        });
        changed.sort_unstable();
        let changed = changed.into_iter().map(|index| &record.directories[index]);
        let mut pending = VecDeque::from_iter(changed.map(|(path, ..)| path_of(path).to_owned()));
        pending.extend(record.directories.is_empty().then(|| root.to_owned()));
        let mut survey = Self {
            root: root.to_owned(),
            file,
            record,
        };
        if !pending.is_empty() {
            let listings = survey.listings()?;
            survey.search(pending, listings, LONGEST_SEARCH, &NEVER, cache)?;
        }
        Ok(survey)
    }

    pub(crate) fn is_partial(&self) -> bool {
        self.record.is_partial
    }

    /// The directories with a repository, a pattern file or a `.env` file.
    pub(crate) fn finds(&self) -> impl Iterator<Item = (&Path, Contents)> {
        self.directories()
            .filter(|(_, contents)| contents.are_sought())
    }

    pub(crate) fn directories(&self) -> impl Iterator<Item = (&Path, Contents)> {
        let all = self.record.directories.iter();
        all.map(|(path, _, contents)| (path_of(path), *contents))
    }

    /// Reads those of `directories` that the record lacks, because something else says that they matter.
    pub(crate) fn include(&mut self, directories: &[PathBuf], cache: &Cache) -> io::Result<()> {
        let known = BTreeSet::from_iter(self.directories().map(|(path, _)| path));
        let is_new =
            |path: &&PathBuf| path.starts_with(&self.root) && !known.contains(path.as_path());
        let pending = VecDeque::from_iter(directories.iter().filter(is_new).cloned());
        if pending.is_empty() {
            return Ok(());
        }
        let listings = self.listings()?;
        let unread = pending
            .iter()
            .map(|path| (bytes_of(path).to_vec(), None, Contents::default()));
        self.record.directories.extend(unread);
        self.search(pending, listings, Duration::ZERO, &NEVER, cache)
    }

    /// Has later launches read `directory`, which this one did not.
    pub(crate) fn remember(&self, directory: &Path) {
        let is_searched = |rest: &Path| {
            !rest
                .iter()
                .any(|name| packages::is_generated(name.as_encoded_bytes()))
        };
        if directory.strip_prefix(&self.root).is_ok_and(is_searched) {
            let _ = record::update(&self.file, |record: &mut Record| {
                // A record with only this directory would pass for that of the whole tree.
                let first = [&self.root, directory]
                    .into_iter()
                    .skip(usize::from(!record.directories.is_empty()));
                record
                    .directories
                    .extend(first.map(|path| (bytes_of(path).to_vec(), None, Contents::default())));
                Ok(())
            });
        }
    }

    /// Searches the whole tree again, which takes too long for a launch. Once `stop` is set, it gives up.
    pub(crate) fn renew(&mut self, stop: &AtomicBool, cache: &Cache) -> io::Result<()> {
        self.search(
            [self.root.clone()].into(),
            Listings::new(),
            LONGEST_SEARCH_DURING_RUN,
            stop,
            cache,
        )
    }

    fn listings(&self) -> io::Result<Listings> {
        // They are valid only for the record that they were saved with, which may have been lost since.
        let saved =
            record::load_if_usable::<(Record, Listings)>(&self.file.with_extension("listings"))?;
        Ok(saved
            .filter(|(record, _)| *record == self.record)
            .unwrap_or_default()
            .1)
    }

    /// Reads the `pending` directories, and all below them that `listings` does not have.
    fn search(
        &mut self,
        mut pending: VecDeque<PathBuf>,
        mut listings: Listings,
        mut allowance: Duration,
        stop: &AtomicBool,
        cache: &Cache,
    ) -> io::Result<()> {
        let mut all = BTreeMap::from_iter(
            self.record
                .directories
                .drain(..)
                .map(|(path, stamp, contents)| (path, (stamp, contents))),
        );
        let mut seen = BTreeSet::new();
        while let Some(directory) = pending.pop_front() {
            if stop.load(Ordering::Relaxed) {
                return Ok(());
            }
            let key = bytes_of(&directory).to_vec();
            // What is known is read in any case, so that a command cannot use up the time before it.
            if allowance.is_zero() && !all.contains_key(&key) {
                self.record.is_partial = true;
                continue;
            } else if !seen.insert(key.clone()) {
                continue;
            }
            let (stamp, known) = (
                files::stamp(&directory),
                listings.remove(&key).unwrap_or_default(),
            );
            let Some(status) = files::usable(files::status(&directory))?
                .flatten()
                .filter(|found| found.is_dir())
            else {
                all.remove(&key);
                continue;
            };
            let entries = files::usable(files::list(&directory))?;
            let is_ours = status.uid() == rustix::process::geteuid().as_raw();
            let mut contents = Contents::of(entries.as_deref().unwrap_or_default());
            contents.has_env_file |= is_ours && (entries.is_none() || status.mode() & 0o100 == 0);
            let entries = entries.unwrap_or_default();
            allowance = allowance.saturating_sub(cost_of_listing(entries.len()));
            let inner = files::directories(entries).filter(|path| is_searched(path));
            let names = BTreeSet::from_iter(inner.map(|path| name_of(&path).to_vec()));
            pending.extend(
                names
                    .difference(&known)
                    .map(|name| directory.join(path_of(name))),
            );
            all.insert(key.clone(), (Some(stamp), contents));
            listings.insert(key, names);
        }
        let kept = those_that_matter(&all);
        self.record.is_partial |= kept.len() < all.len();
        listings.retain(|path, _| kept.contains(path));
        let all = all.into_iter().filter(|(path, _)| kept.contains(path));
        self.record
            .directories
            .extend(all.map(|(path, (stamp, contents))| (path, stamp, contents)));
        cache.add(
            &self.file.with_extension("listings"),
            &(&self.record, listings),
        );
        cache.add(&self.file, &self.record);
        Ok(())
    }
}

fn is_searched(directory: &Path) -> bool {
    let name = name_of(directory);
    directory.as_os_str().len() < LONGEST_PATH
        && name != b".git"
        && !packages::is_generated(name)
        && !shadow::is_skipped(directory)
// A sandbox that shares all of `/` has its own.
&& directory != "/tmp"
}

fn those_that_matter(all: &BTreeMap<Vec<u8>, (Option<Stamp>, Contents)>) -> BTreeSet<Vec<u8>> {
    let mut by_depth = Vec::from_iter(all.iter().map(|(path, (_, contents))| (path, *contents)));
    by_depth.sort_by_cached_key(|(path, _)| path.iter().filter(|&&byte| byte == b'/').count());
    let sought = by_depth
        .iter()
        .filter(|(_, contents)| contents.are_sought());
    let packages = by_depth
        .iter()
        .filter(|(_, contents)| contents.is_package)
        .take(MOST_PACKAGES);
    let with_parents = sought
        .chain(packages)
        .flat_map(|(path, _)| path_of(path).ancestors().take(2));
    let nearest = by_depth.iter().take(NEAREST).map(|(path, _)| path_of(path));
    let kept = nearest
        .chain(with_parents)
        .map(bytes_of)
        .filter(|path| all.contains_key(*path));
    kept.map(Vec::from).collect()
}
