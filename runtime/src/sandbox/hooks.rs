//! Programs that run during set-up.

use std::ffi::CString;
use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

/// A program that runs at a set point of a launch, and can stop it by failing.
#[derive(Clone, Debug)]
pub struct Hook {
    /// The program's file. `PATH` is not searched.
    pub path: CString,
    /// The whole argument vector.
    pub arguments: Vec<CString>,
    /// `NAME=VALUE`. By default it gets the launcher's, or in [`Hooks::before_command`] the command's.
    pub environment: Option<Vec<CString>>,
    /// Where it starts, as long as that exists.
    pub directory: Option<PathBuf>,
    /// Files for its standard output and error. By default they are kept for the message of a failure.
    pub output: [Option<Arc<File>>; 2],
    /// Kill it and fail after this long.
    pub timeout: Option<Duration>,
}

/// The hooks that run inside the sandbox's namespaces.
#[derive(Clone, Debug, Default)]
pub struct Hooks {
    /// After [`Pause::Mounted`](crate::sandbox::Pause::Mounted): among the host's files, in the
    /// directory that becomes the root.
    pub before_entering: Vec<Hook>,
    /// Last of all, confined as the command is.
    pub before_command: Vec<Hook>,
    /// What each reads, in two parts, with the pid of the sandbox's first process between them.
    pub input: (String, String),
}
