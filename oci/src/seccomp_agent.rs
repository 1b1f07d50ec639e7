//! Passing a process's seccomp listener to the seccomp agent.
//!
//! A filter with `SCMP_ACT_NOTIFY` leaves some system calls to another program, the agent. It
//! listens on `linux.seccomp.listenerPath`, and is sent a listener descriptor for each process that
//! starts.

use std::os::fd::{AsFd, OwnedFd};

use crate::SPEC_VERSION;
use crate::container::{Container, Status};
use crate::error::Result;
use crate::socket::Socket;

impl Container {
    /// Sends the agent the `listener` of the process `pid`. `init` is the status and pid to report
    /// for the container's first process.
    pub(crate) fn send_to_agent(
        &self,
        listener: &OwnedFd,
        pid: i32,
        init: (Status, i32),
    ) -> Result<()> {
        let Some(agent) = &self.record.inherited.agent else {
            return Ok(());
        };
        let message = serde_json::json!({
            "ociVersion": SPEC_VERSION,
            "fds": ["seccompFd"],
            "pid": pid,
            "metadata": agent.metadata.as_deref().unwrap_or_default(),
            "state": self.state_as(init.0, init.1),
        });
        // The socket is closed as soon as the message is sent. An agent may wait for the end of the
        // stream before it answers the system call that the process is blocked in.
        Socket::connect(&agent.socket)?.send(message.to_string().as_bytes(), listener.as_fd())
    }
}
