//! Why a launch failed: a step, the operation it was on, and an errno. Each interface words it.

use std::ffi::{CStr, OsStr, OsString};
use std::fmt;

use orka_host::{Printable, strerror};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

pub type Result<T> = std::result::Result<T, Failure>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Step {
    Kernel,
    Describe,
    Descriptors,
    Supervise,
    Watch,
    Clone,
    Join,
    MapUsers,
    MapGroups,
    Cgroup,
    Hostname,
    Domainname,
    Sysctl,
    TimeOffsets,
    Tune,
    Terminal,
    Hook,
    Start,
    MapMount,
    ProtectBinary,
    Loopback,
    Listen,
    Propagation,
    PrepareRoot,
    FindSource,
    MakeParents,
    MakeDestination,
    FindDestination,
    Mount,
    Overlay,
    Attributes,
    Write,
    Symlink,
    Chmod,
    EnterRoot,
    NestUser,
    ForbidUserNamespaces,
    Credentials,
    Label,
    Workdir,
    Session,
    OpenLockFile,
    LockFile,
    Landlock,
    Seccomp,
    Spawn,
    Exec,
}

impl Step {
    /// Completes "cannot ...", before the subject if there is one.
    fn attempt(self) -> &'static str {
        match self {
            Self::Kernel => "run on a kernel older than Linux 5.15; this is",
            Self::Describe => "pass on text with a NUL byte, or a variable name with '=', in",
            Self::Descriptors => "pass on descriptor",
            Self::Supervise => "supervise the sandbox",
            Self::Watch => "watch for new files to shadow",
            Self::Clone => "create the sandbox's namespaces",
            Self::Join => "join the namespace",
            Self::MapUsers => "map the user id",
            Self::MapGroups => "map the group id",
            Self::Cgroup => "enter the cgroup",
            Self::Domainname => "set the domain name to",
            Self::Sysctl => "set the sysctl",
            Self::TimeOffsets => "set the time namespace's offsets",
            Self::Tune => "set the command's",
            Self::Terminal => "open a terminal with",
            Self::Hook => "run the hook",
            Self::Start => "start the waiting command",
            Self::MapMount => "map the ids of the mount",
            Self::ProtectBinary => "restart from a read-only copy of this program",
            Self::Hostname => "set the host name to",
            Self::Loopback => "bring up the loopback interface",
            Self::Listen => "listen in the sandbox on",
            Self::Propagation => "detach the sandbox's mounts from the host's",
            Self::PrepareRoot => "prepare the new root",
            Self::FindSource => "open the host path",
            Self::MakeParents => "create the parents of",
            Self::MakeDestination => "create",
            Self::FindDestination => "find the mount point",
            Self::Mount => "mount",
            Self::Overlay => "mount an overlay on",
            Self::Attributes => "set the mount flags of",
            Self::Write => "write",
            Self::Symlink => "create the symbolic link",
            Self::Chmod => "change the mode of",
            Self::EnterRoot => "enter the new root",
            Self::NestUser => "enter a nested user namespace",
            Self::ForbidUserNamespaces => "rule out new user namespaces",
            Self::Credentials => "drop privileges with",
            Self::Label => "set the security label",
            Self::Workdir => "enter the working directory",
            Self::Session => "start a new session",
            Self::OpenLockFile => "open the lock file",
            Self::LockFile => "lock",
            Self::Landlock => "apply Landlock",
            Self::Seccomp => "load the seccomp filter",
            Self::Spawn => "start the command's process",
            Self::Exec => "run",
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Failure {
    pub step: Step,
    /// An index into [`crate::sandbox::Sandbox::filesystem`].
    pub operation: Option<usize>,
    /// The path or name that the step was working on; may be empty.
    pub subject: OsString,
    /// Zero if the kernel reported no error.
    pub errno: i32,
    /// What the step found instead, or the kernel's own explanation; may be empty.
    pub detail: OsString,
}

impl Failure {
    pub fn new(step: Step, subject: impl AsRef<OsStr>, errno: i32) -> Self {
        Self {
            step,
            operation: None,
            subject: subject.as_ref().to_owned(),
            errno,
            detail: OsString::new(),
        }
    }

    pub fn explained(mut self, detail: impl Into<OsString>) -> Self {
        self.detail = detail.into();
        self
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if (self.step, self.errno) == (Step::Cgroup, 0) {
            return write!(out, "{}", Printable(&self.detail));
        }
        write!(out, "cannot {}", self.step.attempt())?;
        if !self.subject.is_empty() {
            write!(out, " {}", Printable(&self.subject))?;
        }
        if self.errno != 0 {
            write!(out, ": {}", strerror(self.errno))?;
        }
        if !self.detail.is_empty() {
            write!(out, " ({})", Printable(&self.detail))?;
        }
        Ok(())
    }
}

impl std::error::Error for Failure {}

impl From<crate::cgroup::Error> for Failure {
    fn from(error: crate::cgroup::Error) -> Self {
        Self::new(Step::Cgroup, "", 0).explained(error.to_string())
    }
}

/// An error that is an errno, in whichever library's type.
pub trait Code {
    fn code(&self) -> i32;
}

impl Code for Errno {
    fn code(&self) -> i32 {
        self.raw_os_error()
    }
}

impl Code for nix::errno::Errno {
    fn code(&self) -> i32 {
        *self as i32
    }
}

impl Code for std::io::Error {
    fn code(&self) -> i32 {
        self.raw_os_error().unwrap_or(libc::EIO)
    }
}

/// Names the step that a system call belongs to.
pub trait During<T>: Sized {
    fn during_on(self, step: Step, subject: impl AsRef<OsStr>) -> Result<T>;

    fn during(self, step: Step) -> Result<T> {
        self.during_on(step, "")
    }
}

impl<T, E: Code> During<T> for std::result::Result<T, E> {
    fn during_on(self, step: Step, subject: impl AsRef<OsStr>) -> Result<T> {
        self.map_err(|error| Failure::new(step, subject, error.code()))
    }
}

pub fn os_str(text: &CStr) -> &OsStr {
    std::os::unix::ffi::OsStrExt::from_bytes(text.to_bytes())
}
