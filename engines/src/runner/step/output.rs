//! Where a Task's output goes, and the bounded part of it that is kept.

use std::collections::VecDeque;
use std::os::fd::BorrowedFd;
use std::sync::Mutex;

use orka_host::describe;
use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;
use rustix::stdio::{stderr, stdout};

const HEAD_BYTES: usize = 4 * 1024;
const TAIL_BYTES: usize = 28 * 1024;
/// A longer line is broken, if it has a label.
const LONGEST_LINE: usize = 64 * 1024;

/// Held for each write of labelled lines, since the kernel may split a long write.
static WRITING: Mutex<()> = Mutex::new(());

#[derive(Debug, Default)]
pub struct Output {
    /// Where its standard output and its standard error go, if anywhere.
    streams: Option<[BorrowedFd<'static>; 2]>,
    /// What each line starts with, and each stream's last line while that has no end.
    label: Option<(String, [Vec<u8>; 2])>,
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

    /// For a Task that shares the streams with others: it writes whole lines, each after its name.
    pub fn labelled(self, name: &str) -> Self {
        let label = Some((format!("{name} | "), Default::default()));
        Self { label, ..self }
    }

    /// Ends the labelled lines that a step has left open.
    pub(crate) fn finish_lines(&mut self) {
        for stream in [0, 1] {
            if self
                .label
                .as_ref()
                .is_some_and(|(_, open)| !open[stream].is_empty())
            {
                self.pass_on_lines(stream, b"\n");
            }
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
    pub(crate) fn write(&mut self, stream: usize, bytes: &[u8]) -> bool {
        let (start, rest) = bytes.split_at(bytes.len().min(HEAD_BYTES - self.head.len()));
        self.head.extend(start);
        self.tail.extend(rest);
        let excess = self.tail.len().saturating_sub(TAIL_BYTES);
        self.tail.drain(..excess);
        self.left_out += excess;
        self.pass_on_lines(stream, bytes)
    }

    fn pass_on_lines(&mut self, stream: usize, bytes: &[u8]) -> bool {
        let Some((label, open)) = &mut self.label else {
            return self.pass_on(stream, bytes);
        };
        let (line, mut lines) = (&mut open[stream], Vec::new());
        for piece in bytes.split_inclusive(|byte| *byte == b'\n') {
            line.extend(piece);
            if line.len() > LONGEST_LINE && !line.ends_with(b"\n") {
                line.push(b'\n');
            }
            if line.ends_with(b"\n") {
                lines.extend(label.as_bytes());
                lines.append(line);
            }
        }
        let _writing = WRITING.lock();
        self.pass_on(stream, &lines)
    }

    fn pass_on(&mut self, stream: usize, mut bytes: &[u8]) -> bool {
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
