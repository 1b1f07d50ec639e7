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

use std::os::fd::{AsFd, OwnedFd};

use orka_runtime::sandbox::Pause;
use orka_runtime::{Child, Plan, Starting, Step};
use rustix::fs::Mode;
use rustix::process::{Pid, Uid, umask};

use crate::container::{Container, Status};
use crate::error::{Attempt, Error, Result};
use crate::prepare::Prepared;
use crate::record::Record;
use crate::socket::Socket;
use crate::state_directory::{NOTIFY_DIRECTORY, StateDirectory};
use crate::{CreateOptions, Runtime, annotations};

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
        let (socket, pid) = (container.directory.start_socket(), init.identity.pid());
        let relay = container.notify_relay()?;
        let started = container.start(pid, || Starting::at(&socket));
        match &started {
            Err(Error::Launch(failure)) if failure.step == Step::Hook => {
                self.destroy_or_warn(&container)
            }
            // If the agent cannot be given its listener, the command must not go on.
            Err(_) => drop(init.process.signal(libc::SIGKILL)),
            Ok(()) => {}
        }
        started?;
        relay.map_or(Ok(()), |relay| relay.until_ready(pid, init.process.as_fd()))
    }

    /// Creates and starts a container. Unless it is detached, this waits for the process and
    /// returns its status, and deletes the container unless `keep` is set.
    pub fn run(&self, options: &CreateOptions, keep: bool) -> Result<u8> {
        let detach = options.io.detach;
        let run = |ready: Ready<'_>| {
            let Ready {
                container,
                mut child,
                master,
            } = ready;
            let (relay, pid) = (container.notify_relay()?, child.pid());
            container.start(pid, || child.start())?;
            let Some(relay) = relay else {
                return options.io.leave_or_wait(child, master);
            };
            let pidfd = child
                .pidfd()
                .try_clone_to_owned()
                .to("watch the container")?;
            if detach {
                child.release();
                return relay.until_ready(pid, pidfd.as_fd()).map(|()| 0);
            }
            relay.during(pidfd, || options.io.leave_or_wait(child, master))
        };
        let (container, status) = self.launch(options, false, run)?;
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
        let (record, prepared) = self.prepare(options)?;
        if !waits_for_start && !record.has_process {
            return Err(Error::field(
                "process",
                "it is missing, so there is nothing to run",
            ));
        }
        let Prepared {
            files,
            mut sandbox,
            hooks,
            net_devices,
            delegate,
            root_lock,
        } = prepared;
        self.with_new_container(&options.id, record, |container| {
            drop(root_lock);
            let directory = &container.directory;
            sandbox.supervision.start_socket = waits_for_start.then(|| directory.start_socket());
            let pauses = &mut sandbox.supervision.pauses;
            pauses.extend(net_devices.is_some().then_some(Pause::Cloned));
            pauses.extend((!hooks.create_runtime.is_empty()).then_some(Pause::Mounted));
            sandbox.hooks =
                container.hooks_inside(hooks.create_container, hooks.start_container)?;
            let plan = Plan::new(sandbox)?;
            let mut child = spawn(&plan)?;
            directory.record_init(&child.identity()?)?;
            files.store(directory)?;
            // Before the sysctls are set, since some of them are an interface's.
            if let Some(devices) = net_devices {
                child.reach(Pause::Cloned)?;
                devices.move_to(child.pid())?;
                child.resume()?;
            }
            if !hooks.create_runtime.is_empty() {
                child.reach(Pause::Mounted)?;
                // These hooks run while we hold the lock. They are ended when the container's
                // process dies, so that `delete --force` can get the lock.
                let subject = Some(child.pidfd());
                container.run_hooks(hooks.create_runtime, Status::Created, child.pid(), subject)?;
                child.resume()?;
            }
            let init = (Status::Creating, child.pid());
            let master = container.await_ready(&mut child, &options.io, init)?;
            container.hand_over(&child, delegate)?;
            options.io.write_pid_file(child.pid())?;
            directory.mark_created()?;
            then(Ready {
                container,
                child,
                master,
            })
        })
    }

    /// Stores the `record` of a new container, and calls `make`, with the container locked. If that
    /// fails, the container is deleted.
    pub(crate) fn with_new_container<T>(
        &self,
        id: &str,
        record: Record,
        make: impl FnOnce(&Container) -> Result<T>,
    ) -> Result<(Container, T)> {
        let container = Container {
            directory: StateDirectory::create_locked(&self.root, id, &record)?,
            record,
        };
        let notifies = container.record.notifies;
        let made = (notifies.then(|| container.directory.make_directory(NOTIFY_DIRECTORY)))
            .transpose()
            .and_then(|_| make(&container));
        match made {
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

/// Spawns a container's process, whose users must be able to read the cgroup that is made for it.
pub(crate) fn spawn(plan: &Plan) -> Result<Child<'_>> {
    let callers_umask = umask(USUAL_UMASK);
    let child = plan.spawn();
    if callers_umask != USUAL_UMASK {
        umask(callers_umask);
    }
    Ok(child?)
}

impl Container {
    /// Gives the cgroup to `delegate`, and does with the first process what the annotations ask for.
    fn hand_over(&self, child: &Child<'_>, delegate: Option<u32>) -> Result<()> {
        let annotation = |name| {
            self.record
                .annotations
                .get(name)
                .filter(|value| !value.is_empty())
        };
        let below = (annotation(annotations::DELEGATED_CGROUP).zip(Pid::from_raw(child.pid())))
            .map(|(path, pid)| self.cgroup().move_below(path.as_ref(), pid))
            .transpose()
            .map_err(|error| Error::field(annotations::DELEGATED_CGROUP, error))?;
        if let Some(owner) = delegate {
            for cgroup in below.iter().chain([self.cgroup()]) {
                cgroup.delegate_to(Uid::from_raw(owner))?;
            }
        }
        annotation(annotations::PIDFD_RECEIVER).map_or(Ok(()), |path| {
            Socket::connect(path.as_ref())?.send(b"pidfd", child.pidfd())
        })
    }

    /// Starts the process, and releases the lock before the `poststart` hooks. Otherwise other
    /// commands would be kept waiting by those hooks, and by `run` until the process ends.
    fn start(
        &self,
        pid: i32,
        begin: impl FnOnce() -> orka_runtime::failure::Result<Starting>,
    ) -> Result<()> {
        begin()?.finish(|listener| self.send_to_agent(&listener, pid, (Status::Created, pid)))?;
        self.directory.unlock();
        self.run_hooks(self.hooks()?.poststart, Status::Running, pid, None)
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
