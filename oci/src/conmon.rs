//! Getting the error of a failed `exec` past conmon 2.2, to Podman's user.
//!
//! That conmon ignores the runtime's status and output, and only looks for the pid file. Unless
//! Podman knows the runtime by name and reads its log, the user sees a JSON parse error. So we leave a
//! process that has already exited in place of the one that could not start. conmon then relays our
//! standard error as that process's, and reports its status. Older ones stop at our own status.

use std::os::fd::AsFd;
use std::path::Path;

use orka_runtime::netlink::{self, Netlink, Request};
use orka_runtime::sys;
use rustix::net::netlink::SOCK_DIAG;
use rustix::pty::{self, OpenptFlags};

use crate::process_io::ProcessIo;
use crate::socket::Socket;

impl ProcessIo {
    /// If the caller is conmon, and somebody is attached to it, leaves it a process with `status`.
    pub fn leave_failed_process(&self, status: u8) -> Option<()> {
        std::env::var_os("_OCI_SYNCPIPE").filter(|_| self.detach)?;
        // With nobody to read the message, as under `podman exec --detach`, this would pass for success.
        has_client(&self.pid_file.as_ref()?.with_file_name("attach"))?.then_some(())?;
        if let Some(socket) = &self.console_socket {
            // This fails if conmon has been sent the real terminal already.
            let _ = send_closed_terminal(socket);
        }
        let pid = sys::fork_single_threaded(|| status).ok()?;
        self.write_pid_file(pid.as_raw_pid()).ok()
    }
}

fn send_closed_terminal(socket: &Path) -> Option<()> {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let master = pty::openpt(flags).ok()?;
    pty::unlockpt(&master).ok()?;
    // The master reaches its end only once a slave has been opened and closed.
    drop(pty::ioctl_tiocgptpeer(&master, flags));
    Socket::connect(socket)
        .ok()?
        .send(b"/dev/ptmx", master.as_fd())
        .ok()
}

/// Whether the listening socket at `path` has a connection, accepted or not. See sock_diag(7).
fn has_client(path: &Path) -> Option<bool> {
    const SOCK_DIAG_BY_FAMILY: u16 = 20;
    const SHOW_FILE_AND_QUEUE: u32 = 0x02 | 0x10;
    const FILE: u16 = 1;
    const QUEUE: u16 = 4;
    const LISTENING: u8 = 10;
    let inode = rustix::fs::stat(path).ok()?.st_ino as u32;
    // `struct unix_diag_req`: the family, the states, an inode, what to show, and a cookie.
    let mut query = [0, u32::MAX, 0, SHOW_FILE_AND_QUEUE, 0, 0].map(u32::to_ne_bytes);
    query[0][0] = libc::AF_UNIX as u8;
    let request = Request::new(SOCK_DIAG_BY_FAMILY, libc::NLM_F_DUMP, query.as_flattened());
    let mut found = false;
    let examine = |answer: &[u8]| {
        let Some((&[_, _, state, ..], rest)) = answer.split_first_chunk::<16>() else {
            return;
        };
        let number = |wanted| {
            let (_, value) = netlink::attributes(rest).find(|(kind, _)| *kind == wanted)?;
            Some(u32::from_ne_bytes(*value.first_chunk()?))
        };
        found |= number(FILE) == Some(inode) && (state != LISTENING || number(QUEUE) > Some(0));
    };
    Netlink::open(Some(SOCK_DIAG))
        .ok()?
        .exchange(&[request], examine)
        .ok()?;
    Some(found)
}
