//! Running programs and judging what they did.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, ChildStdout, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::process::{Pid, PidfdFlags, Signal};

/// The signals that a launcher must pass on, with their names in the shell.
pub const FORWARDED: [(Signal, &str); 7] = [
    (Signal::TERM, "TERM"),
    (Signal::INT, "INT"),
    (Signal::HUP, "HUP"),
    (Signal::QUIT, "QUIT"),
    (Signal::USR1, "USR1"),
    (Signal::USR2, "USR2"),
    (Signal::WINCH, "WINCH"),
];

/// A finished program.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ran {
    /// The exit code, or minus the signal that killed it.
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    /// Its output, without the last line break, after checking that it succeeded.
    #[track_caller]
    pub fn ok(&self) -> String {
        assert_eq!(self.status, 0, "{self:#?}");
        self.stdout.trim_end_matches('\n').to_owned()
    }

    /// Checks the status, and that standard error has each of `words`.
    #[track_caller]
    pub fn fails(&self, status: i32, words: &[&str]) {
        assert_eq!(self.status, status, "{self:#?}");
        for word in words {
            assert!(self.stderr.contains(word), "no {word:?} in {self:#?}");
        }
    }
}

pub trait Run {
    fn run(&mut self) -> Ran;
    /// Starts it with pipes for all three streams.
    fn start(&mut self) -> Running;
}

impl Run for Command {
    #[track_caller]
    fn run(&mut self) -> Ran {
        let output = self
            .output()
            .unwrap_or_else(|error| panic!("{self:?}: {error}"));
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Ran {
            status: number(output.status),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }

    fn start(&mut self) -> Running {
        let mut child = self
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        Running {
            stdout: BufReader::new(child.stdout.take().unwrap()),
            child,
        }
    }
}

/// A program to converse with.
pub struct Running {
    child: Child,
    stdout: BufReader<ChildStdout>,
}

impl Running {
    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    /// Its next line of output.
    #[track_caller]
    pub fn line(&mut self) -> String {
        let mut line = String::new();
        if self.stdout.read_line(&mut line).unwrap() == 0 {
            panic!(
                "its output ended: {}",
                read_rest(self.child.stderr.as_mut().unwrap())
            );
        }
        line.trim_end_matches('\n').to_owned()
    }

    pub fn send(&mut self, line: &str) {
        writeln!(self.child.stdin.as_mut().unwrap(), "{line}").unwrap();
    }

    /// Sends `line`, and returns its next line of output, unless it has ended.
    pub fn reply_to(&mut self, line: &str) -> Option<String> {
        writeln!(self.child.stdin.as_mut().unwrap(), "{line}").ok()?;
        self.stdout.by_ref().lines().next().map(Result::unwrap)
    }

    pub fn signal(&self, signal: Signal) {
        rustix::process::kill_process(self.pid(), signal).unwrap();
    }

    /// Closes its input, and waits until it and all that share its output have ended.
    pub fn finish(mut self) -> Ran {
        drop(self.child.stdin.take());
        let (stdout, stderr) = (
            read_rest(&mut self.stdout),
            read_rest(self.child.stderr.as_mut().unwrap()),
        );
        let status = self.child.wait().unwrap();
        Ran {
            status: number(status),
            stdout,
            stderr,
        }
    }
}

/// As [`Ran::status`].
pub fn number(status: ExitStatus) -> i32 {
    status
        .code()
        .or(status.signal().map(|signal| -signal))
        .unwrap()
}

fn read_rest(stream: &mut impl Read) -> String {
    let mut bytes = Vec::new();
    stream.read_to_end(&mut bytes).unwrap();
    String::from_utf8_lossy(&bytes).into_owned()
}

/// How many times longer than usual things may take; more on an emulated machine.
pub(super) fn patience() -> u64 {
    std::env::var("ORKA_TEST_PATIENCE").map_or(1, |factor| factor.parse().unwrap())
}

/// Waits for `condition`, generously: this is for what must happen, not for how fast.
#[track_caller]
pub fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + generous_limit();
    while !condition() {
        assert!(Instant::now() < deadline, "it never happened that {what}");
        std::thread::sleep(Duration::from_millis(2));
    }
}

/// Whether `child` ends, given as long as [`eventually`] gives. It is not reaped.
pub fn ends_in_time(child: Pid) -> bool {
    ends_within(child, generous_limit())
}

fn generous_limit() -> Duration {
    Duration::from_secs(30 * patience())
}

pub(super) fn ends_within(child: Pid, limit: Duration) -> bool {
    let pidfd = rustix::process::pidfd_open(child, PidfdFlags::empty()).unwrap();
    let limit = Timespec::try_from(limit).unwrap();
    rustix::io::retry_on_intr(|| {
        rustix::event::poll(&mut [PollFd::new(&pidfd, PollFlags::IN)], Some(&limit))
    })
    .unwrap()
        == 1
}
