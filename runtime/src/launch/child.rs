//! The child's steps, in order. Any failure ends it before the command runs.

use super::command::{Command, enter_workdir};
use super::procfs::Procfs;
use super::{
    Launch, credentials, descriptors, handles, init, namespaces, network, signals, start, terminal,
    tuning,
};
use crate::failure::{During, Result, Step};
use crate::landlock::Rules;
use crate::rootfs::{self, Resolver};
use crate::sandbox::{Pause, Root};

/// What was done for the child before its first step.
#[derive(Clone, Copy)]
pub(super) struct AlreadyDone {
    /// It was cloned into its v2 cgroup.
    pub(super) in_cgroup: bool,
    /// A relay has joined the existing namespaces.
    pub(super) relayed: bool,
}

/// Returns the child's exit status, unless it becomes the command.
///
/// # Safety
/// Only for [a child process](super#safety-in-child-processes).
#[allow(unsafe_code)]
pub(super) unsafe fn run(launch: &Launch<'_>, done: AlreadyDone) -> u8 {
    // SAFETY: this is a child process, as the caller has promised.
    unsafe { set_up_and_run(launch, done) }.unwrap_or_else(|failure| launch.channel.fail(failure))
}

/// # Safety
/// Only for [a child process](super#safety-in-child-processes).
#[allow(unsafe_code)]
unsafe fn set_up_and_run(launch: &Launch<'_>, done: AlreadyDone) -> Result<u8> {
    let (sandbox, process) = (&launch.plan.sandbox, &launch.plan.sandbox.process);
    signals::set_parent_death_signal(launch)?;
    let rules = match sandbox.root {
        Root::Joined { .. } => set_up_in_running_sandbox(launch)?,
        // SAFETY: this is a child process, as the caller has promised. It has opened nothing.
        _ => unsafe { set_up_new_sandbox(launch, done) }?,
    };

    if process.reopen_null {
        descriptors::reopen_null()?;
    }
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
    signals::set_parent_death_signal(launch)?;
    descriptors::wait_for_input_and_withhold(launch)?;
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
    let is_found = sandbox.supervision.pauses.contains(&Pause::Ready);
    if is_found {
        command.find_program()?;
        command.send_listeners()?;
        launch.channel.pause(Pause::Ready)?;
        start::wait_to_be_started(launch)?;
    }
    let ended = command
        .run_hooks()
        .and_then(|()| match &sandbox.supervision.init {
            // SAFETY: this is a child process, as the caller has promised. Of all that it has
            // opened, only `command` is left.
            Some(init) => unsafe { init::run(launch, init, command) },
            None => Err(command.exec(|| Ok(()))),
        });
    match ended {
        Err(failure) if is_found => start::fail_late(launch, failure),
        other => other,
    }
}

/// Takes the child from the host into its cgroup, namespaces and root. Returns the Landlock rules
/// that mirror the root.
///
/// # Safety
/// Only for [a child process](super#safety-in-child-processes) that has opened nothing yet.
#[allow(unsafe_code)]
unsafe fn set_up_new_sandbox(launch: &Launch<'_>, done: AlreadyDone) -> Result<Rules> {
    let sandbox = &launch.plan.sandbox;
    launch.enter_cgroup(done.in_cgroup)?;
    // SAFETY: this child has just entered its cgroup, and has opened nothing.
    unsafe { descriptors::close_unneeded(launch) }?;
    first_pauses(launch)?;
    if !done.relayed {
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
    root.report_opening_to(launch.open_events);
    root.apply_all(&sandbox.filesystem)?;
    let terminal = sandbox
        .process
        .terminal
        .map(|_| terminal::open(root.resolver()))
        .transpose()?;
    if let Some(terminal) = &terminal {
        root.show_console(&terminal.slave)?;
    }
    let launcher_has_network = network::enter(launch)?;
    pause(launch, Pause::Mounted)?;
    sandbox
        .hooks
        .run(&sandbox.hooks.before_entering, None, || {
            root.enter_for_hook()
        })?;
    let staging = root.finish_and_enter()?;
    terminal.map_or(Ok(()), |terminal| terminal.adopt(launch))?;

    namespaces::nest_user(&sandbox.namespaces, &procfs)?;
    procfs.set_exec_labels(&sandbox.process)?;
    handles::open_and_send(launch, &procfs, staging, launcher_has_network)?;
    if let Some(init) = &sandbox.supervision.init {
        // SAFETY: this is a child process, as the caller has promised.
        unsafe { init::hide_command_line(init, &procfs) }?;
    }
    // Returning drops `procfs`, the last descriptor of anything outside the new root.
    Ok(rules)
}

/// The same for a child that the relay has cloned into a running sandbox.
fn set_up_in_running_sandbox(launch: &Launch<'_>) -> Result<Rules> {
    first_pauses(launch)?;
    let sandbox = &launch.plan.sandbox;
    if sandbox.process.terminal.is_some() {
        // A terminal belongs to the ids that open it, and the launcher's may have no mapping here.
        if let Some(builder) = &sandbox.namespaces.builder {
            credentials::set_ids_and_stay_privileged(builder)?;
        }
        terminal::open(&Resolver::of_own_root()?)?.adopt(launch)?;
    }
    Rules::new(launch.plan.landlock)
}

fn first_pauses(launch: &Launch<'_>) -> Result<()> {
    if launch.needs_launcher() {
        launch.channel.pause(Pause::Cloned)?;
    }
    pause(launch, Pause::Cloned)
}

fn pause(launch: &Launch<'_>, at: Pause) -> Result<()> {
    if launch.plan.sandbox.supervision.pauses.contains(&at) {
        launch.channel.pause(at)?;
    }
    Ok(())
}
