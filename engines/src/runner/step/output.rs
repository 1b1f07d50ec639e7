//! Where a Task's output goes, and the bounded part of it that is kept.

use std::collections::VecDeque;
use std::os::fd::BorrowedFd;

use orka_host::describe;
use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;
use rustix::stdio::{stderr, stdout};

const HEAD_BYTES: usize = 4 * 1024;
const TAIL_BYTES: usize = 28 * 1024;

#[derive(Debug, Default)]
pub struct Output {
    /// Where its standard output and its standard error go, if anywhere.
    streams: Option<[BorrowedFd<'static>; 2]>,
    head: Vec<u8>,
    tail: VecDeque<u8>,
    left_out: usize,
    /// Why some of it was lost, unless its reader left.
    failure: Option<Errno>,
}

impl Output {
    /// To our standard streams; all to standard error if the other one `is_reserved`.
    pub fn passed_through(is_reserved: bool) -> Self {
        Self {
            streams: Some([if is_reserved { stderr() } else { stdout() }, stderr()]),
            ..Self::default()
        }
    }

    /// Whether both streams end in one place, where they must keep their order.
    pub(crate) fn is_merged(&self) -> bool {
        let identity = |stream| {
            rustix::fs::fstat(stream)
                .ok()
                .map(|status| (status.st_dev, status.st_ino))
        };
        self.streams
            .is_none_or(|[first, second]| identity(first) == identity(second))
    }

    /// Returns false if nobody reads that stream any more.
    pub(crate) fn write(&mut self, stream: usize, mut bytes: &[u8]) -> bool {
        let (start, rest) = bytes.split_at(bytes.len().min(HEAD_BYTES - self.head.len()));
        self.head.extend(start);
        self.tail.extend(rest);
        let excess = self.tail.len().saturating_sub(TAIL_BYTES);
        self.tail.drain(..excess);
        self.left_out += excess;

        while let (Some(streams), false) = (self.streams, bytes.is_empty()) {
            match rustix::io::write(streams[stream], bytes) {
                Ok(count) => bytes = &bytes[count..],
                Err(Errno::AGAIN | Errno::INTR) => drop(rustix::event::poll(
                    &mut [PollFd::new(&streams[stream], PollFlags::OUT)],
                    None,
                )),
                Err(errno) => {
                    self.failure = self.failure.or((errno != Errno::PIPE).then_some(errno));
                    return false;
                }
            }
        }
        true
    }

    /// The command has written to a pipe, so it cannot know.
    pub(crate) fn failure(&self) -> Option<String> {
        let cause = describe(&self.failure?.into());
        Some(format!("cannot write the Task's output: {cause}"))
    }

    pub(crate) fn is_truncated(&self) -> bool {
        self.left_out > 0
    }

    /// The start and the end of both streams together.
    pub(crate) fn text(&self) -> String {
        let mut bytes = self.head.clone();
        if self.is_truncated() {
            bytes.extend(format!("\n[{} bytes left out]\n", self.left_out).bytes());
        }
        bytes.extend(&self.tail);
        String::from_utf8_lossy(&bytes).into_owned()
    }
}
