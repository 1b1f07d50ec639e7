//! Copies between those of our standard streams that are no terminal, and pipes to the command.
//!
//! Each has a thread, because a write to a stream may block, and its mode is not ours to change.

use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use orka_host::descriptor::{are_same_file, path_of};
use orka_host::waiting;
use rustix::event::{PollFd, PollFlags};
use rustix::fs::{FileType, Mode, OFlags, SeekFrom, fstat};
use rustix::io::{Errno, Result, retry_on_intr};
use rustix::pipe::SpliceFlags;

pub(super) const STREAMS: [BorrowedFd<'static>; 3] = [
    rustix::stdio::stdin(),
    rustix::stdio::stdout(),
    rustix::stdio::stderr(),
];

const ACTIONS: [&str; 3] = [
    "read standard input",
    "write to standard output",
    "write to standard error",
];

/// What a pipe holds by default.
const BUFFER_BYTES: usize = 64 << 10;

/// How much of a pipe is passed on with no reading ahead, which is several times slower.
const EXACT_BYTES: usize = 1 << 20;

pub(super) struct Pipes {
    /// Closing it tells the threads that the command has ended.
    running: PipeWriter,
    /// With what each one does, for a message.
    threads: Vec<(&'static str, JoinHandle<Result<()>>)>,
}

impl Pipes {
    /// Also returns the command's three streams. `on_terminal` has those that need no pipe.
    pub(super) fn start(
        on_terminal: [Option<BorrowedFd<'_>>; 3],
    ) -> io::Result<(Self, [OwnedFd; 3])> {
        let (ended, running) = io::pipe()?;
        let (ended, mut threads) = (Arc::new(ended), Vec::new());
        let mut stream = |number: usize| {
            if let Some(terminal) = on_terminal[number] {
                return terminal.try_clone_to_owned();
            }
            let (reader, writer) = io::pipe()?;
            let (ours, theirs): (OwnedFd, OwnedFd) = match number {
                0 => (writer.into(), reader.into()),
                _ => (reader.into(), writer.into()),
            };
            rustix::io::ioctl_fionbio(&ours, true)?;
            let (ended, outer) = (ended.clone(), STREAMS[number]);
            let copier = Copier { outer, ours, ended };
            let copy = move || match number {
                0 => copier.copy_input(),
                _ => copier.copy_output(),
            };
            threads.push((ACTIONS[number], std::thread::Builder::new().spawn(copy)?));
            Ok(theirs)
        };
        let (input, output) = (stream(0)?, stream(1)?);
        // After `2>&1`, only one pipe keeps the two in their order.
        let errors = match are_same_file(fstat(STREAMS[1]), fstat(STREAMS[2])) {
            true => output.try_clone()?,
            false => stream(2)?,
        };
        Ok((Self { running, threads }, [input, output, errors]))
    }

    /// For when the command has ended: delivers what it has written. An error names its action.
    pub(super) fn finish(self) -> std::result::Result<(), (&'static str, io::Error)> {
        drop(self.running);
        let mut outcome = Ok(());
        for (action, thread) in self.threads {
            match thread.join() {
                // The one that was writing has learnt of it, as it would have without us.
                Ok(Err(Errno::PIPE)) => {}
                Ok(Err(errno)) => outcome = outcome.and(Err((action, errno.into()))),
                _ => {}
            }
        }
        outcome
    }
}

/// Writes all of `bytes`, whether or not `stream` blocks.
pub(super) fn write_all(stream: BorrowedFd<'_>, mut bytes: &[u8]) -> Result<()> {
    while !bytes.is_empty() {
        match rustix::io::write(stream, bytes) {
            Err(Errno::AGAIN | Errno::INTR) => {
                let mut polled = [PollFd::new(&stream, PollFlags::OUT)];
                retry_on_intr(|| rustix::event::poll(&mut polled, None))?;
            }
            written => bytes = &bytes[written?..],
        }
    }
    Ok(())
}

struct Copier {
    /// One of our standard streams.
    outer: BorrowedFd<'static>,
    /// Our end of the pipe, which never blocks.
    ours: OwnedFd,
    ended: Arc<PipeReader>,
}

impl Copier {
    /// Waits until `stream` is ready for `event`. It is false once the command has ended.
    fn wait(&self, stream: impl AsFd, event: PollFlags) -> Result<bool> {
        let mut polled = [
            PollFd::new(&*self.ended, PollFlags::IN),
            PollFd::new(&stream, event),
        ];
        retry_on_intr(|| rustix::event::poll(&mut polled, None))?;
        Ok(polled[0].revents().is_empty())
    }

