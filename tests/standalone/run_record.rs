//! Planning writes nothing, and a run's record lets any later launch finish it.

use rustix::process::Signal;

use super::shadows::{plant, visible};
use super::trust::let_the_clock_tick;
use crate::cases;
use crate::support::needs::GIT;
use crate::support::{Case, Run, World};

pub fn cases() -> Vec<Case> {
    cases![
        a_dry_run_writes_nothing_and_describes_the_real_run.needs(GIT),
        a_notice_is_not_lost_when_a_later_step_fails,
        a_launch_elsewhere_finishes_a_killed_run,
        records_are_reused_and_spare_ones_removed,
        a_run_that_goes_on_stays_suspect_when_others_come_and_go,
    ]
}

const RECORDS: &str = "~/.local/state/orka/running-v1";

fn a_dry_run_writes_nothing_and_describes_the_real_run(world: &World) {
    plant(world, ".env sub/.env");
    world.write(".orkashadow", ".env\n!sub/.env\n");
    world
        .host("git init -q . && git init -q sub/nested && git add .orkashadow")
        .ok();
    let listing = || world.host("find ~ -printf '%p %s %C@\\n' | sort").ok();
    // With the home writable, our own directories have to be made before the command can make them.
    let options = ["--rw", &world.text("~")];
    let describe = || {
        world
            .sandbox(&[&options[..], &["--dry-run"]].concat(), "true")
            .ok()
    };

    let before = listing();
    let described = describe();
    assert_eq!(listing(), before);
    world.sandbox(&options, "true").ok();
    assert_ne!(listing(), before);
    assert_eq!(describe(), described);
}

fn a_notice_is_not_lost_when_a_later_step_fails(world: &World) {
    world
        .host("cd ~ && orka-run --seccomp-profile absent.json -- true")
        .fails(125, &["is not mounted", "absent.json"]);
}

fn a_launch_elsewhere_finishes_a_killed_run(world: &World) {
    plant(world, ".env");
    world.write("~/.config/orka/orkashadow", ".env\n");
    let elsewhere = world.at(world.home.clone(), world.path("~/elsewhere"));
    let mut other = elsewhere.sandboxed(&[], "echo ready; read line").start();
    assert_eq!(other.line(), "ready");
    // With no pattern and no repository there is no watcher, which would finish the run itself.
    let mut killed = world
        .sandboxed(&[], "echo ready; sleep 1000")
        .env("XDG_CONFIG_HOME", "/nonexistent")
        .start();
    assert_eq!(killed.line(), "ready");
    killed.signal(Signal::KILL);
    killed.finish();

    elsewhere.sandbox(&[], "true").ok();
    let_the_clock_tick();
    world.write(".orkashadow", "!.env\n");
    assert_eq!(visible(world, &[], ".env"), ".env");
    other.send("");
    other.finish().ok();
}

fn records_are_reused_and_spare_ones_removed(world: &World) {
    let count = || std::fs::read_dir(world.path(RECORDS)).unwrap().count();
    let mut runs = Vec::from_iter((0..5).map(|_| world.sandboxed(&[], "echo ready; cat").start()));
    runs.iter_mut()
        .for_each(|run| assert_eq!(run.line(), "ready"));
    assert!(count() >= 5);
    runs.into_iter().for_each(|run| drop(run.finish().ok()));

    let after_the_burst = count();
    world.sandbox(&[], "true").ok();
    assert_eq!(count(), after_the_burst);
    world
        .host(&format!(
            "touch -d '1 hour ago' {RECORDS}/*; for run in 1 2 3 4 5; do orka-run -- true; done"
        ))
        .ok();
    assert_eq!(count(), 1);
    assert_eq!(
        world.host("ls ~/.cache/orka/scratch-v1").ok(),
        world.host(&format!("ls {RECORDS}")).ok()
    );
}

fn a_run_that_goes_on_stays_suspect_when_others_come_and_go(world: &World) {
    plant(world, ".env");
    world.write("~/.config/orka/orkashadow", ".env\n");
    let mut lasting = world
        .sandboxed(
            &[],
            "echo ready; read line; echo '!.env' >.orkashadow; echo planted; cat",
        )
        .start();
    assert_eq!(lasting.line(), "ready");
    world.host("sleep 0.1; for round in 1 2 3; do for run in 1 2 3 4; do orka-run -- true & done; wait; done").ok();
    lasting.send("");
    assert_eq!(lasting.line(), "planted");
    assert_eq!(visible(world, &[], ".env"), "");
    lasting.finish().ok();
    assert_eq!(visible(world, &[], ".env"), "");
}
