//! A joined command's streams, signals and status, without a terminal.

use rustix::process::Signal;

use super::{ask, has, join, joining, orka, start};
use crate::cases;
use crate::support::{Case, FORWARDED, Run, World, eventually};

pub fn cases() -> Vec<Case> {
    let all = cases![
        scripts_do_as_they_do_outside,
        the_status_is_the_commands,
        the_sandbox_keeps_no_stream_of_the_joiners,
        signals_are_passed_on,
        a_killed_joiner_takes_its_command_along,
        the_sandboxs_end_is_reported,
        joiners_do_not_disturb_the_sandboxs_end,
    ];
    all.into_iter().map(Case::user_only).collect()
}

fn scripts_do_as_they_do_outside(world: &World) {
    let _sandbox = start(world, &[]);
    world.host("seq 500000 >~/numbers").ok();
    for script in [
        "$in sh -c 'echo out; echo error >&2'",
        "$in sh -c 'for n in $(seq 200); do echo $n; echo $n >&2; done' 2>&1",
        "$in sh -c 'echo out >/dev/stdout' >~/file; cat ~/file",
        "$in cat <~/numbers | cksum",
        "cat ~/numbers | $in cat | cksum",
        "$in yes | head -n 1",
        "yes | $in head -n 1",
        "$in cat </dev/null; $in cat <&-",
        "seq 3 | while read n; do $in echo $n; done",
        "seq 3 >~/file; while read n; do $in echo $n; done <~/file",
        "seq 3 | { $in sh -c 'read n; echo got $n'; cat; }",
        "{ $in sh -c 'read n; echo got $n'; cksum; } <~/numbers",
        "$in printf '[%s]' '' \"$(printf 'a\\377 \\n*')\" -- | od -c",
        "$in echo $(seq 50000) | cksum",
    ] {
        let run = |launcher| world.shell(script).env("in", launcher).run();
        let (outside, inside) = (run("env"), run("orka exec --"));
        if !script.contains("<&-") {
            assert_eq!(inside, outside, "{script}");
        }
        inside.ok();
    }
    let full = world.host("orka exec -- echo lost >/dev/full");
    full.fails(125, &["standard output", "No space left"]);
}

fn the_status_is_the_commands(world: &World) {
    let _sandbox = start(world, &[]);
    world.write("text", "");
    join(world, "exit 7").fails(7, &[]);
    join(world, "kill -TERM $$").fails(143, &[]);
    (orka(world, "exec -- missing").run()).fails(127, &["missing"]);
    (orka(world, "exec -- ./text").run()).fails(126, &["text", "Permission denied"]);
}

fn the_sandbox_keeps_no_stream_of_the_joiners(world: &World) {
    let mut sandbox = start(world, &[]);
    // It stays behind with all three, and uses them when the joiner has ended.
    world.write(
        "stay",
        "mkfifo /tmp/go; exec 3<&0
        (trap '' PIPE; read go </tmp/go; cat <&3 >/tmp/read; echo late; echo >>/dev/fd/3; touch /tmp/done) &",
    );
    let mut joiner = world
        .shell("orka exec -- sh stay; echo ended; read line; echo $line")
        .start();
    assert_eq!(joiner.line(), "ended");
    ask(&mut sandbox, "echo >/tmp/go");
    eventually("it had tried", || has(&mut sandbox, "/tmp/done"));
    joiner.send("for the host");
    assert_eq!(joiner.finish().ok(), "for the host");
    assert_eq!(ask(&mut sandbox, "cat /tmp/read"), "");
}

fn signals_are_passed_on(world: &World) {
    let _sandbox = start(world, &[]);
    for (signal, name) in FORWARDED {
        let script =
            format!("trap 'echo got {name}; exit 5' {name}; echo ready; sleep 1000 & wait");
        let mut joined = joining(world, &script).start();
        assert_eq!(joined.line(), "ready");
        joined.signal(signal);
        assert_eq!(joined.line(), format!("got {name}"));
        joined.finish().fails(5, &[]);
    }
    let script =
        "exec nohup orka exec -- sh -c 'trap \"exit 5\" USR1; echo ready; sleep 1000 & wait'";
    let mut joined = world.shell(script).start();
    assert_eq!(joined.line(), "ready");
    joined.signal(Signal::HUP);
    joined.signal(Signal::USR1);
    joined.finish().fails(5, &[]);
}

fn a_killed_joiner_takes_its_command_along(world: &World) {
    let mut sandbox = start(world, &[]);
    let mut joined = joining(world, "trap '' HUP TERM; sleep 1000 & echo ready; wait").start();
    assert_eq!(joined.line(), "ready");
    joined.signal(Signal::KILL);
    eventually("only the first command was left", || {
        sandbox.send("echo /proc/[0-9]*");
        sandbox.line() == "/proc/1 /proc/2"
    });
    sandbox.finish().ok();
}

fn the_sandboxs_end_is_reported(world: &World) {
    let ends: [fn(&mut crate::support::Running); 2] = [
        |sandbox| sandbox.send("exit"),
        |sandbox| sandbox.signal(Signal::KILL),
    ];
    for end in ends {
        let mut sandbox = start(world, &[]);
        let mut joined = joining(world, "echo ready; exec sleep 1000").start();
        assert_eq!(joined.line(), "ready");
        end(&mut sandbox);
        joined.finish().fails(137, &["the sandbox has ended"]);
        sandbox.finish();
    }
}

fn joiners_do_not_disturb_the_sandboxs_end(world: &World) {
    for _ in 0..5 {
        let mut sandbox = start(world, &[]);
        let joiners = [(); 8].map(|()| joining(world, "exit 3").start());
        sandbox.send("exit 7");
        let ended = sandbox.finish();
        assert_eq!((ended.status, &*ended.stderr), (7, ""));
        for joiner in joiners {
            let ran = joiner.finish();
            assert!(matches!(ran.status, 3 | 125 | 137), "{ran:?}");
        }
    }
}
