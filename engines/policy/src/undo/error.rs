//! Why a snapshot cannot be found, compared or put back.

use std::io;
use std::path::PathBuf;

use orka_host::{Printable, describe, host_path};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("there is no snapshot of {}{}; an agent's run takes one, and so does orka-run --snapshot", Printable(directory), below.as_ref().map_or(String::new(), |path| format!(", but there is one of {}", Printable(path))))]
    NoSnapshot {
        directory: PathBuf,
        below: Option<PathBuf>,
    },
    #[error("there is no snapshot {0} of this project; see orka undo --list")]
    NoSuchNumber(u32),
    #[error("there is no undo to take back in this project; see orka undo --list")]
    NothingToRedo,
    #[error("{} is outside the project {}", Printable(path), Printable(project))]
    Outside { path: PathBuf, project: PathBuf },
    #[error("{} is not in the snapshot; check the name, and mind that ignored and shadowed files are left out", Printable(.0))]
    NotCovered(PathBuf),
    #[error("{}", describe(.0))]
    Io(#[from] io::Error),
    #[error(transparent)]
    Path(#[from] host_path::Error),
}
