//! Copies between the user's terminal and the one that the command has in the sandbox.
//!
//! Output is always copied. Keys are copied only while the user's terminal is *attached*: it is then
//! in raw mode, so that the inner one does the echoing and makes the signals. In a pipeline, the keys
//! may be meant for another program, such as a pager. So there the command starts in the inner
//! terminal's background, and is given the keys when the kernel stops it for trying to use them.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use orka_host::waiting;
use orka_runtime::Joiner;
use orka_runtime::failure::{During, Result, Step};
use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;
use rustix::termios::{self, LocalModes, OptionalActions, OutputModes, Termios};

use super::pipes::{STREAMS, write_all};

/// More than a terminal holds, and a limit for what a process that never stops writing can add.
const MOST_IN_A_TURN: usize = 256 << 10;

pub(super) struct Terminal {
    /// The user's, as the first of our standard streams that is one.
    outer: BorrowedFd<'static>,
    /// Where it can be written, since standard input may be open only for reading.
    screen: BorrowedFd<'static>,
    /// Which of the standard streams it is.
    is_stream: [bool; 3],
    master: OwnedFd,
    /// While this is open, the master gives no error for a command that has closed its own.
    slave: OwnedFd,
    /// Whether the command is to get the keys whenever we are in the foreground.
    pub(super) is_wanted: bool,
    /// While it is attached, the settings to go back to.
    saved: Option<Termios>,
    /// Keys for which the inner terminal has had no room yet.
    typed: Vec<u8>,
}

impl Terminal {
    /// `None` if none of our standard streams is a terminal.
    pub(super) fn open(joiner: &Joiner) -> Result<Option<Self>> {
        let devices = STREAMS.map(|stream| {
            let status = termios::isatty(stream).then(|| rustix::fs::fstat(stream).ok());
            status.flatten().map(|status| status.st_rdev)
        });
        let Some(first) = devices.iter().position(Option::is_some) else {
            return Ok(None);
        };
        let is_stream = devices.map(|device| device == devices[first]);
        let last = is_stream.iter().rposition(|&is| is).unwrap_or(first);
        let [master, slave] = joiner.open_terminal()?;
        rustix::io::ioctl_fionbio(&master, true).during(Step::Terminal)?;
        let settings = termios::tcgetattr(STREAMS[first]).during(Step::Terminal)?;
        // Otherwise these are the settings of a pager or a line editor, not the user's.
        if settings.local_modes.contains(LocalModes::ICANON) {
            termios::tcsetattr(&slave, OptionalActions::Now, &settings).during(Step::Terminal)?;
        }
        let terminal = Self {
            outer: STREAMS[first],
            screen: STREAMS[last],
            is_stream,
            master,
            slave,
            is_wanted: is_stream[0] && is_stream[1],
            saved: None,
            typed: Vec::new(),
        };
        terminal.copy_size();
        Ok(Some(terminal))
    }

    /// The inner terminal, for each of the command's standard streams that is to be that.
    pub(super) fn streams(&self) -> [Option<BorrowedFd<'_>>; 3] {
        self.is_stream.map(|is| is.then(|| self.slave.as_fd()))
    }

    pub(super) fn copy_size(&self) {
        let size = termios::tcgetwinsize(self.outer);
        let _ = size.and_then(|size| termios::tcsetwinsize(&self.master, size));
    }

    pub(super) fn is_attached(&self) -> bool {
        self.saved.is_some()
    }

    /// Only a controlling terminal has a background.
    fn is_in_foreground(&self) -> bool {
        let ours = nix::unistd::getpgrp().as_raw();
        termios::tcgetpgrp(self.outer).map_or(true, |group| group.as_raw_pid() == ours)
    }

    /// Returns whether it is attached now.
    pub(super) fn attach_if_wanted(&mut self) -> bool {
        // A stopped or background job hears of no change of size.
        self.copy_size();
        if !(self.is_wanted && self.is_in_foreground()) {
            self.saved = None;
            return false;
        }
        let current = || termios::tcgetattr(self.outer).ok();
        self.saved = self.saved.take().or_else(current).filter(|saved| {
            let mut raw = saved.clone();
            raw.make_raw();
            if !self.is_stream[1] {
                // The rest of the pipeline writes to the terminal too.
                raw.output_modes = saved.output_modes;
            }
            termios::tcsetattr(self.outer, OptionalActions::Drain, &raw).is_ok()
        });
        self.is_attached()
    }

    /// Shows what the command has written, and gives the user's terminal its settings back.
    pub(super) fn detach(&mut self) {
        let _ = self.copy_output();
        if let Some(saved) = self.saved.take().filter(|_| self.is_in_foreground()) {
            let _ = termios::tcsetattr(self.outer, OptionalActions::Drain, &saved);
        }
    }

    fn takes_keys(&self) -> bool {
        self.is_attached() && self.typed.is_empty()
    }

    /// What [`Terminal::copy`] waits for.
    pub(super) fn awaited(&self) -> impl Iterator<Item = PollFd<'_>> {
        let mut events = PollFlags::IN;
        events.set(PollFlags::OUT, !self.typed.is_empty());
        let keys = (self.takes_keys()).then(|| PollFd::new(&self.outer, PollFlags::IN));
        std::iter::once(PollFd::new(&self.master, events)).chain(keys)
    }

    /// Copies what is ready, both ways. It is false if either terminal is gone.
    pub(super) fn copy(&mut self) -> bool {
        self.copy_keys().and_then(|()| self.copy_output()).is_ok()
    }

    fn copy_keys(&mut self) -> rustix::io::Result<()> {
        if self.takes_keys() && waiting::for_any([self.outer], Some(Duration::ZERO))? == [true] {
            let mut keys = [0; 4096];
            match rustix::io::read(self.outer, &mut keys) {
                Ok(0) => return Err(Errno::IO),
                Err(Errno::AGAIN | Errno::INTR) => {}
                length => self.typed.extend(&keys[..length?]),
            }
        }
        if !self.typed.is_empty() {
            match rustix::io::write(&self.master, &self.typed) {
                Err(Errno::AGAIN) => {}
                length => drop(self.typed.drain(..length?)),
            }
        }
        Ok(())
    }

    /// It copies only so much, so that Ctrl-C reaches a command that writes without a pause.
    fn copy_output(&self) -> rustix::io::Result<()> {
        let (mut buffer, mut total) = ([0; 4096], 0);
        while total < MOST_IN_A_TURN {
            let length = match rustix::io::read(&self.master, &mut buffer) {
                Err(Errno::AGAIN) => break,
                Ok(0) => return Err(Errno::IO),
                length => length?,
            };
            self.show(&buffer[..length])?;
            total += length;
        }
        Ok(())
    }

    fn show(&self, text: &[u8]) -> rustix::io::Result<()> {
        let adds_returns = OutputModes::OPOST | OutputModes::ONLCR;
        if !(termios::tcgetattr(self.outer)?.output_modes).contains(adds_returns) {
            return write_all(self.screen, text);
        }
        // Both terminals would put a carriage return before each line feed.
        let is_kept = |index: &usize| !text[*index..].starts_with(b"\r\n");
        let kept = (0..text.len()).filter(is_kept).map(|index| text[index]);
        write_all(self.screen, &Vec::from_iter(kept))
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.detach();
    }
}
