//! A job as an engine's command line, and running that.

use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::fd::AsRawFd;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Child, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::Builder;
use std::time::{Duration, Instant};

use nix::sys::signal::{SigSet, SigmaskHow, Signal, kill};
use nix::unistd::Pid;
use orka_host::{Outcome, Printable, user_file};
#[cfg(feature = "native")]
use orka_native::control::{Identity, Listing, Record};
use orka_policy::{Caller, Job, Run, View};
use rustix::process::{WaitId, WaitIdOptions};

use super::environment::{self, VALUES_FILE, Values};
use super::mount_sources::MountSources;
use super::options::{add_confinement, add_limits, refuse_unenforceable};
use super::{CommandLine, Container, Tool, mounts};
use crate::Error;

/// How long a container has to end by itself once a signal has told it to.
const GRACE: Duration = Duration::from_secs(5);
const KILL_INTERVAL: Duration = Duration::from_millis(250);

#[derive(Debug)]
pub(crate) struct Session {
    tool: Tool,
    /// The container's name.
    pub(crate) name: String,
    pub(crate) is_preserved: bool,
    command: CommandLine,
    values: Values,
    timeout: Option<Duration>,
    /// If so, SIGINT and SIGQUIT need not mean that it is to end.
    is_interactive: bool,
    view: View,
    #[cfg(feature = "native")]
    listing: Listing,
}

impl Session {
    /// The job starts in its `workdir`, else where the current directory shows, else where the image says.
    pub(crate) fn new(
        tool: Tool,
        job: &Job,
        container: &Container,
        caller: &Caller,
    ) -> Result<Self, Error> {
        refuse_unenforceable(tool, job, container)?;
        let mut view = orka_policy::plan(job, caller)?;
        let name = format!("orka-{:012x}", user_file::unique() >> 16);

        let mut run = tool.command();
        if let (Tool::Podman, Some(runtime)) = (tool, &container.oci_runtime) {
            run.option("--runtime", runtime);
        }
        run.push("run").option("--name", &name);
        for (flag, is_wanted) in [
            ("--rm", !container.preserve),
            ("--interactive", container.stdin),
            ("--tty", container.terminal),
            ("--read-only", container.read_only_root),
            ("--pull=never", container.never_pull && tool != Tool::Apple),
        ] {
            run.extend(is_wanted.then_some(flag));
        }
        add_confinement(&mut run, tool, container, caller);
        add_limits(&mut run, tool, job);
        run.extend(&container.more_options);
        if container.stdin {
            run.extend(tool.detach_keys());
        }
        // Under SELinux a container could read none of the host's files. The other remedy, `:z`,
        // would change the labels of the user's files for good.
        if matches!(tool, Tool::Docker | Tool::Podman)
            && !(view.trees.is_empty() && job.internal_mounts.is_empty())
        {
            run.push("--security-opt=label=disable");
        }

        let mut variables = view.git_variables(caller);
        mounts::add_to(
            &mut run,
            tool,
            job,
            &mut view,
            container,
            &mut variables,
            MountSources::new(caller),
        )?;
        let values = environment::add_to(&mut run, job, caller, variables)?;
        let workdir = view.workdir(job, caller, Path::new(""));
        if workdir.is_absolute() && (job.workdir.is_some() || !container.starts_where_image_says) {
            run.option("--workdir", workdir);
        }
        if let Some(entrypoint) = &container.entrypoint {
            run.option("--entrypoint", entrypoint);
        }
        run.push(&container.image).extend(&job.command);
        Ok(Self {
            #[cfg(feature = "native")]
            listing: Listing::new(&Identity::of(job, caller)?, job, &view).in_container(
                tool.program(),
                &name,
                (container.entrypoint.as_deref()).unwrap_or(container.image.as_ref()),
            ),
            tool,
            name,
            command: run,
            values,
            timeout: job.timeout,
            is_interactive: container.stdin,
            is_preserved: container.preserve,
            view,
        })
    }

    /// The dry run: whole lines for a shell.
    pub(crate) fn command_line(&self) -> String {
        let names = self
            .values
            .0
            .iter()
            .map(|(name, _)| format!(" {}", Printable(name)));
        let values = match names.collect::<String>().as_str() {
            "" => String::new(),
            names => format!("# {VALUES_FILE} sets{names}\n"),
        };
        let snapshot = self.view.snapshot.iter();
        let snapshot = snapshot.map(|plan| format!("# snapshot: {}\n", Printable(&plan.project)));
        format!("{values}{}{}\n", snapshot.collect::<String>(), self.command)
    }

    /// Other threads must have SIGALRM and the signals that end a program blocked.
    pub(crate) fn run_to_end(&self) -> Result<Outcome, Error> {
        let mut command = self.command.clone();
        let values = self
            .values_file()
            .map_err(Error::io("write to", std::env::temp_dir()))?;
        if let Some(file) = &values {
            command.set("--env-file", format!("/dev/fd/{}", file.as_raw_fd()));
        }
        let run = Run::begin(&self.view)?;
        // A state directory that cannot be written is no reason to stop the command.
        #[cfg(feature = "native")]
        let _listed = Record::create(&self.listing);
        let ran = run.keep_in_step(|| {
            let engine = command.to_command().spawn();
            drop(values);
            engine
                .and_then(|engine| self.supervise(engine))
                .map_err(|error| command.cannot_start(error))
        });
        // No engine tells who has made a file.
        run.finish(ran.map_err(Error::from).flatten(), &|_| false)
    }

