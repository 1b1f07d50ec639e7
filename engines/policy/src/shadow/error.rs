//! What stops a launch while shadows are being worked out.

use std::io;
use std::path::PathBuf;

use orka_host::{Printable, describe};

use super::Origin;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "cannot read the shadow patterns in {}: {}; fix or remove that file",
        Printable(path),
        describe(source)
    )]
    Unreadable { path: PathBuf, source: io::Error },
    #[error("{origin}: bad shadow pattern '{}': {cause}", Printable(pattern))]
    Pattern {
        origin: Origin,
        pattern: String,
        cause: String,
    },
    #[error("{origin}: not UTF-8 text; save the file as UTF-8, and write ? for a byte that is not")]
    Encoding { origin: Origin },
    #[error(transparent)]
    Path(#[from] orka_host::host_path::Error),
    #[error(transparent)]
    Records(#[from] crate::trust::Error),
    #[error(
        "cannot search {} for files to shadow: {}",
        Printable(path),
        describe(source)
    )]
    Search { path: PathBuf, source: io::Error },
}

impl Error {
    pub(super) fn search(path: impl Into<PathBuf>, source: impl Into<io::Error>) -> Self {
        Self::Search {
            path: path.into(),
            source: source.into(),
        }
    }
}
