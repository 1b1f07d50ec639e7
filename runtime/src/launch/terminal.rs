//! A terminal of the sandbox's own.

use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use rustix::fs::{FileType, OFlags, Uid};
use rustix::io::Errno;
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{self, Winsize};

use super::channel::Report;
use super::{Child, Launch};
use crate::failure::{During, Result, Step};
use crate::rootfs::Resolver;

const MULTIPLEXER: &str = "/dev/pts/ptmx";

/// Both ends of a new terminal.
pub(super) struct Pair {
    pub(super) master: OwnedFd,
    pub(super) slave: OwnedFd,
}

/// The slave comes from the master and not from a path, where the sandbox could put anything.
pub(super) fn open(root: &Resolver) -> Result<Pair> {
    let open = || {
        let path = Path::new(MULTIPLEXER);
        // Opening is enough to set off some devices, so the node is looked at first.
        check_multiplexer(&root.open(path, OFlags::PATH)?)?;
        let master = root.open(path, OFlags::RDWR | OFlags::NOCTTY)?;
        pty::unlockpt(&master)?;
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        Ok::<_, Errno>(Pair {
            slave: pty::ioctl_tiocgptpeer(&master, flags)?,
            master,
        })
    };
    open().during_on(Step::Terminal, MULTIPLEXER)
}

fn check_multiplexer(node: &OwnedFd) -> rustix::io::Result<()> {
    let status = rustix::fs::fstat(node)?;
    let is_real = FileType::from_raw_mode(status.st_mode) == FileType::CharacterDevice
        && status.st_rdev == rustix::fs::makedev(5, 2)
        && rustix::fs::fstatfs(node)?.f_type == libc::DEVPTS_SUPER_MAGIC;
    if is_real { Ok(()) } else { Err(Errno::NOTTY) }
}

impl Pair {
    /// Gives the master to the launcher, and makes the slave the standard streams.
    pub(super) fn adopt(self, launch: &Launch<'_>) -> Result<()> {
        let sandbox = &launch.plan.sandbox;
        let size = sandbox.process.terminal.unwrap_or_default();
        let adopt = || {
            let size = Winsize {
                ws_row: size.rows,
                ws_col: size.columns,
                ws_xpixel: 0,
                ws_ypixel: 0,
            };
            termios::tcsetwinsize(&self.master, size)?;
            if let Some(user) = &sandbox.credentials.user {
                rustix::fs::fchown(&self.slave, Some(Uid::from_raw_unchecked(user.uid)), None)?;
            }
            rustix::stdio::dup2_stdin(&self.slave)?;
            rustix::stdio::dup2_stdout(&self.slave)?;
            rustix::stdio::dup2_stderr(&self.slave)
        };
        adopt().during_on(Step::Terminal, MULTIPLEXER)?;
        launch
            .channel
            .send_with_descriptors(&Report::Terminal, &[self.master.as_fd()])
    }
}

/// Makes the standard input the controlling terminal of the new session.
pub(super) fn take_control() -> Result<()> {
    rustix::process::ioctl_tiocsctty(rustix::stdio::stdin()).during(Step::Session)
}

impl Child<'_> {
    /// The master of the sandbox's terminal, which comes after
    /// [`Pause::Mounted`](crate::sandbox::Pause::Mounted) and before any handle.
    pub fn terminal(&mut self) -> Result<OwnedFd> {
        let mut received = self.channel.receive_with_descriptors()?;
        match (received.report, received.descriptors.pop()) {
            (Some(Report::Terminal), Some(master)) => Ok(master),
            (other, _) => Err(Report::unexpected(other)),
        }
    }

    /// Keeps the terminal behind `master` as large as the launcher's own, from now and while it
    /// [`wait`](Child::wait)s.
    pub fn share_window_size(&mut self, master: OwnedFd) {
        copy_window_size(&master);
        self.window = Some(master);
    }
}

pub(super) fn copy_window_size(master: &OwnedFd) {
    let streams = [
        rustix::stdio::stdin(),
        rustix::stdio::stdout(),
        rustix::stdio::stderr(),
    ];
    if let Some(size) = streams
        .iter()
        .find_map(|stream| termios::tcgetwinsize(stream).ok())
    {
        let _ = termios::tcsetwinsize(master, size);
    }
}
