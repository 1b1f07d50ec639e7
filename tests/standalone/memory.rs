//! A kill for memory is named. Each case fills only a cgroup that it has made.

use serde_json::Value;

use crate::cases;
use crate::support::{Case, World};

const GREEDY: &str = "dd if=/dev/zero of=/dev/null bs=96M count=1 2>/dev/null";

pub fn cases() -> Vec<Case> {
    cases![
        a_kill_at_the_limit_is_named.root_only().enclosed(),
        a_kill_at_an_outer_limit_is_named.root_only().enclosed(),
        the_peak_without_a_cgroup_is_the_largest_process,
    ]
}

fn report(world: &World) -> Value {
    serde_json::from_str(&world.read("report.json")).unwrap()
}

fn a_kill_at_the_limit_is_named(world: &World) {
    let named = "orka-run: out of memory: the kernel killed 1 process in the sandbox, whose --memory is 32 MiB\n";
    let limit = ["--memory", "32m", "--report", "report.json"];
    let ran = world.sandbox(&limit, &format!("exec {GREEDY}"));
    assert_eq!((ran.status, &*ran.stderr), (137, named));
    let report = report(world);
    assert_eq!(report["oom_kills"]["certain"], true);
    assert_eq!(report["peak_memory"]["of"], "cgroup");
    assert!((24 << 20..40 << 20).contains(&report["peak_memory"]["bytes"].as_u64().unwrap()));

    let ran = world.sandbox(&limit, &format!("exec 2>/dev/null; {GREEDY}; true"));
    assert_eq!((ran.status, &*ran.stderr), (0, named));
    let ran = world.sandbox(&limit, "kill -KILL $$");
    assert_eq!((ran.status, &*ran.stderr), (137, ""));

    world.write_program("~/bin/pi", format!("#!/bin/sh\nexec {GREEDY}\n"));
    let agent = world.host("PATH=~/bin:$PATH orka --memory 32m");
    agent.fails(137, &["orka: out of memory"]);
}

/// The kernel counts a victim of the whole machine's shortage in the same place.
fn a_kill_at_an_outer_limit_is_named(world: &World) {
    let in_outer_cgroup = |script: &str| {
        world.host(&format!(
            "cd /sys/fs/cgroup
            if [ -d memory ]; then
                mkdir -p memory/outer && cd memory/outer && echo 64M >memory.limit_in_bytes || exit 99
                [ ! -e memory.memsw.limit_in_bytes ] || echo 64M >memory.memsw.limit_in_bytes
            else
                mkdir -p outer && cd outer && echo 64M >memory.max || exit 99
                [ ! -e memory.swap.max ] || echo 0 >memory.swap.max
            fi
            echo $$ >cgroup.procs && cd ~/project && exec orka-run -- sh -c 'sleep 0.5; {script}'"
        ))
    };
    in_outer_cgroup(&format!("exec {GREEDY}"))
        .fails(137, &["out of memory", "1 process", "may be why"]);
    let ran = in_outer_cgroup("kill -KILL $$");
    assert_eq!((ran.status, &*ran.stderr), (137, ""));
}

fn the_peak_without_a_cgroup_is_the_largest_process(world: &World) {
    let peak = |script: &str| {
        world.sandbox(&["--report", "report.json"], script).ok();
        assert_eq!(report(world)["peak_memory"]["of"], "largest_process");
        report(world)["peak_memory"]["bytes"].as_u64().unwrap() >> 20
    };
    assert!(peak("true") < 48);
    assert!((96..128).contains(&peak(&format!("{GREEDY}; {GREEDY}; true"))));
}
