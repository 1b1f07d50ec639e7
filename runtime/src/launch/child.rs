//! The child's steps, in order. Any failure ends it before the command runs.

use std::os::fd::{AsFd, AsRawFd};
use std::path::Path;

use rustix::io::{Errno, FdFlags};
use rustix::process::Signal;

use super::channel::{Channel, Report};
use super::command::Command;
use super::procfs::Procfs;
use super::{Launch, credentials, handles, init, namespaces, start, terminal, tuning};
use crate::failure::{During, Failure, Result, Step};
use crate::landlock::Rules;
use crate::rootfs::{self, Resolver};
use crate::sandbox::{Descriptors, Pause, Root, Workdir};
use crate::sys;

/// What was done for the child before its first step.
#[derive(Clone, Copy)]
pub(super) struct Birth {
    /// It was cloned into its v2 cgroup.
    pub(super) in_cgroup: bool,
    /// A relay has joined the existing namespaces.
    pub(super) relayed: bool,
}

/// Returns the child's exit status, unless it becomes the command.
pub(super) fn run(launch: &Launch<'_>, birth: Birth) -> u8 {
    set_up_and_run(launch, birth).unwrap_or_else(|failure| launch.channel.fail(failure))
}

fn set_up_and_run(launch: &Launch<'_>, birth: Birth) -> Result<u8> {
    let (sandbox, process) = (&launch.plan.sandbox, &launch.plan.sandbox.process);
    tie_to_launcher(launch)?;
    let rules = match sandbox.root {
        Root::Joined { .. } => settle_in(launch)?,
        _ => build_surroundings(launch, birth)?,
    };

    let home = Command::look_up_home(sandbox);
    tuning::apply_inside(&process.tuning)?;
    if process.new_keyring {
        credentials::leave_keyring()?;
    }
    let entered = process
        .privileged_workdir
        .then(|| enter_workdir(&process.workdir));
    credentials::apply(sandbox)?;
    // A change of ids clears the parent-death signal.
    tie_to_launcher(launch)?;
    wait_at_gate(launch)?;
    let workdir = entered
        .and_then(Result::ok)
        .map_or_else(|| enter_workdir(&process.workdir), Ok)?;
    if process.new_session {
        rustix::process::setsid().during(Step::Session)?;
    }
    if process.terminal.is_some() {
        terminal::take_control()?;
    }

    let mut command = Command::new(launch, rules, workdir, home)?;
    if sandbox.supervision.pauses.contains(&Pause::Ready) {
        command.find_program()?;
        wait_for_launcher(&launch.channel, Pause::Ready)?;
        start::wait_to_be_started(launch)?;
    }
    command.run_hooks()?;
    match &sandbox.supervision.init {
        Some(init) => init::run(launch, init, command),
        None => Err(command.exec(|| Ok(()))),
    }
}

/// Takes the child from the host into its cgroup, namespaces and root. Returns the Landlock rules
/// that mirror the root.
fn build_surroundings(launch: &Launch<'_>, birth: Birth) -> Result<Rules> {
    let sandbox = &launch.plan.sandbox;
    launch.enter_cgroup(birth.in_cgroup)?;
    withhold_descriptors(launch)?;
    first_pauses(launch)?;
    if !birth.relayed {
        tuning::apply_outside(&sandbox.process.tuning)?;
        namespaces::join_existing(&sandbox.namespaces)?;
    }

    let procfs = Procfs::open()?;
    namespaces::configure(launch, &procfs)?;
    if sandbox.process.undumpable {
        credentials::become_undumpable()?;
    }
    procfs.set_file_label(sandbox)?;
    let mut rules = Rules::new(launch.plan.landlock)?;
    let mut root = rootfs::Builder::new(sandbox, &launch.sources, &mut rules)?;
    if let Some(builder) = &sandbox.namespaces.builder {
        root.open_sources()?;
        credentials::set_ids(builder)?;
    }
    procfs.set_sysctls(&sandbox.sysctls)?;
    root.apply_all(&sandbox.filesystem)?;
    let terminal = sandbox
        .process
        .terminal
        .map(|_| terminal::open(root.resolver()))
        .transpose()?;
    if let Some(terminal) = &terminal {
        root.show_console(&terminal.slave)?;
    }
    pause(launch, Pause::Mounted)?;
    sandbox
        .hooks
        .run(&sandbox.hooks.before_entering, || root.visit())?;
    let stage = root.finish_and_enter()?;
    terminal.map_or(Ok(()), |terminal| terminal.adopt(launch))?;

    namespaces::nest_user(&sandbox.namespaces, &procfs)?;
    procfs.set_exec_labels(&sandbox.process)?;
    handles::hand_over(launch, &procfs, stage)?;
    if let Some(init) = &sandbox.supervision.init {
        init::conceal(init, &procfs)?;
    }
    // With `procfs` goes the last handle on anything outside the new root.
    Ok(rules)
}

/// The same for a child that the relay has cloned into a running sandbox.
fn settle_in(launch: &Launch<'_>) -> Result<Rules> {
    first_pauses(launch)?;
    if launch.plan.sandbox.process.terminal.is_some() {
        terminal::open(&Resolver::of_own_root()?)?.adopt(launch)?;
    }
    Rules::new(launch.plan.landlock)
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
pub(super) fn withhold_descriptors(launch: &Launch<'_>) -> Result<()> {
    let plan = launch.plan;
    match &plan.sandbox.process.descriptors {
        Descriptors::Only(extra) => {
            let mut ours = vec![launch.channel.as_fd().as_raw_fd()];
            ours.extend(launch.start_socket.as_ref().map(AsRawFd::as_raw_fd));
            ours.extend((launch.listener_socket.iter()).map(|socket| socket.as_fd().as_raw_fd()));
            ours.extend(launch.sources.descriptors());
            sys::close_all_except([extra, &plan.used_descriptors[..], &ours].concat())
        }
        Descriptors::AllBut(launchers) => launchers
            .iter()
            .try_for_each(|&number| sys::close_span(number as u32, number as u32)),
    }
    .during(Step::Descriptors)
}

fn first_pauses(launch: &Launch<'_>) -> Result<()> {
    if launch.needs_help() {
        wait_for_launcher(&launch.channel, Pause::Cloned)?;
    }
    pause(launch, Pause::Cloned)
}

fn pause(launch: &Launch<'_>, at: Pause) -> Result<()> {
    if launch.plan.sandbox.supervision.pauses.contains(&at) {
        wait_for_launcher(&launch.channel, at)?;
    }
    Ok(())
}

pub(super) fn wait_for_launcher(channel: &Channel, at: Pause) -> Result<()> {
    channel.send(&Report::Paused(at))?;
    match channel.receive()? {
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
