//! Matching files that the command makes, which are its own until the host writes to them.

use super::changes::{Inside, watcher};
use super::shadows::{plant, visible};
use crate::cases;
use crate::support::needs::PYTHON;
use crate::support::{Case, World};

pub fn cases() -> Vec<Case> {
    cases![
        the_command_can_use_what_it_makes.needs(PYTHON),
        a_write_by_the_host_shadows_it,
        overlapping_writers_do_not_hide_the_hosts_write,
        the_hosts_file_in_the_commands_directory_is_shadowed,
        a_secret_cannot_be_made_the_commands,
        an_unknown_maker_is_named.user_only(),
        a_landlock_domain_affects_only_its_own_processes.needs(PYTHON),
        the_commands_pattern_file_waits_for_the_next_run,
    ]
}

const PATTERNS: [&str; 4] = ["--shadow", "*.key", "--shadow", "secrets/"];

/// Returns when the watcher has been through all that has happened so far.
fn settle(world: &World, inside: &mut Inside) {
    let name = format!("settled/{}/.env", orka_host::user_file::unique());
    plant(world, &name);
    inside.await_shadows(&name);
}

fn the_command_can_use_what_it_makes(world: &World) {
    plant(world, ".env.example");
    let script = "set -e; for round in $(seq 100); do
            cp .env.example .env; echo B=2 >>.env; mv .env .env.old; mv .env.old .env
            mkdir -p d$round secrets/deep; echo key >d$round/a.key; echo s >secrets/deep/s; ln -s ../.env d$round/.env
            test $round != 50 || sleep 0.2
            test \"$(cat d$round/.env d$round/a.key secrets/deep/s | tr '\\n' ' ')\" = '.env.example B=2 key s '
            rm -r .env d$round secrets
        done
        cp .env.example .env; sed -i s/example/edited/ .env; touch -m .env; truncate -s 11 .env
        python3 -c 'import os; f = open(\"t\", \"w\"); os.rename(\"t\", \"b.key\"); f.write(\"late\"); f.close(); open(\"b.key\", \"r+\").write(\"L\")'
        sleep 0.2; cat .env b.key";
    let ran = world.sandbox(&PATTERNS, script);
    assert_eq!(
        (ran.ok().as_str(), ran.stderr.as_str()),
        (".env.editedLate", "")
    );
    // A later run may be another program's.
    assert_eq!(visible(world, &PATTERNS, ".env b.key"), "");
}

fn a_write_by_the_host_shadows_it(world: &World) {
    let mut inside = Inside::new(world, &PATTERNS);
    inside.ask("mkdir sub; for name in .env sub/a.key b.key c.key; do echo own >$name; echo more >>$name; done");
    world.host("cat .env; touch -c c.key; chmod 600 c.key").ok();
    settle(world, &mut inside);
    assert_eq!(inside.ask("cat .env c.key"), "own more own more");
    world
        .host("echo secret >>.env; echo secret >draft; mv draft b.key")
        .ok();
    let mut kept_open = std::fs::File::options()
        .append(true)
        .open(world.path("sub/a.key"))
        .unwrap();
    std::io::Write::write_all(&mut kept_open, b"secret\n").unwrap();
    inside.await_shadows(".env sub/a.key b.key");
    assert_eq!(world.read(".env"), "own\nmore\nsecret\n");
    assert!(
        inside
            .0
            .finish()
            .stderr
            .contains("because the host has written to it")
    );
}

fn overlapping_writers_do_not_hide_the_hosts_write(world: &World) {
    let mut inside = Inside::new(world, &[]);
    inside.ask("for round in $(seq 50); do { echo own; } >>.env 2>>.env 3>>.env; done");
    settle(world, &mut inside);
    assert_eq!(inside.ask("wc -l <.env"), "50");
    std::thread::sleep(std::time::Duration::from_millis(300));
    world.host("echo secret >>.env").ok();
    inside.await_shadows(".env");
}

fn the_hosts_file_in_the_commands_directory_is_shadowed(world: &World) {
    let mut inside = Inside::new(world, &PATTERNS);
    inside.ask("mkdir secrets; echo own >secrets/own");
    plant(world, "secrets/hosts");
    inside.await_shadows("secrets/hosts");
    assert_eq!(inside.ask("cat secrets/own"), "own");
}

/// The watcher is stopped, so that the command is sure to come first.
fn a_secret_cannot_be_made_the_commands(world: &World) {
    let mut inside = Inside::new(world, &PATTERNS);
    let watcher = watcher(world, &inside.0);
    settle(world, &mut inside);
    rustix::process::kill_process(watcher, rustix::process::Signal::STOP).unwrap();
    plant(world, "a.key b.key c.key");
    inside.ask("echo >>a.key; mv b.key moved.key; ln c.key linked.key");
    assert_eq!(
        inside.ask("cat a.key moved.key linked.key"),
        "a.key b.key c.key"
    );
    rustix::process::kill_process(watcher, rustix::process::Signal::CONT).unwrap();
    inside.await_shadows("a.key moved.key linked.key c.key");
}

/// The outer sandbox holds the only seccomp listener.
fn an_unknown_maker_is_named(world: &World) {
    let inner = "echo own >.env; while test -s .env; do sleep 0.01; done";
    let programs = world.programs.to_str().unwrap();
    let script =
        format!("mkdir -p /tmp/inner && cd /tmp/inner && orka-run --net host -- sh -c '{inner}'");
    let ran = world.sandbox(&["--allow-nested", "--ro", programs], &script);
    ran.ok();
    assert!(
        ran.stderr.contains("the command may have made it"),
        "{}",
        ran.stderr
    );
}

fn a_landlock_domain_affects_only_its_own_processes(world: &World) {
    // It forbids making regular files. The numbers are the same on every architecture.
    let restricted = "import ctypes, os
libc = ctypes.CDLL(None)
assert libc.syscall(446, libc.syscall(444, ctypes.byref(ctypes.c_uint64(1 << 8)), 8, 0), 0) == 0
os.execvp('sh', ['sh', '-c', '(echo x >.env.refused) 2>&1'])";
    world.write("restricted.py", restricted);
    let mut inside = Inside::new(world, &[]);
    assert!(
        inside
            .ask("python3 restricted.py")
            .contains("Permission denied")
    );
    inside.ask("echo own >.env");
    settle(world, &mut inside);
    assert_eq!(inside.ask("cat .env*"), "own");
}

fn the_commands_pattern_file_waits_for_the_next_run(world: &World) {
    plant(world, "sub/a");
    let mut inside = Inside::new(world, &[]);
    inside.ask("echo a >sub/.orkashadow");
    settle(world, &mut inside);
    assert_eq!(inside.ask("cat sub/a"), "sub/a");
    inside.0.finish();
    assert_eq!(visible(world, &[], "sub/a"), "");
}