    fn bytes_in_pipe(&self) -> Result<usize> {
        rustix::io::ioctl_fionread(&self.ours).map(|count| count as usize)
    }

    fn copy_output(self) -> Result<()> {
        let mut buffer = vec![0; BUFFER_BYTES];
        let mut copy_some = || match rustix::io::read(&self.ours, &mut buffer)? {
            0 => Ok(0),
            length => write_all(self.outer, &buffer[..length]).map(|()| length),
        };
        while self.wait(&self.ours, PollFlags::IN)? {
            match copy_some() {
                Ok(0) => return Ok(()),
                Ok(_) | Err(Errno::AGAIN) => {}
                Err(errno) => return Err(errno),
            }
        }
        // What the command has left running may never close the pipe, or stop writing.
        let mut left = self.bytes_in_pipe()?;
        while left > 0 {
            match copy_some() {
                Ok(0) | Err(Errno::AGAIN) => break,
                length => left = left.saturating_sub(length?),
            }
        }
        Ok(())
    }

    /// Leaves what the command does not read for the next reader, as a `while read` loop needs.
    fn copy_input(self) -> Result<()> {
        let kind = FileType::from_raw_mode(fstat(self.outer)?.st_mode);
        if kind == FileType::Fifo && !self.lend_input()? {
            return Ok(());
        }
        let (mut buffer, mut pending) = (vec![0; BUFFER_BYTES], 0..0);
        loop {
            if pending.is_empty() {
                if !self.wait(self.outer, PollFlags::IN)? {
                    break;
                }
                match rustix::io::read(self.outer, &mut buffer) {
                    // `nohup` leaves it open only for writing.
                    Ok(0) | Err(Errno::BADF) => return self.end_input(),
                    Err(Errno::AGAIN | Errno::INTR) => continue,
                    length => pending = 0..length?,
                }
            }
            if !self.wait(&self.ours, PollFlags::OUT)? {
                break;
            }
            match rustix::io::write(&self.ours, &buffer[pending.clone()]) {
                Err(Errno::AGAIN) => {}
                Err(Errno::PIPE) => break,
                length => pending.start += length?,
            }
        }
        give_back(self.outer, pending.len() + self.bytes_in_pipe()?);
        Ok(())
    }

    /// Shows the command the end of its input, and then learns how much of that it has not read.
    fn end_input(self) -> Result<()> {
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let reader = rustix::fs::open(path_of(&self.ours), flags, Mode::empty());
        drop(self.ours);
        if let Ok(reader) = reader {
            waiting::for_any([&*self.ended], None)?;
            give_back(self.outer, rustix::io::ioctl_fionread(reader)? as usize);
        }
        Ok(())
    }

    /// A pipe takes nothing back. So this passes on a copy of a page of it at a time, and takes that
    /// out only when the command has read it. It is true if there is more after [`EXACT_BYTES`].
    fn lend_input(&self) -> Result<bool> {
        // With room for one page, the pipe is writable only when it is empty.
        let page = rustix::pipe::fcntl_setpipe_size(&self.ours, 1)?;
        let (mut buffer, mut total) = (vec![0; page], 0);
        while total < EXACT_BYTES {
            if !self.wait(self.outer, PollFlags::IN)? {
                return Ok(false);
            }
            let lent = match rustix::pipe::tee(self.outer, &self.ours, page, SpliceFlags::NONBLOCK)
            {
                Ok(0) => return Ok(false),
                Err(Errno::AGAIN) => 0,
                lent => lent?,
            };
            let is_running = self.wait(&self.ours, PollFlags::OUT)?;
            let taken = lent.saturating_sub(self.bytes_in_pipe()?);
            // Another reader may have emptied it meanwhile.
            if taken > 0 && waiting::for_any([self.outer], Some(Duration::ZERO))? == [true] {
                rustix::io::read(self.outer, &mut buffer[..taken])?;
            }
            if !is_running || taken < lent {
                return Ok(false);
            }
            total += taken;
        }
        // The user's limit on pipes' memory may forbid this, which only makes it slower.
        let _ = rustix::pipe::fcntl_setpipe_size(&self.ours, BUFFER_BYTES);
        Ok(true)
    }
}

/// Only a file can take back what has been read from it.
fn give_back(input: BorrowedFd<'_>, unread: usize) {
    let _ = rustix::fs::seek(input, SeekFrom::Current(-(unread as i64)));
}
