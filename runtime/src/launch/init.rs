//! The sandbox's init: starts the command, reaps orphans, delivers signals and enforces the timeout.
//!
//! It shares the caller's process group, as the command does, so a terminal's Ctrl-C or a
//! `kill -- -PGID` reaches all three processes. The kernel signals a group's newest members first,
//! so init has its own copy of such a signal before the launcher can ask it to forward one, and
//! knows that the command has it too.

use std::ffi::CString;
use std::mem::ManuallyDrop;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::Path;
use std::time::{Duration, Instant};

use nix::sys::signal::{SigSet, Signal};
use rustix::fs::{FlockOperation, Mode, OFlags};
use rustix::io::Errno;
use rustix::process::{DumpableBehavior, Pid, WaitOptions};

use super::channel::Report;
use super::command::{Command, load_filters};
use super::join::Monitors;
use super::procfs::Procfs;
use super::{Launch, credentials, signals};
use crate::failure::{During, Result, Step};
use crate::sandbox::{Capabilities, IdMaps, Init, Sandbox};
use crate::sys;

/// A request to forward a signal counts as a duplicate if init got that signal itself this recently.
const DUPLICATE_WINDOW: Duration = Duration::from_secs(1);

/// Leaves nothing of the launcher's command line or environment to be read through `/proc`.
///
/// # Safety
/// Only for [a child process](super#safety-in-child-processes).
#[allow(unsafe_code)]
pub(super) unsafe fn hide_command_line(init: &Init, procfs: &Procfs) -> Result<()> {
    let hide_command_line = || {
        let mut buffer = [0; 1024];
        let stat = procfs.read("self/stat", &mut buffer)?;
        // SAFETY: `stat` comes from a procfs that is known to be real. A child has one thread, and
        // takes its strings from the plan, which owns copies of them.
        unsafe { sys::wipe_arguments_and_environment(stat, init.title.as_bytes()) }?;
        rustix::thread::set_name(&CString::new(init.title.as_str()).map_err(|_| Errno::INVAL)?)
    };
    hide_command_line().during(Step::Supervise)
}

/// Starts the command, supervises it, and returns its status.
///
/// # Safety
/// Only for [a child process](super#safety-in-child-processes). Afterwards it may use no
/// descriptor but the channel.
#[allow(unsafe_code)]
pub(super) unsafe fn run(launch: &Launch<'_>, init: &Init, mut command: Command<'_>) -> Result<u8> {
    let dumpable = if init.inspectable {
        DumpableBehavior::Dumpable
    } else {
        DumpableBehavior::NotDumpable
    };
    rustix::process::set_dumpable_behavior(dumpable).during(Step::Supervise)?;
    let locks = init
        .lock_files
        .iter()
        .map(|path| lock(path))
        .collect::<Result<Vec<_>>>()?;

    let awaited = sys::with_signal(
        launch.signals.forwarded | Signal::SIGCHLD,
        signals::request(),
    );
    awaited.thread_block().during(Step::Supervise)?;

    if launch.plan.sandbox.is_joinable() {
        command.enter_domain()?;
    }

    let mut kept: Vec<_> = locks
        .iter()
        .map(AsRawFd::as_raw_fd)
        .chain(init.hold)
        .collect();
    kept.push(launch.channel.as_fd().as_raw_fd());
    let sandbox = &launch.plan.sandbox;
    let remaining = remaining_capabilities(sandbox);
    // SAFETY: this is a child process, as the caller has promised. From here on it uses only the
    // channel and `locks`, which are in `kept`.
    let command = unsafe {
        if init.inspectable && !sandbox.seccomp.is_empty() {
            start_and_filter_self(launch, command, kept, remaining)?
        } else {
            let command = command.start(|| Ok(()))?;
            drop_capabilities_and_descriptors(kept, remaining)?;
            command
        }
    };

    // Signals that reached init before the command existed did not reach the command. Discard
    // them, so that the launcher's requests to forward them are not taken for duplicates.
    while sys::wait_for_signal(&launch.signals.forwarded, Some(Duration::ZERO)).is_ok() {}

    let deadline = init
        .timeout
        .and_then(|timeout| Instant::now().checked_add(timeout));
    Reaper {
        launch,
        init,
        command,
        status: None,
        direct_signals: Vec::new(),
        has_forwarded_stop: false,
        monitors: Monitors::default(),
    }
    .supervise(&awaited, deadline)
}

