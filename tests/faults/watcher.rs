//! The process that keeps shadows in place, and tidies up for a killed launcher.

use rustix::process::{Pid, Signal, kill_process};

use super::injection::sweep;
use super::leftovers::Inventory;
use super::strace::{ATTACHING, Tracer};
use super::trials::child_of;
use super::verdict::Fault;
use crate::cases;
use crate::support::needs::{GIT, STRACE};
use crate::support::{Case, Run, World, amount};

pub fn cases() -> Vec<Case> {
    cases![
        the_watch_covers_or_ends_the_sandbox
            .needs(STRACE)
            .needs(ATTACHING)
            .user_only(),
        it_tidies_up_for_a_launcher_with_threads
            .needs(GIT)
            .user_only(),
        a_directory_that_is_mounted_twice_is_watched_twice.root_only(),
        a_set_up_that_fails_late_keeps_its_remedy
            .needs(STRACE)
            .user_only(),
    ]
}

/// By then the launcher is starting the watch.
fn a_set_up_that_fails_late_keeps_its_remedy(world: &World) {
    let fault = "-e inject=fsopen:error=ENOSPC:delay_enter=100ms";
    world
        .host(&format!(
            "strace -f -o /dev/null {fault} orka-run --shadow .env -- true"
        ))
        .fails(125, &["fs.mount-max"]);
}

fn it_tidies_up_for_a_launcher_with_threads(world: &World) {
    world.host("git init -q").ok();
    for round in 0..amount(10, 500) {
        let options = ["--allow-host", "allowed.invalid"];
        let mut running = world
            .sandboxed(&options, &format!("echo started; read go; echo {round} >.git/SQUASH_MSG; echo written; exec sleep 1000"))
            .start();
        assert_eq!(running.line(), "started");
        watcher_of(world, running.pid());
        running.send("go");
        assert_eq!(running.line(), "written");
        running.signal(Signal::KILL);
        // The watcher shares the output, so this waits for it too.
        running.finish();
        assert_eq!(world.read(".git/SQUASH_MSG"), format!("{round}\n"));
    }
}

fn a_directory_that_is_mounted_twice_is_watched_twice(world: &World) {
    world
        .host("mkdir one two && mount --bind one two && echo 1 | tee ~/first.key ~/second.key")
        .ok();
    let script = "echo started; for name in first second; do
        until [ -e one/$name.key ] && [ ! -s one/$name.key ] && [ ! -s two/$name.key ]; do sleep 0.002; done
        echo covered; done";
    let mut running = world.sandboxed(&["--shadow", "*.key"], script).start();
    assert_eq!(running.line(), "started");
    // The watch's first search may find the first; only an event tells of the second.
    for name in ["first", "second"] {
        world.host(&format!("mv ~/{name}.key one")).ok();
        assert_eq!(running.line(), "covered");
    }
    running.finish().ok();
}

fn the_watch_covers_or_ends_the_sandbox(world: &World) {
    rustix::process::set_child_subreaper(Some(rustix::process::getpid())).unwrap();
    world.write(".orkashadow", ".env\n");
    let (tracer, inventory) = (Tracer::new(world), Inventory::take(world));
    let script = "await() { until [ -e $1 ] && [ ! -s $1 ]; do sleep 0.002; done; }
        await first/.env; echo watched; await new/.env; await .env
        until [ ! -w .orkashadow ]; do sleep 0.002; done; echo covered";
    let inject = |title: &str, options: &str, _: Fault<'_>| {
        println!("{title}");
        world.host("rm -rf first new; mkdir ~/first ~/new; echo 1 | tee .env ~/.env ~/first/.env ~/new/.env; cp .orkashadow ~").ok();
        let mut running = world
            .sandboxed(&["--timeout", "60"], &format!("echo started; {script}"))
            .start();
        assert_eq!(running.line(), "started");
        world.host("mv ~/first .").ok();
        assert_eq!(running.line(), "watched");
        let watcher = watcher_of(world, running.pid());
        kill_process(watcher, Signal::STOP).unwrap();
        world.host("mv ~/.env ~/.orkashadow ~/new .").ok();
        tracer.follow_stopped(watcher, options);
        let ran = running.finish();
        if (ran.status, &*ran.stdout) != (0, "covered\n") {
            ran.fails(125, &["could no longer be shadowed"]);
        }
        inventory.await_processes();
        tracer.has_injected()
    };
    inject("traced", "", Fault::Harmless);
    sweep(&tracer.points(None), amount(15, usize::MAX), inject);
}

fn watcher_of(world: &World, launcher: Pid) -> Pid {
    child_of(world, launcher, "-x sandbox-watch")
}
