//! Creates the child through an intermediate process, when the launcher cannot clone it directly.
//!
//! Joining a namespace would change the launcher itself, and a raw clone of a threaded launcher
//! could inherit a held allocator lock. A short-lived relay process does both instead, and clones
//! the child with `CLONE_PARENT` so that it is still the launcher's own.

use std::os::fd::{BorrowedFd, OwnedFd};

use orka_host::waiting;
use rustix::process::{Pid, PidfdFlags};

use super::channel::{Channel, Report};
use super::child::{self, AlreadyDone};
use super::procfs::Procfs;
use super::{Launch, credentials, descriptors, namespaces, tuning};
use crate::failure::{During, Result, Step};
use crate::sandbox::{Kinds, Root, Sandbox};
use crate::sys;

/// A child can join namespaces itself, unless they decide its pid or its privileges, or it is born
/// without the caller's.
pub(super) fn is_needed(sandbox: &Sandbox) -> bool {
    let namespaces = &sandbox.namespaces;
    let needs_host =
        || !namespaces.existing.is_empty() || tuning::needs_host(&sandbox.process.tuning);
    !namespaces.join.is_empty()
        || matches!(sandbox.root, Root::Joined { .. })
        || joins(sandbox, Kinds::CLONE_NEWPID | Kinds::CLONE_NEWUSER)
        || (namespaces.create.contains(Kinds::CLONE_NEWUSER) && needs_host())
}

fn joins(sandbox: &Sandbox, any_of: Kinds) -> bool {
    let namespaces = &sandbox.namespaces;
    let by_descriptor = namespaces.join.iter().map(|(kinds, _)| kinds);
    let mut all = by_descriptor.chain(namespaces.existing.iter().map(|(kinds, _)| kinds));
    all.any(|kinds| kinds.intersects(any_of))
}

/// Returns the child's pid and pidfd.
#[allow(unsafe_code)]
pub(super) fn spawn(
    launch: Launch<'_>,
    launchers_end: &mut Option<Channel>,
) -> Result<(Pid, OwnedFd)> {
    if let Some(channel) = launchers_end {
        rustix::net::sockopt::set_socket_passcred(channel, true).during(Step::Supervise)?;
    }
    let run = |in_cgroup| {
        drop(launchers_end.take());
        // SAFETY: this closure runs only in the process that is created below.
        unsafe { relay(&launch, in_cgroup) }
            .map_or_else(|failure| launch.channel.fail(failure), |()| 0)
    };
    let joins_running_sandbox = matches!(launch.plan.sandbox.root, Root::Joined { .. });
    let first_relay = match launch
        .cgroup_to_clone_into()
        .filter(|_| joins_running_sandbox && sys::is_single_threaded())
    {
        // SAFETY: the filter above has found no other thread, and there are no flags.
        Some(cgroup) => unsafe { sys::clone_into(Some(cgroup), 0, run) }.map(|(pid, _)| pid),
        // SAFETY: set-up only allocates, makes system calls, and reads the plan, which is immutable.
        None => unsafe { sys::fork(|| { run }(false)) },
    };
    let mut relays = vec![first_relay.during(Step::Clone)?];
    drop(launch);

    let channel = launchers_end
        .as_ref()
        .expect("only children close the launcher's end");
    let child = loop {
        match channel
            .receive_with_descriptors()
            .map(|received| (received.report, received.sender))
        {
            Ok((Some(Report::Born { last: true }), Some(pid))) => break Ok(pid),
            Ok((Some(Report::Born { last: false }), Some(pid))) => relays.push(pid),
            Ok((other, _)) => break Err(Report::unexpected(other)),
            Err(failure) => break Err(failure),
        }
    };
    for relay in relays {
        let _ = waiting::reap(relay);
    }
    let child = child?;
    // The pid cannot have been reused: only we can reap it.
    let pidfd = rustix::process::pidfd_open(child, PidfdFlags::empty()).inspect_err(|_| {
        let _ = rustix::process::kill_process(child, rustix::process::Signal::KILL);
    });
    Ok((child, pidfd.during(Step::Supervise)?))
}

