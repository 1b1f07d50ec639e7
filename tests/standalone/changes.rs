//! Shadows while the host changes the project under a running command.

use rustix::process::{Pid, Signal};

use super::shadows::plant;
use super::watching::limited;
use crate::cases;
use crate::support::needs::{BWRAP, STRACE};
use crate::support::{Case, Run, Running, World, eventually};

pub fn cases() -> Vec<Case> {
    cases![
        a_file_saved_by_rename_is_shadowed_again.needs(BWRAP),
        new_matches_are_shadowed_and_reported,
        nothing_new_shows_in_a_shadowed_directory,
        a_replaced_directory_is_covered_and_pinned_again,
        a_replaced_pattern_file_is_read_only_again,
        every_view_of_a_new_match_is_covered,
        a_name_that_an_overlay_has_missed_is_shadowed,
        a_directory_that_replaces_a_mount_is_watched,
        a_change_in_a_moved_tree_ends_the_sandbox,
        the_command_cannot_move_a_tree_away_from_the_watcher,
        a_later_mount_shows_only_where_nothing_is_protected,
        a_flood_of_changes_loses_nothing,
        running_out_of_watches_is_reported_and_survived,
        ctrl_z_does_not_stop_the_watch,
        losing_the_watch_ends_the_sandbox,
        a_failed_mount_ends_the_sandbox.needs(STRACE).user_only(),
        the_watch_ends_with_the_launcher,
    ]
}

/// A shell in a sandbox, which runs each line that it is sent.
pub struct Inside(pub Running);

pub const SERVE: &str = "echo ready; while read -r line; do echo $(eval \"$line\" 2>&1); done";

impl Inside {
    pub fn start(mut command: std::process::Command) -> Self {
        let mut running = command.start();
        assert_eq!(running.line(), "ready");
        Self(running)
    }

    pub fn new(world: &World, options: &[&str]) -> Self {
        Self::start(world.sandboxed(options, SERVE))
    }

    pub fn ask(&mut self, script: &str) -> String {
        self.0.send(script);
        self.0.line()
    }

    /// Waits until the files exist and are empty.
    #[track_caller]
    pub fn await_shadows(&mut self, names: &str) {
        eventually(&format!("{names} is shadowed"), || {
            self.ask(&format!("cat {names}")).is_empty()
        });
    }
}

/// The process that watches for the sandbox of `running`, once it has started.
pub fn watcher(world: &World, running: &Running) -> Pid {
    let launcher = running.pid();
    let find = format!(
        "for pid in $(cat /proc/{launcher}/task/*/children); do grep -lx sandbox-watch /proc/$pid/comm; done | tr -dc 0-9"
    );
    eventually("the watch starts", || !world.host(&find).stdout.is_empty());
    Pid::from_raw(world.host(&find).stdout.parse().unwrap()).unwrap()
}

const SAVE: &str = "echo saved >.draft && mv .draft .env";

fn a_file_saved_by_rename_is_shadowed_again(world: &World) {
    plant(world, ".env");
    let mut plain_mask = world.command("bwrap");
    plain_mask.args([
        "--dev-bind",
        "/",
        "/",
        "--dev-bind",
        "/dev/null",
        &world.text(".env"),
        "sh",
        "-c",
        SERVE,
    ]);
    let (mut unwatched, mut inside) = (
        Inside::start(plain_mask),
        Inside::new(world, &["--shadow", ".env"]),
    );
    assert_eq!(unwatched.ask("cat .env"), "");
    for _ in 0..5 {
        world.host(SAVE).ok();
        inside.await_shadows(".env");
    }
    assert_eq!(unwatched.ask("cat .env"), "saved");
    assert!(inside.ask("rm -f .env").contains("busy"));
    assert_eq!(world.read(".env"), "saved\n");
}

fn new_matches_are_shadowed_and_reported(world: &World) {
    plant(world, "config/plain ~/staged/deep/a.key");
    let mut inside = Inside::new(
        world,
        &[
            "--shadow",
            "config/.env",
            "--shadow",
            "*.key",
            "--shadow",
            "vault/",
            "--shadow",
            "!public.key",
        ],
    );
    watcher(world, &inside.0);
    plant(world, "config/.env new/deep/er/b.key vault/c public.key");
    world
        .host("mv ~/staged moved && echo target >linked && ln -s linked link.key")
        .ok();
    inside.await_shadows("config/.env new/deep/er/b.key moved/deep/a.key linked");
    eventually("vault is covered", || {
        inside.ask("touch vault/probe").contains("Read-only")
    });
    assert_eq!(
        inside.ask("cat config/plain public.key vault/* 2>/dev/null"),
        "config/plain public.key"
    );
    assert!(inside.ask("mv config other").contains("busy"));

    let report = inside.0.finish().stderr;
    assert!(
        report.contains("/config/.env, which appeared during the run: config/.env (--shadow)"),
        "{report}"
    );
}

