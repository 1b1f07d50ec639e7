//! Why the user's credentials cannot be used for a job.

use std::io;
use std::path::PathBuf;

use orka_host::{FileError, Printable, describe};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Policy(#[from] orka_policy::Error),
    #[error(transparent)]
    File(#[from] FileError),

    #[error(
        "--git-credentials and --sign need git's settings on the host: {0}; check that git config --list works there"
    )]
    Git(String),
    #[error("{} says which credentials to use, and has changed while a sandbox could write to it; if it is yours, touch it while no sandbox runs", Printable(.0))]
    Planted(PathBuf),
    #[error(
        "{setting} would be used outside the sandbox, but the command can write to {}; move that elsewhere, or leave out --git-credentials and --sign",
        Printable(path)
    )]
    Writable {
        setting: &'static str,
        path: PathBuf,
    },
    #[error("--sign: {0}")]
    Signing(String),
    #[error(
        "--registry-credentials: cannot read {}: {cause}; mend it, or leave that option out",
        Printable(path)
    )]
    Settings { path: PathBuf, cause: String },
    #[error(
        "--git-credentials and --sign need /run/orka in the sandbox; do not mount anything there or on /run"
    )]
    NoRoom,
    #[error(
        "--git-credentials and --sign show this program in the sandbox, so they work only in orka-run and orka"
    )]
    ForeignProgram,
    #[error("cannot serve git in the sandbox: {}", describe(.0))]
    System(#[from] io::Error),
}
