//! Telling the user's files from those that a sandboxed command may have made.
//!
//! Each run notes when it could write to which directories. A file that was made or changed below
//! such a directory at such a time is suspect: no program can set those two stamps back. Nothing
//! is searched when a run ends, and a run that is killed stays open in the journal.

mod journal;
mod past;

use std::fs::{DirBuilder, File, Metadata};
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use rustix::fs::Access;
use sha2::{Digest, Sha256};

use crate::failure::{Printable, describe};
use crate::host_path;
use journal::{Entry, Time};
#[cfg(feature = "native")]
pub(crate) use past::Past;

type Span = (Time, Time);

/// The coarsest stamps that a filesystem keeps (FAT's).
const COARSEST_STAMP: Time = 2_000_000_000;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "cannot keep records in {}: {}; make room there, or set XDG_STATE_HOME to another directory",
        Printable(path),
        describe(source)
    )]
    Write { path: PathBuf, source: io::Error },
    #[error(transparent)]
    Path(#[from] host_path::Error),
}

/// The records, in a directory that no sandbox can write to.
#[derive(Clone, Debug)]
pub struct Records {
    directory: PathBuf,
}

/// A run that is under way.
#[derive(Debug, Default)]
pub struct Run(Vec<Entry>);

impl Run {
    /// Call this once nothing of the sandbox is left.
    pub fn end(&self) {
        self.0.iter().for_each(Entry::end);
    }

    pub fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.0.iter().map(|entry| entry.file.as_fd())
    }
}

impl Records {
    pub fn new(directory: PathBuf) -> Self {
        Self { directory }
    }

    /// By inode number, which survives a rename and a reboot. A clash only adds suspicion.
    fn journal_of(&self, directory: &Metadata) -> PathBuf {
        self.directory.join(format!("runs-v1/{}", directory.ino()))
    }

    /// Notes that a sandbox can write to `trees` from now on.
    pub fn begin_run(&self, trees: &[PathBuf]) -> Result<Run, Error> {
        let mut run = Run::default();
        for tree in trees {
            let Some(tree) = host_path::target_status(tree)? else {
                continue;
            };
            let path = self.journal_of(&tree);
            match in_directory(&path, Entry::begin) {
                Ok(entry) => run.0.push(entry),
                // Where no records can be kept, every file is suspect.
                Err(_) if !self.can_be_kept() => break,
                Err(source) => return Err(Error::Write { path, source }),
            }
        }
        Ok(run)
    }

    fn can_be_kept(&self) -> bool {
        let nearest = self
            .directory
            .ancestors()
            .find(|directory| directory.exists());
        nearest.is_some_and(|directory| {
            directory.is_dir()
                && rustix::fs::access(directory, Access::WRITE_OK | Access::EXEC_OK).is_ok()
        })
    }

    /// Whether a sandbox may have made or changed what is at `path`, whose parents are not links.
    pub fn suspects(&self, path: &Path) -> bool {
        path.symlink_metadata()
            .map_or(true, |file| self.suspects_file(path, &file))
    }

    fn suspects_file(&self, path: &Path, file: &Metadata) -> bool {
        let was_open = |place: &Path| match self.spans_of(place) {
            Ok(spans) => spans.iter().any(|&span| is_stamped_in(file, span)),
            Err(error) => error.kind() != ErrorKind::NotFound,
        };
        !self.can_be_kept() || path.ancestors().any(was_open)
    }

    fn spans_of(&self, place: &Path) -> io::Result<Vec<Span>> {
        journal::spans(&File::open(self.journal_of(&place.symlink_metadata()?))?)
    }

    /// Whether the user stands behind `content`, just read from `path`: they wrote it outside any
    /// run, or have approved it. With `remember`, a file that passes is not examined again.
    pub(crate) fn vouch_for(&self, path: &Path, content: &[u8], remember: bool) -> bool {
        let Ok(chain) = Chain::of(path) else {
            return false;
        };
        let approval = self.approval_of(&chain, content);
        if approval.exists() {
            return true;
        }
        let is_users = !chain
            .0
            .iter()
            .any(|(path, file)| self.suspects_file(path, file));
        if is_users && remember {
            // Compacting a journal can widen a run over this file's stamp.
            let _ = in_directory(&approval, |path| File::create(path));
        }
        is_users
    }

    /// Records that the user stands behind `content`, just read from `path`, until the file changes.
    pub(crate) fn approve(&self, path: &Path, content: &[u8]) -> Result<(), Error> {
        let chain = Chain::of(path).map_err(|source| host_path::Error::new(path, source))?;
        let path = self.approval_of(&chain, content);
        in_directory(&path, |path| File::create(path).map(drop))
            .map_err(|source| Error::Write { path, source })
    }

    /// Tied to the very files, so that a command cannot put back a list that the user once had.
    fn approval_of(&self, chain: &Chain, content: &[u8]) -> PathBuf {
        let mut hash = Sha256::new_with_prefix(chain.0.len().to_le_bytes());
        for (_, file) in &chain.0 {
            hash.update(file.ino().to_le_bytes());
            hash.update(journal::time(file.ctime(), file.ctime_nsec()).to_le_bytes());
        }
        self.directory.join(format!(
            "approved-v1/{:x}",
            hash.chain_update(content).finalize()
        ))
    }
}

/// Whether `file` was made or last changed in that time.
fn is_stamped_in(file: &Metadata, (start, end): Span) -> bool {
    let born = file
        .created()
        .ok()
        .and_then(|born| born.duration_since(UNIX_EPOCH).ok());
    let born = born.map(|born| journal::time(born.as_secs() as i64, born.subsec_nanos().into()));
    let rounding = if file.ctime_nsec() == 0 {
        COARSEST_STAMP
    } else {
        0
    };
    born.into_iter()
        .chain([journal::time(file.ctime(), file.ctime_nsec())])
        .any(|stamp| start - rounding <= stamp && stamp <= end)
}

/// A file, and each link on the way to it.
struct Chain(Vec<(PathBuf, Metadata)>);

impl Chain {
    fn of(path: &Path) -> io::Result<Self> {
        let resolved = host_path::resolve(path)?;
        let paths = resolved
            .links
            .into_iter()
            .map(|link| link.path)
            .chain([resolved.real]);
        paths
            .map(|path| Ok((path.clone(), path.symlink_metadata()?)))
            .collect::<io::Result<_>>()
            .map(Self)
    }
}

/// Calls `create` on `path`, making its directory if that is missing.
fn in_directory<T>(path: &Path, create: impl Fn(&Path) -> io::Result<T>) -> io::Result<T> {
    match (create(path), path.parent()) {
        (Err(error), Some(directory)) if error.kind() == ErrorKind::NotFound => {
            DirBuilder::new()
                .recursive(true)
                .mode(0o700)
                .create(directory)?;
            create(path)
        }
        (other, _) => other,
    }
}
