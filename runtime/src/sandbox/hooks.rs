//! Programs that run during set-up.

use std::ffi::CString;
use std::time::Duration;

/// A program that runs at a set point of a launch, and can stop it by failing.
#[derive(Clone, Debug)]
pub struct Hook {
    /// The program's file. `PATH` is not searched.
    pub path: CString,
    /// The whole argument vector.
    pub arguments: Vec<CString>,
    /// `NAME=VALUE`. Nothing is inherited.
    pub environment: Vec<CString>,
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
