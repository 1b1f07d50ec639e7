//! Learning that a cgroup ran out of memory.

use std::os::fd::{AsRawFd, OwnedFd};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec};
use rustix::fs::OFlags;
use rustix::io::Errno;

use super::error::{Error, Result};
use super::host::Version;
use super::{Cgroup, file};

/// Reports the out-of-memory events that follow its creation.
#[derive(Debug)]
pub struct OomWatch {
    version: Version,
    /// v1: an eventfd. v2: `memory.events`, which polls as changed until it is read again.
    source: OwnedFd,
    path: PathBuf,
    kills: u64,
}

fn events_file(version: Version) -> &'static str {
    match version {
        Version::V1 => "memory.oom_control",
        Version::V2 => "memory.events",
    }
}

impl Cgroup {
    /// How many processes the kernel has killed here for lack of memory.
    pub fn oom_kills(&self) -> Result<u64> {
        Ok(file::field(&self.read(events_file(self.version))?, "oom_kill").unwrap_or(0))
    }

    /// `None` if the cgroup has no memory controller.
    pub fn watch_oom(&self) -> Result<Option<OomWatch>> {
        let directory = self.directory("memory");
        let path = directory.map(|directory| directory.file(events_file(self.version)));
        let Some(path) = path.filter(|path| file::exists(path)) else {
            return Ok(None);
        };
        let mut source = file::open(&path, OFlags::RDONLY)?;
        if self.version == Version::V1 {
            let event = rustix::event::eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)
                .map_err(|errno| Error::os("watch", &path, errno))?;
            let registration = format!("{} {}", event.as_raw_fd(), source.as_raw_fd());
            file::write(&path.with_file_name("cgroup.event_control"), &registration)?;
            source = event;
        }
        Ok(Some(OomWatch {
            version: self.version,
            source,
            path,
            kills: self.oom_kills()?,
        }))
    }
}

impl OomWatch {
    /// Waits for an event. False if `timeout` passes first, or, at once, if the cgroup is gone.
    pub fn wait(&mut self, timeout: Duration) -> Result<bool> {
        let start = Instant::now();
        loop {
            match self.wait_once(timeout.saturating_sub(start.elapsed())) {
                Ok(true) => return Ok(true),
                Ok(false) | Err(Errno::INTR | Errno::AGAIN) => {}
                Err(Errno::NODEV) => return Ok(false),
                Err(errno) => return Err(Error::os("watch", &self.path, errno)),
            }
            if start.elapsed() >= timeout {
                return Ok(false);
            }
        }
    }

    fn wait_once(&mut self, timeout: Duration) -> rustix::io::Result<bool> {
        let interest = match self.version {
            Version::V1 => PollFlags::IN,
            Version::V2 => PollFlags::PRI,
        };
        let timeout = Timespec::try_from(timeout).ok();
        rustix::event::poll(&mut [PollFd::new(&self.source, interest)], timeout.as_ref())?;
        if self.version == Version::V1 {
            let mut count = [0; 8];
            let read = rustix::io::read(&self.source, &mut count);
            // The kernel signals the eventfd once more after the cgroup is removed.
            if u64::from_ne_bytes(count) < 2 && !file::exists(&self.path) {
                return Err(Errno::NODEV);
            }
            return read.map(|_| true);
        }
        let mut buffer = [0; 512];
        let length = rustix::io::pread(&self.source, &mut buffer, 0)?;
        let events = String::from_utf8_lossy(&buffer[..length]);
        let kills = file::field(&events, "oom_kill").unwrap_or(0);
        Ok(std::mem::replace(&mut self.kills, kills) < kills)
    }
}
