//! Listing, freezing and signalling the processes of a cgroup.

use rustix::io::Errno;
use rustix::process::Pid;

use super::directory::Directory;
use super::error::{Error, Result};
use super::{Cgroup, file};
use crate::{apparmor, sys};

impl Cgroup {
    /// The processes in the cgroup and beneath it, in ascending order. None if it is gone.
    pub fn pids(&self) -> Result<Vec<Pid>> {
        let any = || self.owned(self.directories.first());
        let directory = self.freezer().or_else(any);
        directory.map_or(Ok(Vec::new()), Directory::pids)
    }

    /// Stops every process and waits until all have stopped. On failure they run on.
    pub fn freeze(&self) -> Result<()> {
        let freezer = self.required_freezer("freeze the container")?;
        // v1 misses tasks that fork meanwhile unless it is asked again.
        let frozen = file::wait_until(|| {
            set_frozen(freezer, true)?;
            is_frozen(freezer)
        })?;
        if frozen {
            return Ok(());
        }
        set_frozen(freezer, false)?;
        let remedy = "a process is stuck in the kernel: try again";
        Err(Error::refused("freeze the cgroup", remedy).at(&freezer.path))
    }

    /// Lets the processes of a frozen cgroup run again.
    pub fn thaw(&self) -> Result<()> {
        set_frozen(self.required_freezer("thaw the container")?, false)
    }

    /// False also for a cgroup that is gone or cannot be frozen.
    pub fn is_frozen(&self) -> Result<bool> {
        self.freezer().map_or(Ok(false), is_frozen)
    }

    /// Sends `signal` to every process. A frozen cgroup stays frozen, except for `SIGKILL`.
    pub fn signal(&self, signal: i32) -> Result<()> {
        if signal == libc::SIGKILL {
            return self.kill();
        }
        self.signal_each(signal)
    }

    /// Kills every process, frozen or not, without waiting for them to exit.
    pub fn kill(&self) -> Result<()> {
        let at_once = (self.owned(self.v2()))
            .is_some_and(|directory| file::write(&directory.file("cgroup.kill"), "1").is_ok());
        if !at_once {
            self.signal_each(libc::SIGKILL)?;
        }
        let Some(freezer) = self.freezer() else {
            return Ok(());
        };
        if freezer.hierarchy.is_v2() {
            // The tasks die anyway. This is for the next user of a cgroup that stays.
            let _ = set_frozen(freezer, false);
            return Ok(());
        }
        // On v1 even a killed task stays until it is thawed, in whichever sub-cgroup.
        file::walk(&freezer.path, |parent, name| {
            let flags = rustix::fs::OFlags::WRONLY;
            let state = file::open_at(parent, name.join("freezer.state"), flags)?;
            rustix::io::write(state, b"THAWED").map(drop)
        })
        .map_err(|errno| Error::os("thaw the cgroup", &freezer.path, errno))
    }

    /// Frozen processes neither fork nor exit, so none is missed and no listed pid is reused.
    fn signal_each(&self, signal: i32) -> Result<()> {
        let froze = !self.is_frozen()? && self.freeze().is_ok();
        let sent = self.pids().and_then(|pids| {
            pids.into_iter()
                .try_for_each(|pid| match apparmor::signal(|| sys::kill(pid, signal)) {
                    Ok(()) | Err(Errno::SRCH) => Ok(()),
                    Err(errno) => Err(Error {
                        operation: format!("signal process {}", pid.as_raw_nonzero()),
                        path: None,
                        errno: Some(errno),
                        remedy: None,
                    }),
                })
        });
        match self.freezer().filter(|_| froze) {
            Some(freezer) => sent.and(set_frozen(freezer, false)),
            None => sent,
        }
    }

    fn owned<'a>(&self, directory: Option<&'a Directory>) -> Option<&'a Directory> {
        directory.filter(|directory| directory.belongs_to(&self.owner).unwrap_or(false))
    }

    fn freezer(&self) -> Option<&Directory> {
        self.owned(self.directory("freezer").or(self.v2()))
    }

    fn required_freezer(&self, operation: &str) -> Result<&Directory> {
        let remedy = "it has no cgroup of its own with a freezer; rootless, that needs cgroup v2";
        self.freezer()
            .ok_or_else(|| Error::refused(operation, remedy))
    }
}

fn set_frozen(freezer: &Directory, frozen: bool) -> Result<()> {
    let (name, value) = match (freezer.hierarchy.is_v2(), frozen) {
        (true, true) => ("cgroup.freeze", "1"),
        (true, false) => ("cgroup.freeze", "0"),
        (false, true) => ("freezer.state", "FROZEN"),
        (false, false) => ("freezer.state", "THAWED"),
    };
    file::write(&freezer.file(name), value)
}

fn is_frozen(freezer: &Directory) -> Result<bool> {
    Ok(if freezer.hierarchy.is_v2() {
        let events = file::read_or_empty(&freezer.file("cgroup.events"))?;
        file::field(&events, "frozen") == Some(1)
    } else {
        file::read_or_empty(&freezer.file("freezer.state"))? == "FROZEN"
    })
}
