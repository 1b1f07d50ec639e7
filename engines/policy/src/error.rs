//! Why a launch, or the delivery of a held change, cannot go on.

use std::io;
use std::path::{Path, PathBuf};

use orka_host::{FileError, Printable, describe, host_path};

use crate::{shadow, trust};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot find the current directory: {}; change to one that exists", describe(.0))]
    CurrentDirectory(io::Error),
    #[error(
        "cannot mount {}: {}{}",
        Printable(path),
        describe(source),
        share_hint(path)
    )]
    Share { path: PathBuf, source: io::Error },
    #[error("cannot mount on {}: give an absolute path without '..'", Printable(.0))]
    Destination(PathBuf),
    #[error(
        "cannot mount {}: the link {} appeared while a sandbox could write there; if you do want {}, name that path",
        Printable(path),
        Printable(link),
        Printable(target)
    )]
    PlantedLink {
        path: PathBuf,
        link: PathBuf,
        target: PathBuf,
    },
    #[error("--allow-nested would let the command rename or delete {}, which is shadowed or read-only; add --discard-writes, mount its directory with --ro, or lift its pattern with --shadow '!PATTERN'", Printable(.0))]
    Nested(PathBuf),
    #[error("--repo: {} is in no git repository; leave that option out", Printable(.0))]
    NoRepository(PathBuf),
    #[error(
        "--repo: the repository at {} {reason}; leave that option out",
        Printable(path)
    )]
    RepositoryTooWide { path: PathBuf, reason: &'static str },
    #[error(
        "cannot create {}, to keep the command from doing so: {}; create it, or mount less with --rw",
        Printable(path),
        describe(source)
    )]
    OwnDirectory { path: PathBuf, source: io::Error },
    #[error(transparent)]
    File(#[from] FileError),
    #[error(transparent)]
    Path(#[from] host_path::Error),
    #[error(transparent)]
    Records(#[from] trust::Error),
    #[error(transparent)]
    Shadow(#[from] shadow::Error),
    /// The system would not say what is in a repository, so it cannot be protected.
    #[error("cannot check git's files: {}", describe(.0))]
    Survey(#[from] io::Error),
    #[error("cannot prepare the sandbox's private copy: {}{}", describe(.0), remedy(.0))]
    Prepare(io::Error),
    #[error(
        "not all of the run's work has reached the host: {}; it is kept, and the next launch here delivers it",
        describe(.0)
    )]
    Deliver(io::Error),
    #[error("cannot take a snapshot of the project: {}{}; to run without one, leave out --snapshot, or give orka --no-snapshot", describe(.0), remedy(.0))]
    Snapshot(io::Error),
    #[error("{}", describe(.0))]
    Held(io::Error),
}

fn remedy(error: &io::Error) -> &'static str {
    match error.kind() {
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => {
            "; make room there, or set XDG_STATE_HOME to another directory"
        }
        io::ErrorKind::FileTooLarge | io::ErrorKind::OutOfMemory => {
            "; if that file is damaged, repair or remove it"
        }
        _ => "",
    }
}

fn share_hint(path: &Path) -> &'static str {
    if path.starts_with("~") {
        "; your shell did not expand the ~, so write $HOME"
    } else if path.as_os_str().as_encoded_bytes().contains(&b':') {
        "; in PATH:DEST, DEST must start with /"
    } else {
        "; name a file or directory that you can reach"
    }
}
