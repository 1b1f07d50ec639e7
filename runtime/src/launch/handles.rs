//! Descriptors that the child opens inside the sandbox for the launcher.

use std::net::TcpListener;
use std::os::fd::{AsFd, OwnedFd};

use super::channel::{MOST_DESCRIPTORS, Report};
use super::procfs::Procfs;
use super::{Child, Launch, namespaces};
use crate::failure::{During, Result, Step};
use crate::sandbox::Handle;

pub(super) fn open_and_send(
    launch: &Launch<'_>,
    procfs: &Procfs,
    mut staging: Option<OwnedFd>,
) -> Result<()> {
    let mut open = |handle: &Handle| match *handle {
        Handle::Listener(address) => TcpListener::bind(address)
            .map(OwnedFd::from)
            .during_on(Step::Listen, address.to_string()),
        Handle::Capture(capture) => capture.open(),
        Handle::Staging => staging
            .take()
            .ok_or(rustix::io::Errno::NOENT)
            .during(Step::Supervise),
        Handle::Namespace(kind) => procfs
            .namespace(namespaces::name(kind))
            .during(Step::Supervise),
    };
    // Several go in one message, since each message wakes the launcher.
    for handles in launch
        .plan
        .sandbox
        .supervision
        .handles
        .chunks(MOST_DESCRIPTORS)
    {
        let opened = handles.iter().map(&mut open).collect::<Result<Vec<_>>>()?;
        let borrowed: Vec<_> = opened.iter().map(AsFd::as_fd).collect();
        launch
            .channel
            .send_with_descriptors(&Report::Descriptor, &borrowed)?;
    }
    Ok(())
}

impl Child<'_> {
    /// The descriptors for the sandbox's `handles`, in their order. Call this at most once,
    /// before [`Child::wait`]. It returns when the root is built; set-up goes on meanwhile.
    pub fn handles(&mut self) -> Result<Vec<OwnedFd>> {
        let mut handles = Vec::new();
        while handles.len() < self.plan.sandbox.supervision.handles.len() {
            let received = self.channel.receive_with_descriptors()?;
            match received.report {
                Some(Report::Descriptor) => handles.extend(received.descriptors),
                other => return Err(Report::unexpected(other)),
            }
        }
        Ok(handles)
    }
}
