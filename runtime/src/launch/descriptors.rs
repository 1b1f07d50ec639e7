//! Which descriptors the child keeps for set-up, and which of them reach the command.

use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use rustix::fs::{FileType, OFlags};
use rustix::io::FdFlags;
use rustix::stdio;

use super::Launch;
use crate::failure::{During, Result, Step};
use crate::rootfs::Resolver;
use crate::sandbox::Descriptors;
use crate::sys;

/// Closes what neither set-up nor the command needs.
///
/// # Safety
/// Only for [a child process](super#safety-in-child-processes) that has entered its cgroup, and
/// holds no descriptor that it opened itself.
#[allow(unsafe_code)]
pub(super) unsafe fn close_unneeded(launch: &Launch<'_>) -> Result<()> {
    let plan = launch.plan;
    let mut kept = vec![launch.channel.as_fd().as_raw_fd()];
    kept.extend(launch.start_socket.as_ref().map(AsRawFd::as_raw_fd));
    kept.extend((launch.listener_socket.iter()).map(|socket| socket.as_fd().as_raw_fd()));
    kept.extend(launch.open_events.map(|events| events.as_raw_fd()));
    kept.extend(launch.sources.descriptors());
    kept.extend(plan.sandbox.hooks.descriptors());
    match &plan.sandbox.process.descriptors {
        Descriptors::Only(extra) => {
            let named = extra.iter().chain(&plan.used_descriptors);
            kept.extend(named.filter(|&&number| sys::may_be_named(number)));
            // SAFETY: `kept` has all of `launch`'s descriptors but those of the cgroup, which have
            // been used. The owners of all others are in the parent's frames.
            unsafe { sys::close_all_except(kept) }
        }
        Descriptors::AllBut(launchers) => launchers
            .iter()
            .filter(|number| !kept.contains(number))
            // SAFETY: it is not in `kept`, so as above nothing in this process uses it again.
            .try_for_each(|&number| unsafe { sys::close_range(number as u32, number as u32) }),
    }
    .during(Step::Descriptors)
}

/// Waits for the sandbox's `wait_for_input`, which is the last inherited descriptor that set-up
/// uses. Then marks them all close-on-exec, so that the command gets none of them.
pub(super) fn wait_for_input_and_withhold(launch: &Launch<'_>) -> Result<()> {
    if let Some(number) = launch.plan.sandbox.supervision.wait_for_input {
        let read = || sys::with_inherited(number, |input| rustix::io::read(input, &mut [0u8; 1]))?;
        rustix::io::retry_on_intr(read).during_on(Step::Descriptors, number.to_string())?;
    }
    for &number in &launch.plan.used_descriptors {
        // One that is named twice is no longer found the second time.
        sys::with_inherited(number, |used| {
            rustix::io::fcntl_setfd(used, FdFlags::CLOEXEC)
        })
        .unwrap_or(Ok(()))
        .during(Step::Descriptors)?;
    }
    Ok(())
}

/// Call this in the new root. A stream that stays open on the host's node keeps a mount in use that
/// the sandbox does not have, which CRIU cannot save.
pub(super) fn reopen_null() -> Result<()> {
    let streams = [stdio::stdin(), stdio::stdout(), stdio::stderr()].map(is_null);
    let Some(null) = streams.contains(&true).then(own_null).flatten() else {
        return Ok(());
    };
    let replacements = [stdio::dup2_stdin, stdio::dup2_stdout, stdio::dup2_stderr];
    let mut needed = replacements
        .into_iter()
        .zip(streams)
        .filter(|(_, is_null)| *is_null);
    needed
        .try_for_each(|(replace, _)| replace(&null))
        .during(Step::Descriptors)
}

fn own_null() -> Option<OwnedFd> {
    let root = Resolver::of_own_root().ok()?;
    let open = |flags| {
        root.open("/dev/null".as_ref(), flags)
            .ok()
            .filter(|node| is_null(node))
    };
    // Opening is enough to set off some devices, so the node is looked at first.
    open(OFlags::PATH).and_then(|_| open(OFlags::RDWR | OFlags::NOCTTY))
}

fn is_null(file: impl AsFd) -> bool {
    rustix::fs::fstat(file).is_ok_and(|status| {
        FileType::from_raw_mode(status.st_mode).is_char_device()
            && status.st_rdev == rustix::fs::makedev(1, 3)
    })
}
