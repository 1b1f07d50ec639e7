//! Why a job cannot be run.

use std::path::PathBuf;

use orka_host::{FileError, Printable, host_path};
use orka_runtime::{Failure, Step, advice};

use crate::{egress, logins, secrets, watch};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Policy(#[from] orka_policy::Error),
    #[error(transparent)]
    Path(#[from] host_path::Error),
    #[error(transparent)]
    File(#[from] FileError),
    #[error("--device {}: it is neither a device nor a directory under /dev; use --ro or --rw for it", Printable(.0))]
    NotADevice(PathBuf),
    #[error("cannot use the seccomp profile {}: {cause}", Printable(path))]
    Seccomp { path: PathBuf, cause: String },
    #[error(transparent)]
    Network(#[from] egress::Error),
    #[error(transparent)]
    Secrets(#[from] secrets::Error),
    #[error(transparent)]
    Logins(#[from] logins::Error),
    #[error(transparent)]
    Watch(#[from] watch::Error),
    #[error(transparent)]
    SubordinateIds(#[from] orka_runtime::subordinate::Missing),
    #[error(
        "{0}\n  the image lacks that program, or its interpreter; check the name and PATH, or use another image"
    )]
    NotInImage(Failure),
    #[error("{}", advice::with_remedy(.0))]
    Launch(#[from] Failure),
}

impl Error {
    /// The status to exit with: as a shell's if the command could not be run, otherwise 125.
    pub fn status(&self) -> u8 {
        match self {
            Self::Launch(failure) => status_for(failure),
            Self::NotInImage(_) => 127,
            _ => 125,
        }
    }
}

pub(crate) fn status_for(failure: &Failure) -> u8 {
    match (failure.step, failure.errno) {
        (Step::Exec, libc::ENOENT | libc::ENOTDIR) => 127,
        (Step::Exec, _) => 126,
        _ => 125,
    }
}
