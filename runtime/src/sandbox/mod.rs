//! The one description of a sandbox: plain data, whichever interface it came from.
//!
//! The default of each field is "change nothing". A descriptor is given by number and must be one
//! that the program has handed over with [`crate::sys::add_inherited`], or a standard stream. A
//! program that uses [`orka_host::entry_point!`] may also name those that it inherited.

mod filesystem;
mod hooks;
mod namespaces;
mod process;
mod root;
mod tuning;

use std::ffi::OsString;
use std::net::SocketAddr;
use std::os::fd::RawFd;
use std::path::PathBuf;
use std::time::Duration;

pub use filesystem::{
    Action, Attributes, Bind, Change, Content, Device, Filesystem, IdMapping, Inherit, Operation,
    Overlay, Propagation, Source, Upper,
};
pub use hooks::{Hook, Hooks};
pub use namespaces::{
    Existing, IdMaps, IdRange, IdRanges, Kinds, Namespaces, NestedUser, TIME, TimeOffset,
};
pub use process::{Capabilities, Credentials, Descriptors, Process, Terminal, User, Workdir};
pub use root::{Entry, Root, RootDirectory};
pub use tuning::{MemoryPolicy, ResourceLimit, Scheduler, Tuning};

use rustix::thread::CapabilitySet;

use crate::cgroup;

/// A joinable init shares the command's Landlock domain, which then cannot keep the command from
/// tracing it. But no process can trace one that has a capability which it lacks. So init keeps this
/// one, which gives no right outside the first user namespace, and which `execve` drops.
pub(crate) const TRACING_GUARD: CapabilitySet = CapabilitySet::WAKE_ALARM;

/// All that a launch does. Start from [`Sandbox::isolated`] or from the default.
#[derive(Clone, Debug, Default)]
pub struct Sandbox {
    /// The namespaces to join and to create.
    pub namespaces: Namespaces,
    /// The host name, for a new UTS namespace.
    pub hostname: Option<OsString>,
    /// The NIS domain name, for a new UTS namespace.
    pub domainname: Option<OsString>,
    /// Paths below `/proc/sys`, and their values.
    pub sysctls: Vec<(String, String)>,
    /// The control group to run in.
    pub cgroup: Cgroup,
    /// What the root directory starts as.
    pub root: Root,
    /// Applied to `root`, in order.
    pub filesystem: Vec<Operation>,
    /// The SELinux context of the temporary filesystems and files that `filesystem` makes.
    pub file_label: Option<OsString>,
    /// The command.
    pub process: Process,
    /// The ids and capabilities that the command has.
    pub credentials: Credentials,
    /// Loaded in order, last of all.
    pub seccomp: Vec<Filter>,
    /// The Landlock restrictions.
    pub landlock: Landlock,
    /// How the launcher and the sandbox deal with each other.
    pub supervision: Supervision,
    /// Programs to run during set-up.
    pub hooks: Hooks,
}

impl Sandbox {
    /// Runs `command`, a program and its arguments, in new namespaces of every kind but time.
    ///
    /// The root is empty until [`filesystem`](Self::filesystem) fills it, and the environment is
    /// empty too. The command keeps the caller's ids and standard streams, but has no capabilities,
    /// no controlling terminal, and no network but its own loopback. It ends with the thread that
    /// launches it. There is no seccomp filter and no Landlock until those fields are set.
    pub fn isolated(command: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        let arguments: Vec<OsString> = command.into_iter().map(Into::into).collect();
        Self {
            namespaces: Namespaces {
                create: Kinds::CLONE_NEWUSER
                    | Kinds::CLONE_NEWNS
                    | Kinds::CLONE_NEWPID
                    | Kinds::CLONE_NEWNET
                    | Kinds::CLONE_NEWIPC
                    | Kinds::CLONE_NEWUTS
                    | Kinds::CLONE_NEWCGROUP,
                id_maps: IdMaps::Caller {
                    uid: rustix::process::geteuid().as_raw(),
                    gid: rustix::process::getegid().as_raw(),
                },
                ..Namespaces::default()
            },
            process: Process {
                program: arguments.first().cloned().unwrap_or_default(),
                arguments,
                new_session: true,
                default_signals: true,
                ..Process::default()
            },
            credentials: Credentials::powerless(),
            supervision: Supervision {
                init: Some(Init {
                    title: "init".into(),
                    ..Init::default()
                }),
                die_with_launcher: true,
                ..Supervision::default()
            },
            ..Self::default()
        }
    }

    /// Whether [`Init::joinable`] is set and has effect.
    pub(crate) fn is_joinable(&self) -> bool {
        let is_asked = |init: &Init| init.joinable && !init.inspectable;
        let for_tracing = (CapabilitySet::SYS_PTRACE | TRACING_GUARD).bits();
        self.supervision.init.as_ref().is_some_and(is_asked)
            && self.namespaces.create.contains(Kinds::CLONE_NEWUSER)
            && (self.credentials.bounding).is_some_and(|all| all & for_tracing == 0)
            && (self.credentials.capabilities).is_some_and(|held| held.permitted & for_tracing == 0)
    }
}

/// The control group that the sandbox's processes are in.
#[derive(Clone, Debug, Default)]
pub enum Cgroup {
    /// The one that the launcher is in.
    #[default]
    Callers,
    /// One with these limits, made for each launch and removed after it.
    Temporary(cgroup::Limits),
    /// The launch makes it. Whoever planned it removes it, after a failed launch too.
    Planned(Box<cgroup::Cgroup>, cgroup::Request),
    /// The part of this cgroup that the process with this pid is in.
    Beside(cgroup::Cgroup, i32),
    /// This path below the cgroup's own.
    Below(cgroup::Cgroup, PathBuf),
}

