//! Joins the caller's standard streams to a container's terminal.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::thread::{self, JoinHandle};

use orka_runtime::Child;
use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;
use rustix::pipe::PipeFlags;
use rustix::pty::{self, OpenptFlags};
use rustix::stdio::{stdin, stdout};
use rustix::termios::{self, OptionalActions, OutputModes, Termios};

/// How much output is still copied once the process has ended. It is more than a terminal buffers,
/// so nothing that the process wrote is lost.
const MOST_BYTES_AFTER_EXIT: usize = 1 << 20;

/// Whether the container's terminal simply takes the place of the caller's.
fn is_interactive() -> bool {
    termios::isatty(stdin()) && termios::isatty(stdout())
}

/// Call this before the process runs. Unless its output goes straight to a terminal in raw mode,
/// its lines must not end in CRLF, which a pipe or a file would keep.
pub(crate) fn prepare_for_relay(master: &OwnedFd) -> rustix::io::Result<()> {
    if is_interactive() {
        return Ok(());
    }
    let mut settings = termios::tcgetattr(master)?;
    settings.output_modes -= OutputModes::ONLCR;
    termios::tcsetattr(master, OptionalActions::Now, &settings)
}

/// Copies input and output between the caller and the terminal's master. Dropping it writes the
/// remaining output, and restores the settings of the caller's terminal.
pub(crate) struct Relay {
    settings: Option<Termios>,
    /// The thread that copies output, and a pipe whose closing tells it to finish.
    output: Option<(JoinHandle<()>, OwnedFd)>,
    /// Kept open so that the master does not reach its end when the process closes the terminal.
    /// The process may open it again.
    _slave: Option<OwnedFd>,
}

impl Relay {
    pub(crate) fn start(master: OwnedFd, child: &mut Child<'_>) -> io::Result<Self> {
        child.share_window_size(master.try_clone()?);
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let mut relay = Self {
            settings: termios::tcgetattr(stdin()).ok(),
            output: None,
            // This fails if the process has already made the terminal exclusive.
            _slave: pty::ioctl_tiocgptpeer(&master, flags).ok(),
        };
        if let Some(mut raw) = relay.settings.clone() {
            let output_modes = raw.output_modes;
            raw.make_raw();
            if !is_interactive() {
                raw.output_modes = output_modes;
            }
            termios::tcsetattr(stdin(), OptionalActions::Now, &raw)?;
        }
        let (finish, announce) = rustix::pipe::pipe_with(PipeFlags::CLOEXEC)?;
        let input = File::from(master.try_clone()?);
        relay.output = Some((
            thread::Builder::new().spawn(move || copy_output(master.into(), &finish))?,
            announce,
        ));
        thread::Builder::new().spawn(move || copy_input(input))?;
        Ok(relay)
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        if let Some((thread, announce)) = self.output.take() {
            drop(announce);
            let _ = thread.join();
        }
        if let Some(settings) = &self.settings {
            let _ = termios::tcsetattr(stdin(), OptionalActions::Drain, settings);
        }
    }
}

/// Repeats `call` until `stream` is ready. Another process that shares the stream may have made it
/// non-blocking.
fn blocking(
    stream: BorrowedFd<'_>,
    ready: PollFlags,
    mut call: impl FnMut() -> rustix::io::Result<usize>,
) -> rustix::io::Result<usize> {
    loop {
        match call() {
            Err(Errno::AGAIN | Errno::INTR) => {
                let _ = rustix::event::poll(&mut [PollFd::new(&stream, ready)], None);
            }
            result => return result,
        }
    }
}

fn copy_input(mut master: File) -> io::Result<()> {
    const END_OF_FILE: u8 = 4;
    let (mut buffer, mut is_in_line) = ([0; 4096], false);
    while let length @ 1.. = blocking(stdin(), PollFlags::IN, || {
        rustix::io::read(stdin(), &mut buffer)
    })? {
        master.write_all(&buffer[..length])?;
        is_in_line = buffer[length - 1] != b'\n';
    }
    // In the middle of a line, the first Ctrl-D only sends that line, so a second is needed.
    master.write_all(&[END_OF_FILE; 2][..1 + usize::from(is_in_line)])
}

/// Copies output until `finish` is closed and none is pending. It does not wait for the terminal to
/// close, since background processes may keep it open.
fn copy_output(mut master: File, finish: &OwnedFd) {
    let (mut buffer, mut late_bytes) = ([0; 16 * 1024], 0);
    while late_bytes < MOST_BYTES_AFTER_EXIT {
        let mut sources = [
            PollFd::new(&master, PollFlags::IN),
            PollFd::new(finish, PollFlags::IN),
        ];
        let polled = rustix::io::retry_on_intr(|| rustix::event::poll(&mut sources, None));
        let [has_output, is_finished] = sources.map(|source| !source.revents().is_empty());
        if polled.is_err() || !has_output {
            return;
        }
        let Ok(length @ 1..) = master.read(&mut buffer) else {
            return;
        };
        late_bytes += if is_finished { length } else { 0 };
        // Read on even if nobody listens, or the process would block.
        let mut rest = &buffer[..length];
        while !rest.is_empty()
            && let Ok(written @ 1..) = blocking(stdout(), PollFlags::OUT, || {
                rustix::io::write(stdout(), rest)
            })
        {
            rest = &rest[written..];
        }
    }
}
