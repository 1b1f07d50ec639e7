//! The MCP server for `orka --tasks`: outside the agent's sandbox, on a socket that is mounted in it.

use std::ffi::OsString;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixListener;
use std::process::Stdio;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use nix::sys::signal::Signal;
use orka_image::Silent;
use orka_policy::{Caller, InternalMount, Job};
use rustix::process::Pid;
use serde_json::json;

use super::Server;
use crate::Error;
use crate::agents::Agent;
use crate::runner::step::reexec;
use crate::runner::temporary::TemporaryDirectory;
use crate::runner::{Runner, Settings, Stop};

/// The argument with which this program starts itself as the server.
pub(crate) const SERVER_COMMAND: &str = "internal-task-server";
const MOST_CONNECTIONS: usize = 16;

// In the agent's sandbox, where this program relays between the agent and the socket.
const RELAY: &str = "/run/orka/tasks/orka";
const SOCKET: &str = "/run/orka/tasks/socket";
const PI_EXTENSION: &str = "/run/orka/tasks/extension.js";

/// pi and Codex would give up on a call after a minute or so.
const PATIENCE_SECONDS: u32 = 24 * 60 * 60;

/// An MCP server outside the agent's sandbox, on a socket. Dropping this stops it and its Tasks.
#[derive(Debug)]
pub struct Service {
    _directory: TemporaryDirectory,
    process: Option<Pid>,
    listener: UnixListener,
}

impl Service {
    /// Tells `agent`, whose complete `job` this is, of a server that is yet to [`start`](Self::start).
    pub fn offer(agent: &Agent, job: &mut Job, caller: &Caller) -> Result<Self, Error> {
        // Each Task reads it anew, so the agent must not be able to relax it.
        let profile = job.seccomp_profile.as_deref().map(std::path::absolute);
        job.read_only
            .extend(profile.and_then(Result::ok).filter(|path| path.is_file()));
        let server = json!({ "command": RELAY, "args": ["mcp", "--connect", SOCKET] });
        let mut for_pi = server.clone();
        (for_pi["exposure"], for_pi["timeout"]) = ("direct".into(), PATIENCE_SECONDS.into());
        let mut bind = || {
            // Not TMPDIR, which may be too long for a socket's address.
            let directory = TemporaryDirectory::new("/tmp".as_ref(), "orka-tasks-", caller)?;
            let real = directory.path();
            let (socket, extension) = (real.join("socket"), real.join("extension"));
            let listener = UnixListener::bind(&socket)?;
            std::fs::write(
                &extension,
                format!("export default (pi) => {{ pi.registerMcpServer('orka', {for_pi}); }};\n"),
            )?;
            let shown = [
                (socket, SOCKET),
                (extension, PI_EXTENSION),
                (std::env::current_exe()?, RELAY),
            ];
            job.internal_mounts
                .extend(shown.map(|(host, dest)| InternalMount {
                    dest: dest.into(),
                    host: Some(host),
                    writable: false,
                }));
            Ok(Self {
                _directory: directory,
                process: None,
                listener,
            })
        };
        let service = bind().map_err(Error::io("make a socket in", "/tmp"))?;
        let words = match agent.program.as_str() {
            "claude" => vec![format!(
                "--mcp-config={}",
                json!({ "mcpServers": { "orka": server } })
            )],
            "codex" => vec![
                "-c".into(),
                format!(
                    "mcp_servers.orka={{command={},args={},tool_timeout_sec={PATIENCE_SECONDS}}}",
                    server["command"], server["args"]
                ),
            ],
            "copilot" => vec![format!(
                "--additional-mcp-config={}",
                json!({ "mcpServers": { "orka": server } })
            )],
            "pi" => vec!["--extension".into(), PI_EXTENSION.into()],
            _ => {
                (caller.notify)(&format!(
                    "for {} to use Tasks, give it this MCP server in its settings: {RELAY} mcp --connect {SOCKET}",
                    agent.name
                ));
                Vec::new()
            }
        };
        job.command.splice(1..1, words.into_iter().map(Into::into));
        Ok(service)
    }

    /// Serves in a process of its own, so that the agent's launcher keeps its signals to itself.
    pub fn start(&mut self, settings: &Settings, caller: &Caller) -> Result<(), Error> {
        let work = (settings, caller.current_directory.as_os_str());
        // The server has no other use for its standard output, so that carries the listener.
        let started = self.listener.try_clone().and_then(|listener| {
            reexec::start(
                SERVER_COMMAND,
                &work,
                OwnedFd::from(listener).into(),
                Stdio::inherit(),
            )
        });
        self.process = Some(started.map_err(Error::io("serve on", SOCKET))?.0);
        Ok(())
    }
}

/// The whole of the server's process.
pub(crate) fn serve(notify: fn(&str)) -> Result<(), Error> {
    let receive = || {
        let (work, _) = reexec::receive(|_| Signal::SIGTERM)?;
        let listener = UnixListener::from(io::stdout().as_fd().try_clone_to_owned()?);
        rustix::stdio::dup2_stdout(io::stderr())?;
        Ok((work, listener))
    };
    let ((settings, project), listener): ((Settings, OsString), _) =
        receive().map_err(Error::io("serve on", SOCKET))?;
    let caller = Caller::in_directory(project.into(), notify)?;
    let server = Server(Runner {
        caller: &caller,
        settings: &settings,
        progress: &Silent,
    });
    Stop::on_signals();
    let open = &AtomicUsize::new(0);
    std::thread::scope(|scope| {
        for stream in listener
            .incoming()
            .map_while(Result::ok)
            .filter(|_| open.load(SeqCst) < MOST_CONNECTIONS)
        {
            open.fetch_add(1, SeqCst);
            let serve = move || {
                server.serve(&stream, &stream);
                open.fetch_sub(1, SeqCst);
            };
            // Without a thread the connection is closed, as one too many is.
            if std::thread::Builder::new()
                .spawn_scoped(scope, serve)
                .is_err()
            {
                open.fetch_sub(1, SeqCst);
            }
        }
    });
    Ok(())
}

impl Drop for Service {
    fn drop(&mut self) {
        if let Some(process) = self.process {
            let _ = rustix::process::kill_process(process, rustix::process::Signal::TERM);
            let _ = orka_host::waiting::reap(process);
        }
    }
}
