//! One walk of a tree, which picks out the entries that a [`Selector`] chooses.

use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use orka_host::host_path;
use rustix::fs::{AtFlags, CWD, FileType};
use rustix::io::Errno;

use super::links::BeforeReading;
use super::rules::{Cursor, Descent, Rules};
use super::walk::{self, Entry};
use super::{Error, PATTERN_FILE, Pattern, Reason, os_name, packages};

/// Beyond either of these a path might be too long to mount on, or the walk short of descriptors.
pub(super) const DEEPEST: usize = 256;
const LONGEST_PATH: usize = 3000;

/// Something that a walk picked out.
#[derive(Debug)]
pub(super) enum Finding {
    Hide(PathBuf, Reason),
    PatternFile(PathBuf),
    /// An entry named `.git`.
    Repository(PathBuf),
    /// A link, and the patterns for the directory that it may lead to.
    LinkInPattern(PathBuf, Vec<Arc<Pattern>>),
}

/// Chooses what to hide, and which directories are worth reading.
pub(super) trait Selector: Sync {
    /// What it knows about one directory.
    type Place: Send;

    fn before_reading(&self, _directory: &Path) {}

    fn select(
        &self,
        place: &Self::Place,
        directory: &Directory<'_>,
        entry: &Entry<'_>,
    ) -> Result<Option<Finding>, Error>;

    /// `None` if nothing in the subdirectory can be selected.
    fn enter(
        &self,
        place: &Self::Place,
        directory: &Directory<'_>,
        name: &[u8],
    ) -> Option<Self::Place>;
}

pub(super) struct Directory<'a> {
    pub(super) path: &'a Path,
    pub(super) handle: &'a OwnedFd,
}

/// Selects what patterns match.
pub(super) struct ByPatterns<'a> {
    pub(super) rules: &'a Rules,
    pub(super) before_reading: BeforeReading<'a>,
}

impl Selector for ByPatterns<'_> {
    type Place = Cursor;

    fn before_reading(&self, directory: &Path) {
        self.before_reading.inspect(|announce| announce(directory));
    }

    fn select(
        &self,
        cursor: &Cursor,
        directory: &Directory<'_>,
        entry: &Entry<'_>,
    ) -> Result<Option<Finding>, Error> {
        let name = entry.name.to_bytes();
        let verdict = |is_directory| {
            self.rules
                .verdict(cursor, directory.path, name, is_directory)
        };
        let hide = |pattern| hide(directory.path.join(os_name(name)), pattern);
        if entry.kind != FileType::Symlink {
            return Ok(verdict(entry.kind == FileType::Directory)?.map(hide));
        }
        // `secrets/` is meant to hide `secrets -> ../vault` too.
        let as_directory = verdict(true)?;
        let pattern = match as_directory {
            Some(_) if may_lead_to_directory(directory.handle, entry.name) => as_directory,
            _ => verdict(false)?,
        };
        Ok(pattern
            .map(hide)
            .or_else(|| self.unmatched_link(cursor, directory.path, name, as_directory.is_some())))
    }

    fn enter(&self, cursor: &Cursor, _: &Directory<'_>, name: &[u8]) -> Option<Cursor> {
        Some(self.rules.descend(cursor, name)).filter(|inside| self.rules.reaches_below(inside))
    }
}

impl ByPatterns<'_> {
    /// What the rules pick out at or below `path`. They may come from a directory above it, and
    /// hide it whole. A tree's root is searched even if a walk would pass over its name.
    pub(super) fn findings_at(&self, path: &Path, is_root: bool) -> Result<Vec<Finding>, Error> {
        if !is_root && (path.ends_with(PATTERN_FILE) || is_skipped(path)) {
            return Ok(Vec::new());
        }
        // Most new files match nothing, which can be told without a look at them.
        let as_directory = self.rules.follow(path, true)?;
        let matches_as_directory = matches!(as_directory, Descent::Hidden(_));
        let status = || host_path::if_reachable(path, path.symlink_metadata());
        let itself = match as_directory {
            // One that has gone again gets no cover.
            Descent::Hidden(pattern) if may_lead_to_directory(CWD, path) => {
                return Ok(vec![hide(path.to_owned(), pattern)]);
            }
            Descent::Hidden(_) => status()?,
            Descent::Open(cursor) if self.rules.reaches_below(&cursor) => match status()? {
                Some(found) if found.is_dir() => return walk_tree(self, path, cursor),
                other => other,
            },
            Descent::Open(_) => None,
        };
        if let Descent::Hidden(pattern) = self.rules.follow(path, false)?
            && !host_path::if_reachable(path, path.metadata())?.is_some_and(|found| found.is_dir())
        {
            return Ok(vec![hide(path.to_owned(), pattern)]);
        }
        if itself.is_some_and(|found| found.is_symlink())
            && let (Some(parent), Some(name)) = (path.parent(), path.file_name())
            && let Descent::Open(cursor) = self.rules.follow(parent, true)?
        {
            return Ok(Vec::from_iter(self.unmatched_link(
                &cursor,
                parent,
                name.as_encoded_bytes(),
                matches_as_directory,
            )));
        }
        Ok(Vec::new())
    }

    /// It matters where a link leads if a pattern goes on below it, or if it would match as soon as
    /// a directory took the place of its target.
    fn unmatched_link(
        &self,
        cursor: &Cursor,
        directory: &Path,
        name: &[u8],
        matches_as_directory: bool,
    ) -> Option<Finding> {
        let link = directory.join(os_name(name));
        let mut rest = self.rules.beyond_link(cursor, name);
        // A command could turn `config` into a link to `node_modules`, and wait for the user to save a key there.
        let mut sparing = self.rules.sparing_packages(cursor).peekable();
        if sparing.peek().is_some()
            && packages::may_be_target_of(&link)
            && may_lead_to_directory(CWD, &link)
        {
            rest.extend(sparing.cloned());
        }
        (matches_as_directory || !rest.is_empty()).then_some(Finding::LinkInPattern(link, rest))
    }
}

