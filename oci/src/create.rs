//! The `create`, `start` and `run` commands.
//!
//! For example, Podman runs `create` and later `start`, each as a process of its own:
//!
//! 1. `create` checks the bundle and stores the container's record. It then launches the sandbox,
//!    whose first process sets everything up and pauses at [`Pause::Ready`].
//! 2. `create` sends the terminal and writes the pid file, and exits. The first process now waits
//!    on the `start` socket in the state directory.
//! 3. `start` connects to that socket, and the first process executes the program.
//!
//! `run` does all of this in one process, and so needs no socket.

use std::os::fd::{BorrowedFd, OwnedFd};

use orka_runtime::sandbox::{Hook, Hooks, Pause};
use orka_runtime::{Child, Plan, Starting, Step};
use rustix::fs::Mode;
use rustix::process::{Uid, umask};

use crate::container::{Container, Status};
use crate::error::{Error, Result};
use crate::prepare::Prepared;
use crate::state_directory::{self, StateDirectory};
use crate::{CreateOptions, Runtime, lower, process_io};

const USUAL_UMASK: Mode = Mode::WGRP.union(Mode::WOTH);

/// A container whose first process waits at [`Pause::Ready`].
struct Ready<'a> {
    container: &'a Container,
    child: Child<'a>,
    master: Option<OwnedFd>,
}

impl Runtime<'_> {
    /// Sets the container up, and leaves its process waiting for [`Runtime::start`].
    pub fn create(&self, options: &CreateOptions) -> Result<()> {
        let leave = |mut ready: Ready<'_>| {
            ready.child.resume()?;
            ready.child.release();
            Ok(())
        };
        self.launch(options, true, leave).map(drop)
    }

    /// Lets a created container's first process execute its program.
    pub fn start(&self, id: &str) -> Result<()> {
        let container = self.locked(id)?;
        let init = container.require("start", &[Status::Created])?;
        if !container.record.has_process {
            // The specification asks for an error, and leaves open how it shows. Its validation
            // suite wants the container to fail and the call to succeed.
            (self.warn)("process: it is missing, so the container stops at once");
            return container.kill(libc::SIGKILL, false);
        }
        let socket = container.directory.start_socket();
        let started = container.start(init.identity.pid(), || Starting::at(&socket));
        match &started {
            Err(Error::Launch(failure)) if failure.step == Step::Hook => {
                self.destroy_or_warn(&container)
            }
            // If the agent cannot be given its listener, the command must not go on.
            Err(_) => drop(init.process.signal(libc::SIGKILL)),
            Ok(()) => {}
        }
        started
    }

    /// Creates and starts a container. Unless it is detached, this waits for the process and
    /// returns its status, and deletes the container unless `keep` is set.
    pub fn run(&self, options: &CreateOptions, keep: bool) -> Result<u8> {
        let detach = options.io.detach;
        let (container, status) = self.launch(
            options,
            false,
            |Ready {
                 container,
                 mut child,
                 master,
             }| {
                container.start(child.pid(), || child.start())?;
                if detach {
                    child.release();
                    return Ok(0);
                }
                process_io::wait_relaying_terminal(child, master)
            },
        )?;
        if !detach && !keep {
            self.destroy(&container)?;
        }
        Ok(status)
    }

    /// Brings a new container to [`Pause::Ready`], and calls `then` with it. If anything fails, the
    /// container is deleted.
    fn launch<T>(
        &self,
        options: &CreateOptions,
        waits_for_start: bool,
        then: impl FnOnce(Ready<'_>) -> Result<T>,
    ) -> Result<(Container, T)> {
        let Prepared {
            json,
            record,
            mut sandbox,
            hooks,
            delegate,
            root_lock,
        } = self.prepare(options)?;
        if !waits_for_start && !record.has_process {
            return Err(Error::field(
                "process",
                "it is missing, so there is nothing to run",
            ));
        }
        let container = Container {
            directory: StateDirectory::create_locked(&self.root, &options.id, &record)?,
            record,
        };
        drop(root_lock);
        let launch = || {
            let directory = &container.directory;
            sandbox.supervision.start_socket = waits_for_start.then(|| directory.start_socket());
            if !hooks.create_runtime.is_empty() {
                sandbox.supervision.pauses.push(Pause::Mounted);
            }
            sandbox.hooks =
                hooks_inside(&container, hooks.create_container, hooks.start_container)?;
            let plan = Plan::new(sandbox)?;
            // The container's users must be able to read the cgroup that is made here.
            let callers_umask = umask(USUAL_UMASK);
            let child = plan.spawn();
            if callers_umask != USUAL_UMASK {
                umask(callers_umask);
            }
            let mut child = child?;

            directory.record_init(&child.identity()?)?;
            directory.write(state_directory::CONFIG, &json)?;
            if let [filter] = plan.sandbox().seccomp.as_slice() {
                directory.write(state_directory::FILTER, &filter.program.to_bytes())?;
            }
            if !hooks.create_runtime.is_empty() {
                child.reach(Pause::Mounted)?;
                // These hooks run while we hold the lock. They are ended when the container's
                // process dies, so that `delete --force` can get the lock.
                let subject = Some(child.pidfd());
                container.run_hooks(
                    &hooks.create_runtime,
                    Status::Created,
                    child.pid(),
                    subject,
                )?;
                child.resume()?;
            }
            let master = options
                .io
                .await_ready(&mut child, plan.sandbox().process.terminal.is_some())?;
            if let Some(owner) = delegate {
                container.cgroup().delegate_to(Uid::from_raw(owner))?;
            }
            options.io.write_pid_file(child.pid())?;
            directory.mark_created()?;
            then(Ready {
                container: &container,
                child,
                master,
            })
        };
        match launch() {
            Ok(result) => Ok((container, result)),
            Err(error) => {
                let error = container.explain_oom_kill(error);
                self.destroy_or_warn(&container);
                Err(error)
            }
        }
    }

    fn destroy_or_warn(&self, container: &Container) {
        if let Err(error) = self.destroy(container) {
            (self.warn)(&format!("cannot clean up: {error}"));
        }
    }
}

