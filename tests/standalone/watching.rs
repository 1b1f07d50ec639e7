//! The watcher: what the host adds during a run, the window after a save, and what watching costs.

use std::process::Command;

use rustix::process::{Pid, Signal, kill_process};

use super::changes::{Inside, SERVE, watcher};
use super::default_shadows::COMMIT;
use super::shadows::plant;
use crate::cases;
use crate::support::needs::GIT;
use crate::support::{Case, World, eventually};

pub fn cases() -> Vec<Case> {
    cases![
        patterns_that_the_host_adds_apply,
        a_new_hard_link_is_shadowed,
        git_does_not_commit_what_is_shadowed_late.needs(GIT),
        a_read_in_the_window_is_reported_twice,
        a_save_that_nobody_reads_is_not_reported,
        no_read_of_a_save_goes_unreported.user_only(),
        the_host_keeps_half_of_its_watches,
        package_directories_take_no_watches,
        nothing_is_kept_for_what_has_gone.user_only(),
    ]
}

fn patterns_that_the_host_adds_apply(world: &World) {
    plant(world, ".env one sub/deep/two three four");
    world.write(".orkashadow", "unused\n");
    let mut inside = Inside::new(world, &[]);
    assert_eq!(
        inside.ask("cat one sub/deep/two three"),
        "one sub/deep/two three"
    );
    world
        .host("printf '!.env\\none\\n[bad\\n*.key\\n' >>.orkashadow; echo new >a.key")
        .ok();
    world.write("sub/.orkashadow", "two\n");
    world.write("~/.config/orka/orkashadow", "/three\n");
    inside.await_shadows("one a.key sub/deep/two three");
    world.host("echo four >draft && mv draft .orkashadow").ok();
    inside.await_shadows("four");
    plant(world, "later/b.key .env.local");
    inside.await_shadows("later/b.key .env .env.local");
    assert!(inside.ask("rm sub/.orkashadow").contains("busy"));
    assert!(
        inside
            .0
            .finish()
            .stderr
            .contains(".orkashadow:4: bad shadow pattern '[bad'")
    );
}

fn a_new_hard_link_is_shadowed(world: &World) {
    plant(world, ".env secrets/key node_modules/x/index.js");
    let mut inside = Inside::new(world, &["--shadow", "/secrets/"]);
    // The watcher has been through its first search when it has covered this.
    plant(world, "new/.env");
    inside.await_shadows("new/.env");
    world
        .host("ln .env node_modules/x/copy; ln secrets/key notes")
        .ok();
    inside.await_shadows("node_modules/x/copy notes");
}

fn git_does_not_commit_what_is_shadowed_late(world: &World) {
    plant(world, "readme tracked");
    world.write(".orkashadow", "");
    world
        .host(&format!("git init -q && git add -A && {COMMIT}"))
        .ok();
    let mut inside = Inside::new(world, &[]);
    world
        .host("echo secret >.env; echo tracked >>.orkashadow")
        .ok();
    inside.await_shadows(".env tracked");
    eventually("git passes over them", || {
        inside.ask("git status -s") == "M .orkashadow"
    });
    inside.ask(&format!("git add -A && {COMMIT}"));
    inside.0.finish();
    assert_eq!(
        world
            .host("git show --format= --name-only; git ls-files -v tracked")
            .ok(),
        ".orkashadow\nH tracked"
    );
    world.write(".orkashadow", "");
    let edit = world.sandbox(&[], "echo more >>tracked; git status -s tracked");
    assert_eq!(edit.ok().trim(), "M tracked");
}

/// Starts a sandbox with a shadowed `.env`, and returns when that is watched.
fn watched(world: &World) -> (Inside, Pid) {
    plant(world, ".env");
    let mut inside = Inside::new(world, &[]);
    plant(world, ".env.first");
    eventually("the watch works", || {
        inside.ask("test -s .env.first || echo empty") == "empty"
    });
    let watcher = watcher(world, &inside.0);
    (inside, watcher)
}

const SAVES: [&str; 3] = [
    "echo saved >draft && mv draft .env",
    "mv .env .env~ && echo saved >.env && rm .env~",
    "sed -i s/.*/saved/ .env",
];

fn a_read_in_the_window_is_reported_twice(world: &World) {
    for (save, read) in SAVES.into_iter().zip([
        "cat .env",
        "cat .env; sleep 60 <.env >&- 2>&- &",
        "cat .env",
    ]) {
        let (mut inside, watcher) = watched(world);
        kill_process(watcher, Signal::STOP).unwrap();
        world.host(save).ok();
        assert_eq!(inside.ask(read), "saved");
        kill_process(watcher, Signal::CONT).unwrap();
        // The run ends at once, and the watcher must still get to say so.
        let report = inside.0.finish().stderr;
        assert_eq!(
            report.matches("/.env: just after a save").count(),
            2,
            "{report}"
        );
        assert!(
            report
                .lines()
                .last()
                .unwrap()
                .contains("rotate the secrets in /"),
            "{report}"
        );
        world.host("rm .env.first").ok();
    }
}

