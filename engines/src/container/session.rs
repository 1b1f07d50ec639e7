//! A lowered job, and running its engine.

use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::fd::AsRawFd;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{Child, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::Builder;
use std::time::{Duration, Instant};

use nix::sys::signal::{SigSet, SigmaskHow, Signal, kill};
use nix::unistd::Pid;
use orka_policy::Progress;
use orka_runtime::trust::Records;
use orka_runtime::{Outcome, Printable};
use rustix::process::{WaitId, WaitIdOptions};

use super::environment::{VALUES_FILE, Values};
use super::links::Links;
use super::{CommandLine, Tool};
use crate::Error;
use crate::vacancies::Vacancies;
use crate::view::View;
use crate::view::git::explain_failure;

/// How long a container has to end by itself once a signal has told it to.
const GRACE: Duration = Duration::from_secs(5);
const KILL_INTERVAL: Duration = Duration::from_millis(250);

#[derive(Debug)]
pub struct Session {
    pub(super) tool: Tool,
    /// The container's name.
    pub name: String,
    pub(super) command: CommandLine,
    pub(super) values: Values,
    pub(super) timeout: Option<Duration>,
    /// If so, SIGINT and SIGQUIT need not mean that it is to end.
    pub(super) is_interactive: bool,
    pub(super) records: Records,
    pub(super) vacancies: Vacancies,
    pub(super) writable: Vec<PathBuf>,
    pub(super) links: Links,
    pub(super) view: View,
}

impl Session {
    /// What the user should hear about before the run, a line each.
    pub fn notices(&self) -> &[String] {
        &self.view.notices
    }

    /// The dry run: whole lines for a shell.
    pub fn describe(&self) -> String {
        let names = self
            .values
            .0
            .iter()
            .map(|(name, _)| format!(" {}", Printable(name)));
        match names.collect::<String>().as_str() {
            "" => format!("{}\n", self.command),
            names => format!("# {VALUES_FILE} sets{names}\n{}\n", self.command),
        }
    }

    /// Runs the job to its end, on our standard streams. `notify` gets what the user should hear
    /// about. Other threads must have SIGALRM and the signals that end a program blocked.
    pub fn run(&self, notify: fn(&str)) -> Result<Outcome, Error> {
        let mut command = self.command.clone();
        let values = self
            .values_file()
            .map_err(Error::io("write to", std::env::temp_dir()))?;
        if let Some(file) = &values {
            command.set("--env-file", format!("/dev/fd/{}", file.as_raw_fd()));
        }
        let note = self.vacancies.begin()?;
        let journal = self.records.begin_run(&self.writable)?;
        let ran = self.run_engine(&command, values, notify);
        self.vacancies.end(&note, notify);
        journal.end();
        self.links.restore(notify);
        ran.inspect(|outcome| explain_failure(&self.view.git, *outcome, notify))
    }

    fn run_engine(
        &self,
        command: &CommandLine,
        values: Option<File>,
        notify: fn(&str),
    ) -> Result<Outcome, Error> {
        let run = self.view.git.begin(&self.view.shadows, notify)?;
        let mut progress = Progress::default();
        let outcome = run.keep_in_step(&mut progress, || {
            let engine = command.to_command().spawn();
            drop(values);
            engine.and_then(|engine| self.supervise(engine))
        });
        // No engine tells who has made a file.
        run.finish(progress, &|_| false)?;
        outcome?.map_err(|error| command.cannot_start(error))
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
