//! The thread that answers the filter's notifications.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use orka_runtime::Kernel;
use orka_runtime::failure::{During, Result, Step};
use orka_runtime::sys::notify;
use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;
use rustix::thread::{CapabilitySet, CapabilitySets};

use super::call;
use super::creator::{Creator, Made};
use super::interest::Interest;
use super::lookups::Lookups;
use super::news::{Link, News};
use crate::listen_calls::ListenCalls;
use crate::processes::is_procfs_ours;

/// What the supervisor has seen of one launch.
#[derive(Debug, Default)]
pub(super) struct Seen {
    pub(super) made: Made,
    /// `None` if they were not wanted, or could not be recorded.
    pub(super) lookups: Option<Lookups>,
}

/// Returns once the sandbox has ended or `stop` has input.
pub(super) fn run(
    listener: Option<OwnedFd>,
    stop: &OwnedFd,
    interest: Interest,
    link: &Link,
    listen_calls: Option<&ListenCalls>,
    records_lookups: bool,
) -> Result<Seen> {
    let is_prepared = prepare_thread().is_some();
    if listener.is_none() || !is_prepared {
        link.send(News::Declined, stop);
    }
    let Some(listener) = listener else {
        return Ok(Seen::default());
    };
    let mut lookups = (is_prepared && records_lookups).then(Lookups::new);
    let listener = listener.as_fd();
    let _ = notify::wake_synchronously(listener);
    listen_calls.inspect(|calls| calls.start_hearing());
    let (restricted, made) = Default::default();
    let mut creator = Creator {
        listener,
        interest,
        link,
        stop,
        restricted,
        made,
    };
    // Since Linux 6.11, receiving fails once the sandbox has ended. That saves a poll for each call.
    let may_block = Kernel::running().version >= (6, 11);
    let mut must_poll = true;
    while !must_poll || has_input(listener, stop)? {
        let received = notify::receive(listener);
        must_poll = !may_block || received.is_err();
        let call = match received {
            Ok(call) => call,
            Err(Errno::NOENT | Errno::INTR) => continue,
            Err(errno) => return Err(errno).during(Step::Supervise),
        };
        if let Some(lookups) = &mut lookups {
            lookups.record(&call);
        }
        let value = is_prepared.then(|| creator.carry_out(&call)).flatten();
        match rustix::io::retry_on_intr(|| notify::answer(listener, call.id, value)) {
            // The caller has been killed.
            Err(Errno::NOENT) => {}
            answered => answered.during(Step::Supervise)?,
        }
        listen_calls
            .filter(|_| call::listens(&call.data))
            .inspect(|calls| calls.announce());
    }
    Ok(Seen {
        made: creator.made,
        lookups,
    })
}

/// Whether every process that has the filter has ended.
pub(super) fn has_hung_up(listener: BorrowedFd<'_>) -> bool {
    let mut polled = [PollFd::from_borrowed_fd(listener, PollFlags::empty())];
    rustix::event::poll(&mut polled, Some(&Default::default())).is_ok()
        && polled[0].revents().contains(PollFlags::HUP)
}

/// Gives this thread a umask of its own and no capabilities, which root's launcher would have.
fn prepare_thread() -> Option<()> {
    nix::sched::unshare(nix::sched::CloneFlags::CLONE_FS).ok()?;
    let none = CapabilitySets {
        effective: CapabilitySet::empty(),
        permitted: CapabilitySet::empty(),
        inheritable: CapabilitySet::empty(),
    };
    rustix::thread::set_capabilities(None, none).ok()?;
    is_procfs_ours().then_some(())
}

/// Waits for input. It is false if `source` hangs up, or `stop` has some.
fn has_input(source: BorrowedFd<'_>, stop: &OwnedFd) -> Result<bool> {
    let mut polled =
        [&source, &stop.as_fd()].map(|one| PollFd::from_borrowed_fd(*one, PollFlags::IN));
    rustix::io::retry_on_intr(|| rustix::event::poll(&mut polled, None)).during(Step::Supervise)?;
    Ok(polled[0].revents().contains(PollFlags::IN) && polled[1].revents().is_empty())
}