/// # Safety
/// Only for [a child process](super#safety-in-child-processes) that has opened nothing yet.
#[allow(unsafe_code)]
unsafe fn relay(launch: &Launch<'_>, in_cgroup: bool) -> Result<()> {
    let sandbox = &launch.plan.sandbox;
    let namespaces = &sandbox.namespaces;
    let mut cgroup_to_clone_into = launch.cgroup_to_clone_into();
    tuning::apply_outside(&sandbox.process.tuning)?;
    if let Root::Joined { .. } = sandbox.root {
        // SAFETY: this child holds nothing that it opened, and forgets the cgroup's descriptor next.
        unsafe { drop_host_access(launch, in_cgroup) }?;
        cgroup_to_clone_into = None;
    }
    if sandbox.process.undumpable && joins(sandbox, Kinds::CLONE_NEWPID | Kinds::CLONE_NEWUSER) {
        credentials::become_undumpable()?;
    }
    for &(kind, descriptor) in &namespaces.join {
        namespaces::join(kind, descriptor).during_on(Step::Join, namespaces::name(kind))?;
    }
    namespaces::join_existing(namespaces)?;
    if let Root::Joined {
        directory: Some(directory),
    } = &sandbox.root
    {
        let enter =
            || rustix::process::chroot(directory).and_then(|()| rustix::process::chdir(c"/"));
        enter().during(Step::EnterRoot)?;
    }

    let run = |in_cgroup| {
        let done = AlreadyDone {
            in_cgroup,
            relayed: true,
        };
        // SAFETY: this closure runs only in a new child process.
        Ok(unsafe { child::run(launch, done) })
    };
    // SAFETY: this runs in the relay or its clone, and the flags are those of namespaces.
    let clone_child = || unsafe {
        clone_sibling(
            launch,
            cgroup_to_clone_into,
            launch.clone_flags(),
            true,
            run,
        )
    };
    // A PID namespace can be made only from inside its parent, which joining alone does not enter.
    if joins(sandbox, Kinds::CLONE_NEWPID) && namespaces.create.contains(Kinds::CLONE_NEWPID) {
        // SAFETY: this is a child process, as the caller has promised.
        unsafe { clone_sibling(launch, None, 0, false, |_| clone_child().map(|()| 0)) }
    } else {
        clone_child()
    }
}

/// A running sandbox can see the child as soon as it exists. So the relay takes the steps that need
/// a descriptor of the host's, and closes those, before it clones the child.
///
/// # Safety
/// Only for [a child process](super#safety-in-child-processes) that has opened nothing yet.
#[allow(unsafe_code)]
unsafe fn drop_host_access(launch: &Launch<'_>, in_cgroup: bool) -> Result<()> {
    let process = &launch.plan.sandbox.process;
    tuning::set_cpus(process.tuning.first_cpus.as_deref())?;
    launch.enter_cgroup(in_cgroup)?;
    if process.exec_label.is_some() || process.apparmor_profile.is_some() {
        Procfs::open()?.set_exec_labels(process)?;
    }
    // SAFETY: this child has entered its cgroup, and has closed the procfs again.
    unsafe { descriptors::close_unneeded(launch) }
}

/// Clones a child of the launcher, which reports its own pid and then calls `run`.
///
/// # Safety
/// As for [`sys::clone`].
#[allow(unsafe_code)]
unsafe fn clone_sibling(
    launch: &Launch<'_>,
    cgroup: Option<BorrowedFd<'_>>,
    flags: i32,
    last: bool,
    run: impl FnOnce(bool) -> Result<u8>,
) -> Result<()> {
    let announce_and_run = |in_cgroup| {
        let status = launch
            .channel
            .send(&Report::Born { last })
            .and_then(|()| run(in_cgroup));
        status.unwrap_or_else(|failure| launch.channel.fail(failure))
    };
    // SAFETY: the caller makes the same promises.
    unsafe { sys::clone_into(cgroup, flags | libc::CLONE_PARENT, announce_and_run) }
        .map(drop)
        .during(Step::Clone)
}
