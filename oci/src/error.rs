//! The one error type of this crate.

use std::fmt::{self, Display};
use std::io;
use std::path::{Path, PathBuf};

use orka_host::{Printable, describe};
use orka_runtime::{Failure, cgroup};

pub type Result<T> = std::result::Result<T, Error>;

/// Why a command failed. Its `Display` is one line that is safe to print.
#[derive(Debug)]
pub enum Error {
    /// No container has this id.
    NotFound(String),
    /// A container has this id already.
    AlreadyExists(String),
    /// The container has stopped, so `verb` cannot be done to it.
    NotRunning { verb: &'static str, id: String },
    /// No version of this program wrote the record in `file`. A forced delete removes it.
    DamagedRecord { file: PathBuf, cause: String },
    /// The sandbox runtime could not start the process or a hook.
    Launch(Failure),
    /// Any other failure, as a complete message.
    Other(String),
}

impl Error {
    pub(crate) fn new(text: impl Display) -> Self {
        Self::Other(text.to_string())
    }

    /// An error for a field of the configuration that cannot be applied. `name` is its path, such
    /// as `process.cwd`.
    pub(crate) fn field(name: impl Display, problem: impl Display) -> Self {
        Self::Other(format!("{name}: {problem}"))
    }
}

impl Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            // containerd recognises the first three by their words.
            Self::NotFound(id) => write!(out, "container {id} does not exist"),
            Self::AlreadyExists(id) => write!(out, "container {id} already exists"),
            Self::NotRunning { verb, id } => {
                write!(out, "cannot {verb} {id}: container not running")
            }
            Self::DamagedRecord { file, cause } => {
                let file = file.display();
                Printable(format!(
                    "{file}: it is damaged ({cause}); run delete --force"
                ))
                .fmt(out)
            }
            Self::Launch(failure) => failure.fmt(out),
            Self::Other(text) => Printable(text).fmt(out),
        }
    }
}

impl std::error::Error for Error {}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        Self::Launch(failure)
    }
}

impl From<cgroup::Error> for Error {
    fn from(error: cgroup::Error) -> Self {
        Self::new(error)
    }
}

/// Turns an I/O error into "cannot ATTEMPT: CAUSE". For example, `.on("read", path)` gives "cannot
/// read /a/b: Permission denied".
pub(crate) trait Attempt<T>: Sized {
    fn to(self, attempt: impl Display) -> Result<T>;

    fn on(self, attempt: &str, path: &Path) -> Result<T> {
        self.to(format_args!("{attempt} {}", Printable(path)))
    }
}

impl<T, E: Into<io::Error>> Attempt<T> for std::result::Result<T, E> {
    fn to(self, attempt: impl Display) -> Result<T> {
        self.map_err(|error| Error::Other(format!("cannot {attempt}: {}", describe(&error.into()))))
    }
}