/// A seccomp filter.
#[derive(Clone, Debug)]
pub struct Filter {
    /// The compiled filter.
    pub program: orka_seccomp::Program,
    /// `SECCOMP_FILTER_FLAG_*` bits.
    pub flags: u32,
}

impl Filter {
    /// Such a filter is loaded just before [`Pause::Ready`], which the sandbox must list, and so
    /// has to allow the last steps of set-up. See [`crate::Child::seccomp_listener`].
    pub fn has_listener(&self) -> bool {
        self.flags & libc::SECCOMP_FILTER_FLAG_NEW_LISTENER as u32 != 0
    }
}

impl From<orka_seccomp::Program> for Filter {
    fn from(program: orka_seccomp::Program) -> Self {
        Self { program, flags: 0 }
    }
}

/// What to ask of Landlock. Each part applies where the kernel has it: see [`crate::Plan::landlock`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Landlock {
    /// Allow reading beneath the new root, writing beneath its writable mounts, and nothing else.
    /// This also forbids mounting.
    pub filesystem: bool,
    /// Keep signals and abstract socket connections from leaving the sandbox.
    pub scopes: bool,
}

/// How a sandbox is started, waited for and ended.
#[derive(Clone, Debug, Default)]
pub struct Supervision {
    /// A process of ours that starts the command and reaps orphans.
    pub init: Option<Init>,
    /// Kill the sandbox when the thread that launched it ends, however it ends.
    pub die_with_launcher: bool,
    /// Stop waiting, and kill the sandbox, when the launcher's parent process ends.
    pub die_with_parent: bool,
    /// PID 1 ignores the signals that it has no handler for. If the command is PID 1, kill it when
    /// such a signal would have ended any other process.
    pub enforce_fatal_signals: bool,
    /// Do not wait while the kernel takes the mounts down, which it does some milliseconds later.
    pub leave_mounts_to_kernel: bool,
    /// The launcher makes the new network namespace while the child builds the root. Until the mounts
    /// are made the child is in the host's, so there must be no sysfs among them, no sysctls,
    /// and no [`Pause::Cloned`].
    pub network_in_parallel: bool,
    /// The launcher closes the descriptors that it inherited, once the sandbox has its copies. They
    /// would keep the caller from seeing the end of a pipe. Only descriptors that a sandbox may name
    /// are closed, never one that the program owns.
    pub close_launchers_copies: bool,
    /// Where set-up waits for the launcher: see [`crate::Child::reach`].
    pub pauses: Vec<Pause>,
    /// What the launcher wants from inside: see [`crate::Child::handles`].
    pub handles: Vec<Handle>,
    /// A filter whose listener goes to the launcher: see [`crate::Child::receive_listener`]. Where the
    /// kernel gives no listener, the command runs without it.
    pub notifying_filter: Option<orka_seccomp::Program>,
    /// Once set up, wait until this descriptor has a byte to read or is at its end.
    pub wait_for_input: Option<RawFd>,
    /// After [`Pause::Ready`], wait on a new socket at this path for any process to
    /// [`start`](crate::Starting::at) the command. A later failure goes to the command's standard
    /// error and shows in its status, as the command's own would.
    pub start_socket: Option<PathBuf>,
}

/// A process that stays in the sandbox as the command's parent.
#[derive(Clone, Debug, Default)]
pub struct Init {
    /// What `ps` shows for it. Its own arguments and environment are wiped.
    pub title: String,
    /// Leave it dumpable, so that its owner can open `/proc/PID/ns/*`. The command can then trace
    /// it, so it loads the command's seccomp filters too.
    pub inspectable: bool,
    /// Start further commands on request: see [`crate::Child::entrance`]. So that they inherit the
    /// command's Landlock domain and notifying filter, init has both itself, and keeps the command's
    /// capabilities. It has no effect without a new user namespace, or if the command could trace init.
    pub joinable: bool,
    /// Stay after the command ends, until the processes that it left have ended too.
    pub linger: bool,
    /// Stop the launcher when the command stops, so that a shell sees the job as stopped.
    pub job_control: bool,
    /// Kill the sandbox after this long.
    pub timeout: Option<Duration>,
    /// Files in the new root on which it holds a read lock.
    pub lock_files: Vec<PathBuf>,
    /// A descriptor that it keeps open and the command does not get.
    pub hold: Option<RawFd>,
}

/// A descriptor that only the sandbox's own set-up can open.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Handle {
    /// A TCP socket that listens on this address of the sandbox's network.
    Listener(SocketAddr),
    /// A socket that sees what the sandbox sends to other machines.
    Capture(crate::capture::Capture),
    /// One of the sandbox's namespaces.
    Namespace(Kinds),
    /// The directory in memory that set-up makes its own files in. See [`crate::LiveRoot::join`].
    Staging,
}

impl Handle {
    pub(crate) fn is_of_network(&self) -> bool {
        matches!(self, Self::Listener(_) | Self::Capture(_))
            || *self == Self::Namespace(Kinds::CLONE_NEWNET)
    }
}

/// A point in set-up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Pause {
    /// The namespaces exist, and nothing has been done in them.
    Cloned,
    /// The mounts are made, and the new root has not been entered.
    Mounted,
    /// The program has been found, and only the last hooks, the filters and `execve` remain.
    /// A sandbox without a program gets this far too.
    Ready,
}