fn nothing_new_shows_in_a_shadowed_directory(world: &World) {
    plant(world, "secrets/old");
    let mut inside = Inside::new(world, &["--shadow", "secrets/"]);
    plant(world, "secrets/new");
    world.host("echo saved >draft && mv draft secrets/old").ok();
    assert_eq!(inside.ask("ls secrets; cat secrets/*"), "old");
}

fn a_replaced_directory_is_covered_and_pinned_again(world: &World) {
    plant(world, "app/config/prod.yaml secrets/key");
    let mut inside = Inside::new(
        world,
        &["--shadow", "/app/config/prod.yaml", "--shadow", "/secrets/"],
    );
    for _ in 0..3 {
        world.host("mkdir ~/new && cp -r app secrets ~/new && rm -r app secrets && mv ~/new/* . && rmdir ~/new").ok();
        inside.await_shadows("app/config/prod.yaml secrets/key");
        let is_pinned = "cd app && perl -e 'print rename(q(config), q(other)) ? rename(q(other), q(config)) : $!'";
        eventually("its parent is pinned", || {
            inside.ask(is_pinned).contains("busy")
        });
    }
}

fn a_replaced_pattern_file_is_read_only_again(world: &World) {
    world.write(".orkashadow", "/a\n");
    let mut inside = Inside::new(world, &[]);
    world.host("echo /b >draft && mv draft .orkashadow").ok();
    eventually("it is read-only", || {
        inside.ask("touch .orkashadow").contains("Read-only")
    });
    assert_eq!(inside.ask("cat .orkashadow"), "/b");
}

fn every_view_of_a_new_match_is_covered(world: &World) {
    plant(world, "sub/plain ~/other/new.key");
    world.write(".orkashadow", "/sub/new.key\n/covered/new.key\n");
    world.host("mkdir covered").ok();
    let covering = format!("../other:{}", world.text("covered"));
    let mut inside = Inside::new(
        world,
        &["--ro", "sub:/again", "--rw", ".:/twice", "--ro", &covering],
    );
    plant(world, "covered/new.key sub/new.key");
    inside.await_shadows("sub/new.key /again/new.key /twice/sub/new.key /twice/covered/new.key");
    assert_eq!(inside.ask("cat covered/new.key"), "~/other/new.key");
}

fn a_name_that_an_overlay_has_missed_is_shadowed(world: &World) {
    let options = ["--discard-writes", "--shadow", ".env", "--shadow", "vault/"];
    let mut inside = Inside::new(world, &options);
    assert_eq!(inside.ask("ls -d .env new vault 2>/dev/null"), "");
    plant(world, ".env new/deep/.env vault/key");
    inside.await_shadows(".env new/deep/.env");
    eventually("vault is covered", || {
        inside.ask("touch vault/probe").contains("Read-only")
    });
    assert_eq!(world.read("new/deep/.env"), "new/deep/.env\n");
}

fn a_directory_that_replaces_a_mount_is_watched(world: &World) {
    plant(world, "covered/plain ~/other/plain");
    let covering = format!("../other:{}", world.text("covered"));
    let mut inside = Inside::new(world, &["--shadow", "*.key", "--ro", &covering]);
    world.host("rm -r covered").ok();
    plant(world, "covered/new.key");
    inside.await_shadows("covered/new.key");
}

fn a_change_in_a_moved_tree_ends_the_sandbox(world: &World) {
    plant(world, "~/moved/plain ~/removed/plain");
    let options = [
        "--shadow",
        "*.key",
        "--ro",
        "../moved",
        "--ro",
        "../removed",
    ];
    let mut inside = Inside::new(world, &options);
    plant(world, "~/removed/first.key");
    inside.await_shadows("~/removed/first.key");
    world.host("rm -r ~/removed && mv ~/moved ~/away").ok();
    plant(world, "second.key");
    inside.await_shadows("second.key");
    inside.0.send("sleep 1000");
    plant(world, "~/away/new.key");
    let ended = inside.0.finish();
    ended.fails(125, &["/moved was moved during the run"]);
}

