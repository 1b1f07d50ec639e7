//! Runs that are killed or overlap still get their audit, and leave nothing of ours.

use rustix::process::Signal;

use super::audit::GITLINK;
use super::host::TOOLS;
use super::{host, inside, repository};
use crate::cases;
use crate::standalone::changes::watcher;
use crate::support::{Case, Run, Running, World, eventually};

pub fn cases() -> Vec<Case> {
    cases![
        the_watcher_audits_for_a_killed_launcher,
        the_next_launch_audits_a_killed_run,
        so_does_the_last_run_that_outlasts_it,
        runs_share_the_placeholder,
        a_placeholder_that_was_tampered_with_is_not_used_again,
    ]
}

fn start_planting(world: &World) -> Running {
    let script = format!("{TOOLS}{GITLINK}; echo done; read never");
    let mut running = world.sandboxed(&[], &script).start();
    running.line();
    running
}

fn the_watcher_audits_for_a_killed_launcher(world: &World) {
    repository(world, "");
    let running = start_planting(world);
    watcher(world, &running);
    running.signal(Signal::KILL);
    running.finish().fails(-9, &["config.untrusted"]);
    host(
        world,
        "git status; test ! -e ~/ran; test ! -e .git/commondir",
    );
    host(world, &format!("{TOOLS}{}", GITLINK.replace("evil", "own")));
    inside(world, &[], "true");
}

/// As a power cut would: neither the launcher nor its watcher gets to tidy up.
fn kill_both(world: &World, running: Running) {
    let watcher = watcher(world, &running);
    rustix::process::kill_process(watcher, Signal::STOP).unwrap();
    running.signal(Signal::KILL);
    rustix::process::kill_process(watcher, Signal::KILL).unwrap();
    running.finish();
    // Its output can end before its locks are released.
    eventually("the watcher has ended", || {
        let status = std::fs::read_to_string(format!("/proc/{}/stat", watcher.as_raw_pid()));
        status.map_or(true, |status| status.contains(") Z "))
    });
}

/// What was planted is disarmed, and no later launch makes that audit again.
fn assert_audit_is_done(world: &World) {
    host(
        world,
        "git status; test ! -e ~/ran; test ! -e .git/commondir",
    );

    // After a run that ended in order, what the user sets up is the user's.
    host(world, &format!("{TOOLS}{}", GITLINK.replace("evil", "own")));
    inside(world, &[], "true");
}

fn the_next_launch_audits_a_killed_run(world: &World) {
    repository(world, "");
    kill_both(world, start_planting(world));
    assert_eq!(world.read(".git/commondir"), "./\n");
    world.sandbox(&[], "true").fails(0, &["config.untrusted"]);
    assert_audit_is_done(world);
}

fn so_does_the_last_run_that_outlasts_it(world: &World) {
    repository(world, "");
    let killed = start_planting(world);
    let mut other = world.sandboxed(&[], "echo ready; cat").start();
    other.line();
    kill_both(world, killed);
    other.finish().fails(0, &["config.untrusted"]);
    assert_audit_is_done(world);
}

fn runs_share_the_placeholder(world: &World) {
    repository(world, "");
    let script = "echo ready; read go; echo ../evil >.git/commondir";
    let [mut first, mut second] = [(); 2].map(|()| world.sandboxed(&[], script).start());
    first.line();
    second.line();
    host(
        world,
        "for n in $(seq 8); do orka-run -- git status --porcelain & done 2>&1 | { ! grep .; }",
    );
    first.finish().fails(2, &["Read-only"]);
    second.finish().fails(2, &["Read-only"]);
    assert!(!world.path(".git/commondir").exists());
}

fn a_placeholder_that_was_tampered_with_is_not_used_again(world: &World) {
    repository(world, "");
    let look = "touch alias; echo ../evil >alias; cat .git/commondir";
    for tampering in ["true", "echo .. >$spare", ": >$spare", "ln -f $spare alias"] {
        inside(world, &[], "true");
        host(
            world,
            &format!("spare=$(ls ~/.cache/orka/git-v1/*.commondir) && {tampering}"),
        );
        assert_eq!(inside(world, &[], look), "./", "{tampering}");
        assert!(!world.path(".git/commondir").exists());
    }
}