    /// A file with no name, which the engine inherits.
    fn values_file(&self) -> io::Result<Option<File>> {
        if self.values.0.is_empty() {
            return Ok(None);
        }
        let mut file = tempfile::tempfile()?;
        file.write_all(&self.values.file())?;
        file.rewind()?;
        rustix::io::fcntl_setfd(&file, rustix::io::FdFlags::empty())?;
        Ok(Some(file))
    }

    /// Outlasts the signals that would end us, so that the work is delivered and no container is left.
    fn supervise(&self, mut engine: Child) -> io::Result<Outcome> {
        use Signal::{SIGALRM, SIGHUP, SIGINT, SIGQUIT, SIGTERM};
        let signals = SigSet::from_iter([SIGALRM, SIGHUP, SIGINT, SIGQUIT, SIGTERM]);
        let earlier = signals.thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
        let pid = rustix::process::Pid::from_child(&engine);
        let deadline = self
            .timeout
            .and_then(|timeout| Instant::now().checked_add(timeout));
        let has_ended = AtomicBool::new(false);
        let (mut last_signal, mut cut_short) = (None, None);
        let timed_out = std::thread::scope(|scope| {
            let timer = deadline.map(|deadline| {
                let has_ended = &has_ended;
                Builder::new().spawn_scoped(scope, move || self.kill_at(deadline, has_ended))
            });
            let give_up = |_: &io::Error| {
                let _ = kill(Pid::from_raw(pid.as_raw_pid()), Signal::SIGKILL);
            };
            let timer = timer.transpose().inspect_err(give_up)?;
            let waiter = Builder::new().spawn_scoped(scope, || {
                // It stays a zombie, so that its id cannot be another process's while we signal it.
                let options = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
                let _ = rustix::io::retry_on_intr(|| {
                    rustix::process::waitid(WaitId::Pid(pid), options)
                });
                has_ended.store(true, Ordering::SeqCst);
                let _ = kill(Pid::this(), SIGALRM);
            });
            if let Err(error) = waiter.inspect_err(give_up) {
                has_ended.store(true, Ordering::SeqCst);
                timer.inspect(|timer| timer.thread().unpark());
                return Err(error);
            }
            let mut grace = None;
            while let Ok(signal) = signals.wait() {
                match signal {
                    SIGALRM if has_ended.load(Ordering::SeqCst) => break,
                    SIGALRM => continue,
                    // The terminal has sent it to the engine too.
                    SIGINT | SIGQUIT if is_in_foreground() => {}
                    // Until it passes signals on, Podman takes this one itself, and exits with 0.
                    SIGTERM if self.kill(&["--signal", "TERM"]) => {}
                    _ => {
                        cut_short = cut_short.or((signal == SIGTERM).then_some(signal as i32));
                        let _ = kill(Pid::from_raw(pid.as_raw_pid()), signal);
                    }
                }
                last_signal = Some(signal);
                if grace.is_none() && (matches!(signal, SIGTERM | SIGHUP) || !self.is_interactive) {
                    let killer = || self.kill_at(Instant::now() + GRACE, &has_ended);
                    grace = Builder::new()
                        .spawn_scoped(scope, killer)
                        .inspect_err(give_up)
                        .ok();
                }
            }
            timer
                .iter()
                .chain(&grace)
                .for_each(|killer| killer.thread().unpark());
            Ok(timer.is_some_and(|timer| timer.join().unwrap_or(false)))
        });
        let status = engine.wait();
        // The engine's client can end while its container goes on.
        if last_signal.is_some()
            || status
                .as_ref()
                .is_ok_and(|status| status.signal().is_some())
        {
            self.kill(&[]);
        }
        earlier.thread_set_mask()?;
        let (status, timed_out) = (status?, timed_out?);
        Ok(
            match status.signal().or(cut_short.filter(|_| status.success())) {
                _ if timed_out => Outcome::TimedOut,
                Some(signal) => Outcome::Exited(128 + signal as u8),
                None => Outcome::Exited(status.code().unwrap_or(125) as u8),
            },
        )
    }

    /// Returns whether `deadline` came before the end. The container may not exist yet by then.
    fn kill_at(&self, deadline: Instant, has_ended: &AtomicBool) -> bool {
        let mut is_late = false;
        while !has_ended.load(Ordering::SeqCst) {
            let left = deadline.checked_duration_since(Instant::now());
            if left.is_none() {
                is_late = true;
                self.kill(&[]);
            }
            std::thread::park_timeout(left.unwrap_or(KILL_INTERVAL));
        }
        is_late
    }

    /// Returns whether there was a container to take the signal.
    fn kill(&self, options: &[&str]) -> bool {
        let mut command = self
            .tool
            .command()
            .push("kill")
            .extend(options)
            .push(&self.name)
            .to_command();
        command
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .status()
            .is_ok_and(|status| status.success())
    }
}

fn is_in_foreground() -> bool {
    File::open("/dev/tty").is_ok_and(|terminal| {
        rustix::termios::tcgetpgrp(terminal) == Ok(rustix::process::getpgrp())
    })
}
