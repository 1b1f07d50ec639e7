//! Statuses, records, retries, timeouts, signals, schedules and hints.

use rustix::process::Signal;
use serde_json::{Value, json};

use super::agents::{call, request};
use super::fixture::*;
use crate::cases;
use crate::support::{Case, Run, World};

pub fn cases() -> Vec<Case> {
    let all = cases![
        output_and_status_are_the_commands,
        failures_are_retried_with_growing_delays,
        the_timeout_covers_all_attempts_and_processes,
        a_signal_ends_the_task_with_no_retry,
        a_killed_runner_takes_its_task_along,
        tasks_run_in_order_until_one_fails,
        a_failure_brings_its_hint,
        a_schedule_keeps_its_concurrency_policy,
        a_suspended_schedule_runs_only_on_request,
        a_thread_that_cannot_start_is_reported,
    ];
    all.into_iter().map(Case::user_only).collect()
}

fn output_and_status_are_the_commands(world: &World) {
    let script = "echo out; echo err >&2; echo more >/dev/stdout; exit 7";
    let ran = run(world, "", script, json!({}));
    assert_eq!(
        (ran.status, &*ran.stdout, &*ran.stderr),
        (7, "out\nmore\n", "err\n")
    );
    let ran = run(world, "--json", script, json!({}));
    ran.fails(7, &["out\nerr\nmore\n"]);
    let mut record = record(&ran);
    assert!(record["durationSeconds"].take().is_f64());
    assert_eq!(
        record,
        json!({ "name": "probe", "phase": "Failed", "attempts": 1, "exitCode": 7, "durationSeconds": null, "hints": [] })
    );

    assert_eq!(
        run(world, "", "head -c 5000000 /dev/zero", json!({}))
            .stdout
            .len(),
        5_000_000
    );
    task(world, "", json!({ "command": ["yes"] }));
    assert_eq!(
        world.host("orka task run - <~/task.yaml | head -1").ok(),
        "y"
    );
    task(world, "", json!({ "command": ["echo", "lost"] }));
    world
        .host("orka task run ~/task.yaml >/dev/full")
        .fails(125, &["Task's output", "No space left"]);
}

fn retrying(most: u32, delay: &str) -> Value {
    json!({ "retryPolicy": { "maxRetries": most, "initialDelay": delay, "backoffMultiplier": 3 } })
}

fn failures_are_retried_with_growing_delays(world: &World) {
    let script = "test ! -e /tmp/old && touch /tmp/old && echo >>count && test $(wc -l <count) = 3";
    let ran = run(world, "--json --workspace .", script, retrying(5, "50ms"));
    ran.fails(
        0,
        &[
            "attempt 1 of 6 failed (status 1); the next starts in 50ms",
            "starts in 150ms",
        ],
    );
    assert_eq!(
        (&record(&ran)["phase"], &record(&ran)["attempts"]),
        (&json!("Succeeded"), &json!(3))
    );
    assert!(record(&ran)["durationSeconds"].as_f64().unwrap() >= 0.2);
    let ran = run(world, "--json", "exit 9", retrying(2, "0s"));
    assert_eq!((ran.status, &record(&ran)["attempts"]), (9, &json!(3)));
}

fn the_timeout_covers_all_attempts_and_processes(world: &World) {
    let mut spec = retrying(3, "1h");
    spec["timeout"] = "500ms".into();
    for script in ["trap '' TERM; setsid sleep 1000 & sleep 1000", "false"] {
        let ran = run(world, "--json", script, spec.clone());
        ran.fails(124, &["timed out after 500ms"]);
        assert_eq!(record(&ran)["attempts"], 1);
    }
}

fn a_signal_ends_the_task_with_no_retry(world: &World) {
    let mut spec = retrying(3, "0s");
    spec["workspace"] = json!({});
    let script = "trap 'echo caught; exit 5' INT TERM; echo ready; while :; do sleep 0.05; done";
    for signal in [Signal::INT, Signal::TERM] {
        let mut running = task(world, "", shell(script, spec.clone())).start();
        running.line();
        running.signal(signal);
        let ran = running.finish();
        assert_eq!((ran.status, &*ran.stdout), (5, "caught\n"));
        assert_eq!(world.host("ls ~/tmp").ok(), "");
    }
    let mut running = world.shell("exec nohup orka task run ~/task.yaml").start();
    running.line();
    running.signal(Signal::HUP);
    std::thread::sleep(std::time::Duration::from_millis(200));
    running.signal(Signal::TERM);
    assert_eq!(running.finish().stdout, "caught\n");
}

fn a_killed_runner_takes_its_task_along(world: &World) {
    world.host("mkfifo pipe").ok();
    let running = task(
        world,
        "--workspace .",
        shell("exec >pipe; echo ready; sleep 1000", json!({})),
    )
    .start();
    let mut reader = world.shell("cat pipe; echo closed").start();
    assert_eq!(reader.line(), "ready");
    running.signal(Signal::KILL);
    assert_eq!(reader.line(), "closed");
}

