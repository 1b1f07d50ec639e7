//! Sends an optional seccomp listener from the command's process to the launcher.
//!
//! It has a socket of its own, so that the launcher can leave other messages unread. The command
//! does not wait: its calls queue on the listener meanwhile.

use std::os::fd::{AsFd, OwnedFd};

use rustix::io::Errno;

use super::channel::{Channel, Report};
use super::{Child, Launch};
use crate::failure::{During, Result, Step};
use crate::sys;

/// Without the second flag, a signal could restart a call that the supervisor has carried out.
const FLAGS: libc::c_ulong =
    libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;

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

/// The socket on which the launcher will receive a seccomp listener.
#[derive(Debug)]
pub struct PendingListener(pub(super) Channel);

impl PendingListener {
    /// `None` if the command runs without the filter, or never starts.
    pub fn receive(self) -> Result<Option<OwnedFd>> {
        Ok(self.0.receive_with_descriptors()?.descriptors.pop())
    }
}

impl Child<'_> {
    /// Where the listener of the sandbox's `notifying_filter` will arrive. Only the first call has it.
    pub fn take_listener(&mut self) -> Option<PendingListener> {
        self.listener.take()
    }
}
