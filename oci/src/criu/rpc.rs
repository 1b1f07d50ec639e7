//! Talking to `criu swrk`, which takes one request on a socket and reports its progress there.

use std::io::{self, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::process::{Child, Command};

use orka_runtime::sys;
use rustix::net::{
    AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendFlags, SocketFlags,
    SocketType,
};

use super::protobuf::Message;
use crate::error::{Attempt, Error, Result};

/// The numbers of the fields of `criu_opts`, in CRIU's `rpc.proto`.
pub(super) mod field {
    pub const IMAGES_DIR_FD: u64 = 1;
    pub const PID: u64 = 2;
    pub const LEAVE_RUNNING: u64 = 3;
    pub const EXT_UNIX_SK: u64 = 4;
    pub const TCP_ESTABLISHED: u64 = 5;
    pub const EVASIVE_DEVICES: u64 = 6;
    pub const SHELL_JOB: u64 = 7;
    pub const FILE_LOCKS: u64 = 8;
    pub const LOG_LEVEL: u64 = 9;
    pub const LOG_FILE: u64 = 10;
    pub const PAGE_SERVER: u64 = 11;
    pub const NOTIFY_SCRIPTS: u64 = 12;
    pub const ROOT: u64 = 13;
    pub const PARENT_IMG: u64 = 14;
    pub const TRACK_MEM: u64 = 15;
    pub const AUTO_DEDUP: u64 = 16;
    pub const WORK_DIR_FD: u64 = 17;
    pub const LINK_REMAP: u64 = 18;
    pub const EXT_MNT: u64 = 23;
    pub const MANAGE_CGROUPS: u64 = 24;
    pub const CG_ROOT: u64 = 25;
    pub const RST_SIBLING: u64 = 26;
    pub const INHERIT_FD: u64 = 27;
    pub const MANAGE_CGROUPS_MODE: u64 = 34;
    pub const EXTERNAL: u64 = 37;
    pub const EMPTY_NS: u64 = 38;
    pub const JOIN_NS: u64 = 39;
    pub const FREEZE_CGROUP: u64 = 44;
    pub const TCP_SKIP_IN_FLIGHT: u64 = 46;
    pub const LAZY_PAGES: u64 = 48;
    pub const ORPHAN_PTS_MASTER: u64 = 50;
    pub const CONFIG_FILE: u64 = 51;
    pub const TCP_CLOSE: u64 = 52;
    pub const LSM_PROFILE: u64 = 53;
    pub const LSM_MOUNT_CONTEXT: u64 = 63;
}

/// The values of `criu_req_type`.
#[derive(Clone, Copy)]
pub(super) enum Kind {
    Dump = 1,
    Restore = 2,
    PreDump = 4,
    Notify = 6,
}

/// A step that CRIU has reached, and at which it waits for us.
pub(super) struct Notification {
    pub step: Vec<u8>,
    pub pid: i32,
    pub descriptor: Option<OwnedFd>,
}

/// A running `criu swrk`. Dropping it closes the socket, at which CRIU undoes its work and exits.
pub(super) struct Worker {
    socket: Option<OwnedFd>,
    process: Child,
}

impl Worker {
    /// CRIU gets our standard streams, and every other descriptor that is not close-on-exec.
    pub(super) fn start() -> io::Result<Self> {
        let (ours, theirs) = rustix::net::socketpair(
            AddressFamily::UNIX,
            SocketType::SEQPACKET,
            SocketFlags::CLOEXEC,
            None,
        )?;
        let number = sys::add_inherited(theirs)?;
        let process = Command::new("criu")
            .args(["swrk", &number.to_string()])
            .spawn();
        drop(sys::take_inherited(number));
        let process = process.map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => {
                io::Error::other("it is not on PATH; install CRIU 3.16 or newer")
            }
            _ => error,
        })?;
        Ok(Self {
            socket: Some(ours),
            process,
        })
    }

    pub(super) fn pid(&self) -> i32 {
        self.process.id().cast_signed()
    }

    /// Makes the request, and calls `notified` at each step. `explain` words a failure of CRIU's.
    pub(super) fn call(
        self,
        kind: Kind,
        options: &Message,
        mut notified: impl FnMut(Notification) -> Result<()>,
        explain: impl FnOnce() -> Error,
    ) -> Result<()> {
        // `criu_req` has the type, the options, and whether a notification succeeded.
        let mut request = Message::default();
        request.number(1, kind as i32).nested(2, options);
        loop {
            // `criu_resp` has the type, whether it succeeded, and as field 5 a notification.
            let (response, descriptor) = self.exchange(&request).to("talk to criu")?;
            if response.get_number(2) != Some(1) {
                // Its log is complete only once it has exited.
                drop(self);
                return Err(explain());
            }
            let Some(notification) = response.get(5) else {
                return Ok(());
            };
            notified(Notification {
                step: notification.get(1).unwrap_or_default().0,
                pid: notification.get_number(2).unwrap_or(0) as i32,
                descriptor,
            })?;
            request = Message::default();
            request.number(1, Kind::Notify as i32).number(3, true);
        }
    }

    /// The response is empty if CRIU has exited.
    fn exchange(&self, request: &Message) -> rustix::io::Result<(Message, Option<OwnedFd>)> {
        let socket = self.socket.as_ref().expect("only dropping closes it");
        let mut buffer = vec![0; 64 * 1024];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let received = rustix::net::send(socket, &request.0, SendFlags::NOSIGNAL).and_then(|_| {
            let buffers = &mut [IoSliceMut::new(&mut buffer)];
            rustix::net::recvmsg(socket, buffers, &mut control, RecvFlags::CMSG_CLOEXEC)
        });
        buffer.truncate(match received {
            Err(rustix::io::Errno::PIPE | rustix::io::Errno::CONNRESET) => 0,
            other => other?.bytes,
        });
        let descriptor = control.drain().find_map(|message| match message {
            RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
            _ => None,
        });
        Ok((Message(buffer), descriptor))
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.socket = None;
        let _ = self.process.wait();
    }
}
