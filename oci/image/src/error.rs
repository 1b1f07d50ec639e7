//! The error type. It holds only a message, since no caller acts on the kind of failure.

use std::fmt::{self, Display};
use std::io;
use std::path::Path;

use orka_host::{Printable, describe};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A message of one line. Control characters are escaped, because much of it can come from a
/// registry or a layer.
#[derive(Debug)]
pub struct Error(String);

impl Error {
    pub(crate) fn new(text: impl Display) -> Self {
        Self(Printable(text.to_string()).to_string())
    }
}

impl Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.0)
    }
}

impl std::error::Error for Error {}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        let remedy = match error.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => {
                "; make room, for example with `orka image rm`, or set XDG_DATA_HOME to a \
                 directory on another disk"
            }
            _ => "",
        };
        Self::new(format_args!("{}{remedy}", describe(&error)))
    }
}

impl From<rustix::io::Errno> for Error {
    fn from(errno: rustix::io::Errno) -> Self {
        io::Error::from(errno).into()
    }
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        Self::new(error)
    }
}

pub(crate) trait Context<T>: Sized {
    /// Puts `what` in front of the cause.
    fn context(self, what: impl Display) -> Result<T>;

    fn at(self, path: impl AsRef<Path>) -> Result<T> {
        self.context(Printable(path.as_ref()))
    }
}

impl<T, E: Into<Error>> Context<T> for Result<T, E> {
    fn context(self, what: impl Display) -> Result<T> {
        self.map_err(|cause| Error::new(format_args!("{what}: {}", cause.into())))
    }
}

/// Turns the error for a missing file into `None`.
pub(crate) fn if_present<T>(result: Result<T, impl Into<io::Error>>) -> io::Result<Option<T>> {
    match result.map_err(Into::into) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

/// Returns an error with a formatted message.
macro_rules! refuse {
    ($($words:tt)*) => {
        return Err($crate::Error::new(format_args!($($words)*)))
    };
}
pub(crate) use refuse;
