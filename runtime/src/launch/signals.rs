//! Which signals the launcher passes on, and the mask that keeps them from acting on it.

use nix::sys::signal::{SigSet, SigmaskHow, Signal};
use rustix::io::Errno;

use super::Launch;
use crate::failure::{During, Result, Step};
use crate::sandbox::Supervision;
use crate::sys;

/// The signals that a launcher passes on: those that ask a program to do something, as opposed to
/// reporting on its own faults and timers.
pub const FORWARDED: [Signal; 8] = [
    Signal::SIGHUP,
    Signal::SIGINT,
    Signal::SIGQUIT,
    Signal::SIGTERM,
    Signal::SIGUSR1,
    Signal::SIGUSR2,
    Signal::SIGWINCH,
    Signal::SIGALRM,
];

pub(super) const STOPS: [Signal; 3] = [Signal::SIGTSTP, Signal::SIGTTIN, Signal::SIGTTOU];

/// Carries the launcher's request that init forward a signal. It is a real-time signal, so
/// requests queue up, and each is taken after any ordinary signal that is pending with it. Its value
/// is the signal to forward, or zero if a joiner waits on the channel.
pub(super) fn request() -> i32 {
    libc::SIGRTMIN()
}

/// The signals to forward, blocked from before the clone so that none is lost.
#[derive(Debug)]
pub(super) struct Blocked {
    pub(super) forwarded: SigSet,
    original: SigSet,
}

impl Blocked {
    pub(super) fn new(supervision: &Supervision) -> Result<Self> {
        // While SIGCHLD is ignored, children vanish with their status.
        sys::reset_signal(libc::SIGCHLD);
        let mut forwarded = SigSet::from_iter(FORWARDED);
        if supervision
            .init
            .as_ref()
            .is_some_and(|init| init.job_control)
        {
            forwarded.extend(STOPS);
            forwarded.add(Signal::SIGCONT);
        }
        // The child inherits the block on requests, which may come before it is ready for them.
        // A write to a closed pipe must fail, not kill the launcher with the sandbox running.
        let blocked = sys::with_signal(forwarded | Signal::SIGPIPE, request());
        let original = blocked
            .thread_swap_mask(SigmaskHow::SIG_BLOCK)
            .during(Step::Supervise)?;
        Ok(Self {
            forwarded,
            original,
        })
    }

    pub(super) fn restore(&self) -> Result<()> {
        self.original.thread_set_mask().during(Step::Supervise)
    }
}

impl Drop for Blocked {
    fn drop(&mut self) {
        // These were meant for a command that has ended, and must not replace its status.
        let late = self.forwarded | Signal::SIGPIPE;
        while sys::wait_for_signal(&late, Some(std::time::Duration::ZERO)).is_ok() {}
        let _ = self.restore();
    }
}

/// The exit code, or 128 plus the number of the fatal signal.
pub(super) fn shell_status(exit_code: Option<i32>, signal: Option<i32>) -> u8 {
    exit_code
        .or(signal.map(|signal| 128 + signal))
        .map_or(u8::MAX, |status| status as u8)
}

/// Leaves no signal blocked or ignored.
pub(super) fn reset_all() -> Result<()> {
    (1..=libc::SIGRTMAX()).for_each(sys::reset_signal);
    SigSet::empty().thread_set_mask().during(Step::Supervise)
}

/// Has the kernel kill this process when its parent ends, if the sandbox asks for that.
pub(super) fn set_parent_death_signal(launch: &Launch<'_>) -> Result<()> {
    if launch.plan.sandbox.supervision.die_with_launcher {
        rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL))
            .during(Step::Supervise)?;
        // The launcher may have died before that call.
        if launch.channel.is_closed()? {
            return Err(Errno::SRCH).during(Step::Supervise);
        }
    }
    Ok(())
}
