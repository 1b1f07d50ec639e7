//! Why a launch failed: a step, the operation it was on, and an errno. Each interface words it.

use std::ffi::{CStr, OsStr, OsString};
use std::fmt;

use orka_host::{Printable, strerror};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

/// The result of a step of a launch.
pub type Result<T> = std::result::Result<T, Failure>;

/// The part of a launch that failed. The names are sent between releases, so they must stay.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Step {
    /// Checking the kernel's version.
    Kernel,
    /// Turning arguments and variables into C strings.
    Describe,
    /// Passing on or closing descriptors.
    Descriptors,
    /// Communication between the launcher and the sandbox.
    Supervise,
    /// Keeping the mounts of a running sandbox up to date, through a [`crate::LiveRoot`].
    UpdateMounts,
    /// Creating namespaces.
    Clone,
    /// Joining an existing namespace.
    Join,
    /// Writing `uid_map`.
    MapUsers,
    /// Writing `gid_map`.
    MapGroups,
    /// Making or entering the cgroup.
    Cgroup,
    /// Setting the host name.
    Hostname,
    /// Setting the NIS domain name.
    Domainname,
    /// Writing a sysctl.
    Sysctl,
    /// Setting the clocks of a new time namespace.
    TimeOffsets,
    /// Applying a part of [`crate::sandbox::Tuning`].
    Tune,
    /// Opening the sandbox's terminal.
    Terminal,
    /// Running a hook.
    Hook,
    /// Starting a command that waits at [`crate::sandbox::Pause::Ready`].
    Start,
    /// Making an id-mapped mount.
    MapMount,
    /// Restarting through [`crate::own_binary::protect`].
    ProtectBinary,
    /// Bringing up the loopback interface.
    Loopback,
    /// Opening a [`crate::sandbox::Handle::Listener`].
    Listen,
    /// Making the network namespace after the others.
    CreateNetwork,

    /// Opening a [`crate::sandbox::Handle::Capture`].
    Capture,
    /// Keeping the sandbox's mounts from propagating to the host.
    Propagation,
    /// Making the directory that becomes the root.
    PrepareRoot,
    /// Opening a host path.
    FindSource,
    /// Creating the parents of a destination.
    MakeParents,
    /// Creating a destination.
    MakeDestination,
    /// Looking up a destination in the new root.
    FindDestination,
    /// Making or attaching a mount.
    Mount,
    /// Mounting an overlay.
    Overlay,
    /// Changing a mount's flags.
    Attributes,
    /// Writing a file.
    Write,
    /// Creating a symbolic link.
    Symlink,
    /// Changing a file's mode.
    Chmod,
    /// Switching to the new root.
    EnterRoot,
    /// Entering the nested user namespace.
    NestUser,
    /// Checking that no user namespace can be made.
    ForbidUserNamespaces,
    /// Changing ids or capabilities.
    Credentials,
    /// Setting an SELinux or AppArmor label.
    Label,
    /// Entering the working directory.
    Workdir,
    /// Starting a session, or taking a controlling terminal.
    Session,
    /// Opening one of init's lock files.
    OpenLockFile,
    /// Locking it.
    LockFile,
    /// Making or enforcing Landlock rules.
    Landlock,
    /// Loading a seccomp filter.
    Seccomp,
    /// Creating the command's process.
    Spawn,
    /// Finding and executing the program.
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
            Self::UpdateMounts => "watch for new files to shadow",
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
            Self::Capture => "route the sandbox's connections to the launcher",
            Self::CreateNetwork => "create a network namespace",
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

/// Why a launch failed. It displays as "cannot ATTEMPT SUBJECT: ERROR (DETAIL)".
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Failure {
    /// What was being attempted.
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
    /// A failure that belongs to no operation and has no detail.
    pub fn new(step: Step, subject: impl AsRef<OsStr>, errno: i32) -> Self {
        Self {
            step,
            operation: None,
            subject: subject.as_ref().to_owned(),
            errno,
            detail: OsString::new(),
        }
    }

    /// The status that a shell gives a command which fails in this way.
    pub fn shell_status(&self) -> u8 {
        match (self.step, self.errno) {
            (Step::Exec, libc::ENOENT) => 127,
            (Step::Exec, _) => 126,
            _ => 125,
        }
    }

    /// Sets [`Failure::detail`].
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
    /// The errno, as a positive number.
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
    /// Turns an error into a [`Failure`] of `step`, which was working on `subject`.
    fn during_on(self, step: Step, subject: impl AsRef<OsStr>) -> Result<T>;

    /// Turns an error into a [`Failure`] of `step` that has no subject.
    fn during(self, step: Step) -> Result<T> {
        self.during_on(step, "")
    }
}

impl<T, E: Code> During<T> for std::result::Result<T, E> {
    fn during_on(self, step: Step, subject: impl AsRef<OsStr>) -> Result<T> {
        self.map_err(|error| Failure::new(step, subject, error.code()))
    }
}

/// The same bytes as an `OsStr`.
pub fn os_str(text: &CStr) -> &OsStr {
    std::os::unix::ffi::OsStrExt::from_bytes(text.to_bytes())
}
