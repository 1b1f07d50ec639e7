//! Killed and failing commands, concurrent ones, and state that is stale or damaged.

use std::collections::HashMap;
use std::fs::File;

use serde_json::json;

use super::bundle::Bundle;
use crate::cases;
use crate::support::needs::STRACE;
use crate::support::{Case, Run, World, eventually};

pub fn cases() -> Vec<Case> {
    cases![
        create_can_be_killed_at_any_step.needs(STRACE),
        a_failure_at_any_step_leaves_nothing.needs(STRACE),
        a_create_that_hangs_in_a_hook_can_be_deleted,
        concurrent_commands_are_safe,
        a_reused_pid_is_not_signalled.root_only(),
        the_first_releases_record_opens,
        foreign_state_is_refused,
    ]
}

/// Runs `create` under strace, which writes the file `trace`, and returns whether it succeeded.
fn traced_create(bundle: &Bundle<'_>, options: &[&str]) -> bool {
    let (world, log) = (
        bundle.world,
        File::create(bundle.world.path("log")).unwrap(),
    );
    let mut strace = world.command("strace");
    strace.args(["-o", "trace"]).args(options).args([
        "orka-run",
        "--root",
        "state",
        "create",
        "--pid-file",
        "pid",
        "one",
    ]);
    strace
        .stdout(log.try_clone().unwrap())
        .stderr(log)
        .status()
        .unwrap()
        .success()
}

/// Each of the launcher's calls that changes something, as its name and how many like it came
/// before. Of a long series, such as one call for each hierarchy, every third is enough.
fn steps(bundle: &Bundle<'_>) -> Vec<(String, usize)> {
    let changing =
        "trace=/^(mkdir|flock|write|rename|[fl]?setxattr|bpf|bind|clone|symlink|sendmsg|recvmsg)";
    // The first use makes the state directory too.
    std::fs::create_dir(bundle.world.path("state")).unwrap();
    bundle.save();
    assert!(traced_create(bundle, &["-e", changing]));
    bundle.call("delete --force one").ok();
    let (trace, mut counts) = (bundle.world.read("trace"), HashMap::new());
    let calls = trace
        .lines()
        .filter_map(|line| line.split_once('('))
        .map(|(name, _)| {
            (
                name.to_owned(),
                *counts
                    .entry(name)
                    .and_modify(|count| *count += 1)
                    .or_insert(1),
            )
        });
    let steps: Vec<_> = calls
        .filter(|(_, count)| *count < 4 || count % 3 == 0)
        .collect();
    assert!(steps.len() > 10, "{trace}");
    steps
}

fn create_can_be_killed_at_any_step(world: &World) {
    let bundle = Bundle::new(world);
    for (call, count) in steps(&bundle) {
        println!("{call} {count}");
        assert!(!traced_create(
            &bundle,
            &["-e", &format!("inject={call}:signal=KILL:when={count}")]
        ));
        bundle.call("delete --force one").ok();
        bundle.assert_nothing_left();
    }
}

fn a_failure_at_any_step_leaves_nothing(world: &World) {
    let mut bundle = Bundle::new(world);
    for (call, count) in steps(&bundle) {
        println!("{call} {count}");
        let created = traced_create(
            &bundle,
            &["-e", &format!("inject={call}:error=EIO:when={count}")],
        );
        // Only where there is another way to do the same.
        assert_eq!(created, bundle.call("state one").status == 0);
        assert!(created || !world.read("log").contains("panicked"));
        bundle.call("delete --force one").ok();
        bundle.assert_nothing_left();
    }
    // Each of these is a protection, without which the command must not run.
    bundle
        .set(
            "linux.seccomp",
            json!({ "defaultAction": "SCMP_ACT_ALLOW" }),
        )
        .script("echo ran")
        .save();
    for call in [
        "move_mount",
        "pivot_root",
        "umount2",
        "setresuid",
        "capset",
        "close_range",
        "setsid",
        "seccomp",
    ] {
        let script =
            format!("strace -f -o trace -e inject={call}:error=EIO orka-run --root state run one");
        let ran = world.host(&script);
        assert_eq!((ran.status, ran.stdout.as_str()), (1, ""), "{call}");
        bundle.assert_nothing_left();
    }
}

fn a_create_that_hangs_in_a_hook_can_be_deleted(world: &World) {
    let mut bundle = Bundle::new(world);
    let script = format!("/bin/touch {}; exec /bin/sleep 100", world.text("hanging"));
    bundle.set(
        "hooks.createContainer",
        json!([{ "path": "/bin/sh", "args": ["sh", "-c", script] }]),
    );
    let creating = bundle.command("create one").start();
    eventually("the hook runs", || world.path("hanging").exists());
    assert_eq!(bundle.state("one")["status"], "creating");
    bundle
        .call("kill one KILL")
        .fails(1, &["container not running"]);
    bundle.call("delete --force one").ok();
    assert_eq!(creating.finish().status, 1);
    bundle.assert_nothing_left();
}

