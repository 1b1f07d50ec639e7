//! Faults that users report against bubblewrap. Where it is certain to show, each is shown there first.

use std::os::unix::process::CommandExt;

use rustix::process::Signal;

use super::Side::{Bubblewrap, Ours};
use super::script;
use crate::cases;
use crate::support::needs::{BWRAP, PYTHON};
use crate::support::{Case, FORWARDED, Run, Terminal, World};

pub fn cases() -> Vec<Case> {
    let cases = cases![
        signals_reach_the_command,
        ctrl_c_arrives_once.needs(PYTHON),
        a_pid_one_without_a_handler_still_ends,
        init_shows_no_arguments_or_environment,
        die_with_parent_follows_the_process.needs(PYTHON),
        die_with_parent_has_no_start_up_race,
        no_zombie_is_left.needs(PYTHON),
        arguments_have_no_cap.seconds(600),
        one_descriptor_serves_several_files,
        a_symlink_destination_resolves_inside,
        an_ignored_sigchld_does_no_harm,
    ];
    cases.into_iter().map(|case| case.needs(BWRAP)).collect()
}

/// With no init; with one; with one in another session; with the command as PID 1.
const SHAPES: [&str; 4] = [
    "",
    "--unshare-pid",
    "--unshare-pid --new-session",
    "--unshare-pid --as-pid-1",
];

fn signals_reach_the_command(world: &World) {
    let signalled = |side, shape: &str, (signal, name): (Signal, &str)| {
        let command =
            format!("sh -c \"trap 'exit 42' {name}; echo ready; while :; do sleep 0.01; done\"");
        let mut running = script(
            world,
            side,
            &format!("exec bwrap --dev-bind / / --die-with-parent {shape} {command}"),
        )
        .start();
        assert_eq!(running.line(), "ready");
        running.signal(signal);
        running.finish().status
    };
    assert_eq!(signalled(Bubblewrap, "", FORWARDED[0]), -15);
    for shape in SHAPES {
        FORWARDED.into_iter().for_each(|signal| {
            assert_eq!(signalled(Ours, shape, signal), 42, "{shape} {signal:?}")
        });
    }
}

fn ctrl_c_arrives_once(world: &World) {
    for shape in SHAPES {
        world.write("logger.py", Terminal::SIGNAL_LOGGER);
        Terminal::start(script(
            world,
            Ours,
            &format!("exec bwrap $HOST --die-with-parent {shape} python3 logger.py"),
        ))
        .assert_ctrl_c_arrives_once();
    }
}

fn a_pid_one_without_a_handler_still_ends(world: &World) {
    let mut running = script(world, Ours, "exec bwrap $HOST --unshare-pid --as-pid-1 cat").start();
    running.send("ready");
    assert_eq!(running.line(), "ready");
    running.signal(Signal::TERM);
    // Its input stays open until it has ended by the signal.
    crate::support::eventually("the launcher ends", || {
        world
            .host(&format!("grep -q zombie /proc/{}/status", running.pid()))
            .status
            == 0
    });
    assert_eq!(running.finish().status, 143);
}

