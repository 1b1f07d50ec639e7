//! Where a pattern was written, for messages.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use orka_host::Printable;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origin {
    File { path: Arc<Path>, line: usize },
    CommandLine,
    BuiltIn,
}

impl fmt::Display for Origin {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File { path, line } => write!(out, "{}:{line}", Printable(&**path)),
            Self::CommandLine => out.write_str("--shadow"),
            Self::BuiltIn => out.write_str("built in"),
        }
    }
}
