//! Why a private work tree cannot be made, used or removed.

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;

use orka_host::{FileError, Printable, describe};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{} is in no git repository, so it can have no worktree; run git init, and make a commit", Printable(.0))]
    NoRepository(PathBuf),
    #[error("the repository has no commit for a worktree to start from; make one first")]
    NoCommit,
    #[error("'{}' cannot name a worktree; give a name that a branch can have, such as fix-login", Printable(.0))]
    BadName(OsString),
    #[error("this repository has no worktree '{}'; see orka worktree list", Printable(.0))]
    Unknown(OsString),
    #[error(
        "the branch {} is checked out in {}; choose another name, or switch branches there",
        Printable(name),
        Printable(path)
    )]
    CheckedOut { name: OsString, path: PathBuf },
    #[error("cannot make the worktree, because {} is in the way; choose another name, or move that away", Printable(.0))]
    InTheWay(PathBuf),
    #[error("git is not run in {}, because {reason}", Printable(path))]
    Distrusted { path: PathBuf, reason: &'static str },
    #[error("a sandbox is running in the worktree {}; end it first", Printable(.0))]
    InUse(OsString),
    #[error(
        "the worktree {} has {what}; commit that to a branch, or add --force to lose it",
        Printable(name)
    )]
    HasWork { name: OsString, what: &'static str },
    #[error("cannot run git, which worktrees need: {}; install it", describe(.0))]
    NoGit(io::Error),
    #[error("git {command} failed: {}", Printable(message))]
    Git { command: String, message: String },
    #[error(transparent)]
    File(#[from] FileError),
    #[error(transparent)]
    Policy(#[from] orka_policy::Error),
    #[error("cannot check git's files: {}", describe(.0))]
    Io(#[from] io::Error),
}
