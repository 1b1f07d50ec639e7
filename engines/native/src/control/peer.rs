//! Whether the process at the other end of a socket is outside every sandbox.
//!
//! It is if it has the launcher's user and is in the launcher's namespaces. Every sandbox has a
//! user, mount or PID namespace of its own, and no way back.

use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

use nix::sys::socket::{getsockopt, sockopt};
use orka_host::descriptor::are_same_file;
use rustix::fs::{AtFlags, Mode, OFlags};

use crate::processes::is_procfs_ours;

pub(super) struct Peer {
    pub(super) pid: i32,
    /// Its directory in `/proc`, which never comes to mean a later process with the same id.
    directory: OwnedFd,
}

impl Peer {
    /// The process that now has the id of the one that connected, if that was this user's.
    pub(super) fn of(stream: &UnixStream) -> Option<Self> {
        let credentials = getsockopt(stream, sockopt::PeerCredentials).ok()?;
        if credentials.uid() != rustix::process::geteuid().as_raw() || !is_procfs_ours() {
            return None;
        }
        let (pid, flags) = (credentials.pid(), OFlags::DIRECTORY | OFlags::CLOEXEC);
        let directory = rustix::fs::open(format!("/proc/{pid}"), flags, Mode::empty()).ok()?;
        Some(Self { pid, directory })
    }

    /// It is false once the process has ended.
    pub(super) fn is_outside(&self) -> bool {
        ["ns/user", "ns/mnt", "ns/pid"].into_iter().all(|name| {
            let theirs = rustix::fs::statat(&self.directory, name, AtFlags::empty());
            are_same_file(theirs, rustix::fs::stat(format!("/proc/self/{name}")))
        })
    }
}
