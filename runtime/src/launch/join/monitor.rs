//! The process that init forks for each joiner, and that is the joined command's parent.
//!
//! It has all that init has: the namespaces, the cgroup, the credentials, the Landlock domain and
//! the notifying filter. The command then takes the same last steps as the sandbox's first.
//!
//! It leads the command's session, because the kernel stops a process group for Ctrl-Z only if
//! its parent is in the same session.

use std::fs::File;
use std::io::{Read, Seek};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::time::{Duration, Instant};

use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use orka_host::waiting;
use rustix::io::Errno;
use rustix::process::{self, Pid, WaitOptions};
use rustix::termios::{tcgetpgrp, tcsetpgrp};

use super::JoinedCommand;
use crate::failure::{During, Result, Step};
use crate::landlock::Rules;
use crate::launch::channel::{Channel, Report};
use crate::launch::command::{Command, enter_workdir};
use crate::launch::{Launch, signals, terminal};
use crate::plan::Plan;
use crate::rootfs::Resolver;
use crate::sandbox::{Descriptors, Process, Sandbox, Supervision};
use crate::sys;

/// How long the sandbox outlasts its first command while joined ones run. Without this, a joined
/// `kill` that ends the first command would be killed itself, before it could report its success.
const GRACE: Duration = Duration::from_millis(500);

/// Init's list of the monitors that it has not reaped.
#[derive(Default)]
pub(in crate::launch) struct Monitors(Vec<Pid>);

impl Monitors {
    /// Forks a monitor for each joiner that the launcher has sent. A failure concerns only the joiner.
    ///
    /// # Safety
    /// Only for init, which is [a child process](crate::launch#safety-in-child-processes).
    #[allow(unsafe_code)]
    pub(in crate::launch) unsafe fn admit_waiting(&mut self, launch: &Launch<'_>) {
        while launch.channel.is_ready().unwrap_or(false)
            && let Ok(mut received) = launch.channel.receive_with_descriptors()
            && let (Some(Report::Join), Some(socket)) =
                (received.report, received.descriptors.pop())
        {
            let mut joiner = Some(Channel::from(socket));
            // SAFETY: this closure runs only in the process that is cloned below.
            let monitor = || (joiner.take()).map_or(0, |joiner| unsafe { run(launch, joiner) });
            // SAFETY: a child process has one thread, and there are no flags.
            match unsafe { sys::clone(0, monitor) }.during(Step::Spawn) {
                Ok((pid, _)) => self.0.push(pid),
                Err(failure) => drop(joiner.map(|joiner| joiner.fail(failure))),
            }
        }
    }

    pub(in crate::launch) fn forget(&mut self, ended: Pid) {
        self.0.retain(|&monitor| monitor != ended);
    }

    /// Waits until all have ended, but no longer than [`GRACE`].
    pub(in crate::launch) fn let_finish(&mut self) {
        let mut deadline = None;
        while !self.0.is_empty() {
            let deadline = *deadline.get_or_insert_with(|| Instant::now() + GRACE);
            let Some(left) = deadline.checked_duration_since(Instant::now()) else {
                return;
            };
            match process::wait(WaitOptions::NOHANG) {
                Ok(Some((pid, _))) => self.forget(pid),
                Ok(None) => drop(sys::wait_for_signal(&Signal::SIGCHLD.into(), Some(left))),
                Err(_) => return,
            }
        }
    }
}

