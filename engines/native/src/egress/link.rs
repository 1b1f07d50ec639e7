//! Carries bytes between a socket in the sandbox and one outside, with a thread for each direction.

use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::net::{Shutdown, TcpStream};
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use rustix::pipe::{PipeFlags, SpliceFlags, splice};

use super::traffic::{PendingUpload, PipePermit, Traffic};

const BUFFER_BYTES: usize = 32 * 1024;
const PIPE_BYTES: usize = 512 * 1024;

/// How long a connection may be silent once one side has finished sending. Until then there is no
/// limit, because both sides may still want it.
const HALF_CLOSED_TIMEOUT: Duration = Duration::from_secs(600);

/// The kernel wakes a writer only when megabytes have left. Trying again sooner tells a slow peer
/// from a stuck one.
const WRITE_RETRY: Duration = Duration::from_millis(200);

/// TCP opens a slow reader's window in large steps, so a pause this long still counts as progress.
const READER_PAUSE: Duration = Duration::from_secs(4);

pub(super) type Reader<'a> = BufReader<&'a TcpStream>;

pub(super) fn reader(socket: &TcpStream) -> Reader<'_> {
    BufReader::with_capacity(BUFFER_BYTES, socket)
}

pub(super) fn thread() -> std::thread::Builder {
    std::thread::Builder::new().stack_size(512 * 1024)
}

/// Has the peer see an error when `socket` is closed, so that it takes no part for the whole.
pub(super) fn reset(socket: &TcpStream) {
    let _ = rustix::net::sockopt::set_socket_linger(socket, Some(Duration::ZERO));
    let _ = socket.shutdown(Shutdown::Read);
}

/// One direction of a connection.
pub(super) struct Flow<'a> {
    pub(super) from: Reader<'a>,
    pub(super) to: &'a TcpStream,
    traffic: &'a Traffic,
    is_outward: bool,
    half_closed: &'a AtomicBool,
    /// Made when the data first comes in bulk.
    pipe: Option<(OwnedFd, OwnedFd, PipePermit<'a>)>,
}

/// Passes on all that either side sends.
pub(super) fn tunnel(
    traffic: &Traffic,
    pending_upload: PendingUpload,
    inside: Reader<'_>,
    outside: Reader<'_>,
) -> io::Result<()> {
    let outward = |flow: &mut Flow<'_>| {
        let _pending_upload = pending_upload;
        flow.copy_rest()
    };
    join(traffic, inside, outside, outward, |flow| flow.copy_rest())
}

/// Runs both directions to their ends. Each passes on its end of file and leaves the other alone.
pub(super) fn join(
    traffic: &Traffic,
    inside: Reader<'_>,
    outside: Reader<'_>,
    outward: impl FnOnce(&mut Flow<'_>) -> io::Result<()> + Send,
    inward: impl FnOnce(&mut Flow<'_>) -> io::Result<()>,
) -> io::Result<()> {
    let (inner, outer) = (*inside.get_ref(), *outside.get_ref());
    inner.set_read_timeout(Some(HALF_CLOSED_TIMEOUT))?;
    outer.set_read_timeout(Some(HALF_CLOSED_TIMEOUT))?;
    outer.set_write_timeout(Some(WRITE_RETRY))?;
    let half_closed = &AtomicBool::new(false);
    let flow = |from, to, is_outward| Flow {
        from,
        to,
        traffic,
        is_outward,
        half_closed,
        pipe: None,
    };
    let (mut going, mut coming) = (flow(inside, outer, true), flow(outside, inner, false));
    std::thread::scope(|scope| {
        thread().spawn_scoped(scope, move || {
            // A reset would discard the bytes that are still on their way out.
            let _ = outward(&mut going);
            let _ = outer.shutdown(Shutdown::Write);
            half_closed.store(true, Ordering::Relaxed);
        })?;
        match inward(&mut coming) {
            Ok(()) => drop(inner.shutdown(Shutdown::Write)),
            Err(_) => reset(inner),
        }
        half_closed.store(true, Ordering::Relaxed);
        Ok(())
    })
}

impl Flow<'_> {
    pub(super) fn send(&self, bytes: &[u8]) -> io::Result<()> {
        let mut to = self.to;
        self.deliver(bytes.len(), |done| to.write(&bytes[done..]))
    }

    /// Calls `write` with the count written so far, until that is `length`.
    fn deliver(
        &self,
        length: usize,
        mut write: impl FnMut(usize) -> io::Result<usize>,
    ) -> io::Result<()> {
        let (mut done, mut last_taken) = (0, Instant::now());
        while done < length {
            let is_moving = self.is_outward && last_taken.elapsed() < READER_PAUSE;
            let _sending = is_moving.then(|| self.traffic.sending());
            match write(done) {
                Ok(0) => return Err(ErrorKind::WriteZero.into()),
                Ok(written) => (done, last_taken) = (done + written, Instant::now()),
                Err(error)
                    if matches!(error.kind(), ErrorKind::Interrupted | ErrorKind::WouldBlock) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    pub(super) fn copy_rest(&mut self) -> io::Result<()> {
        while self.step(usize::MAX)? > 0 {}
        Ok(())
    }

    pub(super) fn copy_exactly(&mut self, mut left: u64) -> io::Result<()> {
        while left > 0 {
            match self.step(usize::try_from(left).unwrap_or(usize::MAX))? {
                0 => return Err(ErrorKind::UnexpectedEof.into()),
                moved => left -= moved as u64,
            }
        }
        Ok(())
    }

    /// Waits until there is something to read, and returns how much: nothing at the end of file.
    pub(super) fn wait(&mut self) -> io::Result<usize> {
        retry_read(self.half_closed, || self.from.fill_buf().map(<[u8]>::len))
    }

    /// Passes on at most `limit` bytes, and returns how many: none at the end of file.
    fn step(&mut self, limit: usize) -> io::Result<usize> {
        let moved = match &self.pipe {
            Some((exit, entry, _)) if self.from.buffer().is_empty() => {
                let (from, most, flags) = (
                    self.from.get_ref(),
                    limit.min(PIPE_BYTES),
                    SpliceFlags::empty(),
                );
                let moved = retry_read(self.half_closed, || {
                    Ok(splice(from, None, entry, None, most, flags)?)
                })?;
                self.deliver(moved, |done| {
                    Ok(splice(exit, None, self.to, None, moved - done, flags)?)
                })?;
                moved
            }
            _ => {
                let moved = self.wait()?.min(limit);
                self.send(&self.from.buffer()[..moved])?;
                self.from.consume(moved);
                if moved == BUFFER_BYTES && self.pipe.is_none() {
                    self.open_pipe();
                }
                moved
            }
        };
        Ok(moved)
    }

    /// Without one, copying goes on through the buffer.
    fn open_pipe(&mut self) {
        self.pipe = self.traffic.pipe_permit().and_then(|lease| {
            let (exit, entry) = rustix::pipe::pipe_with(PipeFlags::CLOEXEC).ok()?;
            let _ = rustix::pipe::fcntl_setpipe_size(&entry, PIPE_BYTES);
            Some((exit, entry, lease))
        });
    }
}

/// Repeats a read that was interrupted, or that timed out before either side had finished.
fn retry_read(
    half_closed: &AtomicBool,
    mut read: impl FnMut() -> io::Result<usize>,
) -> io::Result<usize> {
    loop {
        let was_half_closed = half_closed.load(Ordering::Relaxed);
        match read() {
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) if error.kind() == ErrorKind::WouldBlock && !was_half_closed => {}
            result => return result,
        }
    }
}