fn lock(path: &Path) -> Result<OwnedFd> {
    let flags = OFlags::RDONLY | OFlags::NOCTTY | OFlags::CLOEXEC;
    let file = rustix::fs::open(path, flags, Mode::empty()).during_on(Step::OpenLockFile, path)?;
    rustix::fs::fcntl_lock(&file, FlockOperation::NonBlockingLockShared)
        .during_on(Step::LockFile, path)?;
    Ok(file)
}

/// The capabilities that init keeps once the command has started, or `None` if it has none to drop.
fn remaining_capabilities(sandbox: &Sandbox) -> Option<Capabilities> {
    let held = sandbox.credentials.capabilities.map(|held| held.permitted);
    // Where there are several users, the command may become another, and must still get signals.
    let kept = match sandbox.namespaces.id_maps {
        IdMaps::Ranges(_) => held.unwrap_or(0) & rustix::thread::CapabilitySet::KILL.bits(),
        _ => 0,
    };
    // Each command that joins gets its own from init.
    (held != Some(0) && !sandbox.is_joinable()).then_some(Capabilities {
        effective: kept,
        permitted: kept,
        ..Capabilities::default()
    })
}

/// Gives up what init had only in order to pass it to the command.
///
/// # Safety
/// As for [`sys::close_all_except`].
#[allow(unsafe_code)]
unsafe fn drop_capabilities_and_descriptors(
    kept_descriptors: Vec<i32>,
    remaining: Option<Capabilities>,
) -> Result<()> {
    remaining.map_or(Ok(()), credentials::set_capabilities)?;
    // SAFETY: the caller makes the same promise.
    unsafe { sys::close_all_except(kept_descriptors) }.during(Step::Descriptors)
}

/// Both processes load the filters, side by side, and the command waits until init has: it must
/// never be able to trace an init that is less confined than itself.
///
/// # Safety
/// Only for [a child process](super#safety-in-child-processes). Afterwards it may use no
/// descriptor but those in `kept`.
#[allow(unsafe_code)]
unsafe fn start_and_filter_self(
    launch: &Launch<'_>,
    mut command: Command<'_>,
    mut kept: Vec<i32>,
    remaining: Option<Capabilities>,
) -> Result<Pid> {
    let (filtered, announce) =
        rustix::pipe::pipe_with(rustix::pipe::PipeFlags::CLOEXEC).during(Step::Spawn)?;
    let mut announce = Some(announce);
    let run_command = || {
        drop(announce.take());
        command.exec_as_child(|| match rustix::io::read(&filtered, &mut [0u8; 1]) {
            Ok(0) => Err(Errno::SRCH).during(Step::Seccomp),
            other => other.map(drop).during(Step::Seccomp),
        })
    };
    // SAFETY: a child process has one thread, and there are no flags.
    let (pid, _) = unsafe { sys::clone(0, run_command) }.during(Step::Spawn)?;
    drop((command, filtered));
    // After a failure it stays open until init has reported that, or the command would report first.
    let announce = ManuallyDrop::new(announce.expect("only the command closes it"));
    kept.push(announce.as_raw_fd());
    // SAFETY: `announce` is kept, this function has dropped its other descriptors, and the caller
    // vouches for the rest.
    unsafe { drop_capabilities_and_descriptors(kept, remaining) }?;
    load_filters(&launch.plan.sandbox)?;
    rustix::io::write(&*announce, &[0]).during(Step::Seccomp)?;
    drop(ManuallyDrop::into_inner(announce));
    Ok(pid)
}

struct Reaper<'a> {
    launch: &'a Launch<'a>,
    init: &'a Init,
    command: Pid,
    /// The command's, once it has ended.
    status: Option<u8>,
    /// Signals that came from outside straight to init, and when.
    direct_signals: Vec<(i32, Instant)>,
    /// Whether it has sent the command a stop signal, and no SIGCONT since.
    has_forwarded_stop: bool,
    monitors: Monitors,
}

