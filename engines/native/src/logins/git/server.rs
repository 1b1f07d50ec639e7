//! The launcher's threads that answer the stub: one accepts, and one serves each connection.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::thread::{Builder, JoinHandle};
use std::time::Duration;

use orka_host::describe;
use rustix::net::Shutdown;

use super::signing::Signer;
use super::ssh::Ssh;
use crate::logins::host_programs::{self, HostPrograms};
use crate::logins::protocol::{self, Output, Request};

/// Each may be a process on the host, outside the job's limits. Further ones wait.
const MOST_AT_ONCE: usize = 32;
const PAUSE: Duration = Duration::from_millis(10);
/// How long the stub may pause while it sends its request or takes the answer.
const PATIENCE: Duration = Duration::from_secs(30);

/// What the launcher does on request.
#[derive(Debug)]
pub(super) struct Services {
    pub(super) programs: HostPrograms,
    pub(super) ssh: Option<Ssh>,
    pub(super) signer: Option<Signer>,
}

/// Serves until it is dropped. A program that it has started is killed when its stub ends.
#[derive(Debug)]
pub(crate) struct Server(Arc<UnixListener>);

impl Server {
    pub(super) fn start(listener: UnixListener, services: Arc<Services>) -> io::Result<Self> {
        let server = Self(Arc::new(listener));
        let listener = server.0.clone();
        Builder::new().spawn(move || accept(&listener, &services))?;
        Ok(server)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = rustix::net::shutdown(&self.0, Shutdown::Both);
    }
}

fn accept(listener: &UnixListener, services: &Arc<Services>) {
    let mut threads = Vec::<JoinHandle<_>>::new();
    loop {
        threads.retain(|thread| !thread.is_finished());
        match (threads.len() < MOST_AT_ONCE).then(|| listener.accept()) {
            Some(Ok((stub, _))) => {
                let services = services.clone();
                threads.extend(Builder::new().spawn(move || services.serve(&stub)));
            }
            // The listener has been shut down.
            Some(Err(error)) if error.kind() == io::ErrorKind::InvalidInput => return,
            _ => std::thread::sleep(PAUSE),
        }
    }
}

impl Services {
    fn serve(&self, stub: &UnixStream) -> io::Result<()> {
        stub.set_read_timeout(Some(PATIENCE))?;
        stub.set_write_timeout(Some(PATIENCE))?;
        let (programs, asker) = (&self.programs, stub.as_fd());
        let output = match (protocol::receive(stub)?, &self.ssh, &self.signer) {
            (Request::Ssh(request), Some(ssh), _) => match ssh.command(&request, programs) {
                Ok(command) => return relay(command, stub),
                Err(refusal) => Ok(Output::failure(refusal)),
            },
            (Request::Sign(object), _, Some(signer)) => signer.sign(&object, programs, asker),
            (Request::PublicKey, _, Some(signer)) => signer.public_key(programs, asker),
            _ => Ok(Output::failure(
                "this sandbox was not given that credential",
            )),
        };
        answer(stub, output)
    }
}

/// The whole answer to a request that gets no pipes.
fn answer(stub: &UnixStream, output: io::Result<Output>) -> io::Result<()> {
    let failure = |error| {
        Output::failure(format!(
            "the program on the host failed: {}",
            describe(&error)
        ))
    };
    protocol::send_pipes(stub, &[])?;
    protocol::send(stub, &output.unwrap_or_else(failure))
}

/// Starts `ssh`, gives its streams to the stub, and later its status.
fn relay(mut ssh: Command, stub: &UnixStream) -> io::Result<()> {
    ssh.stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let mut child = match ssh.spawn() {
        Ok(child) => child,
        Err(error) => return answer(stub, Err(error)),
    };
    let pipes = [
        child.stdin.take().map(OwnedFd::from),
        child.stdout.take().map(OwnedFd::from),
        child.stderr.take().map(OwnedFd::from),
    ];
    let sent = protocol::send_pipes(
        stub,
        &Vec::from_iter(pipes.iter().flatten().map(AsFd::as_fd)),
    );
    drop(pipes);
    let status = host_programs::wait(child, Some(stub.as_fd()), sent.is_err().then_some(PAUSE))?;
    protocol::send(
        stub,
        &Output {
            status,
            ..Output::default()
        },
    )
}
