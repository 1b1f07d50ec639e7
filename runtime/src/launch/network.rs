//! Making the network namespace on the launcher's core, while the child builds its root.
//!
//! The kernel takes longer over a network namespace than over all the others together. So a helper
//! of the launcher's enters the child's user namespace, makes one there, and opens the handles that
//! belong to it. The child joins it once its mounts are made. If the helper fails in any way, the
//! child does the same work itself, and reports what goes wrong.

use std::os::fd::{AsFd, OwnedFd};

use super::channel::Report;
use super::procfs::Procfs;
use super::{Child, Launch, handles};
use crate::failure::{During, Result, Step};
use crate::sandbox::{Kinds, Sandbox};
use crate::sys;

pub(super) fn is_made_by_launcher(sandbox: &Sandbox) -> bool {
    let both = Kinds::CLONE_NEWUSER | Kinds::CLONE_NEWNET;
    sandbox.supervision.network_in_parallel && sandbox.namespaces.create.contains(both)
}

fn create() -> Result<()> {
    nix::sched::unshare(Kinds::CLONE_NEWNET).during(Step::CreateNetwork)?;
    sys::raise_loopback().during(Step::Loopback)
}

impl Child<'_> {
    /// In the launcher: makes the namespace, and tells the child.
    #[allow(unsafe_code)]
    pub(super) fn make_network(&mut self) -> Result<()> {
        let make = || -> Result<(OwnedFd, Vec<OwnedFd>)> {
            nix::sched::setns(&self.pidfd, Kinds::CLONE_NEWUSER).during(Step::Join)?;
            create()?;
            let procfs = Procfs::open()?;
            let wanted = self.plan.sandbox.supervision.handles.iter();
            let opened = wanted
                .filter(|handle| handle.is_of_network())
                .map(|handle| handles::open(handle, &procfs, &mut None));
            let opened = opened.collect::<Result<_>>()?;
            Ok((procfs.namespace("net").during(Step::Join)?, opened))
        };
        // SAFETY: `make` only allocates and makes system calls, in a few shallow functions.
        let made = unsafe { sys::in_helper_process(make) };
        let sent = match made {
            Ok(Ok((namespace, opened))) => {
                self.network_handles = Some(opened);
                self.channel
                    .send_with_descriptors(&Report::Descriptor, &[namespace.as_fd()])
            }
            _ => self.resume(),
        };
        match sent {
            // The child has failed already, and its own report says why.
            Err(failure) if [libc::EPIPE, libc::ECONNRESET].contains(&failure.errno) => Ok(()),
            sent => sent,
        }
    }
}

/// In the child: leaves the host's network. Returns whether the launcher has the network's handles.
pub(super) fn enter(launch: &Launch<'_>) -> Result<bool> {
    if !is_made_by_launcher(&launch.plan.sandbox) {
        return Ok(false);
    }
    let received = launch.channel.receive_with_descriptors()?;
    match (received.report, &received.descriptors[..]) {
        (Some(Report::Descriptor), [namespace]) => {
            nix::sched::setns(namespace, Kinds::CLONE_NEWNET).during_on(Step::Join, "net")?;
            Ok(true)
        }
        (Some(Report::Resume), _) => create().map(|()| false),
        (other, _) => Err(Report::unexpected(other)),
    }
}
