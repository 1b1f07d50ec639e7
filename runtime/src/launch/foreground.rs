//! Handing the terminal back to the launcher's process group when a sandbox has ended.
//!
//! An interactive shell makes a group of its own the terminal's foreground group, and restores the
//! old one when it exits. In a PID namespace it cannot, because the old group has no id there, and a
//! shell that is killed never gets that far. The script that started the sandbox would then be in the
//! background, and be stopped by `SIGTTIN` when it next read the terminal.

use std::os::fd::OwnedFd;

use nix::sys::signal::{SigSet, SigmaskHow, Signal};
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::process::Pid;
use rustix::termios::{tcgetpgrp, tcsetpgrp};

pub(super) fn controlling_terminal() -> Option<OwnedFd> {
    let flags = OFlags::NOCTTY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    rustix::fs::open(c"/dev/tty", flags, Mode::empty()).ok()
}

/// `None` if the group is led from outside our PID namespace. rustix would reject its id, which is 0.
fn own_group() -> Option<Pid> {
    Pid::from_raw(nix::unistd::getpgrp().as_raw())
}

/// Whether this process is in the foreground group of a controlling terminal.
pub(super) fn is_ours() -> bool {
    let foreground = controlling_terminal().and_then(|terminal| tcgetpgrp(terminal).ok());
    foreground.is_some() && foreground == own_group()
}

/// Makes our group the foreground group again, if the sandbox whose first process is `first` has kept
/// the terminal. Any other group keeps it, as the user's shell must after Ctrl-Z and `bg`.
pub(super) fn take_back(first: Pid) -> Option<()> {
    let (terminal, ours) = (controlling_terminal()?, own_group()?);
    let holder = tcgetpgrp(&terminal).ok().filter(|&group| group != ours)?;
    let is_empty = rustix::process::test_kill_process_group(holder) == Err(Errno::SRCH);
    if !is_empty && !is_left_in_sandbox(holder, first) {
        return None;
    }
    // Unless SIGTTOU is blocked, the kernel stops a background process that makes this call.
    let mask = SigSet::from(Signal::SIGTTOU)
        .thread_swap_mask(SigmaskHow::SIG_BLOCK)
        .ok()?;
    let _ = tcsetpgrp(&terminal, ours);
    mask.thread_set_mask().ok()
}

/// Whether `leader` is in a PID namespace that `first` has for itself, where it outlasts the command.
fn is_left_in_sandbox(leader: Pid, first: Pid) -> bool {
    let namespace = |pid: Pid| std::fs::read_link(format!("/proc/{pid}/ns/pid")).ok();
    let theirs = namespace(leader);
    theirs.is_some() && theirs == namespace(first) && theirs != namespace(rustix::process::getpid())
}
