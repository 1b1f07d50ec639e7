//! The one launch path: [`Plan::spawn`] clones a child, which sets itself up and runs the command.
//!
//! ```text
//! launcher ── clone ──> child: namespaces, root, credentials ── vfork ──> command
//!    │                    └ stays as init, if there is one                 └ Landlock, seccomp, exec
//!    └ forwards signals, collects the status
//! ```
//!
//! Unless the sandbox asks for a pause, the launcher and the child exchange no message.

mod channel;
mod child;
mod command;
mod credentials;
mod handles;
mod init;
mod namespaces;
mod pid_one;
mod procfs;
mod relay;
mod signals;
mod supervise;

use rustix::process::{Pid, WaitId, WaitIdOptions};
use std::os::fd::{AsFd, OwnedFd};

use crate::failure::{During, Failure, Result, Step};
use crate::plan::Plan;
use crate::sandbox::Pause;
use crate::sys;
use channel::{Channel, Report};
use signals::Blocked;

pub use namespaces::NAMES as NAMESPACE_NAMES;
pub use supervise::Outcome;

/// What the child inherits from the launcher besides the plan.
struct Launch<'a> {
    plan: &'a Plan,
    channel: Channel,
    signals: &'a Blocked,
    /// The launcher's ids, which a new user namespace hides until it has maps.
    caller: (u32, u32),
}

/// A sandbox's first process. Dropping it kills the sandbox.
///
/// The signals to forward stay blocked in the spawning thread while it exists; a program with
/// other threads must block them there too.
#[derive(Debug)]
pub struct Child<'a> {
    plan: &'a Plan,
    pid: Pid,
    pidfd: OwnedFd,
    channel: Channel,
    signals: Blocked,
    /// A pidfd of the launcher's parent, if the sandbox dies with it.
    parent: Option<OwnedFd>,
    /// Reaped, or left to live on.
    released: bool,
}

impl Plan {
    /// Starts the sandbox without waiting for its set-up, whose failure [`Child::wait`] reports.
    pub fn spawn(&self) -> Result<Child<'_>> {
        let supervision = &self.sandbox.supervision;
        let parent = if supervision.die_with_parent {
            supervise::watch_parent()?
        } else {
            None
        };
        let signals = Blocked::new(supervision)?;
        let (ours, theirs) = Channel::pair()?;
        let caller = (
            rustix::process::geteuid().as_raw(),
            rustix::process::getegid().as_raw(),
        );
        let launch = Launch {
            plan: self,
            channel: theirs,
            signals: &signals,
            caller,
        };

        let namespaces = &self.sandbox.namespaces;
        let mut ours = Some(ours);
        let (pid, pidfd) = if namespaces.join.is_empty() && sys::is_single_threaded() {
            sys::clone(namespaces.create.bits(), || {
                // The launcher's end must close with the launcher.
                drop(ours.take());
                child::run(&launch)
            })
            .during(Step::Clone)?
        } else {
            relay::spawn(launch, &mut ours)?
        };
        let channel = ours.expect("only children close the launcher's end");
        Ok(Child {
            plan: self,
            pid,
            pidfd,
            channel,
            signals,
            parent,
            released: false,
        })
    }
}

impl Child<'_> {
    /// Its pid in the launcher's namespace.
    pub fn pid(&self) -> i32 {
        self.pid.as_raw_pid()
    }

    /// Waits until set-up has stopped at `pause`, which the sandbox must list.
    pub fn reach(&mut self, pause: Pause) -> Result<()> {
        match self.channel.receive()? {
            Some(Report::Paused(at)) if at == pause => Ok(()),
            other => Err(Report::unexpected(other)),
        }
    }

    /// Lets set-up go on from the pause that it has reached.
    pub fn resume(&mut self) -> Result<()> {
        self.channel.send(&Report::Resume)
    }

    /// Waits for the process to end, and returns its status as a shell would.
    fn reap(&mut self) -> Result<u8> {
        let wait =
            || rustix::process::waitid(WaitId::PidFd(self.pidfd.as_fd()), WaitIdOptions::EXITED);
        let status = rustix::io::retry_on_intr(wait).during(Step::Supervise)?;
        self.released = true;
        let status = status.ok_or_else(|| Failure::new(Step::Supervise, "", libc::ECHILD))?;
        Ok(signals::shell_status(
            status.exit_status(),
            status.terminating_signal(),
        ))
    }
}

impl Drop for Child<'_> {
    fn drop(&mut self) {
        if !self.released && sys::send_signal(self.pidfd.as_fd(), libc::SIGKILL).is_ok() {
            let _ = self.reap();
        }
    }
}
