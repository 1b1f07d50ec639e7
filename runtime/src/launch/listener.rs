//! Sends an optional seccomp listener from the command's process to the launcher.
//!
//! It has a socket of its own, so that the launcher can leave other messages unread. The command
//! does not wait: its calls queue on the listener meanwhile.

use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};

use rustix::io::Errno;

use super::channel::Report;
use super::{Child, Launch};
use crate::failure::{During, Result, Step};
use crate::sys;

/// Without the second flag, a signal could restart a call that the supervisor has carried out.
const FLAGS: libc::c_ulong =
    libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;

/// After a set-up that has taken long, a command still has this time in which to end at once.
const SHORT_COMMAND: Duration = Duration::from_millis(2);

/// Call this before the other filters are loaded, which may forbid what it does.
pub(super) fn load_and_send(launch: &Launch<'_>) -> Result<()> {
    let program = &launch.plan.sandbox.supervision.notifying_filter;
    let (Some(program), Some(socket)) = (program, &launch.listener_socket) else {
        return Ok(());
    };
    match sys::load_seccomp(program.instructions(), FLAGS as u32) {
        Ok(Some(listener)) => {
            socket.send_with_descriptors(&Report::Descriptor, &[listener.as_fd()])
        }
        // The kernel gives EBUSY under another supervisor, and EINVAL before Linux 5.19. An outer
        // sandbox's filter may give one of the others.
        Err(Errno::BUSY | Errno::INVAL | Errno::PERM | Errno::ACCESS | Errno::NOSYS) => Ok(()),
        other => other.map(drop).during(Step::Seccomp),
    }
}

impl Child<'_> {
    /// Waits until the command is about to start, and returns the listener of the sandbox's
    /// `notifying_filter`. `None` if it has none, runs without it or never starts, and for a second call.
    pub fn receive_listener(&mut self) -> Result<Option<OwnedFd>> {
        let Some(socket) = self.listener.take() else {
            return Ok(None);
        };
        let listener = socket.receive_with_descriptors()?.descriptors.pop();
        self.short_until = self.short_until.max(Instant::now() + SHORT_COMMAND);
        Ok(listener)
    }
}
