//! The launcher's side of a running sandbox: forwarding signals and waiting for the end.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd, siginfo};
use orka_host::{Outcome, waiting};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::process::{PidfdFlags, getppid};

use super::channel::Report;
use super::observe::{COUNT_KILLS_AFTER, Readings};
use super::{Child, foreground, pid_one, signals};
use crate::cgroup::OomCounter;
use crate::failure::{During, Failure, Result, Step};
use crate::sys;

/// Work that only a lasting sandbox needs is put off for this long, so that a short run skips it.
pub(super) const SHORT_RUN: Duration = Duration::from_millis(5);

/// A pidfd of the parent process. A parent-death signal would fire when the thread that started
/// us ends; it serves only where the parent is outside our PID namespace and has no pid.
pub(super) fn watch_parent() -> Result<Option<OwnedFd>> {
    let Some(parent) = getppid() else {
        let killed =
            rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL));
        return killed.map(|()| None).during(Step::Supervise);
    };
    let pidfd = rustix::process::pidfd_open(parent, PidfdFlags::empty());
    if getppid() != Some(parent) {
        return Err(Failure::new(Step::Supervise, "", 0).explained("the parent process has ended"));
    }
    pidfd.map(Some).during(Step::Supervise)
}

/// What the launcher has learnt so far.
#[derive(Default)]
struct Progress {
    channel_closed: bool,
    failure: Option<Failure>,
    outcome: Option<Outcome>,
    /// The signal that the command is stopped by.
    stopped_by: Option<i32>,
    asked_to_stop: bool,
}