fn a_save_that_nobody_reads_is_not_reported(world: &World) {
    let (mut inside, _) = watched(world);
    for (number, save) in SAVES.into_iter().enumerate() {
        let mut await_cover = |name: &str| {
            eventually("it is shadowed", || {
                inside.ask(&format!("test -s {name} || echo empty")) == "empty"
            });
        };
        world.host(save).ok();
        await_cover(".env");
        // The next save reads the file, which would count if the watcher were still at this one.
        let later = format!(".env.{number}");
        plant(world, &later);
        await_cover(&later);
        inside.ask("cat .env");
    }
    let report = inside.0.finish().stderr;
    assert!(
        report.contains("protected") && !report.contains("rotate"),
        "{report}"
    );
}

/// Each file is saved once, so each that the loop has read must be named.
fn no_read_of_a_save_goes_unreported(world: &World) {
    let names = Vec::from_iter((0..25).map(|index| format!("{index}/.env")));
    plant(world, &names.join(" "));
    let script = "echo ready; until test -e done; do for index in $(seq 0 24); do
        until test -e $index/next; do read -r line <$index/.env && echo $line; done; done; done 2>/dev/null | sort -u";
    let mut running = crate::support::Run::start(&mut world.sandboxed(&[], script));
    assert_eq!(running.line(), "ready");
    watcher(world, &running);
    std::thread::sleep(std::time::Duration::from_millis(300));
    for (index, name) in names.iter().enumerate() {
        world.write("~/draft", format!("{name}\n"));
        std::fs::rename(world.path("~/draft"), world.path(name)).unwrap();
        std::thread::sleep(std::time::Duration::from_millis(20));
        world.write(
            if index == 24 {
                "done".into()
            } else {
                format!("{index}/next")
            },
            "",
        );
    }
    world.write("24/next", "");
    let ran = running.finish();
    assert!(!ran.stdout.is_empty(), "the loop never won the race");
    let summary = ran
        .stderr
        .lines()
        .last()
        .filter(|line| line.contains("rotate"))
        .unwrap();
    for name in ran.stdout.lines() {
        assert!(
            summary.contains(&format!("/{name}")),
            "{name}: {}",
            ran.stderr
        );
    }
}

fn watches_of(world: &World, watcher: Pid) -> usize {
    let count = format!("cat /proc/{watcher}/fdinfo/* | grep -c '^inotify wd'");
    world.host(&count).stdout.trim().parse().unwrap()
}

/// A sandbox in a user namespace that has this limit on inotify.
pub fn limited(world: &World, limit: &str, value: usize, options: &str) -> Command {
    let script =
        format!("echo {value} >/proc/sys/user/{limit} && exec orka-run {options} -- sh -c \"$0\"");
    let mut command = world.command("unshare");
    command.args(["-Ur", "sh", "-c", &script, SERVE]);
    command
}

fn the_host_keeps_half_of_its_watches(world: &World) {
    (0..1200).for_each(|index| world.write(format!("{index}/file"), ""));
    let start = || {
        Inside::start(limited(
            world,
            "max_inotify_watches",
            2000,
            "--shadow '*.key'",
        ))
    };
    let mut sandboxes = [start(), start(), start()];
    let names = String::from_iter(
        (0..1200)
            .step_by(100)
            .map(|index| format!("{index}/a.key ")),
    );
    for round in ["a", "b"] {
        let names = names.trim().replace("a.key", &format!("{round}.key"));
        plant(world, &names);
        sandboxes
            .iter_mut()
            .for_each(|inside| inside.await_shadows(&names));
    }
    let taken: usize = sandboxes
        .iter()
        .map(|inside| watches_of(world, watcher(world, &inside.0)))
        .sum();
    assert!(taken <= 1000, "{taken}");
}

fn package_directories_take_no_watches(world: &World) {
    (0..300).for_each(|index| world.write(format!("node_modules/{index}/index.js"), ""));
    let mut inside = Inside::new(world, &["--shadow", "*.pem"]);
    (0..300).for_each(|index| world.write(format!("lib/site-packages/{index}/ca.pem"), "ca"));
    plant(world, "lib/last/a.pem");
    inside.await_shadows("lib/last/a.pem");
    let taken = watches_of(world, watcher(world, &inside.0));
    assert!((3..50).contains(&taken), "{taken}");
}

fn nothing_is_kept_for_what_has_gone(world: &World) {
    let mut inside = Inside::new(world, &["--shadow", "*.key", "--shadow", "vault/"]);
    let watcher = watcher(world, &inside.0);
    for batch in 0..8 {
        let names = Vec::from_iter((0..20).map(|index| format!("{batch}/{index}/a.key"))).join(" ");
        plant(world, &format!("{batch}/vault/x {names}"));
        inside.await_shadows(&names);
        inside.ask("mkdir own; for index in $(seq 20); do echo >own/$index.key; done; rm -r own");
        world.host(&format!("rm -r {batch}")).ok();
    }
    plant(world, "last.key");
    inside.await_shadows("last.key");
    assert!(watches_of(world, watcher) < 120);
    // Each pin that is kept has a directory in the staging tmpfs, which the cover is from too.
    let inodes = inside.ask("df --output=iused last.key | tail -1");
    let at_launch = world
        .sandbox(
            &["--shadow", "*.key"],
            "df --output=iused last.key | tail -1",
        )
        .ok();
    let more = inodes.parse::<i64>().unwrap() - at_launch.trim().parse::<i64>().unwrap();
    assert!(more < 120, "{more}");
}
