//! What connects a container's process to its caller: inherited descriptors, the console and pidfd
//! sockets, and the pid file.

use std::os::fd::{AsFd, OwnedFd, RawFd};
use std::path::{Path, PathBuf};

use orka_host::user_file;
use orka_runtime::sandbox::{Descriptors, Kinds, Pause};
use orka_runtime::{Child, Sandbox, sys};
use rustix::fs::CWD;

use crate::container::{Container, Status};
use crate::error::{Attempt, Error, Result};
use crate::socket::Socket;
use crate::stdio;
use crate::terminal::{self, Relay};

/// The options that `create`, `run` and `exec` share.
#[derive(Clone, Debug, Default)]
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
            _ => {}
        }
        let count = RawFd::from(activated) + RawFd::from(self.preserved_descriptors);
        // Podman's `--preserve-fd 5` asks for three, and leaves 3 and 4 closed.
        let open = (3..3 + count).filter(|&number| sys::is_inherited(number));
        sandbox.process.descriptors = Descriptors::Only(open.collect());
        sandbox.supervision.pauses.push(Pause::Ready);
        Ok(())
    }

    /// Sends `master` to the console socket. Without one, it is returned for the caller to relay.
    pub(crate) fn hand_over_terminal(&self, master: OwnedFd) -> Result<Option<OwnedFd>> {
        match &self.console_socket {
            Some(path) => Socket::connect(path)?
                .send(b"/dev/ptmx", master.as_fd())
                .map(|()| None),
            None => terminal::prepare_for_relay(&master)
                .to("set up the terminal")
                .map(|()| Some(master)),
        }
    }

    /// Returns 0 for a detached process. Otherwise waits for it, relaying its terminal if `master`
    /// is given, and returns its status.
    pub(crate) fn leave_or_wait(
        &self,
        mut child: Child<'_>,
        master: Option<OwnedFd>,
    ) -> Result<u8> {
        if self.detach {
            child.release();
            return Ok(0);
        }
        let relay = master
            .map(|master| Relay::start(master, &mut child))
            .transpose()
            .to("relay the terminal")?;
        let outcome = child.wait();
        drop(relay);
        Ok(outcome?.status())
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

impl Container {
    /// Waits for `child` to reach [`Pause::Ready`], and sends its descriptors to the sockets and the
    /// seccomp agent, which is told of `init`. Returns the master of its terminal if there is no
    /// console socket to take it.
    pub(crate) fn await_ready(
        &self,
        child: &mut Child<'_>,
        io: &ProcessIo,
        init: (Status, i32),
    ) -> Result<Option<OwnedFd>> {
        let sandbox = child.sandbox();
        let master = (sandbox.process.terminal.map(|_| child.terminal())).transpose()?;
        if self.record.inherited.agent.is_some() {
            self.send_to_agent(&child.seccomp_listener()?, child.pid(), init)?;
        }
        child.reach(Pause::Ready)?;
        if master.is_none() {
            let is_mapped =
                Kinds::from_bits_retain(self.record.namespaces).contains(Kinds::CLONE_NEWUSER);
            let uid = sandbox.credentials.user.as_ref().map_or(0, |user| user.uid);
            stdio::make_reopenable(uid, is_mapped.then(|| child.pid()));
        }
        let master = master.map_or(Ok(None), |master| io.hand_over_terminal(master))?;
        if let Some(path) = &io.pidfd_socket {
            Socket::connect(path)?.send(b"pidfd", child.pidfd())?;
        }
        Ok(master)
    }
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
