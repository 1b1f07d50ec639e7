//! The one error type of this module.

use std::fmt;
use std::path::{Path, PathBuf};

use rustix::io::Errno;

/// The result of a cgroup operation.
pub type Result<T> = std::result::Result<T, Error>;

/// A cgroup operation that failed or was refused.
#[derive(Debug)]
pub struct Error {
    /// What could not be done, worded to follow "cannot". It names the limit if one is concerned.
    pub operation: String,
    /// The file, directory or socket concerned.
    pub path: Option<PathBuf>,
    /// The kernel's answer, if a system call failed.
    pub errno: Option<Errno>,
    /// The cause where `errno` does not tell it, and what the user can do.
    pub remedy: Option<String>,
}

const NEEDS_RIGHTS: &str =
    "run as root with /sys/fs/cgroup writable, or in a cgroup that is delegated to this user";

impl Error {
    pub(super) fn os(operation: impl Into<String>, path: &Path, errno: Errno) -> Self {
        Self {
            operation: operation.into(),
            path: Some(path.to_owned()),
            errno: Some(errno),
            remedy: is_denied(errno).then(|| NEEDS_RIGHTS.to_owned()),
        }
    }

    pub(super) fn refused(operation: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self {
            operation: operation.into(),
            path: None,
            errno: None,
            remedy: Some(remedy.into()),
        }
    }

    pub(super) fn unenforceable(limit: &str, remedy: impl Into<String>) -> Self {
        Self::refused(format!("enforce {limit}"), remedy)
    }

    pub(super) fn at(mut self, path: &Path) -> Self {
        self.path = Some(path.to_owned());
        self
    }

    pub(super) fn remedy(mut self, remedy: impl Into<String>) -> Self {
        self.remedy = Some(remedy.into());
        self
    }

    pub(super) fn enforcing(mut self, limit: &str) -> Self {
        self.operation = format!("enforce {limit}");
        self
    }

    /// Whether the cgroup is closed to the caller or out of its sight, rather than badly named.
    pub(super) fn is_lack_of_rights(&self) -> bool {
        self.errno.is_none_or(is_denied)
    }

    /// Whether the cgroup, or the file asked for, does not exist (any more).
    pub fn is_gone(&self) -> bool {
        self.errno.is_some_and(is_gone)
    }
}

fn is_denied(errno: Errno) -> bool {
    matches!(errno, Errno::ACCESS | Errno::PERM | Errno::ROFS)
}

/// A file that was opened before its cgroup was removed answers `ENODEV`.
pub(super) fn is_gone(errno: Errno) -> bool {
    matches!(errno, Errno::NOENT | Errno::NODEV)
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "cannot {}", self.operation)?;
        if let Some(path) = &self.path {
            write!(formatter, ": {}", path.display())?;
        }
        if let Some(errno) = self.errno {
            let text = orka_host::strerror(errno.raw_os_error());
            write!(formatter, ": {text}")?;
        }
        match &self.remedy {
            Some(remedy) => write!(formatter, ": {remedy}"),
            None => Ok(()),
        }
    }
}

impl std::error::Error for Error {}