/// # Safety
/// Only for [a child process](crate::launch#safety-in-child-processes) that init has just cloned.
#[allow(unsafe_code)]
unsafe fn run(first: &Launch<'_>, joiner: Channel) -> u8 {
    // SAFETY: the owners of all other descriptors are in init's frames.
    let closed = unsafe { sys::close_all_except(vec![joiner.as_fd().as_raw_fd()]) };
    let prepared = (closed.during(Step::Descriptors)).and_then(|()| prepare(first, &joiner));
    let (plan, terminal, in_foreground) = match prepared {
        Ok(prepared) => prepared,
        Err(failure) => return joiner.fail(failure),
    };
    let launch = Launch {
        plan: &plan,
        channel: joiner,
        signals: first.signals,
        caller: first.caller,
        attacher: None,
        start_socket: None,
        listener_socket: None,
        open_events: None,
        sources: Default::default(),
    };
    // SAFETY: this is a child process, as the caller has promised.
    let started = unsafe { start(&launch, terminal.as_ref().filter(|_| in_foreground)) };
    let status = started.and_then(|command| {
        let monitor = Monitor {
            joiner: &launch.channel,
            command,
            terminal,
        };
        (monitor.supervise()).inspect_err(|_| monitor.signal(libc::SIGKILL, true))
    });
    status.unwrap_or_else(|failure| launch.channel.fail(failure))
}

/// Takes the joiner's terminal and streams. Returns what to run, the terminal's slave, and whether
/// the command starts in the foreground.
fn prepare(first: &Launch<'_>, joiner: &Channel) -> Result<(Plan, Option<OwnedFd>, bool)> {
    // A `kill -TERM -1` in the sandbox is not meant for us, and SIGTTOU would stop us.
    SigSet::all().thread_block().during(Step::Supervise)?;
    process::setsid().during(Step::Session)?;
    let mut slave = None;
    let descriptors = loop {
        let received = joiner.receive_with_descriptors()?;
        match received.report {
            Some(Report::OpenTerminal) => {
                let pair = terminal::open(&Resolver::of_own_root()?)?;
                process::ioctl_tiocsctty(&pair.slave).during(Step::Session)?;
                let ends = [pair.master.as_fd(), pair.slave.as_fd()];
                joiner.send_with_descriptors(&Report::Terminal, &ends)?;
                slave = Some(pair.slave);
            }
            Some(Report::Start) => break <[OwnedFd; 4]>::try_from(received.descriptors),
            other => return Err(Report::unexpected(other)),
        }
    };
    let [file, input, output, errors] =
        (descriptors.map_err(|_| Errno::BADMSG)).during(Step::Descriptors)?;
    replace_streams([&input, &output, &errors])?;
    let (mut file, mut text) = (File::from(file), Vec::new());
    (file.rewind().and_then(|()| file.read_to_end(&mut text))).during(Step::Describe)?;
    let command: JoinedCommand =
        (serde_json::from_slice(&text).map_err(|_| Errno::BADMSG)).during(Step::Describe)?;
    let in_foreground = command.in_foreground;
    let plan = Plan::new(describe(&first.plan.sandbox, command))?;
    Ok((plan, slave, in_foreground))
}

fn replace_streams([input, output, errors]: [&OwnedFd; 3]) -> Result<()> {
    rustix::stdio::dup2_stdin(input)
        .and_then(|()| rustix::stdio::dup2_stdout(output))
        .and_then(|()| rustix::stdio::dup2_stderr(errors))
        .during(Step::Descriptors)
}

/// The part of the `first` command's sandbox that is not inherited from init.
fn describe(first: &Sandbox, command: JoinedCommand) -> Sandbox {
    let mut process = Process {
        program: command.arguments.first().cloned().unwrap_or_default(),
        arguments: command.arguments,
        descriptors: Descriptors::default(),
        default_signals: true,
        ..first.process.clone()
    };
    for (name, value) in command.variables {
        process.environment.retain(|(other, _)| *other != name);
        process.environment.push((name, value));
    }
    if let Some(workdir) = command.workdir {
        process.workdir.candidates = vec![workdir];
    }
    Sandbox {
        process,
        seccomp: first.seccomp.clone(),
        supervision: Supervision {
            die_with_launcher: true,
            ..Supervision::default()
        },
        ..Sandbox::default()
    }
}

