//! One walk of a tree for all of its patterns.

use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{AtFlags, CWD, FileType};
use rustix::io::Errno;

use super::rules::{Course, Cursor, Rules};
use super::walk::{self, Entry};
use super::{Error, PATTERN_FILE, Pattern, Reason, os_name};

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
    Crossing(PathBuf, Vec<Arc<Pattern>>),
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
    ) -> Result<Option<Reason>, Error>;

    /// A [`Finding::Crossing`] for a link that was not selected, if it matters where that leads.
    fn cross(
        &self,
        _place: &Self::Place,
        _directory: &Path,
        _link: &[u8],
    ) -> Result<Option<Finding>, Error> {
        Ok(None)
    }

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

impl Selector for Rules {
    type Place = Cursor;

    fn select(
        &self,
        cursor: &Cursor,
        directory: &Directory<'_>,
        entry: &Entry<'_>,
    ) -> Result<Option<Reason>, Error> {
        let name = entry.name.to_bytes();
        // `secrets/` is meant to hide `secrets -> ../vault` too.
        let is_directory = match entry.kind {
            FileType::Symlink if self.verdict(cursor, directory.path, name, true)?.is_some() => {
                may_lead_to_directory(directory.handle, entry.name)
            }
            kind => kind == FileType::Directory,
        };
        Ok(self
            .verdict(cursor, directory.path, name, is_directory)?
            .cloned()
            .map(Reason::Pattern))
    }

    fn cross(
        &self,
        cursor: &Cursor,
        directory: &Path,
        link: &[u8],
    ) -> Result<Option<Finding>, Error> {
        let rest = self.beyond_link(cursor, link);
        // It will match itself if a directory takes the place of the file that it leads to.
        let matters = !rest.is_empty() || self.verdict(cursor, directory, link, true)?.is_some();
        Ok(matters.then(|| Finding::Crossing(directory.join(os_name(link)), rest)))
    }

    fn enter(&self, cursor: &Cursor, _: &Directory<'_>, name: &[u8]) -> Option<Cursor> {
        Some(self.descend(cursor, name)).filter(|inside| self.reaches_below(inside))
    }
}

/// A target that is missing or cannot be examined may yet be a directory.
pub(super) fn may_lead_to_directory(parent: impl AsFd, link: impl rustix::path::Arg) -> bool {
    rustix::fs::statat(parent, link, AtFlags::empty()).map_or(true, |target| {
        FileType::from_raw_mode(target.st_mode) == FileType::Directory
    })
}

/// Applies `rules` to the tree at `root`. They may come from directories above it, and hide it whole.
pub(super) fn by_patterns(
    rules: &Rules,
    root: &Path,
    is_directory: bool,
) -> Result<Vec<Finding>, Error> {
    match rules.follow(root, is_directory)? {
        Course::Hidden(pattern) => Ok(vec![Finding::Hide(
            root.to_owned(),
            Reason::Pattern(pattern.clone()),
        )]),
        Course::Open(cursor) if is_directory && rules.reaches_below(&cursor) => {
            search(rules, root, cursor)
        }
        Course::Open(_) => Ok(Vec::new()),
    }
}

struct Job<Place> {
    parent: Option<Arc<OwnedFd>>,
    path: PathBuf,
    depth: usize,
    place: Place,
}

pub(super) fn search<S: Selector>(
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
        } else if let Some(reason) = selector.select(&job.place, &directory, &entry)? {
            found.push(Finding::Hide(path(), reason));
        } else if entry.kind == FileType::Symlink {
            found.extend(selector.cross(&job.place, &job.path, name)?);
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
pub(super) fn is_skipped(directory: &Path) -> bool {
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