impl Reaper<'_> {
    fn supervise(mut self, awaited: &SigSet, deadline: Option<Instant>) -> Result<u8> {
        loop {
            let remaining =
                deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
            if remaining == Some(Duration::ZERO) {
                self.tell_launcher(&Report::TimedOut);
                self.signal_command(libc::SIGKILL);
                return Ok(124);
            }
            let finished = match sys::wait_for_signal(awaited, remaining) {
                Ok(taken) if taken.signal == libc::SIGCHLD => self.reap(WaitOptions::NOHANG)?,
                Ok(taken) if taken.signal == signals::request() => {
                    match taken.value {
                        0 => self.admit_joiners(),
                        signal => self.forward(signal),
                    }
                    None
                }
                Ok(taken) => {
                    self.note_direct_signal(taken.signal, taken.sender);
                    None
                }
                Err(Errno::AGAIN | Errno::INTR) => None,
                // The command's filter, which an inspectable init shares, refuses the call.
                Err(_) if deadline.is_none() => self.reap(WaitOptions::empty())?,
                Err(errno) => return Err(errno).during(Step::Supervise),
            };
            if let Some(status) = finished {
                self.monitors.let_finish();
                return Ok(status);
            }
        }
    }

    /// Collects what has ended, and returns the status if init's work is done.
    fn reap(&mut self, mut options: WaitOptions) -> Result<Option<u8>> {
        options.set(
            WaitOptions::UNTRACED | WaitOptions::CONTINUED,
            self.init.job_control,
        );
        let was_running = self.status.is_none();
        loop {
            let status = match rustix::process::wait(options) {
                Ok(Some((pid, status))) if pid == self.command && self.status.is_none() => status,
                Ok(Some((pid, status))) if status.exited() || status.signaled() => {
                    self.monitors.forget(pid);
                    continue;
                }
                Ok(Some(_)) | Err(Errno::INTR) => continue,
                Ok(None) => break,
                Err(Errno::CHILD) if self.status.is_some() => return Ok(self.status),
                Err(errno) => return Err(errno).during(Step::Supervise),
            };
            if let Some(signal) = status.stopping_signal() {
                self.tell_launcher(&Report::Stopped(signal));
            } else if status.continued() {
                self.tell_launcher(&Report::Continued);
            } else {
                self.status = Some(signals::shell_status(
                    status.exit_status(),
                    status.terminating_signal(),
                ));
                if !self.init.linger {
                    return Ok(self.status);
                }
                options.insert(WaitOptions::NOHANG);
            }
        }
        if let Some(status) = self.status.filter(|_| was_running) {
            self.tell_launcher(&Report::Lingering(status));
        }
        Ok(None)
    }

    #[allow(unsafe_code)]
    fn admit_joiners(&mut self) {
        if self.launch.plan.sandbox.is_joinable() {
            // SAFETY: only `run` makes a `Reaper`, and its caller has promised that this is init.
            unsafe { self.monitors.admit_waiting(self.launch) };
        }
    }

    /// Never blocks: a stopped launcher must not be able to hold up the timeout.
    fn tell_launcher(&self, report: &Report) {
        self.launch.channel.send_if_room(report);
    }

    fn note_direct_signal(&mut self, signal: i32, sender: i32) {
        self.direct_signals
            .retain(|(_, at)| at.elapsed() < DUPLICATE_WINDOW);
        let is_pid_one = rustix::process::getpid().is_init();
        if sender == 0 || !is_pid_one {
            self.direct_signals.push((signal, Instant::now()));
        }
    }

    fn forward(&mut self, signal: i32) {
        let duplicate = self
            .direct_signals
            .iter()
            .position(|&(seen, at)| seen == signal && at.elapsed() < DUPLICATE_WINDOW);
        let was_group_wide = duplicate
            .map(|index| self.direct_signals.remove(index))
            .is_some();
        // nix, because a group led from outside the namespace has the id 0, which rustix rejects.
        let group_of = |pid| nix::unistd::getpgid(Some(nix::unistd::Pid::from_raw(pid)));
        // A quick SIGCONT discards init's own copy of a stop signal, so the launcher's is forwarded
        // late. The command's own SIGCONT may have come before that.
        let undoes_stop = signal == libc::SIGCONT && std::mem::take(&mut self.has_forwarded_stop);
        if undoes_stop || !(was_group_wide && group_of(self.command.as_raw_pid()) == group_of(0)) {
            self.has_forwarded_stop |= signals::STOPS.iter().any(|&stop| stop as i32 == signal);
            self.signal_command(signal);
        }
    }

    fn signal_command(&self, signal: i32) {
        if let (None, Some(signal)) = (self.status, rustix::process::Signal::from_named_raw(signal))
        {
            let _ = rustix::process::kill_process(self.command, signal);
        }
    }
}
