//! Starting further commands in a running sandbox, whose [`Init`](crate::sandbox::Init) is `joinable`.
//!
//! Nothing enters the sandbox's namespaces from outside. A Landlock domain and a seccomp listener
//! can only be inherited, so init starts the new command, as it has started the first.
//!
//! ```text
//! joiner ── one end of a socket ──> launcher ──> init ── fork ──> monitor ── vfork ──> command
//!    └────────────────────────── the other end ─────────────────────┘
//! ```
//!
//! The [`Joiner`] may be any process of the host. The monitor leads a new session, starts the
//! command in a process group of its own, and passes signals and statuses between the two.

mod monitor;

use std::ffi::OsString;
use std::fs::File;
use std::io::Write;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::PathBuf;

use orka_host::os_path;
use rustix::fs::MemfdFlags;
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use super::channel::{Channel, Report};
use super::{Child, signals};
use crate::failure::{During, Result, Step};
use crate::sys;

pub(super) use monitor::Monitors;

/// The launcher's way to hand joiners to init.
#[derive(Debug)]
pub struct Entrance {
    channel: Channel,
    /// A pidfd.
    init: OwnedFd,
}

impl Child<'_> {
    /// `None` unless init is `joinable`. Call it after the last pause, when init expects no other message.
    pub fn entrance(&self) -> Result<Option<Entrance>> {
        if !self.plan.sandbox.is_joinable() {
            return Ok(None);
        }
        let copy = |original: BorrowedFd<'_>| original.try_clone_to_owned().during(Step::Supervise);
        Ok(Some(Entrance {
            channel: copy(self.channel.as_fd())?.into(),
            init: copy(self.pidfd())?,
        }))
    }
}

impl Entrance {
    /// Has init serve the joiner whose [`Joiner::new`] made `socket`. It never blocks. The caller
    /// decides who may join.
    pub fn admit(&self, socket: BorrowedFd<'_>) -> Result<()> {
        self.channel.send_at_once(&Report::Join, &[socket])?;
        sys::send_signal(self.init.as_fd(), signals::request()).during(Step::Supervise)
    }
}

/// How a joining command differs from the sandbox's first.
#[derive(Debug, Serialize, Deserialize)]
pub struct JoinedCommand {
    /// The program and its arguments.
    pub arguments: Vec<OsString>,
    /// These take the place of the first command's variables of the same names.
    pub variables: Vec<(OsString, OsString)>,
    /// In the sandbox. With `None` it is where the first command started.
    #[serde(with = "os_path")]
    pub workdir: Option<PathBuf>,
    /// Whether it starts in the foreground of the terminal that [`Joiner::open_terminal`] has made.
    pub in_foreground: bool,
}

/// What has become of a joined command.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JoinEvent {
    /// This signal has stopped it.
    Stopped(i32),
    /// Its exit code, or 128 plus the number of the signal that killed it.
    Exited(u8),
    /// It was killed with its monitor, as happens when the sandbox ends.
    Lost,
}

/// The host's end of the socket to a monitor. Closing it kills the command's process group.
///
/// It is readable when [`Joiner::next_event`] would not wait.
#[derive(Debug)]
pub struct Joiner(Channel);

impl Joiner {
    /// Also returns the socket for [`Entrance::admit`].
    pub fn new() -> Result<(Self, OwnedFd)> {
        let (ours, theirs) = Channel::pair()?;
        Ok((Self(ours), theirs.into()))
    }

    /// The master and the slave of a new terminal of the sandbox's, which will be the command's
    /// controlling terminal. Call it before [`Joiner::start`].
    pub fn open_terminal(&self) -> Result<[OwnedFd; 2]> {
        self.send(&Report::OpenTerminal, &[])?;
        let received = self.0.receive_despite_reset()?;
        match (received.report, received.descriptors.try_into()) {
            (Some(Report::Terminal), Ok(ends)) => Ok(ends),
            (other, _) => Err(Report::unexpected(other)),
        }
    }

    /// Starts `command` with these standard streams, which any process of the sandbox can then get
    /// and keep. If that fails, [`Joiner::next_event`] says why.
    pub fn start(&self, command: &JoinedCommand, streams: [BorrowedFd<'_>; 3]) -> Result<()> {
        // The arguments may be longer than a message can be.
        let file = rustix::fs::memfd_create(c"command", MemfdFlags::CLOEXEC);
        let mut file = File::from(file.during(Step::Describe)?);
        let text = serde_json::to_vec(command).map_err(|_| Errno::INVAL);
        (file.write_all(&text.during(Step::Describe)?)).during(Step::Describe)?;
        let [input, output, errors] = streams;
        self.send(&Report::Start, &[file.as_fd(), input, output, errors])
    }

    /// Sends `signal` to the command, or to its whole process group.
    pub fn signal(&self, signal: i32, to_group: bool) -> Result<()> {
        self.send(&Report::Signal { signal, to_group }, &[])
    }

    /// Continues the command's process group, in its terminal's foreground or background.
    pub fn resume(&self, in_foreground: bool) -> Result<()> {
        self.send(&Report::Continue { in_foreground }, &[])
    }

    /// Waits for the next event.
    pub fn next_event(&self) -> Result<JoinEvent> {
        match self.0.receive_despite_reset()?.report {
            Some(Report::Stopped(signal)) => Ok(JoinEvent::Stopped(signal)),
            Some(Report::Exited(status)) => Ok(JoinEvent::Exited(status)),
            None => Ok(JoinEvent::Lost),
            other => Err(Report::unexpected(other)),
        }
    }

    /// It is no error if the monitor has ended: what is left to read says why.
    fn send(&self, report: &Report, descriptors: &[BorrowedFd<'_>]) -> Result<()> {
        match self.0.send_with_descriptors(report, descriptors) {
            Err(failure) if [libc::EPIPE, libc::ECONNRESET].contains(&failure.errno) => Ok(()),
            other => other,
        }
    }
}

impl AsFd for Joiner {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
