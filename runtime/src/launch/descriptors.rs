//! Which descriptors the child keeps for set-up, and which of them reach the command.

use std::os::fd::{AsFd, AsRawFd};

use rustix::io::FdFlags;

use super::Launch;
use crate::failure::{During, Result, Step};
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
