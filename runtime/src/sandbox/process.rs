//! The command, and who it runs as.

use std::ffi::OsString;
use std::os::fd::RawFd;
use std::path::PathBuf;

#[derive(Clone, Debug, Default)]
pub struct Process {
    /// Looked up in the new root as execvp(3) does, with the `PATH` of `environment`.
    pub program: OsString,
    /// The whole argument vector, the program's name first.
    pub arguments: Vec<OsString>,
    /// Names and values. Nothing is inherited.
    pub environment: Vec<(OsString, OsString)>,
    pub workdir: Workdir,
    pub descriptors: Descriptors,
    /// Leave the caller's session, and with it the controlling terminal.
    pub new_session: bool,
    /// The SELinux context that the command runs in.
    pub exec_label: Option<OsString>,
}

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
    Only(Vec<RawFd>),
    /// All but these, which are the launcher's, and those that the sandbox's description uses.
    AllBut(Vec<RawFd>),
}

impl Default for Descriptors {
    fn default() -> Self {
        Self::Only(Vec::new())
    }
}

#[derive(Clone, Debug, Default)]
pub struct Credentials {
    pub user: Option<User>,
    /// A mask to cut the bounding set down to.
    pub bounding: Option<u64>,
    pub capabilities: Option<Capabilities>,
    pub no_new_privs: bool,
}

impl Credentials {
    /// No capabilities, and no way to gain any, even as root.
    pub fn powerless() -> Self {
        Self {
            user: None,
            bounding: Some(0),
            capabilities: Some(Capabilities::default()),
            no_new_privs: true,
        }
    }
}

/// Ids as the sandbox's user namespace sees them.
#[derive(Clone, Debug)]
pub struct User {
    pub uid: u32,
    pub gid: u32,
}

/// Masks, with bit N for capability N.
#[derive(Clone, Copy, Debug, Default)]
pub struct Capabilities {
    pub effective: u64,
    pub permitted: u64,
    pub inheritable: u64,
    pub ambient: u64,
}
