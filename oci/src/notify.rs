//! Relaying a container's sd_notify(3) messages to the service manager that `NOTIFY_SOCKET` names.
//!
//! The container gets a socket of ours, in a directory that is mounted at `/run/notify`. It is the
//! directory that is mounted, because the socket is bound by the command that starts the container.

use std::ffi::OsString;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::path::Path;
use std::time::Duration;

use orka_host::waiting;
use orka_runtime::Sandbox;
use orka_runtime::sandbox::{Action, Bind, Operation};
use rustix::fs::Mode;
use rustix::pipe::PipeFlags;

use crate::container::Container;
use crate::error::{Attempt, Result};
use crate::socket;
use crate::state_directory::{NOTIFY_DIRECTORY, NOTIFY_SOCKET};

const VARIABLE: &str = "NOTIFY_SOCKET";

/// What a container may tell the manager. It must not name a pid, or leave descriptors there.
const RELAYED: [&[u8]; 8] = [
    b"READY=",
    b"RELOADING=",
    b"STOPPING=",
    b"STATUS=",
    b"ERRNO=",
    b"WATCHDOG=",
    b"EXTEND_TIMEOUT_USEC=",
    b"MONOTONIC_USEC=",
];

const LONGEST_BARRIER: Duration = Duration::from_secs(30);

pub(crate) fn managers_address() -> Option<OsString> {
    std::env::var_os(VARIABLE).filter(|address| !address.is_empty())
}

/// Shows the container the socket's directory, which will be in its state directory `state`.
pub(crate) fn offer(sandbox: &mut Sandbox, state: &Path) {
    let run = Path::new("/run");
    let bind = Bind::of(state.join(NOTIFY_DIRECTORY), false);
    sandbox.filesystem.push(Operation::new(
        run.join(NOTIFY_DIRECTORY),
        Action::Bind(bind),
    ));
    let environment = &mut sandbox.process.environment;
    environment.retain(|(name, _)| name != VARIABLE);
    environment.push((VARIABLE.into(), run.join(NOTIFY_SOCKET).into()));
}

pub(crate) struct Relay {
    container: UnixDatagram,
    manager: UnixDatagram,
}

impl Container {
    /// Binds the container's socket, if both it and this command have a service manager.
    pub(crate) fn notify_relay(&self) -> Result<Option<Relay>> {
        let Some(address) = self.record.notifies.then(managers_address).flatten() else {
            return Ok(None);
        };
        let connect = || {
            let manager = UnixDatagram::unbound()?;
            manager.connect_addr(&match address.as_bytes().strip_prefix(b"@") {
                Some(name) => SocketAddr::from_abstract_name(name),
                None => SocketAddr::from_pathname(&address),
            }?)?;
            Ok::<_, io::Error>(manager)
        };
        let manager = connect().on("connect to NOTIFY_SOCKET at", address.as_ref())?;
        let path = self.directory.short_path(NOTIFY_SOCKET);
        let bind = || {
            let socket = UnixDatagram::bind(&path)?;
            rustix::fs::chmod(&path, Mode::from_raw_mode(0o666))?;
            Ok::<_, io::Error>(socket)
        };
        let container = bind().on("listen on", &self.directory.file(NOTIFY_SOCKET))?;
        Ok(Some(Relay { container, manager }))
    }
}

impl Relay {
    /// For a command that leaves the container running. Returns once that is ready, or its process
    /// has ended. The manager is told to watch that process, `pid`, from then on.
    pub(crate) fn until_ready(&self, pid: i32, pidfd: BorrowedFd<'_>) -> Result<()> {
        let relay = || {
            while let Some(message) = self.next(pidfd)? {
                if lines(&message).any(|line| line == b"READY=1") {
                    self.manager
                        .send(&[format!("MAINPID={pid}\n").as_bytes(), &message].concat())?;
                    return self.await_manager();
                }
                self.manager.send(&message)?;
            }
            Ok(())
        };
        relay().to("relay to NOTIFY_SOCKET")
    }

    /// Calls `wait`, and meanwhile relays until the process behind `pidfd` has ended.
    pub(crate) fn during<T>(&self, pidfd: OwnedFd, wait: impl FnOnce() -> Result<T>) -> Result<T> {
        let relay = move || {
            while let Ok(Some(message)) = self.next(pidfd.as_fd()) {
                // The container goes on without its manager, and must not block on a full socket.
                let _ = self.manager.send(&message);
            }
        };
        std::thread::scope(|scope| {
            let thread = std::thread::Builder::new().spawn_scoped(scope, relay);
            thread.to("relay to NOTIFY_SOCKET").and_then(|_| wait())
        })
    }

    /// The lines to relay of the next message that has any. `None` once the process has ended.
    fn next(&self, pidfd: BorrowedFd<'_>) -> io::Result<Option<Vec<u8>>> {
        // systemd takes no longer message.
        let mut buffer = [0; 4096];
        while let [true, _] = waiting::for_any([self.container.as_fd(), pidfd], None)? {
            let length = self.container.recv(&mut buffer)?;
            let kept = lines(&buffer[..length])
                .filter(|line| RELAYED.iter().any(|key| line.starts_with(key)));
            let message = kept
                .flat_map(|line| [line, b"\n"])
                .collect::<Vec<_>>()
                .concat();
            if !message.is_empty() {
                return Ok(Some(message));
            }
        }
        Ok(None)
    }

    /// sd_notify_barrier(3): the manager cannot tell whose a message is once its sender has exited.
    fn await_manager(&self) -> io::Result<()> {
        let (closed, open) = rustix::pipe::pipe_with(PipeFlags::CLOEXEC)?;
        socket::send_with_descriptor(&self.manager, b"BARRIER=1", open.as_fd())?;
        drop(open);
        Ok(waiting::for_any([closed], Some(LONGEST_BARRIER)).map(drop)?)
    }
}

fn lines(message: &[u8]) -> impl Iterator<Item = &[u8]> {
    message.split(|&byte| byte == b'\n')
}