fn init_shows_no_arguments_or_environment(world: &World) {
    let text = "TOKEN=old-secret bwrap $HOST --unshare-pid --proc /proc --clearenv --setenv KEY new-secret cat /proc/1/environ /proc/1/cmdline";
    let leaks = |side| {
        ["old-secret", "new-secret"]
            .map(|secret| script(world, side, text).run().ok().contains(secret))
    };
    assert_eq!(leaks(Bubblewrap), [true, true]);
    assert_eq!(leaks(Ours), [false, false]);

    // Init stays open to its owner, so the old environment must be gone from all of its memory.
    world.write("scan", r#"grep ' rw' /proc/1/maps | tr - ' ' | while read start end rest; do
        dd if=/proc/1/mem bs=4096 skip=$((0x$start / 4096)) count=$(((0x$end - 0x$start) / 4096)) 2>/dev/null; done | grep -ac old-secret"#);
    let scan =
        "TOKEN=old-secret bwrap --dev-bind / / --unshare-pid --proc /proc --unsetenv TOKEN sh scan";
    assert_eq!(script(world, Ours, scan).run().stdout, "0\n");
}

fn die_with_parent_follows_the_process(world: &World) {
    world.write("parent.py", "import subprocess, sys, threading, time
def start():
    global child
    child = subprocess.Popen(sys.argv[1:] + ['sh', '-c', 'echo ready; read line; echo survived >&2; sleep 1000'], stdin=-1, stdout=-1)
    child.stdout.readline()
thread = threading.Thread(target=start); thread.start(); thread.join(); time.sleep(0.2)
child.stdin.write(b'\\n'); child.stdin.flush(); time.sleep(0.3)");
    // `run` returns only when the sandbox, which holds standard error, has died with the parent.
    let run = |side, shape| {
        script(
            world,
            side,
            &format!("python3 parent.py bwrap $HOST --die-with-parent --unshare-pid {shape}"),
        )
        .run()
        .stderr
    };
    assert!(!run(Bubblewrap, "").starts_with("survived"));
    for shape in ["", "--as-pid-1"] {
        assert_eq!(run(Ours, shape), "survived\n");
    }
}

fn die_with_parent_has_no_start_up_race(world: &World) {
    for shape in ["", "--unshare-pid", "--lock-file /etc/passwd"] {
        for step in 0..30 {
            let running = script(
                world,
                Ours,
                &format!("exec bwrap $HOST --die-with-parent {shape} sleep 1000"),
            )
            .process_group(0)
            .start();
            std::thread::sleep(std::time::Duration::from_micros(step * 300));
            running.signal(Signal::KILL);
            assert_eq!(running.finish().status, -9);
        }
    }
    // Held at the gate, long before the point where bubblewrap arms itself.
    let held = "mkfifo go; exec bwrap $HOST --die-with-parent --unshare-pid --json-status-fd 4 --block-fd 3 true 3<>go 4>&1";
    let mut running = script(world, Ours, held).start();
    assert!(running.line().contains("child-pid"));
    running.signal(Signal::KILL);
    assert_eq!(running.finish().status, -9);
}

fn no_zombie_is_left(world: &World) {
    world.write(
        "reaper.py",
        "import ctypes, os, subprocess, sys
ctypes.CDLL(None).prctl(36, 1, 0, 0, 0)  # PR_SET_CHILD_SUBREAPER
left = 0
for _ in range(10):
    subprocess.run(sys.argv[1:], check=True)
    try: os.wait(); left += 1
    except ChildProcessError: pass
print(left)",
    );
    let left = |side, rest| {
        script(
            world,
            side,
            &format!("python3 reaper.py bwrap --dev-bind / / --unshare-pid {rest}"),
        )
        .run()
        .ok()
    };
    assert_ne!(left(Bubblewrap, "true"), "0");
    assert_eq!(left(Ours, "true"), "0");
    assert_eq!(left(Ours, "--die-with-parent sh -c 'sleep 1000 &'"), "0");
}

fn arguments_have_no_cap(world: &World) {
    let write_mounts = |count: usize| {
        let options: String = (0..count)
            .map(|index| format!("--ro-bind\0/etc/passwd\0/t/{}/{index}\0", index / 100))
            .collect();
        world.write("list", options);
    };
    let run = |side| {
        script(
            world,
            side,
            "bwrap $BARE --args 3 sh -c 'find /t -type f | wc -l' 3<list",
        )
        .run()
    };
    write_mounts(5000);
    run(Bubblewrap).fails(1, &["Exceeded maximum number of arguments"]);
    assert_eq!(run(Ours).ok(), "5000");

    let limit: usize = std::fs::read_to_string("/proc/sys/fs/mount-max")
        .unwrap()
        .trim()
        .parse()
        .unwrap();
    assert!(limit <= 1 << 20, "fs.mount-max is too high to reach");
    write_mounts(limit);
    run(Ours).fails(1, &["Limit exceeded", "/proc/sys/fs/mount-max"]);
    script(world, Ours, "bwrap --args 0 true </dev/zero")
        .run()
        .fails(1, &["--args", "limit"]);
}

fn one_descriptor_serves_several_files(world: &World) {
    let text = "echo data | bwrap $BARE --ro-bind-data 3 /a --ro-bind-data 3 /b --file 3 /c cat /a /b /c 3<&0";
    assert_ne!(
        script(world, Bubblewrap, text).run().stdout,
        "data\ndata\ndata\n"
    );
    assert_eq!(script(world, Ours, text).run().ok(), "data\ndata\ndata");
}

fn a_symlink_destination_resolves_inside(world: &World) {
    world.write("file", "text");
    world.write("~/victim/keep", "");
    let victim = world.text("~/victim");
    let text = "bwrap $BARE --symlink /real/file /link --ro-bind file /link cat /link /real/file";
    script(world, Bubblewrap, text)
        .run()
        .fails(1, &["symlink destination"]);
    assert_eq!(script(world, Ours, text).run().ok(), "texttext");

    for target in [
        victim.clone(),
        format!("../../../../../..{victim}"),
        format!("/oldroot{victim}"),
        format!("/../host{victim}"),
        format!("/proc/self/root{victim}"),
        "/proc/self/cwd/../victim".into(),
    ] {
        world
            .host(&format!(
                "ln -sfn {target} link && ln -sfn {target}/keep to-file"
            ))
            .ok();
        for options in [
            "--dir /p/link/new",
            "--file 3 /p/link/new",
            "--file 3 /p/to-file",
            "--ro-bind file /p/link/new",
            "--tmpfs /p/link/new",
            "--symlink x /p/link/new",
            "--chmod 700 /p/to-file",
        ] {
            script(
                world,
                Ours,
                &format!("bwrap $BARE --proc /proc --bind . /p {options} true 3<file"),
            )
            .run();
            assert_eq!(
                world
                    .host("cd ~/victim && stat -c '%n %s' * && test ! -x keep")
                    .ok(),
                "keep 0",
                "{target} {options}"
            );
        }
    }
}

fn an_ignored_sigchld_does_no_harm(world: &World) {
    for shape in SHAPES {
        assert_eq!(
            script(
                world,
                Ours,
                &format!("env --ignore-signal=CHLD bwrap $HOST {shape} sh -c 'exit 3'")
            )
            .run()
            .status,
            3
        );
    }
}
