//! The child's steps, in order. Any failure ends it before the command runs.

use std::os::fd::{AsFd, AsRawFd};
use std::path::Path;

use rustix::io::{Errno, FdFlags};
use rustix::process::Signal;

use super::channel::Report;
use super::command::Command;
use super::procfs::Procfs;
use super::{Launch, credentials, handles, init, namespaces};
use crate::failure::{During, Failure, Result, Step};
use crate::landlock::Rules;
use crate::sandbox::{Descriptors, Pause, Workdir};
use crate::{rootfs, sys};

/// Returns the child's exit status, unless it becomes the command.
pub(super) fn run(launch: &Launch<'_>) -> u8 {
    set_up_and_run(launch).unwrap_or_else(|failure| launch.channel.fail(failure))
}

fn set_up_and_run(launch: &Launch<'_>) -> Result<u8> {
    let sandbox = &launch.plan.sandbox;
    tie_to_launcher(launch)?;
    withhold_descriptors(launch)?;
    pause(launch, Pause::Cloned)?;

    let procfs = Procfs::open()?;
    namespaces::configure(sandbox, launch.caller, &procfs)?;
    procfs.set_labels(sandbox)?;
    let mut rules = Rules::new(launch.plan.landlock)?;
    rootfs::build_and_enter(sandbox, &mut rules)?;
    namespaces::nest_user(&sandbox.namespaces, &procfs)?;
    handles::hand_over(launch, &procfs)?;
    if let Some(init) = &sandbox.supervision.init {
        init::conceal(init, &procfs)?;
    }
    // The last handle on anything outside the new root.
    drop(procfs);

    credentials::apply(&sandbox.credentials)?;
    // A change of ids clears the parent-death signal.
    tie_to_launcher(launch)?;
    wait_at_gate(launch)?;
    let workdir = enter_workdir(&sandbox.process.workdir)?;
    if sandbox.process.new_session {
        rustix::process::setsid().during(Step::Session)?;
    }

    let mut command = Command::new(launch, rules, workdir)?;
    match &sandbox.supervision.init {
        Some(init) => init::run(launch, init, command),
        None => Err(command.exec(|| Ok(()))),
    }
}

pub(super) fn tie_to_launcher(launch: &Launch<'_>) -> Result<()> {
    if launch.plan.sandbox.supervision.die_with_launcher {
        rustix::process::set_parent_process_death_signal(Some(Signal::KILL))
            .during(Step::Supervise)?;
        // The launcher sends nothing unasked, so input means that it died before that call.
        if launch.channel.is_ready()? {
            return Err(Errno::SRCH).during(Step::Supervise);
        }
    }
    Ok(())
}

/// Closes what neither set-up nor the command needs, and keeps set-up's own from the command.
fn withhold_descriptors(launch: &Launch<'_>) -> Result<()> {
    let plan = launch.plan;
    match &plan.sandbox.process.descriptors {
        Descriptors::Only(extra) => {
            let ours = [launch.channel.as_fd().as_raw_fd()];
            sys::close_all_except([extra, &plan.used_descriptors[..], &ours].concat())
        }
        Descriptors::AllBut(launchers) => launchers
            .iter()
            .try_for_each(|&number| sys::close_span(number as u32, number as u32)),
    }
    .during(Step::Descriptors)
}

fn pause(launch: &Launch<'_>, at: Pause) -> Result<()> {
    if !launch.plan.sandbox.supervision.pauses.contains(&at) {
        return Ok(());
    }
    launch.channel.send(&Report::Paused(at))?;
    match launch.channel.receive()? {
        Some(Report::Resume) => Ok(()),
        other => Err(Report::unexpected(other)),
    }
}

/// Waits for the gate, the last descriptor that set-up uses, then keeps them all from the command.
fn wait_at_gate(launch: &Launch<'_>) -> Result<()> {
    if let Some(gate) = launch.plan.sandbox.supervision.gate {
        let read = || rustix::io::read(sys::inherited(gate)?, &mut [0u8; 1]);
        rustix::io::retry_on_intr(read).during_on(Step::Descriptors, gate.to_string())?;
    }
    for used in launch
        .plan
        .used_descriptors
        .iter()
        .filter_map(|&number| sys::inherited(number).ok())
    {
        rustix::io::fcntl_setfd(used, FdFlags::CLOEXEC).during(Step::Descriptors)?;
    }
    Ok(())
}

fn enter_workdir(workdir: &Workdir) -> Result<&Path> {
    let mut entered = Ok(Path::new("/"));
    for candidate in &workdir.candidates {
        entered = rustix::process::chdir(candidate)
            .map(|()| candidate.as_path())
            .during_on(Step::Workdir, candidate);
        if entered.is_ok() {
            break;
        }
    }
    let entered = entered?;
    // A link into /proc/self/fd can lead outside the root, and the kernel then says so here.
    match rustix::process::getcwd(Vec::new()) {
        Ok(path) if !path.as_bytes().starts_with(b"/") => {
            Err(Failure::new(Step::Workdir, entered, 0).explained("it is outside the sandbox"))
        }
        Ok(_) | Err(Errno::NAMETOOLONG) => Ok(entered),
        Err(errno) => Err(errno).during_on(Step::Workdir, entered),
    }
}
