//! Replacing a file that git may be using, by git's own protocol: create `NAME.lock`, then rename
//! it to `NAME`.
//!
//! A lock file that outlived this process would stop the user's git. So the content is written
//! first, to a file without a name, and the lock exists only for a few system calls, with signals
//! blocked. In case of `kill -9`, each lock is first noted in a [`StagingLog`], and the next
//! process removes it.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::sys::signal::{SigSet, SigmaskHow};
use rustix::fs::OFlags;

use super::write::unused_name;
use super::{Draft, LARGEST_DATA, Stamp, bytes_of, error_at, path_of};

/// Most of git's locks last for less than this many milliseconds.
const LOCK_ATTEMPTS: u32 = 20;

/// The error for a file that another process is changing. A later try may succeed.
pub(crate) fn busy(path: &Path) -> io::Error {
    error_at(
        path,
        io::Error::new(
            io::ErrorKind::ResourceBusy,
            "another process is changing it",
        ),
    )
}

/// A file that lists what a pass has staged. Each entry has the staged file's identity, its
/// temporary name and its final name.
pub(crate) struct StagingLog {
    path: PathBuf,
    file: RefCell<Option<File>>,
    /// The files that a killed process had put in place, and that have not changed since.
    written: BTreeSet<PathBuf>,
}

impl StagingLog {
    /// Opens the log at `path`, and removes the staged files that a killed process has left. Only
    /// one process may use a log at a time.
    pub(crate) fn open(path: PathBuf) -> io::Result<Self> {
        let mut written = BTreeSet::new();
        if let Some(entries) = super::read(&path, LARGEST_DATA)? {
            let fields = Vec::from_iter(entries.split(|&byte| byte == 0));
            for [known, staged, target] in fields.as_chunks().0 {
                let is_ours = |name| {
                    io::Result::Ok(
                        super::status(path_of(name))?
                            .is_some_and(|found| identity(&found).as_bytes() == *known),
                    )
                };
                if is_ours(staged)? {
                    super::remove(path_of(staged))?;
                }
                written.extend(is_ours(target)?.then(|| path_of(target).to_owned()));
            }
            super::remove(&path)?;
        }
        Ok(Self {
            path,
            file: RefCell::new(None),
            written,
        })
    }

    /// Whether `path` was written by a pass that was killed before it could save its base. If so,
    /// the file differs from the base although the command has not changed it.
    pub(crate) fn has_written(&self, path: &Path) -> bool {
        self.written.contains(path)
    }

    /// Takes git's lock on `path`. `draft` is the content that [`Lock::commit`] puts there.
    pub(crate) fn lock(&self, path: &Path, draft: Draft) -> io::Result<Lock> {
        self.stage(path, path.with_added_extension("lock"), draft)
    }

    /// Replaces `path` with `draft` under git's lock. Fails as [`busy`] if the file no longer has the stamp `expected`.
    pub(crate) fn replace_if_unchanged(
        &self,
        path: &Path,
        draft: Draft,
        expected: Stamp,
    ) -> io::Result<()> {
        let lock = self.lock(path, draft)?;
        if !expected.looks_like(super::stamp(path)) {
            return Err(busy(path));
        }
        lock.commit()
    }

    /// As [`StagingLog::lock`] under a name of our own, for a file that git does not lock.
    pub(crate) fn stage_beside(&self, path: &Path, draft: Draft) -> io::Result<Lock> {
        self.stage(path, path.with_file_name(unused_name()), draft)
    }

    fn stage(&self, path: &Path, staged: PathBuf, draft: Draft) -> io::Result<Lock> {
        let found = draft
            .file
            .metadata()
            .map_err(|error| error_at(path, error))?;
        // The log may be on a full disk. That must not keep a commit from a repository that has
        // room.
        let id = identity(&found);
        let fields = [id.as_bytes(), bytes_of(&staged), bytes_of(path), b""];
        let _ = self.note(&fields.join(&0));
        let signals = BlockedSignals::new()?;
        for _ in 0..LOCK_ATTEMPTS {
            if draft.link(&staged)? {
                return Ok(Lock {
                    path: path.to_owned(),
                    staged: Some(staged),
                    _signals: signals,
                });
            }
            std::thread::sleep(Duration::from_millis(1));
        }
        Err(busy(&staged))
    }

    fn note(&self, entry: &[u8]) -> io::Result<()> {
        let mut file = self.file.borrow_mut();
        let file = match &mut *file {
            Some(file) => file,
            None => file.insert(super::open(&self.path, OFlags::WRONLY | OFlags::CREATE)?.into()),
        };
        file.write_all(entry)
    }
}

impl Drop for StagingLog {
    /// Tries again to remove any lock that is left. If that fails too, the lock stays in the log.
    fn drop(&mut self) {
        if self.file.get_mut().is_some() {
            let _ = Self::open(std::mem::take(&mut self.path));
        }
    }
}

/// Puts the regular file `from` at `to` as well: as a hard link, or across filesystems as a copy.
pub(crate) fn share(from: &Path, to: &Path, staging: &StagingLog) -> io::Result<()> {
    let Some((mut source, _)) = super::open_file(from)? else {
        return Err(busy(from));
    };
    let parent = to.parent().unwrap_or(to);
    let linked = Draft::of_open_file(source.try_clone()?, parent)?;
    if let Ok(staged) = staging.stage_beside(to, linked) {
        return staged.commit();
    }
    let (mut draft, modified) = (
        Draft::inside(parent, 0o600)?,
        source.metadata()?.modified()?,
    );
    io::copy(&mut source, &mut draft.file).map_err(|error| error_at(to, error))?;
    draft.file.set_modified(modified)?;
    staging.stage_beside(to, draft)?.commit()
}

/// Identifies a staged file. The inode number is not enough: it is reused at once, so it could
/// belong to a lock that the user's git has taken since.
fn identity(file: &std::fs::Metadata) -> String {
    format!(
        "{}.{}.{}.{}.{}",
        file.ino(),
        super::birth_time(file),
        file.len(),
        file.mtime(),
        file.mtime_nsec()
    )
}

/// Keeps all signals from this thread until it is dropped.
pub(crate) struct BlockedSignals(SigSet);

impl BlockedSignals {
    pub(crate) fn new() -> io::Result<Self> {
        Ok(Self(SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK)?))
    }
}

impl Drop for BlockedSignals {
    fn drop(&mut self) {
        let _ = self.0.thread_set_mask();
    }
}

/// A staged file. Dropping it leaves the locked file as it was. Drop nested locks in reverse order,
/// because each restores the signal mask that it found.
pub(crate) struct Lock {
    path: PathBuf,
    staged: Option<PathBuf>,
    _signals: BlockedSignals,
}

impl Lock {
    pub(crate) fn commit(mut self) -> io::Result<()> {
        let (directory, name) = super::parent_of(&self.path)?;
        let staged = self
            .staged
            .as_deref()
            .and_then(Path::file_name)
            .unwrap_or_default();
        rustix::fs::renameat(&directory, staged, &directory, name)
            .map_err(|errno| error_at(&self.path, errno))?;
        self.staged = None;
        Ok(())
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        if let Some(staged) = &self.staged {
            let _ = super::remove(staged);
        }
    }
}
