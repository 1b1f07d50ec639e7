//! The launcher's side of the broker: starting its process, and handing it connections.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use orka_host::describe;
use orka_policy::network::Target;
use orka_policy::secrets::SecretRule;

use super::Error;
use super::protocol::{self, Event, Handover, Setup, TrustStores};
use crate::egress::{Intercepted, Interceptor};

static IS_IN_THIS_PROGRAM: AtomicBool = AtomicBool::new(false);

/// Says that this program becomes a broker when it gets [`protocol::COMMAND`]. Any other program
/// starts the `orka` that lies beside it.
pub fn use_this_program_as_broker() {
    IS_IN_THIS_PROGRAM.store(true, Ordering::Relaxed);
}

/// `PATH` is not searched, since it may lead to a directory that a sandbox can write to.
pub(super) fn find_program() -> Result<PathBuf, Error> {
    if IS_IN_THIS_PROGRAM.load(Ordering::Relaxed) {
        return Ok("/proc/self/exe".into());
    }
    let own = std::env::current_exe().unwrap_or_default();
    let program = own.with_file_name("orka");
    match program.is_absolute() && program.is_file() {
        true => Ok(program),
        false => Err(Error::NoProgram(program)),
    }
}

#[derive(Debug)]
pub(super) struct Broker {
    program: PathBuf,
    rules: Vec<SecretRule>,
    /// Each rule's.
    targets: Vec<Target>,
    socket: OnceLock<UnixStream>,
}

/// The broker's process, which ends when this is dropped.
#[derive(Debug)]
pub(crate) struct BrokerProcess(Child);

impl Drop for BrokerProcess {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

impl Broker {
    pub(super) fn new(program: PathBuf, rules: Vec<SecretRule>) -> Self {
        Self {
            program,
            targets: rules.iter().map(|rule| rule.scope.target()).collect(),
            rules,
            socket: OnceLock::new(),
        }
    }

    /// The process is killed when the calling thread ends.
    pub(super) fn start(&self, setup: &Setup) -> Result<(BrokerProcess, TrustStores), Error> {
        let (socket, far_end) = UnixStream::pair().map_err(|error| self.failed(&error))?;
        let spawned = Command::new(&self.program)
            .arg0("orka")
            .arg(protocol::COMMAND)
            .env_clear()
            .current_dir("/")
            // Ctrl-C is for the command, which may well go on.
            .process_group(0)
            .stdin(OwnedFd::from(far_end))
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn();
        let process = BrokerProcess(spawned.map_err(|error| self.failed(&error))?);
        let socket = self.socket.get_or_init(|| socket);
        let answer = protocol::send(socket, &protocol::VERSION)
            .and_then(|()| protocol::send(socket, setup))
            .and_then(|()| protocol::receive::<Result<TrustStores, String>>(socket));
        let answer = answer.map_err(|_| Error::OtherVersion(self.program.clone()))?;
        let mut stores = answer.map_err(|cause| self.failed(&io::Error::other(cause)))?;
        stores.java = protocol::receive_bytes(socket).map_err(|error| self.failed(&error))?;
        Ok((process, stores))
    }

    pub(super) fn send_values(&self) -> Result<(), Error> {
        let sent = self
            .socket()
            .and_then(|socket| protocol::send(socket, &self.rules));
        sent.map_err(|error| self.failed(&error))
    }

    fn socket(&self) -> io::Result<&UnixStream> {
        self.socket.get().ok_or(io::ErrorKind::NotConnected.into())
    }

    fn failed(&self, error: &io::Error) -> Error {
        Error::Start {
            program: self.program.clone(),
            cause: describe(error).to_string(),
        }
    }
}

impl Interceptor for Broker {
    fn targets(&self) -> &[Target] {
        &self.targets
    }

    fn serve(&self, connection: &Intercepted<'_>) -> io::Result<()> {
        let rule = self.targets.iter().position(|one| one == connection.target);
        let rule = rule.and_then(|index| index.try_into().ok());
        let server = (connection.dial)()?;
        let (events, far_end) = UnixStream::pair()?;
        let handover = Handover {
            rule: rule.ok_or(io::ErrorKind::NotFound)?,
            inside: connection.inside.as_fd(),
            server: server.as_fd(),
            events: far_end.as_fd(),
        };
        handover.send(self.socket()?).inspect_err(|_| {
            (connection.notify)(&format!(
                "the broker of secrets has ended, so {} cannot be reached; run the command again",
                connection.target
            ));
        })?;
        drop((server, far_end));
        while let Event::Notice(line) = protocol::receive(&events)? {
            (connection.notify)(&line);
        }
        Ok(())
    }
}
