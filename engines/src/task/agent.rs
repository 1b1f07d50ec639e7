//! Tasks on behalf of an agent, which get no more than the agent has.

use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use nix::sys::signal::Signal;
use orka_oci::image::Reference;
use orka_runtime::Printable;
use orka_runtime::host_path::{below, join};
use rustix::process::Pid;
use serde_json::json;
use tempfile::TempDir;

use super::mcp::Server;
use super::{Settings, Stop, Task, WORKSPACE, child};
use crate::agents::Agent;
use crate::view::View;
use crate::{Caller, Engine, Error, Fixture, Job, Network, Purpose, Share};

const MOST_CONNECTIONS: usize = 16;

// In the agent's sandbox, where this program relays between the agent and the socket.
const RELAY: &str = "/run/orka/tasks/orka";
const SOCKET: &str = "/run/orka/tasks/socket";
const PI_EXTENSION: &str = "/run/orka/tasks/extension.js";

/// pi and Codex would give up on a call after a minute or so.
const PATIENCE_SECONDS: u32 = 24 * 60 * 60;

/// The image that an agent gets for `asked`. One that is offered is named as the user has named it,
/// since an engine may complete a short name in its own way.
pub(super) fn image(asked: &str, agent: &Settings) -> Result<String, Error> {
    if super::is_local_image(asked) {
        return Err(Error::Refused(
            "an image cannot be read from the host's files; name one in a registry".into(),
        ));
    }
    let wanted = Reference::parse(asked).ok();
    let is_wanted = |offered: &&String| {
        *offered == asked || (wanted.is_some() && Reference::parse(offered).ok() == wanted)
    };
    match agent.offered_images.iter().find(is_wanted) {
        Some(offered) => Ok(offered.clone()),
        None if agent.engine == Engine::Native => Ok(asked.to_owned()),
        // It does not say which of its images were built here, or pulled with a login.
        None => Err(Error::Refused(format!(
            "on {} a Task can use only the images that the user has offered, [{}]; ask the user to add --task-image {}",
            agent.engine,
            agent.offered_images.join(", "),
            Printable(asked)
        ))),
    }
}

/// The settings for `task`, where `agent.policy` is the agent's own job.
pub(super) fn confine(task: &Task, agent: &Settings, caller: &Caller) -> Result<Settings, Error> {
    let mut settings = Settings {
        policy: Job {
            shares: Vec::new(),
            variables: Vec::new(),
            fixtures: Vec::new(),
            vacant: Vec::new(),
            watched: Vec::new(),
            devices: Vec::new(),
            descriptors: Vec::new(),
            allow_nested: false,
            ..agent.policy.clone()
        },
        workspace: None,
        delivers_secrets: false,
        for_agent: true,
        ..agent.clone()
    };
    if let Network::Allowed(allowed) = &mut settings.policy.network {
        allowed.published.clear();
    }
    match task
        .workspace
        .as_ref()
        .map(|workspace| workspace.repository.as_deref())
    {
        None => {}
        Some(None) => show_project(&mut settings, &agent.policy, caller)?,
        Some(Some(_)) if agent.engine != Engine::Native => {
            return Err(Error::Refused("only the native engine can confine a clone; clone in the command, or use the project as the workspace".into()));
        }
        Some(Some(url))
            if ["https://", "http://", "git://"]
                .iter()
                .any(|scheme| url.starts_with(scheme)) => {}
        Some(Some(_)) => {
            return Err(Error::Refused("gitRepo must be an https, http or git URL; for the current project, leave gitRepo out".into()));
        }
    }
    Ok(settings)
}

