//! Naming a process so that the name never comes to mean another.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::str::FromStr;
use std::time::Duration;
use std::{fmt, io};

use orka_host::waiting;
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags};

use crate::{apparmor, sys};

/// A pid, with what tells its process from all others that have had it or will.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identity {
    pid: Pid,
    /// The boot's id, the start time and, since Linux 6.9, the pidfd's own inode number.
    birth: String,
}

/// A process that was alive when it was opened.
#[derive(Debug)]
pub struct Pidfd(pub(crate) OwnedFd);

impl Identity {
    pub(crate) fn of(pid: Pid, pidfd: BorrowedFd<'_>) -> io::Result<Self> {
        let stat = read(&format!("/proc/{}/stat", pid.as_raw_pid()))?;
        // proc_pid_stat(5): field 22, where field 3 follows the command's name.
        let after_name = stat.rsplit(')').next().unwrap_or_default();
        let start = after_name.split_ascii_whitespace().nth(22 - 3);
        let birth = format!(
            "{}:{}:{}",
            read("/proc/sys/kernel/random/boot_id")?.trim_end(),
            start.ok_or(Errno::BADMSG)?,
            rustix::fs::fstat(pidfd)?.st_ino
        );
        Ok(Self { pid, birth })
    }

    /// The pid, which may since have been given to another process.
    pub fn pid(&self) -> i32 {
        self.pid.as_raw_pid()
    }

    /// This process and the others of its PID namespace; none if it has ended.
    pub fn in_same_pid_namespace(&self) -> io::Result<Vec<Self>> {
        let namespace_of = |pid: Pid| {
            let status = rustix::fs::stat(format!("/proc/{}/ns/pid", pid.as_raw_pid()))?;
            Ok((status.st_dev, status.st_ino))
        };
        let own = unless_out_of_sight(namespace_of(self.pid))?;
        let member = |pid| {
            // Named first, so that a pid that is reused meanwhile names a process that has ended.
            let pidfd = rustix::process::pidfd_open(pid, PidfdFlags::empty())?;
            let identity = Self::of(pid, pidfd.as_fd())?;
            Ok((pid == self.pid || Some(namespace_of(pid)?) == own).then_some(identity))
        };
        let mut members = Vec::new();
        for entry in std::fs::read_dir("/proc")? {
            let number = entry?
                .file_name()
                .to_str()
                .and_then(|name| name.parse().ok());
            if let Some(pid) = number.and_then(Pid::from_raw) {
                members.extend(unless_out_of_sight(member(pid))?.flatten());
            }
        }
        Ok(self.open()?.map_or(Vec::new(), |_| members))
    }

    /// The process, or `None` if it has ended.
    pub fn open(&self) -> io::Result<Option<Pidfd>> {
        let process = match rustix::process::pidfd_open(self.pid, PidfdFlags::empty()) {
            // The last two: the number now belongs to a thread.
            Err(Errno::SRCH | Errno::INVAL | Errno::NOENT) => return Ok(None),
            other => Pidfd(other?),
        };
        let found = Self::of(self.pid, process.0.as_fd());
        // While the pidfd's process lives, `/proc/PID` was its own.
        if process.ends_within(Some(Duration::ZERO))? {
            return Ok(None);
        }
        match found {
            // With `hidepid`, another user's process.
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            found => Ok((found? == *self).then_some(process)),
        }
    }
}

/// `None` if the process that `outcome` is about has ended, or is another user's.
fn unless_out_of_sight<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome.as_ref().map_err(Errno::from_io_error) {
        Err(Some(Errno::SRCH | Errno::NOENT | Errno::INVAL | Errno::ACCESS | Errno::PERM)) => {
            Ok(None)
        }
        _ => outcome.map(Some),
    }
}

fn read(path: &str) -> io::Result<String> {
    let mut buffer = [0; 1024];
    let file = rustix::fs::open(path, OFlags::CLOEXEC, Mode::empty())?;
    let length = rustix::io::read(file, &mut buffer)?;
    Ok(String::from_utf8_lossy(&buffer[..length]).into_owned())
}

impl fmt::Display for Identity {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}:{}", self.pid(), self.birth)
    }
}

impl FromStr for Identity {
    type Err = io::Error;

    fn from_str(text: &str) -> io::Result<Self> {
        let parse = || {
            let (pid, birth) = text.split_once(':')?;
            let pid = Pid::from_raw(pid.parse().ok().filter(|&pid| pid > 0)?)?;
            Some(Self {
                pid,
                birth: birth.to_owned(),
            })
        };
        parse().ok_or_else(|| Errno::BADMSG.into())
    }
}

impl AsFd for Pidfd {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Pidfd {
    /// A process that has ended meanwhile is no error.
    pub fn signal(&self, signal: i32) -> io::Result<()> {
        match apparmor::signal(|| sys::send_signal(self.0.as_fd(), signal)) {
            Ok(()) | Err(Errno::SRCH) => Ok(()),
            Err(errno) => Err(errno.into()),
        }
    }

    /// With no `limit` it waits for as long as it takes.
    pub fn ends_within(&self, limit: Option<Duration>) -> io::Result<bool> {
        let [ended] = waiting::for_any([&self.0], limit)?;
        Ok(ended)
    }
}