fn tasks_run_in_order_until_one_fails(world: &World) {
    let tasks = [("a", "echo a"), ("b", "echo b; exit 4"), ("c", "echo c")];
    let tasks = tasks.map(|(name, script)| manifest(world, name, shell(script, json!({}))));
    world.write("all.yaml", format!("---\n{}\n---\n", tasks.join("\n---\n")));
    let ran = orka(world, "task run all.yaml").run();
    assert_eq!((ran.status, &*ran.stdout), (4, "a\nb\n"));
    assert_eq!(orka(world, "task run all.yaml --name c").run().ok(), "c");
    orka(world, "task run all.yaml --name d")
        .run()
        .fails(125, &["'d'"]);
    world.write(
        "late.yaml",
        manifest(
            world,
            "late",
            json!({ "execution": { "runtimeClassName": "rm" } }),
        ),
    );
    let ran = orka(world, "task run all.yaml late.yaml").run();
    ran.fails(125, &["late.yaml:1", "rm is no runtime"]);
    assert_eq!(ran.stdout, "");
}

fn a_failure_brings_its_hint(world: &World) {
    run(world, "", "cd /workspace", json!({}))
        .fails(2, &["hint: /workspace exists only with a workspace"]);
    run(world, "", "touch /go/pkg/mod 2>/dev/null || { echo 'go: mkdir /go/pkg/mod: read-only file system'; false; }", json!({})).fails(1, &["hint: Go's module cache", "GOMODCACHE=/tmp"]);
    assert_eq!(
        run(world, "", "cd /workspace 2>/dev/null; true", json!({})).stderr,
        ""
    );
}

fn a_schedule_keeps_its_concurrency_policy(world: &World) {
    let policies = [
        ("Forbid", ["ended", "started"]),
        ("Allow", ["started", "started"]),
        ("Replace", ["stopped", "started"]),
    ];
    let all = policies.map(|(policy, expected)| {
        let seconds = if policy == "Forbid" { 1.6 } else { 100.0 };
        let script = &format!(
            "trap 'echo stopped; exit' TERM; echo started; sleep {seconds} & wait; echo ended"
        );
        let chosen = Some(policy).filter(|policy| *policy != "Forbid");
        world.write(
            policy,
            manifest(
                world,
                "tick",
                shell(
                    script,
                    json!({ "schedule": "@every 1s", "concurrencyPolicy": chosen }),
                ),
            ),
        );
        orka(world, "image pull")
            .arg(format!("oci:{}", world.text("~/image")))
            .run()
            .ok();
        (orka(world, &format!("task run {policy}")).start(), expected)
    });
    for (mut running, expected) in all {
        assert_eq!(running.line(), "started");
        assert_eq!([running.line(), running.line()], expected);
        running.signal(Signal::TERM);
        running.finish().fails(143, &["the next run is at"]);
    }
}

fn a_suspended_schedule_runs_only_on_request(world: &World) {
    let spec = json!({ "schedule": "0 3 * * *", "timeZone": "Asia/Tokyo", "suspend": true });
    let ran = run(world, "", "echo ran", spec.clone());
    ran.fails(0, &["suspended"]);
    assert_eq!(ran.stdout, "");
    assert_eq!(run(world, "--once", "echo ran", spec).ok(), "ran");
    task(
        world,
        "",
        json!({ "schedule": "0 3 * * *", "timeZone": "Asia/Tokyo" }),
    );
    let mut running = world.shell("exec orka task run ~/task.yaml 2>&1").start();
    assert!(running.line().ends_with("03:00:00 JST"));
    running.signal(Signal::INT);
    assert_eq!(running.finish().status, 130);
}

fn a_thread_that_cannot_start_is_reported(world: &World) {
    world.write(
        "scheduled",
        manifest(world, "tick", json!({ "schedule": "@every 1s" })),
    );
    let parameters =
        json!({ "name": "create_container_task", "arguments": call("box", "true", json!({})) });
    world.write("request", request(1, "tools/call", parameters) + "\n");
    let _server = std::os::unix::net::UnixListener::bind(world.path("socket")).unwrap();
    for (threads, words, status, what) in [
        (
            1,
            "image pull oci:../image",
            125,
            "image: cannot start a thread",
        ),
        (
            2,
            "image pull oci:../image",
            125,
            "): cannot start a thread",
        ),
        (1, "mcp <request", 0, "cannot start the Task"),
        (1, "mcp --connect socket", 125, "the Task server at socket"),
        (2, "task run scheduled", 125, "its schedule cannot be kept"),
        (
            3,
            "task run scheduled",
            143,
            "skipped, because it cannot be started",
        ),
    ] {
        // In a user namespace of its own, the limit counts no other process.
        let script = format!("exec unshare -c prlimit --nproc={threads} orka {words} 2>&1");
        let mut running = world.shell(&script).start();
        let said = std::iter::repeat_with(|| running.line())
            .find(|line| !line.contains("next run"))
            .unwrap();
        assert!(
            said.contains(&format!("{what}: Resource temporarily unavailable")),
            "{script}: {said}"
        );
        if status == 143 {
            running.signal(Signal::TERM);
        }
        assert_eq!(running.finish().status, status, "{script}");
    }
}