/// Starts the command as the leader of a process group, which gets the foreground of `terminal`.
///
/// # Safety
/// Only for [a child process](crate::launch#safety-in-child-processes).
#[allow(unsafe_code)]
unsafe fn start(launch: &Launch<'_>, terminal: Option<&OwnedFd>) -> Result<Pid> {
    let workdir = enter_workdir(&launch.plan.sandbox.process.workdir)?;
    let home = Command::look_up_home(&launch.plan.sandbox);
    let command = Command::new(launch, Rules::new(launch.plan.landlock)?, workdir, home)?;
    let lead_group = || {
        process::setpgid(None, None)
            .and_then(|()| terminal.map_or(Ok(()), |slave| tcsetpgrp(slave, process::getpid())))
            .during(Step::Session)
    };
    // SAFETY: this is a child process, and `lead_group` only makes system calls.
    unsafe { command.start(lead_group) }
}

struct Monitor<'a> {
    joiner: &'a Channel,
    /// It is also the id of its process group.
    command: Pid,
    terminal: Option<OwnedFd>,
}

impl Monitor<'_> {
    fn supervise(&self) -> Result<u8> {
        // Our copies would keep the joiner from seeing that the command has closed a stream.
        let (placeholder, _) = rustix::pipe::pipe().during(Step::Descriptors)?;
        replace_streams([&placeholder; 3])?;
        let children = SignalFd::with_flags(&Signal::SIGCHLD.into(), SfdFlags::SFD_NONBLOCK);
        let children = children.during(Step::Supervise)?;
        loop {
            let sources = [children.as_fd(), self.joiner.as_fd()];
            let [has_changed, has_order] =
                waiting::for_any(sources, None).during(Step::Supervise)?;
            if has_order {
                self.obey(self.joiner.receive()?)?;
            }
            if has_changed {
                children.read_signal().during(Step::Supervise)?;
                if let Some(status) = self.report_change()? {
                    return Ok(status);
                }
            }
        }
    }

    /// The joiner's end counts as an error.
    fn obey(&self, order: Option<Report>) -> Result<()> {
        match order {
            Some(Report::Signal { signal, to_group }) => self.signal(signal, to_group),
            Some(Report::Continue { in_foreground }) => {
                // A shell that was never stopped may have given the terminal to a job of its own.
                let is_ours = |slave: &&OwnedFd| tcgetpgrp(slave) == Ok(process::getpid());
                if in_foreground && self.terminal.as_ref().filter(is_ours).is_some() {
                    self.give_terminal_to(self.command);
                }
                self.signal(libc::SIGCONT, true);
            }
            other => return Err(Report::unexpected(other)),
        }
        Ok(())
    }

    /// Tells the joiner if the command has stopped or ended, and returns its status if it has ended.
    fn report_change(&self) -> Result<Option<u8>> {
        let options = WaitOptions::NOHANG | WaitOptions::UNTRACED;
        let changed = process::waitpid(Some(self.command), options).during(Step::Supervise)?;
        let Some((_, status)) = changed else {
            return Ok(None);
        };
        // As a shell does. Our exit would otherwise hang up on what the command has left running.
        self.give_terminal_to(process::getpid());
        if let Some(signal) = status.stopping_signal() {
            return self.joiner.send(&Report::Stopped(signal)).map(|()| None);
        }
        let status = signals::shell_status(status.exit_status(), status.terminating_signal());
        self.joiner.send_if_room(&Report::Exited(status));
        Ok(Some(status))
    }

    fn give_terminal_to(&self, group: Pid) {
        // It fails once the joiner has closed the terminal.
        let _ = self.terminal.as_ref().map(|slave| tcsetpgrp(slave, group));
    }

    fn signal(&self, signal: i32, to_group: bool) {
        if let Some(signal) = process::Signal::from_named_raw(signal) {
            // The command may have left its group, which is then empty.
            if !to_group || process::kill_process_group(self.command, signal).is_err() {
                let _ = process::kill_process(self.command, signal);
            }
        }
    }
}
