//! Telling the user's files from those that a sandboxed command may have made.
//!
//! Each run notes when it could write to which directories. A file that was made or changed below
//! such a directory at such a time is suspect: no program can set those two stamps back. Nothing
//! is searched when a run ends, and a run that is killed stays open until a later launch finishes it.
//!
//! For example, if a run in `~/app` lasts from 10:00 to 10:05, then a `~/app/.orkashadow` that was
//! last changed at 10:03 is suspect, and one that was changed at 10:07 is the user's.

mod history;
pub(crate) mod journal;

use std::fs::{File, Metadata};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use orka_host::{Printable, describe, host_path, user_file};
use sha2::{Digest, Sha256};

use journal::Time;

pub(crate) use history::RunHistory;

pub(crate) type Span = (Time, Time);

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

/// Who wrote a file.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Author {
    /// It has been approved as it is now.
    Approved,
    /// It was written outside every run. Creating the file `approval` keeps that verdict, which
    /// compacting a journal could otherwise change.
    User {
        approval: PathBuf,
    },
    PossiblySandbox,
}

impl Records {
    pub fn new(directory: PathBuf) -> Self {
        Self { directory }
    }

    pub(crate) fn directory(&self) -> &Path {
        &self.directory
    }

    /// The journal of the directory with this inode number, which survives a rename and a reboot.
    /// A clash only adds suspicion.
    pub(crate) fn journal_of(&self, inode: u64) -> PathBuf {
        self.directory.join(format!("runs-v1/{inode}"))
    }

    pub(crate) fn can_be_kept(&self) -> bool {
        user_file::can_make_files_in(&self.directory)
    }

    /// Whether a sandbox may have made or changed what is at `path`, whose parents are not links.
    pub fn suspects(&self, path: &Path) -> bool {
        path.symlink_metadata()
            .map_or(true, |file| self.suspects_file(path, &file))
    }

    /// As [`Records::suspects`], for `path` and each link on the way to it. It suspects nothing that
    /// is missing, or where no records can be kept.
    pub fn may_have_planted(&self, path: &Path) -> bool {
        let history = RunHistory::of(self);
        let is_planted = Chain::of(path).is_ok_and(|chain| {
            chain
                .0
                .iter()
                .any(|(path, _)| history.may_have_planted(path))
        });
        is_planted || history.finish().is_err()
    }

    fn suspects_file(&self, path: &Path, file: &Metadata) -> bool {
        let was_open = |place: &Path| match self.spans_of(place) {
            Ok(spans) => spans.iter().any(|&span| is_stamped_in(file, span)),
            Err(error) => error.kind() != ErrorKind::NotFound,
        };
        !self.can_be_kept() || path.ancestors().any(was_open)
    }

    fn spans_of(&self, place: &Path) -> io::Result<Vec<Span>> {
        journal::spans(&File::open(
            self.journal_of(place.symlink_metadata()?.ino()),
        )?)
    }

    /// Who wrote `content`, which has just been read from `path`.
    pub(crate) fn author_of(&self, path: &Path, content: &[u8]) -> Author {
        let Ok(chain) = Chain::of(path) else {
            return Author::PossiblySandbox;
        };
        let approval = self.approval_of(&chain, content);
        if approval.exists() {
            Author::Approved
        } else if chain
            .0
            .iter()
            .any(|(path, file)| self.suspects_file(path, file))
        {
            Author::PossiblySandbox
        } else {
            Author::User { approval }
        }
    }

    /// Whether [`Records::approve`] was called for `content`, which has just been read from `path`.
    pub fn is_approved(&self, path: &Path, content: &[u8]) -> bool {
        Chain::of(path).is_ok_and(|chain| self.approval_of(&chain, content).exists())
    }

    /// Records that the user has approved `content`, just read from `path`, until the file changes.
    pub fn approve(&self, path: &Path, content: &[u8]) -> Result<(), Error> {
        let chain = Chain::of(path).map_err(|source| host_path::Error::new(path, source))?;
        let path = self.approval_of(&chain, content);
        user_file::create(&path, b"")
            .map(drop)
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
