//! The seccomp agent, which gets a listener from each process as it starts.

use std::os::fd::AsFd;

use orka_runtime::Starting;

use crate::SPEC_VERSION;
use crate::container::{Container, Status};
use crate::error::Result;
use crate::socket::Socket;

impl Container {
    /// Has `begin` start the process `pid` and waits until it runs its program, giving the
    /// seccomp agent its listener on the way. `init` is the container's first process.
    pub(crate) fn start_process(
        &self,
        pid: i32,
        init: (Status, i32),
        begin: impl FnOnce() -> orka_runtime::failure::Result<Starting>,
    ) -> Result<()> {
        let Some(agent) = &self.record.inherited.agent else {
            return begin()?.finish(|_| Ok(()));
        };
        let socket = Socket::connect(&agent.socket)?;
        let message = serde_json::json!({
            "ociVersion": SPEC_VERSION,
            "fds": ["seccompFd"],
            "pid": pid,
            "metadata": agent.metadata.as_deref().unwrap_or_default(),
            "state": self.state_as(init.0, init.1),
        });
        // An agent may read to the end before it answers the call that the process waits in.
        let mut socket = Some(socket);
        begin()?.finish(|listener| {
            socket.take().map_or(Ok(()), |socket| {
                socket.send(message.to_string().as_bytes(), listener.as_fd())
            })
        })
    }
}
