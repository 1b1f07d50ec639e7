//! One walk of a tree, which picks out the entries that a [`Selector`] chooses.

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{CWD, FileType};
use rustix::io::Errno;

use super::unchanged::{self, Unchanged, Visited};
use super::walk::{self, Entry};
use super::{Error, PATTERN_FILE, Pattern, Reason, os_name};
use crate::files::Stamp;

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
    /// Only for a selector that knows what is [unchanged](Selector::unchanged).
    Visited(Visited),
}

/// Chooses what to hide, and which directories are worth reading.
pub(super) trait Selector: Sync {
    /// What it knows about one directory.
    type Place: Send;

    /// A watcher's search keeps to one thread, so that a processor is free for what is urgent.
    fn is_watchers(&self) -> bool;

    fn before_reading(&self, _directory: &Path) {}

    /// Whether a directory that cannot be searched has to be hidden whole.
    fn is_required(&self, _place: &Self::Place) -> bool {
        true
    }

    fn wants_pattern_file(&self, _place: &Self::Place) -> bool {
        false
    }

    /// The subtrees that need no reading, if a record of them is kept.
    fn unchanged(&self) -> Option<&Unchanged<'_>> {
        None
    }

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
    walk::run(first, !selector.is_watchers(), |job, jobs, found| {
        let (path, earlier) = (job.path.clone(), found.len());
        let proof = visit(selector, job, jobs, found)?.filter(|_| found.len() == earlier);
        found.extend((selector.unchanged()).map(|_| Finding::Visited(Visited { path, proof })));
        Ok(())
    })
}

/// Returns the directory's stamp and device, if its names alone have decided what was found.
fn visit<S: Selector>(
    selector: &S,
    job: Job<S::Place>,
    jobs: &mut Vec<Job<S::Place>>,
    found: &mut Vec<Finding>,
) -> Result<Option<(Stamp, u64)>, Error> {
    let is_required = selector.is_required(&job.place);
    if job.depth > DEEPEST || job.path.as_os_str().len() > LONGEST_PATH {
        found.extend(is_required.then(|| Finding::Hide(job.path, Reason::TooDeep)));
        return Ok(None);
    }
    selector.before_reading(&job.path);
    let opened = match (&job.parent, job.path.file_name()) {
        (Some(parent), Some(name)) => walk::open_directory(parent, name),
        _ => walk::open_directory(CWD, &job.path),
    };
    let handle = match opened {
        Ok(handle) => Arc::new(handle),
        Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => return Ok(None),
        // Its owner could make it readable from inside, and find what we could not.
        Err(Errno::ACCESS) => {
            found.extend(is_required.then(|| Finding::Hide(job.path, Reason::Unlistable)));
            return Ok(None);
        }
        Err(errno) => return Err(Error::search(job.path, errno)),
    };
    let directory = Directory {
        path: &job.path,
        handle: &handle,
    };
    let unchanged = selector.unchanged();
    let mut proof = unchanged.and_then(|_| unchanged::proof_for(&handle));
    let listed = walk::list(&handle, |entry| {
        proof = proof.filter(|_| !unchanged::can_come_to_match(&entry));
        let name = entry.name.to_bytes();
        let path = || job.path.join(os_name(name));
        if name == b".git" {
            found.push(Finding::Repository(path()));
        }
        if name == PATTERN_FILE.as_bytes() && entry.kind != FileType::Directory {
            found.extend(
                selector
                    .wants_pattern_file(&job.place)
                    .then(|| Finding::PatternFile(path())),
            );
        } else if let Some(finding) = selector.select(&job.place, &directory, &entry)? {
            found.push(finding);
        } else if entry.kind == FileType::Directory
            && let Some(place) = selector.enter(&job.place, &directory, name)
            && let Some(path) = Some(path()).filter(|path| !is_skipped(path))
            && !unchanged.is_some_and(|unchanged| unchanged.includes(&path))
        {
            jobs.push(Job {
                parent: Some(handle.clone()),
                path,
                depth: job.depth + 1,
                place,
            });
        }
        Ok::<_, Error>(())
    });
    listed.map_err(|errno| Error::search(&job.path, errno))??;
    Ok(proof)
}

/// Directories whose names git or the kernel chooses. A branch called `fix.key` is no secret, and
/// shadowing it would corrupt the repository.
pub(crate) fn is_skipped(directory: &Path) -> bool {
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
