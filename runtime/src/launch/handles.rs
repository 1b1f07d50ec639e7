//! Descriptors that the child opens inside the sandbox for the launcher.

use std::net::TcpListener;
use std::os::fd::{AsFd, OwnedFd};

use super::channel::{Received, Report};
use super::procfs::Procfs;
use super::{Child, Launch, namespaces};
use crate::failure::{During, Result, Step};
use crate::sandbox::Handle;

pub(super) fn hand_over(
    launch: &Launch<'_>,
    procfs: &Procfs,
    mut stage: Option<OwnedFd>,
) -> Result<()> {
    for handle in &launch.plan.sandbox.supervision.handles {
        let descriptor: OwnedFd = match *handle {
            Handle::Listener(address) => TcpListener::bind(address)
                .during_on(Step::Listen, address.to_string())?
                .into(),
            Handle::Stage => stage
                .take()
                .ok_or(rustix::io::Errno::NOENT)
                .during(Step::Supervise)?,
            Handle::Namespace(kind) => procfs
                .namespace(namespaces::name(kind))
                .during(Step::Supervise)?,
        };
        launch.channel.send_descriptor(descriptor.as_fd())?;
    }
    Ok(())
}

impl Child<'_> {
    /// The descriptors for the sandbox's `handles`, in their order. If it has any, call this once
    /// before [`Child::wait`]. It returns when the root is built; set-up goes on meanwhile.
    pub fn handles(&mut self) -> Result<Vec<OwnedFd>> {
        let receive = |_| match self.channel.receive_with_enclosures()? {
            Received {
                report: Some(Report::Descriptor),
                descriptor: Some(descriptor),
                ..
            } => Ok(descriptor),
            other => Err(Report::unexpected(other.report)),
        };
        self.plan
            .sandbox
            .supervision
            .handles
            .iter()
            .map(receive)
            .collect()
    }
}