impl Container {
    /// Starts the process, and releases the lock before the `poststart` hooks. Otherwise other
    /// commands would be kept waiting by those hooks, and by `run` until the process ends.
    fn start(
        &self,
        pid: i32,
        begin: impl FnOnce() -> orka_runtime::failure::Result<Starting>,
    ) -> Result<()> {
        self.start_process(pid, (Status::Created, pid), begin)?;
        self.directory.unlock();
        self.run_hooks(
            &lower::hooks::lower(&self.record.hooks)?.poststart,
            Status::Running,
            pid,
            None,
        )
    }

    pub(crate) fn run_hooks(
        &self,
        hooks: &[Hook],
        status: Status,
        pid: i32,
        subject: Option<BorrowedFd<'_>>,
    ) -> Result<()> {
        hooks
            .iter()
            .try_for_each(|hook| Ok(hook.run(&self.state_as(status, pid).json()?, subject)?))
    }

    /// Replaces `error` if the OOM killer is its likely cause, since a killed process cannot report
    /// anything. Other failures are kept, because the cgroup's count of kills may come from an
    /// earlier user of the cgroup.
    fn explain_oom_kill(&self, error: Error) -> Error {
        let may_be_killed = matches!(&error, Error::Launch(failure)
            if failure.step == Step::Supervise || failure.errno == libc::ENOMEM);
        match self.cgroup().oom_kills() {
            Ok(1..) if may_be_killed => Error::field(
                "linux.resources.memory.limit",
                "the container ran out of memory while it was set up; raise it",
            ),
            _ => error,
        }
    }
}

/// The hooks that the container's first process runs itself, with the state that they read.
fn hooks_inside(
    container: &Container,
    before_entering: Vec<Hook>,
    before_command: Vec<Hook>,
) -> Result<Hooks> {
    if before_entering.is_empty() && before_command.is_empty() {
        return Ok(Hooks::default());
    }
    // The pid is not known yet, so the state is split where the runtime will insert it. The first
    // match is the right one: only the id, which holds no quotes, comes before it.
    let state = container.state_as(Status::Created, 0).json()?;
    let (before, after) = state.split_once("\"pid\":0").expect("the state has a pid");
    Ok(Hooks {
        before_entering,
        before_command,
        input: (format!("{before}\"pid\":"), after.to_owned()),
    })
}