impl Child<'_> {
    /// Waits for it to end until it is five milliseconds old, and says whether it has. A caller can
    /// so skip work that only a lasting sandbox needs. Signals are not forwarded meanwhile.
    pub fn ends_at_once(&self) -> Result<bool> {
        self.ends_at_once_and_leaves_idle(&[])
    }

    /// As [`Child::ends_at_once`], but it is false as soon as one of `sources` has input.
    pub fn ends_at_once_and_leaves_idle(&self, sources: &[BorrowedFd<'_>]) -> Result<bool> {
        // The pidfd is polled first, so that input from just before the end is not missed.
        let all = std::iter::once(self.pidfd.as_fd()).chain(sources.iter().copied());
        let mut polled =
            Vec::from_iter(all.map(|one| PollFd::from_borrowed_fd(one, PollFlags::IN)));
        let limit =
            Timespec::try_from(self.short_until.saturating_duration_since(Instant::now())).ok();
        let ready = rustix::io::retry_on_intr(|| rustix::event::poll(&mut polled, limit.as_ref()));
        Ok(ready.during(Step::Supervise)? == 1 && !polled[0].revents().is_empty())
    }

    /// Has [`Child::wait`] kill the sandbox when the process behind `pidfd` ends.
    pub fn die_with(&mut self, pidfd: OwnedFd) {
        self.dies_with = Some(pidfd);
    }

    /// Forwards signals until the command has ended and, unless init lingers, all else with it.
    pub fn wait(mut self) -> Result<Outcome> {
        self.supervise(None)
    }

    /// The work of [`Child::wait`]. It takes the `readings`, if any are wanted.
    pub(super) fn supervise(&mut self, mut readings: Option<&mut Readings>) -> Result<Outcome> {
        let flags = SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK;
        let incoming =
            SignalFd::with_flags(&self.signals.forwarded, flags).during(Step::Supervise)?;
        let mut progress = Progress::default();
        let supervision = &self.plan.sandbox.supervision;
        let mut close_after = supervision.close_launchers_copies.then_some(SHORT_RUN);
        let mut count_after = readings.is_some().then_some(COUNT_KILLS_AFTER);
        loop {
            let ready = self.poll(&incoming, &progress, close_after.or(count_after))?;
            if let Some(readings) = &mut readings
                && ready == [false; 4]
                && count_after.take().is_some()
            {
                readings.kills_nearby = OomCounter::of_caller();
            }
            if ready == [false; 4] && close_after.take().is_some() {
                // A failure only delays the end of file on the caller's pipes.
                let _ = sys::close_inherited();
            }
            let [ended, signalled, orphaned, reported] = ready;
            if reported {
                self.read_reports(&mut progress)?;
            }
            if ended {
                self.read_reports(&mut progress)?;
                if let Some(readings) = readings {
                    readings.largest_process = self.largest_process();
                }
                let exited = Outcome::Exited(self.reap()?);
                return progress
                    .failure
                    .map_or(Ok(progress.outcome.unwrap_or(exited)), Err);
            }
            if let Some(outcome @ Outcome::Exited(_)) = progress.outcome {
                self.released = true;
                return Ok(outcome);
            }
            if orphaned {
                return Ok(Outcome::Exited(128 + libc::SIGKILL as u8));
            }
            while signalled && let Some(signal) = incoming.read_signal().during(Step::Supervise)? {
                progress.asked_to_stop |= signals::STOPS
                    .iter()
                    .any(|&stop| stop as u32 == signal.ssi_signo);
                if supervision.enforce_fatal_signals
                    && pid_one::ignores_as_pid_one(self.pid, signal.ssi_signo)
                {
                    return Ok(Outcome::Exited(128 + signal.ssi_signo as u8));
                }
                // The user's `fg` gives the terminal to a job that started in the background.
                self.was_in_foreground |=
                    signal.ssi_signo == libc::SIGCONT as u32 && foreground::is_ours();
                self.forward(&signal);
            }
            self.mirror_stop(&mut progress)?;
        }
    }

    fn poll(
        &self,
        incoming: &SignalFd,
        progress: &Progress,
        limit: Option<Duration>,
    ) -> Result<[bool; 4]> {
        // The pidfd takes the place of each source that is absent, since it ends the wait anyway.
        let pidfd = self.pidfd.as_fd();
        let dies_with = self.dies_with.as_ref().map_or(pidfd, AsFd::as_fd);
        let channel = if progress.channel_closed {
            pidfd
        } else {
            self.channel.as_fd()
        };
        let [ended, signalled, orphaned, reported] =
            waiting::for_any([pidfd, incoming.as_fd(), dies_with, channel], limit)
                .during(Step::Supervise)?;
        Ok([
            ended,
            signalled,
            orphaned && self.dies_with.is_some(),
            reported,
        ])
    }

    fn read_reports(&self, progress: &mut Progress) -> Result<()> {
        while !progress.channel_closed && self.channel.is_ready()? {
            // Init may end before it has read of a joiner.
            match self.channel.receive_despite_reset()?.report {
                None => progress.channel_closed = true,
                Some(Report::Failed(failure)) => drop(progress.failure.get_or_insert(failure)),
                Some(Report::TimedOut) => progress.outcome = Some(Outcome::TimedOut),
                Some(Report::Lingering(status)) => progress.outcome = Some(Outcome::Exited(status)),
                Some(Report::Stopped(signal)) => progress.stopped_by = Some(signal),
                Some(Report::Continued) => progress.stopped_by = None,
                // Handles that turned out not to be needed.
                Some(Report::Descriptor) => {}
                other => return Err(Report::unexpected(other)),
            }
        }
        Ok(())
    }

    fn forward(&self, signal: &siginfo) {
        let number = signal.ssi_signo as i32;
        // An error means that the process has ended, which the next poll shows.
        if let Some(master) = self.window.as_ref().filter(|_| number == libc::SIGWINCH) {
            super::terminal::copy_window_size(master);
        } else if self.plan.sandbox.supervision.init.is_some() {
            // `mirror_stop` has the kernel send SIGCONT when the channel gets input. That one is
            // meant for the launcher alone.
            if !(number == libc::SIGCONT
                && signal.ssi_code > 0
                && signal.ssi_code != libc::SI_KERNEL)
            {
                let _ = sys::queue_signal(self.pid, signals::request(), number);
            }
        } else if !self.terminal_signalled_command(signal) {
            let _ = crate::apparmor::signal(|| sys::send_signal(self.pidfd.as_fd(), number));
        }
    }

    /// A terminal signals its whole foreground group, except that a hang-up goes to the session's
    /// leader alone.
    fn terminal_signalled_command(&self, signal: &siginfo) -> bool {
        use nix::unistd::{Pid, getpgid, getpgrp, getpid, getsid};
        let for_leader = signal.ssi_signo == libc::SIGHUP as u32 && getsid(None) == Ok(getpid());
        let from_terminal =
            signal.ssi_code == libc::SI_KERNEL && signal.ssi_signo != libc::SIGALRM as u32;
        from_terminal && !for_leader && getpgid(Some(Pid::from_raw(self.pid()))) == Ok(getpgrp())
    }

    /// Stops the launcher as the command was stopped, if there is anybody to continue it. Any
    /// message from init wakes it, so a stopped launcher never outlasts its sandbox.
    fn mirror_stop(&self, progress: &mut Progress) -> Result<()> {
        let has_terminal = || foreground::controlling_terminal().is_some();
        let Some(stopped_by) = progress.stopped_by.take() else {
            return Ok(());
        };
        if !std::mem::take(&mut progress.asked_to_stop) && !has_terminal() {
            return Ok(());
        }
        let signal = signals::STOPS
            .into_iter()
            .find(|&stop| stop as i32 == stopped_by)
            .unwrap_or(Signal::SIGTSTP);
        let stop = SigSet::from(signal);
        sys::continue_on_input(self.channel.as_fd(), true).during(Step::Supervise)?;
        // The signal is blocked, so it stays pending. A message that comes from now on raises
        // SIGCONT, which discards it. For one that came earlier, it is discarded by hand.
        nix::sys::signal::raise(signal).during(Step::Supervise)?;
        if self.channel.is_ready()? {
            let _ = sys::wait_for_signal(&stop, Some(Duration::ZERO));
        }
        stop.thread_unblock()
            .and_then(|()| stop.thread_block())
            .during(Step::Supervise)?;
        sys::continue_on_input(self.channel.as_fd(), false).during(Step::Supervise)
    }
}
