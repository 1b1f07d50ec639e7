//! Learning that a cgroup ran out of memory.

use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec};
use rustix::fs::OFlags;
use rustix::io::Errno;

use super::error::{Error, Result};
use super::host::{Host, Version};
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

/// What a cgroup's memory controller has counted.
#[derive(Clone, Copy, Debug)]
pub(crate) struct MemoryUse {
    pub(crate) oom_kills: u64,
    /// In bytes. cgroup v2 has this figure from Linux 5.19 on.
    pub(crate) peak: Option<u64>,
}

/// One reading of a count of the processes that the kernel has killed for lack of memory.
#[derive(Debug)]
pub(crate) struct OomCounter {
    path: PathBuf,
    kills: u64,
}

impl OomCounter {
    /// The narrowest count that includes the caller's children. A cgroup's has each victim that was in
    /// it, also when the whole machine ran out. Without a memory cgroup, it is the machine's.
    pub(crate) fn of_caller() -> Option<Self> {
        let in_cgroup = || {
            let host = Host::detect().ok()?;
            let own = host.memberships.iter().find(|own| match host.version {
                Version::V1 => own.hierarchy.has("memory"),
                Version::V2 => own.hierarchy.is_v2(),
            })?;
            // On v2, a cgroup without the controller is counted in the nearest one above that has it.
            let directory = own.directory().ok()?;
            let name = match host.version {
                Version::V1 => events_file(Version::V1),
                Version::V2 => "memory.events.local",
            };
            (directory.ancestors()).find_map(|directory| Self::read(&directory.join(name)))
        };
        in_cgroup().or_else(|| Self::read(Path::new("/proc/vmstat")))
    }

    fn read(path: &Path) -> Option<Self> {
        Some(Self {
            kills: file::field(&file::read(path).ok()?, "oom_kill")?,
            path: path.to_owned(),
        })
    }

    /// How many kills there have been since, if any.
    pub(crate) fn increase(&self) -> Option<u64> {
        let now = Self::read(&self.path)?.kills;
        (now > self.kills).then(|| now - self.kills)
    }
}

impl Cgroup {
    /// `None` if the cgroup has no memory controller, or systemd has removed it.
    pub(crate) fn memory_use(&self) -> Option<MemoryUse> {
        let peak = self.read(match self.version {
            Version::V1 => "memory.max_usage_in_bytes",
            Version::V2 => "memory.peak",
        });
        Some(MemoryUse {
            oom_kills: file::field(&self.read(events_file(self.version)).ok()?, "oom_kill")?,
            peak: peak.ok().and_then(|bytes| bytes.parse().ok()),
        })
    }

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
