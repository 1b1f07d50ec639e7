//! Starting this program again, to do one piece of work in a clean process.
//!
//! The new process's standard input is a socket. It reads its work from there, so that no secret
//! is in an argument or a file, and may write its result back.

use std::fs::File;
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use nix::sys::signal::Signal;
use rustix::process::Pid;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::stop;

/// Starts this program with the one argument `command`, and sends it `work`. The caller must reap it.
pub(crate) fn start(
    command: &str,
    work: &impl Serialize,
    output: Stdio,
    errors: Stdio,
) -> io::Result<(Pid, UnixStream)> {
    let (socket, far_end) = UnixStream::pair()?;
    // This link still leads to the running program after an upgrade has replaced its file.
    let process = Command::new("/proc/self/exe")
        .arg0("orka")
        .arg(command)
        .stdin(OwnedFd::from(far_end))
        .stdout(output)
        .stderr(errors)
        .spawn()?;
    send(&socket, work)?;
    Ok((Pid::from_child(&process), socket))
}

/// After an error, drop `socket`: the process then finds its work cut short, and ends.
pub(super) fn send(mut socket: &UnixStream, work: &impl Serialize) -> io::Result<()> {
    let message =
        postcard::to_extend(&(std::process::id(), work), Vec::new()).map_err(io::Error::other)?;
    socket.write_all(&message)?;
    socket.shutdown(Shutdown::Write)
}

/// In the new process: reads its work, and moves to a session of its own.
///
/// It gets the signal that `parent_death_signal` chooses when the thread that started it ends.
/// Returns the work, and the socket for its result.
pub(crate) fn receive<T: DeserializeOwned>(
    parent_death_signal: impl Fn(&T) -> Signal,
) -> io::Result<(T, UnixStream)> {
    let mut socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    rustix::stdio::dup2_stdin(File::open("/dev/null")?)?;
    let mut message = Vec::new();
    socket.read_to_end(&mut message)?;
    let (parent, work): (u32, T) = postcard::from_bytes(&message).map_err(io::Error::other)?;
    nix::sys::prctl::set_pdeathsig(parent_death_signal(&work))?;
    if std::os::unix::process::parent_id() != parent {
        return Err(rustix::io::Errno::SRCH.into());
    }
    rustix::process::setsid()?;
    // Otherwise `ps` would show the name of the link that started it.
    rustix::thread::set_name(c"orka")?;
    // What the user's shell has left open is not for git or a container engine.
    orka_runtime::sys::close_all_on_exec()?;
    stop::unblock_signals();
    Ok((work, socket))
}