/// Puts in the workspace what the agent sees at the project's place, with the same access.
fn show_project(settings: &mut Settings, agent: &Job, caller: &Caller) -> Result<(), Error> {
    let project = &caller.current_directory;
    let view = View::survey(agent, caller, Purpose::Describe)?;
    let shares = view.trees.iter().filter_map(|tree| {
        let dest = join(Path::new(WORKSPACE), below(&tree.dest, project)?);
        Some(Share {
            host: tree.host.real.clone(),
            dest: Some(dest),
            writable: tree.writable,
        })
    });
    settings.policy.shares = shares.collect();
    if !settings
        .policy
        .shares
        .iter()
        .any(|share| share.host == *project && share.dest.as_deref() == Some(Path::new(WORKSPACE)))
    {
        return Err(Error::Refused(format!(
            "{} is not shared as a whole, so it cannot be a workspace; give a gitRepo, or no workspace",
            Printable(project)
        )));
    }
    let fixtures = agent.fixtures.iter().filter_map(|fixture| {
        let dest = join(Path::new(WORKSPACE), below(&fixture.dest, project)?);
        Some(Fixture {
            dest,
            ..fixture.clone()
        })
    });
    settings.policy.fixtures = fixtures.collect();
    // The Task can outlast the agent.
    settings.policy.vacant = agent.vacant.clone();
    settings.policy.watched = agent.watched.clone();
    settings.workspace = Some(project.clone());
    // The agent's other trees can hide more in the project, through their patterns and links.
    let own = Job {
        project: crate::Project::Absent,
        ..settings.policy.clone()
    };
    let own = View::survey(&own, caller, Purpose::Describe)?;
    let is_shared = |path: &Path| {
        own.trees
            .iter()
            .any(|tree| path.starts_with(&tree.host.real))
    };
    match view
        .shadows
        .hidden()
        .find(|(path, _)| is_shared(path) && own.shadows.covering(path).is_none())
    {
        Some((path, _)) => Err(Error::Refused(format!(
            "{} is hidden through another volume; ask the user to name it in the project's .orkashadow",
            Printable(path)
        ))),
        None => Ok(()),
    }
}

/// An MCP server outside the agent's sandbox, on a socket. Dropping this stops it and its Tasks.
#[derive(Debug)]
pub struct Service {
    _directory: TempDir,
    process: Option<Pid>,
    listener: UnixListener,
}

impl Service {
    /// Tells `agent`, whose complete `job` this is, of a server that is yet to [`start`](Self::start).
    pub fn offer(agent: &Agent, job: &mut Job) -> Result<Self, Error> {
        // Each Task reads it anew, so the agent must not be able to relax it.
        let profile = job.seccomp_profile.as_deref().map(std::path::absolute);
        job.frozen
            .extend(profile.and_then(Result::ok).filter(|path| path.is_file()));
        let server = json!({ "command": RELAY, "args": ["mcp", "--connect", SOCKET] });
        let mut for_pi = server.clone();
        (for_pi["exposure"], for_pi["timeout"]) = ("direct".into(), PATIENCE_SECONDS.into());
        let mut bind = || {
            // Not TMPDIR, which may be too long for a socket's address.
            let directory = tempfile::Builder::new()
                .prefix("orka-tasks-")
                .permissions(PermissionsExt::from_mode(0o700))
                .tempdir_in("/tmp")?;
            let real = directory.path().canonicalize()?;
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
            job.fixtures.extend(shown.map(|(host, dest)| Fixture {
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
        let words = match agent.program {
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
            _ => vec!["--extension".into(), PI_EXTENSION.into()],
        };
        job.command.splice(1..1, words.into_iter().map(Into::into));
        Ok(service)
    }

    /// Serves in a process of its own, so that the agent's launcher keeps its signals to itself.
    pub fn start(&mut self, server: Server<'_>) -> Result<(), Error> {
        let listener = &self.listener;
        let process = child::fork(vec![listener.as_raw_fd()], Signal::SIGTERM, |detached| {
            if detached.is_err() {
                return 125;
            }
            Stop::on_signals();
            let open = AtomicUsize::new(0);
            std::thread::scope(|scope| {
                for stream in listener
                    .incoming()
                    .map_while(Result::ok)
                    .filter(|_| open.load(SeqCst) < MOST_CONNECTIONS)
                {
                    let open = &open;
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
            0
        });
        self.process = Some(process.map_err(Error::io("serve on", SOCKET))?);
        Ok(())
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        if let Some(process) = self.process {
            let _ = rustix::process::kill_process(process, rustix::process::Signal::TERM);
            let _ = orka_runtime::waiting::reap(process);
        }
    }
}