fn hide(path: PathBuf, pattern: &Arc<Pattern>) -> Finding {
    Finding::Hide(path, Reason::Pattern(pattern.clone()))
}

/// A target that is missing or cannot be examined may yet be a directory.
fn may_lead_to_directory(parent: impl AsFd, link: impl rustix::path::Arg) -> bool {
    rustix::fs::statat(parent, link, AtFlags::empty()).map_or(true, |target| {
        FileType::from_raw_mode(target.st_mode) == FileType::Directory
    })
}

struct Job<Place> {
    parent: Option<Arc<OwnedFd>>,
    path: PathBuf,
    depth: usize,
    place: Place,
}

pub(super) fn walk_tree<S: Selector>(
    selector: &S,
    root: &Path,
    place: S::Place,
) -> Result<Vec<Finding>, Error> {
    let first = Job {
        parent: None,
        path: root.to_owned(),
        depth: 0,
        place,
    };
    walk::run(first, |job, jobs, found| visit(selector, job, jobs, found))
}

fn visit<S: Selector>(
    selector: &S,
    job: Job<S::Place>,
    jobs: &mut Vec<Job<S::Place>>,
    found: &mut Vec<Finding>,
) -> Result<(), Error> {
    if job.depth > DEEPEST || job.path.as_os_str().len() > LONGEST_PATH {
        found.push(Finding::Hide(job.path, Reason::TooDeep));
        return Ok(());
    }
    selector.before_reading(&job.path);
    let opened = match (&job.parent, job.path.file_name()) {
        (Some(parent), Some(name)) => walk::open_directory(parent, name),
        _ => walk::open_directory(CWD, &job.path),
    };
    let handle = match opened {
        Ok(handle) => Arc::new(handle),
        Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => return Ok(()),
        // Its owner could make it readable from inside, and find what we could not.
        Err(Errno::ACCESS) => {
            found.push(Finding::Hide(job.path, Reason::Unlistable));
            return Ok(());
        }
        Err(errno) => return Err(Error::search(job.path, errno)),
    };
    let directory = Directory {
        path: &job.path,
        handle: &handle,
    };
    let listed = walk::list(&handle, |entry| {
        let name = entry.name.to_bytes();
        let path = || job.path.join(os_name(name));
        if name == b".git" {
            found.push(Finding::Repository(path()));
        }
        if name == PATTERN_FILE.as_bytes() && entry.kind != FileType::Directory {
            found.push(Finding::PatternFile(path()));
        } else if let Some(finding) = selector.select(&job.place, &directory, &entry)? {
            found.push(finding);
        } else if entry.kind == FileType::Directory
            && let Some(place) = selector.enter(&job.place, &directory, name)
            && let Some(path) = Some(path()).filter(|path| !is_skipped(path))
        {
            jobs.push(Job {
                parent: Some(handle.clone()),
                path,
                depth: job.depth + 1,
                place,
            });
        }
        Ok(())
    });
    listed.map_err(|errno| Error::search(&job.path, errno))?
}

/// Directories whose names git or the kernel chooses. A branch called `fix.key` is no secret, and
/// shadowing it would corrupt the repository.
fn is_skipped(directory: &Path) -> bool {
    let (Some(parent), Some(name)) = (directory.parent(), directory.file_name()) else {
        return false;
    };
    match name.as_encoded_bytes() {
        b"objects" | b"refs" | b"logs" => is_git_directory(parent),
        b"proc" | b"sys" | b"dev" => parent.as_os_str() == "/",
        _ => false,
    }
}

/// Not any directory below a `.git`: people keep working trees there too.
fn is_git_directory(directory: &Path) -> bool {
    let is_store = |path: &Path| path.ends_with(".git/modules") || path.ends_with(".git/worktrees");
    // A submodule's name may have slashes, so only its content tells where that ends.
    directory.ends_with(".git")
        || (directory.ancestors().any(is_store) && directory.join("HEAD").exists())
}
