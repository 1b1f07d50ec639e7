//! What connects a container's process to its caller: inherited descriptors, the console and pidfd
//! sockets, and the pid file.

use std::os::fd::{AsFd, OwnedFd, RawFd};
use std::path::{Path, PathBuf};

use orka_host::user_file;
use orka_runtime::sandbox::{Descriptors, Pause};
use orka_runtime::{Child, Sandbox};
use rustix::fs::{CWD, Mode};

use crate::error::{Attempt, Error, Result};
use crate::socket::Socket;
use crate::terminal::Relay;

/// The options that `create`, `run` and `exec` share.
#[derive(Debug, Default)]
pub struct ProcessIo {
    /// The master of the process's terminal is sent to this socket.
    pub console_socket: Option<PathBuf>,
    /// A pidfd of the process is sent to this socket.
    pub pidfd_socket: Option<PathBuf>,
    pub pid_file: Option<PathBuf>,
    /// How many descriptors from 3 on the process gets, after those of socket activation.
    pub preserved_descriptors: u16,
    /// Return as soon as the process exists. The nearest subreaper then becomes its parent.
    pub detach: bool,
}

impl ProcessIo {
    /// Checks these options against `sandbox`, and adds the descriptors and the pause that they
    /// need. `activated` is the number of sockets from socket activation.
    pub(crate) fn prepare(&self, sandbox: &mut Sandbox, activated: u16) -> Result<()> {
        match (
            sandbox.process.terminal.is_some(),
            self.console_socket.is_some(),
        ) {
            (true, false) if self.detach => {
                return Err(Error::field(
                    "process.terminal",
                    "a detached process's terminal needs --console-socket",
                ));
            }
            (false, true) => {
                return Err(Error::field(
                    "process.terminal",
                    "--console-socket needs it to be true",
                ));
            }
            (false, false) => make_stdio_pipes_reopenable(),
            (true, _) => {}
        }
        let count = RawFd::from(activated) + RawFd::from(self.preserved_descriptors);
        sandbox.process.descriptors = Descriptors::Only((3..3 + count).collect());
        sandbox.supervision.pauses.push(Pause::Ready);
        Ok(())
    }

    /// Waits for the child to reach [`Pause::Ready`], and sends its descriptors to the sockets.
    /// Returns the master of its terminal if there is no console socket to take it.
    pub(crate) fn await_ready(
        &self,
        child: &mut Child<'_>,
        has_terminal: bool,
    ) -> Result<Option<OwnedFd>> {
        let mut master = has_terminal.then(|| child.terminal()).transpose()?;
        child.reach(Pause::Ready)?;
        if let Some(path) = &self.console_socket
            && let Some(master) = master.take()
        {
            Socket::connect(path)?.send(b"/dev/ptmx", master.as_fd())?;
        }
        if let Some(path) = &self.pidfd_socket {
            Socket::connect(path)?.send(b"pidfd", child.pidfd())?;
        }
        Ok(master)
    }

    /// The file is renamed into place, so that a reader never finds it empty.
    pub(crate) fn write_pid_file(&self, pid: i32) -> Result<()> {
        let Some(path) = &self.pid_file else {
            return Ok(());
        };
        let draft = path.with_added_extension(format!("{pid}~"));
        let finish = |_: &_, draft: &Path| std::fs::rename(draft, path);
        user_file::publish(CWD, &draft, 0o666, pid.to_string().as_bytes(), finish)
            .on("write the pid file", path)
    }
}

/// Waits for the process, relaying its terminal if `master` is given, and returns its status.
pub(crate) fn wait_relaying_terminal(mut child: Child<'_>, master: Option<OwnedFd>) -> Result<u8> {
    let relay = master
        .map(|master| Relay::start(master, &mut child))
        .transpose()
        .to("relay the terminal")?;
    let outcome = child.wait();
    drop(relay);
    Ok(outcome?.status())
}

/// Passes on the sockets that systemd has opened for this process, as sd_listen_fds(3) describes
/// them, and returns their number.
pub(crate) fn pass_on_socket_activation(sandbox: &mut Sandbox) -> u16 {
    let number = |name| std::env::var(name).ok()?.parse::<u32>().ok();
    let count = number("LISTEN_FDS").filter(|_| number("LISTEN_PID") == Some(std::process::id()));
    let Some(count) = count.and_then(|count| u16::try_from(count).ok()) else {
        return 0;
    };
    let process = &mut sandbox.process;
    for name in ["LISTEN_FDS", "LISTEN_FDNAMES"] {
        process.environment.retain(|(other, _)| other != name);
        process
            .environment
            .extend(std::env::var_os(name).map(|value| (name.into(), value)));
    }
    process.pid_variable = Some("LISTEN_PID".into());
    count
}

/// Lets any user of the container reopen `/dev/stdin`, `/dev/stdout` and `/dev/stderr` if they are
/// pipes. This exposes nothing, since an anonymous pipe can be reached only through a process that
/// holds it.
fn make_stdio_pipes_reopenable() {
    const PIPEFS_MAGIC: rustix::fs::FsWord = 0x5049_5045;
    for stream in [
        rustix::stdio::stdin(),
        rustix::stdio::stdout(),
        rustix::stdio::stderr(),
    ] {
        if rustix::fs::fstatfs(stream).is_ok_and(|filesystem| filesystem.f_type == PIPEFS_MAGIC) {
            // This fails on another user's pipe, which the process can still use without reopening
            // it.
            let _ = rustix::fs::fchmod(stream, Mode::from_raw_mode(0o666));
        }
    }
}
