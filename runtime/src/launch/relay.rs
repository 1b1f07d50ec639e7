//! The way to the child when the launcher cannot clone it directly.
//!
//! Joining a namespace would change the launcher itself, and a raw clone of a threaded launcher
//! could inherit a held allocator lock. A short-lived relay process does both instead, and clones
//! the child with `CLONE_PARENT` so that it is still the launcher's own.

use std::os::fd::OwnedFd;

use rustix::process::{Pid, PidfdFlags, WaitOptions};

use super::channel::{Channel, Report};
use super::{Launch, child, namespaces};
use crate::failure::{During, Result, Step};
use crate::sandbox::Kinds;
use crate::sys;

pub(super) fn spawn(
    launch: Launch<'_>,
    launchers_end: &mut Option<Channel>,
) -> Result<(Pid, OwnedFd)> {
    if let Some(channel) = launchers_end {
        rustix::net::sockopt::set_socket_passcred(channel, true).during(Step::Supervise)?;
    }
    let first_relay = sys::fork(|| {
        drop(launchers_end.take());
        relay(&launch).map_or_else(|failure| launch.channel.fail(failure), |()| 0)
    });
    let mut relays = vec![first_relay.during(Step::Clone)?];
    drop(launch);

    let channel = launchers_end
        .as_ref()
        .expect("only children close the launcher's end");
    let child = loop {
        match channel
            .receive_with_enclosures()
            .map(|received| (received.report, received.sender))
        {
            Ok((Some(Report::Born { last: true }), Some(pid))) => break Ok(pid),
            Ok((Some(Report::Born { last: false }), Some(pid))) => relays.push(pid),
            Ok((other, _)) => break Err(Report::unexpected(other)),
            Err(failure) => break Err(failure),
        }
    };
    for relay in relays {
        let _ = rustix::io::retry_on_intr(|| {
            rustix::process::waitpid(Some(relay), WaitOptions::empty())
        });
    }
    let child = child?;
    // The pid cannot have been reused: only we can reap it.
    let pidfd = rustix::process::pidfd_open(child, PidfdFlags::empty()).inspect_err(|_| {
        let _ = rustix::process::kill_process(child, rustix::process::Signal::KILL);
    });
    Ok((child, pidfd.during(Step::Supervise)?))
}

fn relay(launch: &Launch<'_>) -> Result<()> {
    let namespaces = &launch.plan.sandbox.namespaces;
    for &(kind, descriptor) in &namespaces.join {
        namespaces::join(kind, descriptor).during_on(Step::Join, namespaces::name(kind))?;
    }
    let clone_child = || clone_sibling(launch, namespaces.create, true, || Ok(child::run(launch)));
    // A PID namespace can be made only from inside its parent, which joining alone does not enter.
    let joins_pid = namespaces
        .join
        .iter()
        .any(|(kind, _)| kind.contains(Kinds::CLONE_NEWPID));
    if joins_pid && namespaces.create.contains(Kinds::CLONE_NEWPID) {
        clone_sibling(launch, Kinds::empty(), false, || clone_child().map(|()| 0))
    } else {
        clone_child()
    }
}

fn clone_sibling(
    launch: &Launch<'_>,
    create: Kinds,
    last: bool,
    run: impl FnOnce() -> Result<u8>,
) -> Result<()> {
    let announce_and_run = || {
        let status = launch
            .channel
            .send(&Report::Born { last })
            .and_then(|()| run());
        status.unwrap_or_else(|failure| launch.channel.fail(failure))
    };
    sys::clone(create.bits() | libc::CLONE_PARENT, announce_and_run)
        .map(drop)
        .during(Step::Clone)
}
