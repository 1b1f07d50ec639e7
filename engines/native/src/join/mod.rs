//! `orka exec`: running one more command in a sandbox, on this process's standard streams.
//!
//! The sandbox outlasts the command, and any of its processes can keep a descriptor that the command
//! was given. So none of ours goes in. The command gets a [`terminal`] of the sandbox's and
//! [`pipes`], and this process copies between those and its own streams for as long as it runs.

mod pipes;
mod terminal;

use std::ffi::OsString;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::PathBuf;

use nix::sys::signal::{self, SigSet, SigmaskHow, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use orka_host::{Printable, describe};
use orka_policy::Caller;
use orka_runtime::failure::{self, During, Step};
use orka_runtime::{FORWARDED_SIGNALS, Failure, JoinEvent, JoinedCommand, Joiner, advice, sys};
use rustix::event::{PollFd, PollFlags};

use crate::control::{self, Found};
use crate::error::status_for;
use pipes::Pipes;
use terminal::Terminal;

/// These describe the joiner's terminal, which need not be the one that the sandbox started on.
const TERMINAL_VARIABLES: [&str; 2] = ["TERM", "COLORTERM"];

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot join the sandbox {id}: {}", Printable(describe(cause)))]
    Refused { id: String, cause: io::Error },
    #[error("{}", advice::with_remedy(.0))]
    Launch(#[from] Failure),
    #[error("the command was killed, because the sandbox has ended or has killed its parent")]
    Lost,
    #[error("cannot {action}: {}", describe(cause))]
    Stream {
        action: &'static str,
        cause: io::Error,
    },
}

impl Error {
    /// The status to exit with.
    pub fn status(&self) -> u8 {
        match self {
            Self::Launch(failure) => status_for(failure),
            Self::Lost => 128 + libc::SIGKILL as u8,
            Self::Refused { .. } | Self::Stream { .. } => 125,
        }
    }
}

/// Runs `arguments` in `sandbox` to their end, and returns their status. `workdir` is a path in the
/// sandbox. The program must have no other thread, since it takes the signals to pass on.
pub fn run(
    sandbox: &Found,
    arguments: Vec<OsString>,
    workdir: Option<PathBuf>,
    caller: &Caller,
) -> Result<u8, Error> {
    let joiner = control::join(sandbox).map_err(|cause| Error::Refused {
        id: Printable(&sandbox.header.id).to_string(),
        cause,
    })?;
    let mut terminal = Terminal::open(&joiner)?;
    let signals = Signals::take()?;
    let on_terminal = terminal.as_ref().map(Terminal::streams).unwrap_or_default();
    let (pipes, streams) = Pipes::start(on_terminal).during(Step::Descriptors)?;
    let has_terminal = terminal.is_some();
    let variables = TERMINAL_VARIABLES
        .iter()
        .filter(|_| has_terminal)
        .filter_map(|&name| Some((name.into(), caller.variable(name)?.to_owned())));
    let command = JoinedCommand {
        arguments,
        variables: variables.collect(),
        workdir,
        in_foreground: terminal.as_mut().is_some_and(Terminal::attach_if_wanted),
    };
    joiner.start(&command, streams.each_ref().map(AsFd::as_fd))?;
    drop(streams);

    let mut relay = Relay {
        joiner,
        terminal,
        signals,
    };
    let ended = relay.run();
    // The rest of the output may have to wait for its reader, and Ctrl-C must be able to end that.
    drop(relay);
    let copied = (pipes.finish()).map_err(|(action, cause)| Error::Stream { action, cause });
    match (ended?, copied) {
        (0, Err(error)) => Err(error),
        (status, copied) => {
            let _ = copied.inspect_err(|error| (caller.notify)(&error.to_string()));
            Ok(status)
        }
    }
}

/// The signals that are meant for the command. They are blocked until this is dropped.
struct Signals {
    incoming: SignalFd,
    earlier_mask: SigSet,
}

impl Signals {
    fn take() -> failure::Result<Self> {
        let wanted = FORWARDED_SIGNALS.into_iter().chain([Signal::SIGTSTP]);
        // Under `nohup`, a hang-up is not meant for the command either.
        let wanted = wanted.filter(|&signal| !sys::is_ignored(signal as i32));
        let wanted = SigSet::from_iter(wanted) | Signal::SIGCONT;
        let flags = SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK;
        Ok(Self {
            incoming: SignalFd::with_flags(&wanted, flags).during(Step::Supervise)?,
            // The threads that copy inherit this, and must see a closed pipe as an error.
            earlier_mask: (wanted | Signal::SIGPIPE)
                .thread_swap_mask(SigmaskHow::SIG_BLOCK)
                .during(Step::Supervise)?,
        })
    }

    fn next(&self) -> Option<Signal> {
        let taken = self.incoming.read_signal().ok()??;
        Signal::try_from(taken.ssi_signo as i32).ok()
    }
}

impl Drop for Signals {
    fn drop(&mut self) {
        // These were meant for a command that has ended, and must not replace its status.
        while self.next().is_some() {}
        let _ = (self.earlier_mask | Signal::SIGPIPE).thread_set_mask();
    }
}

/// Makes the command and this process act as one job.
struct Relay {
    joiner: Joiner,
    terminal: Option<Terminal>,
    signals: Signals,
}

impl Relay {
    fn run(&mut self) -> Result<u8, Error> {
        loop {
            let [has_event, has_signal] = self.wait()?;
            if has_signal {
                self.forward_signals()?;
            }
            if self.terminal.as_mut().is_some_and(|one| !one.copy()) {
                // Closing it hangs up on the monitor, but not on the command.
                self.terminal = None;
                self.hang_up()?;
            }
            match has_event.then(|| self.joiner.next_event()).transpose()? {
                Some(JoinEvent::Exited(status)) => return Ok(status),
                Some(JoinEvent::Lost) => return Err(Error::Lost),
                Some(JoinEvent::Stopped(signal)) => self.follow_stop(signal)?,
                None => {}
            }
        }
    }

    /// Waits for the monitor, a signal or the terminal, and says whether the first two are ready.
    fn wait(&self) -> failure::Result<[bool; 2]> {
        let own: [BorrowedFd<'_>; 2] = [self.joiner.as_fd(), self.signals.incoming.as_fd()];
        let mut polled = Vec::from(own.map(|one| PollFd::from_borrowed_fd(one, PollFlags::IN)));
        polled.extend(self.terminal.iter().flat_map(Terminal::awaited));
        rustix::io::retry_on_intr(|| rustix::event::poll(&mut polled, None))
            .during(Step::Supervise)?;
        Ok([0, 1].map(|index| !polled[index].revents().is_empty()))
    }

    /// Returns whether this process had been continued.
    fn forward_signals(&mut self) -> failure::Result<bool> {
        let mut was_continued = false;
        while let Some(signal) = self.signals.next() {
            match (signal, &self.terminal) {
                (Signal::SIGCONT, _) => was_continued = true,
                (Signal::SIGWINCH, Some(terminal)) => {
                    terminal.copy_size();
                    // The inner terminal tells only its foreground.
                    if !terminal.is_attached() {
                        self.joiner.signal(signal as i32, true)?;
                    }
                }
                // Each program gives these a meaning of its own, and they would kill its children.
                (Signal::SIGUSR1 | Signal::SIGUSR2 | Signal::SIGALRM, _) => {
                    self.joiner.signal(signal as i32, false)?
                }
                _ => self.joiner.signal(signal as i32, true)?,
            }
        }
        if was_continued {
            self.resume()?;
        }
        Ok(was_continued)
    }

    fn resume(&mut self) -> failure::Result<()> {
        let terminal = self.terminal.as_mut();
        (self.joiner).resume(terminal.is_some_and(Terminal::attach_if_wanted))
    }

    fn hang_up(&self) -> failure::Result<()> {
        if !sys::is_ignored(libc::SIGHUP) {
            self.joiner.signal(libc::SIGHUP, true)?;
        }
        self.joiner.resume(false)
    }

    /// Gives the command the terminal if that is all it lacks, or else stops as it has.
    fn follow_stop(&mut self, signal: i32) -> failure::Result<()> {
        let was_attached = self.terminal.as_ref().is_some_and(Terminal::is_attached);
        let (stop, needs_terminal) = match signal {
            libc::SIGTTIN => (Signal::SIGTTIN, true),
            libc::SIGTTOU => (Signal::SIGTTOU, true),
            // Whoever has sent it will continue the command, and knows nothing of us.
            libc::SIGSTOP if !was_attached => return Ok(()),
            _ => (Signal::SIGTSTP, false),
        };
        if let Some(terminal) = &mut self.terminal {
            terminal.is_wanted |= needs_terminal;
            if needs_terminal && terminal.attach_if_wanted() {
                return self.joiner.resume(true);
            }
            terminal.detach();
        }
        // The user's terminal would have stopped the whole job, which may be a script or a pipeline.
        let is_from_terminal = was_attached || needs_terminal && self.terminal.is_some();
        let target = match is_from_terminal {
            true => nix::unistd::Pid::from_raw(0),
            false => nix::unistd::Pid::this(),
        };
        let mask = SigSet::from(stop).thread_swap_mask(SigmaskHow::SIG_UNBLOCK);
        let mask = mask.during(Step::Supervise)?;
        (signal::kill(target, stop).and_then(|()| mask.thread_set_mask()))
            .during(Step::Supervise)?;
        // The kernel does not stop a job that no shell could continue.
        match (self.forward_signals()?, needs_terminal) {
            (true, _) => Ok(()),
            (false, false) => self.resume(),
            (false, true) => {
                self.terminal = None;
                self.hang_up()
            }
        }
    }
}