fn a_later_mount_shows_only_where_nothing_is_protected(world: &World) {
    world.host("mkdir later && mkfifo ready go").ok();
    let seen = |options: &str| {
        let script = format!(
            "orka-run {options} -- sh -c 'echo >ready; read _ <go; ls later' & \
             read _ <ready; mount -t tmpfs none later; touch later/a.key; echo >go; wait $!"
        );
        let mut host = world.command("unshare");
        host.args([
            "-Urm",
            "sh",
            "-ec",
            &format!("mount --make-rshared /; {script}"),
        ]);
        host.run().ok()
    };
    assert_eq!(seen(""), "a.key");
    assert_eq!(seen("--shadow *.key"), "");
    assert_eq!(seen("--ro later"), "");
}

/// More events than the kernel queues, while the watcher is stopped.
fn a_flood_of_changes_loses_nothing(world: &World) {
    let mut inside = Inside::new(world, &["--shadow", "*.key"]);
    plant(world, "first.key");
    inside.await_shadows("first.key");
    let watcher = watcher(world, &inside.0);
    let queue: usize = world
        .host("cat /proc/sys/fs/inotify/max_queued_events")
        .ok()
        .parse()
        .unwrap();
    rustix::process::kill_process(watcher, Signal::STOP).unwrap();
    world.write("a", "");
    for _ in 0..queue.min(100_000) / 2 + 10 {
        std::fs::rename(world.path("a"), world.path("b")).unwrap();
        std::fs::rename(world.path("b"), world.path("a")).unwrap();
    }
    (0..50).for_each(|index| plant(world, &format!("late/{index}.key")));
    rustix::process::kill_process(watcher, Signal::CONT).unwrap();
    inside.await_shadows("late/*.key");
    assert!(inside.0.finish().stderr.lines().count() < 45);
}

fn running_out_of_watches_is_reported_and_survived(world: &World) {
    for (limit, value) in [("max_inotify_watches", 2), ("max_inotify_instances", 0)] {
        plant(world, ".env a/x b/x c/x d/x");
        let mut inside = Inside::start(limited(world, limit, value, "--shadow .env"));
        for directory in [".", "a", "b", "c", "d"] {
            world.host(&format!("cd {directory} && {SAVE}")).ok();
            inside.await_shadows(&format!("{directory}/.env"));
        }
        let report = inside.0.finish().stderr;
        assert_eq!(
            report.matches("fs.inotify.max_user_watches").count(),
            1,
            "{report}"
        );
        world.host("rm */.env").ok();
    }
}

fn ctrl_z_does_not_stop_the_watch(world: &World) {
    let mut inside = Inside::new(world, &["--shadow", ".env"]);
    watcher(world, &inside.0);
    inside.0.signal(Signal::STOP);
    world.host(SAVE).ok();
    inside.await_shadows(".env");
    inside.0.signal(Signal::CONT);
    inside.0.finish().ok();
}

fn losing_the_watch_ends_the_sandbox(world: &World) {
    let inside = Inside::start(world.sandboxed(&["--shadow", ".env"], "echo ready; sleep 1000"));
    rustix::process::kill_process(watcher(world, &inside.0), Signal::KILL).unwrap();
    inside
        .0
        .finish()
        .fails(125, &["could no longer be shadowed"]);
}

/// Only the watcher uses setns(2) in this sandbox.
fn a_failed_mount_ends_the_sandbox(world: &World) {
    let script =
        "strace -fo/dev/null -einject=setns:error=EIO orka-run --shadow .env -- sleep 1000";
    world
        .host(script)
        .fails(125, &["Input/output error", "could no longer be shadowed"]);
}

fn the_watch_ends_with_the_launcher(world: &World) {
    for signal in [Signal::TERM, Signal::KILL] {
        let inside =
            Inside::start(world.sandboxed(&["--shadow", ".env"], "echo ready; exec sleep 1000"));
        let watcher = watcher(world, &inside.0);
        inside.0.signal(signal);
        // It shares the output, so this returns only when it has ended.
        inside.0.finish();
        let is_reaped = !std::path::Path::new(&format!("/proc/{watcher}")).exists();
        assert!(is_reaped || signal == Signal::KILL);
    }
}

/// The home and `/tmp` are writable, so the directories that lead to a tree there could be renamed.
fn the_command_cannot_move_a_tree_away_from_the_watcher(world: &World) {
    for top in [world.path("~/code"), world.root.join("beside")] {
        let world = &world.at(world.home.clone(), top.join("group/project"));
        let mut inside = Inside::new(world, &[]);
        let top = top.display();
        assert_eq!(
            inside.ask(&format!(
                "mkdir {top}/new && mv {top}/new {top}/other && echo moved"
            )),
            "moved"
        );
        for directory in [format!("{top}"), format!("{top}/group")] {
            assert!(
                inside
                    .ask(&format!("mv {directory} {directory}2"))
                    .contains("busy")
            );
        }
        world.write(".env", "secret");
        inside.await_shadows(".env");
    }
}
