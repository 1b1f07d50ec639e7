//! Exit statuses, signals, orphans and the end of a sandbox.

use std::os::unix::process::CommandExt;

use rustix::process::{Signal, kill_process_group};

use crate::cases;
use crate::support::needs::{PYTHON, STRACE};
use crate::support::{Case, Run, Terminal, World, eventually};

pub fn cases() -> Vec<Case> {
    cases![
        the_status_is_the_commands,
        a_command_that_cannot_run_gives_126_or_127,
        signals_reach_the_command,
        a_signal_to_the_group_arrives_once.needs(PYTHON),
        a_signal_during_start_up_is_not_lost,
        a_signal_just_before_the_commands_birth_is_not_lost.needs(STRACE),
        dispositions_are_the_callers,
        orphans_are_reaped,
        nothing_outlives_the_command,
        nothing_outlives_a_killed_launcher,
        the_timeout_kills_everything,
        a_stopped_command_cannot_dodge_the_timeout,
    ]
}

fn the_status_is_the_commands(world: &World) {
    for (script, status) in [
        ("exit 0", 0),
        ("exit 7", 7),
        ("exit 255", 255),
        ("kill -TERM $$", 143),
        ("kill -KILL $$", 137),
    ] {
        let ran = world.sandbox(&[], script);
        assert_eq!((ran.status, ran.stderr.as_str()), (status, ""), "{script}");
    }
}

fn a_command_that_cannot_run_gives_126_or_127(world: &World) {
    world.write("text", "echo never");
    world.write_program("orphaned", "#!/nonexistent/shell\n");
    world.write_program("plain", "echo \"no header: $1\"");
    let run = |words: &[&str]| world.orka_run(&[&["--"], words].concat()).run();
    run(&["no-such-program"]).fails(127, &["no-such-program", "not found"]);
    run(&[""]).fails(127, &["not found"]);
    run(&["./orphaned"]).fails(127, &["./orphaned", "interpreter"]);
    run(&["./text"]).fails(126, &["./text", "Permission denied"]);
    run(&["/usr"]).fails(126, &["/usr"]);
    assert_eq!(run(&["./plain", "fine"]).ok(), "no header: fine");
}

fn signals_reach_the_command(world: &World) {
    for (signal, name) in crate::support::FORWARDED {
        let mut running = world
            .sandboxed(
                &[],
                &format!("trap 'exit 42' {name}; echo ready; sleep 100 & wait"),
            )
            .start();
        assert_eq!(running.line(), "ready");
        running.signal(signal);
        assert_eq!(running.finish().status, 42, "{name}");
    }
}

fn a_signal_to_the_group_arrives_once(world: &World) {
    for prefix in [&[][..], &["setsid"]] {
        let mut running = world
            .orka_run(&[&["--"], prefix, &["python3", "-c", Terminal::SIGNAL_LOGGER]].concat())
            .process_group(0)
            .start();
        assert_eq!(running.line(), "ready");
        for _ in 0..20 {
            kill_process_group(running.pid(), Signal::INT).unwrap();
            assert_eq!(running.line(), "SIGINT");
            // This takes the same way as a forwarded copy would, behind it.
            running.signal(Signal::WINCH);
            assert_eq!(running.line(), "SIGWINCH");
        }
        running.signal(Signal::TERM);
        assert_eq!(running.finish().status, 143);
    }
}

fn a_signal_during_start_up_is_not_lost(world: &World) {
    for step in 0..40 {
        let running = world
            .orka_run(&["--", "sleep", "1000"])
            .process_group(0)
            .start();
        std::thread::sleep(std::time::Duration::from_micros(step * 300));
        kill_process_group(running.pid(), Signal::TERM).unwrap();
        assert!(matches!(running.finish().status, 143 | -15));
    }
}

/// strace holds each clone back for a second, and init has its name just before its own.
fn a_signal_just_before_the_commands_birth_is_not_lost(world: &World) {
    let script = "exec strace -DDfo/dev/null -etrace=clone -einject=clone:delay_enter=1s orka-run -- sleep 20";
    let running = world.shell(script).process_group(0).start();
    let is_named = format!(
        "grep -x sandbox-init /proc/$(cut -d' ' -f1 /proc/{0}/task/{0}/children)/comm",
        running.pid()
    );
    eventually("init is about to start the command", || {
        world.host(&is_named).status == 0
    });
    std::thread::sleep(std::time::Duration::from_millis(200));
    kill_process_group(running.pid(), Signal::TERM).unwrap();
    assert_eq!(running.finish().status, 143);
}

fn dispositions_are_the_callers(world: &World) {
    let show = "grep -E '^Sig(Blk|Ign)' /proc/self/status";
    for setup in ["", "--ignore-signal=HUP,PIPE --block-signal=USR2"] {
        let host = world.host(&format!("env {setup} {show}")).ok();
        assert_eq!(
            world.host(&format!("env {setup} orka-run -- {show}")).ok(),
            host
        );
    }
    assert_eq!(
        world
            .host("env --ignore-signal=CHLD orka-run -- sh -c 'exit 3'")
            .status,
        3
    );
}

fn orphans_are_reaped(world: &World) {
    let script = "orphan=$(sh -c 'true & echo $!'); while [ -e /proc/$orphan ]; do sleep 0.01; done; echo reaped";
    assert_eq!(world.sandbox(&[], script).ok(), "reaped");
}

/// `run` and `finish` return only once every holder of the output pipe has gone.
fn nothing_outlives_the_command(world: &World) {
    assert_eq!(
        world.sandbox(&[], "setsid sleep 1000 & echo done").ok(),
        "done"
    );
}

fn nothing_outlives_a_killed_launcher(world: &World) {
    let script = "trap '' TERM HUP; setsid sleep 1000 & echo ready; sleep 1000";
    let mut running = world.sandboxed(&[], script).start();
    assert_eq!(running.line(), "ready");
    running.signal(Signal::KILL);
    assert_eq!(running.finish().status, -9);

    for step in 0..40 {
        let running = world.sandboxed(&[], script).start();
        std::thread::sleep(std::time::Duration::from_micros(step * 300));
        running.signal(Signal::KILL);
        assert_eq!(running.finish().status, -9);
    }
    let mentions_world = format!("grep -l {} /proc/[0-9]*/mountinfo", world.root.display());
    eventually("no process is left with a mount of the project", || {
        world.host(&mentions_world).stdout.is_empty()
    });
}

fn the_timeout_kills_everything(world: &World) {
    let script = "trap '' TERM; setsid sleep 1000 & sleep 1000";
    world
        .sandbox(&["--timeout", "0.2"], script)
        .fails(124, &["timed out after 200ms"]);
    assert_eq!(world.sandbox(&["--timeout", "1h30m"], "exit 3").status, 3);
}

fn a_stopped_command_cannot_dodge_the_timeout(world: &World) {
    world
        .sandbox(&["--timeout", "200ms"], "kill -STOP $$")
        .fails(124, &["timed out"]);
}