fn concurrent_commands_are_safe(world: &World) {
    let mut bundle = Bundle::new(world);
    bundle.script("echo started; exec sleep 100").save();
    let race = |verbs: &str| {
        let script = format!(
            "for verb in {verbs}; do (orka-run --root state $verb one >>log 2>>log && echo $verb) & done; wait"
        );
        world.host(&script).ok()
    };
    assert_eq!(race("create create create create"), "create");
    assert_eq!(race("start start start start"), "start");
    eventually("it has started once", || {
        world.read("log").matches("started\n").count() == 1
    });
    for _ in 0..5 {
        let succeeded = race("'delete -f' create start state 'delete -f' create kill start");
        assert_eq!(
            succeeded.matches("delete").count(),
            2,
            "{}",
            world.read("log")
        );
    }
    bundle.call("delete --force one").ok();
    bundle.assert_nothing_left();
}

fn a_reused_pid_is_not_signalled(world: &World) {
    let mut bundle = Bundle::new(world);
    let pid = bundle.start("one");
    bundle.call("kill one KILL").ok();
    eventually("its pid is free", || {
        !std::fs::exists(format!("/proc/{pid}")).unwrap()
    });
    // Before Linux 6.9 only the start time tells the two apart, in steps of 10 ms.
    std::thread::sleep(std::time::Duration::from_millis(20));
    std::fs::write("/proc/sys/kernel/ns_last_pid", (pid - 1).to_string()).unwrap();
    let mut bystander = world.command("cat").start();
    assert_eq!(i64::from(bystander.pid().as_raw_pid()), pid);

    assert_eq!(bundle.state("one")["status"], "stopped");
    bundle
        .call("kill one KILL")
        .fails(1, &["container not running"]);
    bundle
        .call("exec one true")
        .fails(255, &["container not running"]);
    bundle.call("kill --all one KILL").ok();
    bundle.call("delete --force one").ok();
    bystander.send("alive");
    assert_eq!(bystander.finish().ok(), "alive");
}

fn the_first_releases_record_opens(world: &World) {
    let bundle = Bundle::new(world);
    let record = r#"{"format":1,"container":{"bundle":"/b","rootfs":"/b/rootfs",
        "created":"2026-01-02T04:42:24.409291387Z","annotations":{"a":"b"},"hooks":null,
        "cgroup":{"version":"v1","owner":{"token":"4026532175-37-1798864944408861496","rootless":false},
        "directories":[{"controllers":"pids","mount":"/sys/fs/cgroup/pids","path":"/sys/fs/cgroup/pids/gone","missing":1}],
        "scope":null},"has_process":true,"namespaces":1812070400,"is_pid_one":true,"covered_mount":null,
        "inherited":{"filter_flags":4,"agent":null,"selinux_label":null,"apparmor_profile":null,
        "personality":null,"new_keyring":true}}}"#;
    world.write("state/old/state.json", record);
    world.host("chmod 700 state/old").ok();
    let state = bundle.state("old");
    assert_eq!(
        (&state["status"], &state["annotations"]["a"]),
        (&json!("stopped"), &json!("b"))
    );
    bundle.call("delete old").ok();
    bundle.assert_nothing_left();
}

fn foreign_state_is_refused(world: &World) {
    let mut bundle = Bundle::new(world);
    bundle
        .set("process.args", json!(["sleep", "100"]))
        .detach("--cgroup-manager disabled run --detach one")
        .ok();
    let record = world.read("state/one/state.json");
    world.write(
        "state/one/state.json",
        record.replace("\"format\":1", "\"format\":2"),
    );
    bundle
        .call("delete --force one")
        .fails(1, &["state.json", "format is 2"]);
    world.write("state/one/state.json", &record[..50]);
    bundle
        .call("state one")
        .fails(1, &["state.json", "damaged", "delete --force"]);
    world.host("chmod 777 state/one").ok();
    bundle
        .call("delete --force one")
        .fails(1, &["another user"]);
    world.host("chmod 700 state/one").ok();
    bundle.call("delete --force one").ok();
    bundle.assert_nothing_left();

    world.write("state/mine/config.json", "precious");
    bundle.call("delete --force mine").fails(1, &["not empty"]);
    bundle.call("create mine").fails(1, &["state/mine"]);
    assert_eq!(world.read("state/mine/config.json"), "precious");
}
