//! Descriptors that the child opens inside the sandbox for the launcher.

use std::net::TcpListener;
use std::os::fd::{AsFd, OwnedFd};

use super::channel::{MOST_DESCRIPTORS, Report};
use super::procfs::Procfs;
use super::{Child, Launch, namespaces};
use crate::failure::{During, Result, Step};
use crate::sandbox::{Handle, Sandbox};

pub(super) fn open(
    handle: &Handle,
    procfs: &Procfs,
    staging: &mut Option<OwnedFd>,
) -> Result<OwnedFd> {
    match *handle {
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
    }
}

/// The handles that the child opens. Those of the network are not among them if the launcher has them.
fn of_child(sandbox: &Sandbox, launcher_has_network: bool) -> Vec<&Handle> {
    let all = sandbox.supervision.handles.iter();
    all.filter(|handle| !(launcher_has_network && handle.is_of_network()))
        .collect()
}

pub(super) fn open_and_send(
    launch: &Launch<'_>,
    procfs: &Procfs,
    mut staging: Option<OwnedFd>,
    launcher_has_network: bool,
) -> Result<()> {
    // Several go in one message, since each message wakes the launcher.
    for handles in of_child(&launch.plan.sandbox, launcher_has_network).chunks(MOST_DESCRIPTORS) {
        let opened = handles
            .iter()
            .map(|handle| open(handle, procfs, &mut staging));
        let opened = opened.collect::<Result<Vec<_>>>()?;
        let borrowed: Vec<_> = opened.iter().map(AsFd::as_fd).collect();
        launch
            .channel
            .send_with_descriptors(&Report::Descriptor, &borrowed)?;
    }
    Ok(())
}

impl Child<'_> {
    /// The descriptors for the sandbox's `handles`, in their order. Call this at most once,
    /// before [`Child::wait`]. It may wait until the root is built; set-up goes on meanwhile.
    pub fn handles(&mut self) -> Result<Vec<OwnedFd>> {
        let (sandbox, of_network) = (&self.plan.sandbox, self.network_handles.take());
        let expected = of_child(sandbox, of_network.is_some()).len();
        let mut handles = Vec::new();
        while handles.len() < expected {
            let received = self.channel.receive_with_descriptors()?;
            match received.report {
                Some(Report::Descriptor) => handles.extend(received.descriptors),
                other => return Err(Report::unexpected(other)),
            }
        }
        let all = sandbox.supervision.handles.iter().enumerate();
        let places = all.filter_map(|(place, handle)| handle.is_of_network().then_some(place));
        for (place, handle) in places.zip(of_network.into_iter().flatten()) {
            handles.insert(place, handle);
        }
        Ok(handles)
    }
}
