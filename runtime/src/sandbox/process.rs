//! The command, and who it runs as.

use std::ffi::OsString;
use std::os::fd::RawFd;
use std::path::PathBuf;

/// The program to run, and the state that it starts in.
#[derive(Clone, Debug, Default)]
pub struct Process {
    /// Looked up in the new root as execvp(3) does, with the `PATH` of `environment`.
    pub program: OsString,
    /// The whole argument vector, the program's name first.
    pub arguments: Vec<OsString>,
    /// Names and values. Nothing is inherited.
    pub environment: Vec<(OsString, OsString)>,
    /// The working directory.
    pub workdir: Workdir,
    /// Try `workdir` with set-up's privileges first: the user may have no right to enter it.
    pub privileged_workdir: bool,
    /// The descriptors that it gets.
    pub descriptors: Descriptors,
    /// Leave the caller's session, and with it the controlling terminal.
    pub new_session: bool,
    /// The SELinux context that the command runs in.
    pub exec_label: Option<OsString>,
    /// The AppArmor profile that the command runs under.
    pub apparmor_profile: Option<OsString>,
    /// A new terminal of the sandbox's `/dev/pts`, in place of the standard streams. It needs
    /// `new_session`. See [`crate::Child::terminal`].
    pub terminal: Option<Terminal>,
    /// Replace each standard stream that is the host's `/dev/null` with the new root's, if it has one.
    pub reopen_null: bool,
    /// Set `HOME` to the user's directory in the new root's `/etc/passwd`, or else to `/`.
    pub look_up_home: bool,
    /// A variable to set to the command's pid.
    pub pid_variable: Option<OsString>,
    /// Fail on a program in no known format, which would otherwise be run as a shell script.
    pub no_shell_fallback: bool,
    /// Start with no signal blocked or ignored, whatever the caller's settings.
    pub default_signals: bool,
    /// Leave the caller's session keyring for an empty one.
    pub new_keyring: bool,
    /// Keep other processes of the same user from tracing it or reading its descriptors during
    /// set-up. They cannot open its namespaces then, either.
    pub undumpable: bool,
    /// Its resource limits and scheduling.
    pub tuning: super::Tuning,
}

/// A terminal's size; zero where it is unknown.
#[derive(Clone, Copy, Debug, Default)]
pub struct Terminal {
    /// The height in characters.
    pub rows: u16,
    /// The width in characters.
    pub columns: u16,
}

/// The command's working directory, in the new root.
#[derive(Clone, Debug, Default)]
pub struct Workdir {
    /// The first of these that can be entered is used; if none can, the launch fails.
    pub candidates: Vec<PathBuf>,
    /// Set `PWD` to the one used.
    pub export: bool,
}

/// Which inherited descriptors the command gets besides 0, 1 and 2.
#[derive(Clone, Debug)]
pub enum Descriptors {
    /// These, under the same numbers. None may be a directory.
    Only(Vec<RawFd>),
    /// All but these, which are the launcher's, and those that the sandbox's description uses.
    AllBut(Vec<RawFd>),
}

impl Default for Descriptors {
    fn default() -> Self {
        Self::Only(Vec::new())
    }
}

/// Who the command runs as. `None` keeps what set-up has.
#[derive(Clone, Debug, Default)]
pub struct Credentials {
    /// The real, effective and saved ids.
    pub user: Option<User>,
    /// The supplementary groups.
    pub groups: Option<Vec<u32>>,
    /// A mask to cut the bounding set down to.
    pub bounding: Option<u64>,
    /// The capability sets.
    pub capabilities: Option<Capabilities>,
    /// Capabilities to make ambient where the process already has them as inheritable.
    pub ambient_if_inheritable: u64,
    /// Keep set-id programs and file capabilities from giving any privilege.
    pub no_new_privs: bool,
}

impl Credentials {
    /// No capabilities, and no way to gain any, even as root.
    pub fn powerless() -> Self {
        Self {
            user: None,
            groups: None,
            bounding: Some(0),
            capabilities: Some(Capabilities::default()),
            ambient_if_inheritable: 0,
            no_new_privs: true,
        }
    }
}

/// Ids as the sandbox's user namespace sees them.
#[derive(Clone, Debug)]
pub struct User {
    /// The user id.
    pub uid: u32,
    /// The primary group's id.
    pub gid: u32,
}

/// Masks, with bit N for capability N.
#[derive(Clone, Copy, Debug, Default)]
pub struct Capabilities {
    /// Those that the kernel checks.
    pub effective: u64,
    /// Those that may be made effective.
    pub permitted: u64,
    /// Those that a program with matching file capabilities may keep.
    pub inheritable: u64,
    /// Those that any program keeps across `execve`.
    pub ambient: u64,
}
