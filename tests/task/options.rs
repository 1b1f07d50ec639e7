//! What a CI step needs of `orka task run`: variables, caches, several Tasks at once, and records.

use rustix::process::Signal;
use serde_json::{Value, json};

use super::fixture::*;
use crate::cases;
use crate::support::{Case, Ran, Run, World, eventually};

pub fn cases() -> Vec<Case> {
    let all = cases![
        env_replaces_the_manifests_and_is_never_shown,
        variables_come_from_secrets_config_maps_and_metadata,
        a_cache_lasts_for_its_project_and_task,
        a_cache_cannot_hide_what_the_task_needs,
        runs_take_turns_at_a_cache_and_pruning_waits,
        tasks_run_at_once_and_each_gets_a_record,
        the_next_run_removes_what_a_killed_one_left,
    ];
    all.into_iter().map(Case::user_only).collect()
}

fn env_replaces_the_manifests_and_is_never_shown(world: &World) {
    let spec = json!({
        "command": ["sh", "-c", "echo \"$$A|$$B|$$C|$$D|$$OTHER|$(A)\""],
        "env": [{ "name": "A", "value": "old" }, { "name": "B", "value": "<$(C)>" }, { "name": "D", "value": "kept" }],
    });
    let go = |more: &str| {
        let options = format!("--env A -e C=$$(A) --env D {more}");
        let mut command = task(world, &options, spec.clone());
        command.env("A", "hunter2").env("OTHER", "x").run().ok()
    };
    assert_eq!(go(""), "hunter2|<$$(A)>|$$(A)|kept||hunter2");
    for engine in ["native", "podman"] {
        let described = go(&format!("--dry-run --engine {engine}"));
        assert!(
            described.contains("echo") && !described.contains("hunter2"),
            "{described}"
        );
    }
    task(world, "--env =x", spec)
        .run()
        .fails(125, &["--env needs a name"]);
}

fn variables_come_from_secrets_config_maps_and_metadata(world: &World) {
    let settings =
        "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: settings}\ndata: {mode: fast}\n";
    world.write("more.yaml", format!("{SECRET}---\n{settings}"));
    let go = |source: Value, deliver: &str| {
        let spec = json!({ "env": [{ "name": "A", "valueFrom": source }, { "name": "B", "value": "$(A)!" }] });
        let mut command = task(world, "more.yaml", shell("echo ${A-unset} $B", spec));
        command.env(DELIVER, deliver).run()
    };
    let key = |key: &str| json!({ "secretKeyRef": { "name": "keys", "key": key } });
    assert_eq!(go(key("token"), "1").ok(), "hunter2 hunter2!");
    go(key("token"), "").fails(125, &["variable A", DELIVER]);
    go(key("absent"), "1").fails(125, &["absent", "optional: true"]);
    go(key("raw"), "1").fails(125, &["needs text"]);
    for (source, expected) in [
        (
            json!({ "configMapKeyRef": { "name": "settings", "key": "mode" } }),
            "fast fast!",
        ),
        (
            json!({ "configMapKeyRef": { "name": "other", "key": "mode", "optional": true } }),
            "unset $(A)!",
        ),
        (
            json!({ "fieldRef": { "fieldPath": "metadata.name" } }),
            "probe probe!",
        ),
    ] {
        assert_eq!(go(source, "").ok(), expected);
    }
    go(
        json!({ "configMapKeyRef": { "name": "other", "key": "mode" } }),
        "",
    )
    .fails(125, &["no file holds"]);
    go(json!({ "fieldRef": { "fieldPath": "status.podIP" } }), "")
        .fails(125, &["not supported", "--engine kubernetes"]);
}

fn a_cache_lasts_for_its_project_and_task(world: &World) {
    const CACHES: &str =
        "--cache /var/cache/x --cache ~/.cache/x --cache /tmp/x --cache out --workspace";
    let script = "mkdir ~/.cache/beside; for place in /var/cache/x ~/.cache/x /tmp/x out; do echo >>$place/count; wc -l <$place/count; done | xargs";
    world.host("mkdir one two").ok();
    let go = |name: &str, project: &str| {
        world.write(
            "~/task.yaml",
            manifest(world, name, shell(script, json!({}))),
        );
        orka(world, &format!("task run {CACHES} {project} ../task.yaml"))
            .run()
            .ok()
    };
    assert_eq!(go("build", "one"), "1 1 1 1");
    assert_eq!(go("build", "one"), "2 2 2 2");
    assert_eq!(go("lint", "one"), "1 1 1 1");
    assert_eq!(go("build", "two"), "1 1 1 1");
    assert!(!world.path("one/out/count").exists());

    let listed = world
        .host("rm -r two; orka-run cache prune; orka-run cache list")
        .ok();
    let (removed, kept) = listed.split_once("removed").unwrap();
    assert!(
        removed.contains("two (gone)") && !removed.contains("/one"),
        "{listed}"
    );
    assert!(
        kept.contains(&format!("Task lint in {}", world.text("one"))),
        "{listed}"
    );
    assert_eq!(go("build", "one"), "3 3 3 3");
    world.host("orka-run cache prune --all").ok();
    assert_eq!(go("build", "one"), "1 1 1 1");
}

fn a_cache_cannot_hide_what_the_task_needs(world: &World) {
    for (options, word) in [
        ("--cache /", "hide"),
        ("--cache /proc/x", "hide"),
        ("--cache . --workspace .", "hide"),
        ("--cache .git/hooks --workspace .", "hide"),
        ("--cache /tmp/../etc", "'..'"),
        ("--cache out", "absolute"),
        ("--cache /workspace/out", "--workspace DIR"),
    ] {
        run(world, options, "true", json!({})).fails(125, &["--cache", word]);
    }
    let expanded = format!("--cache {}", world.text("~/.npm"));
    run(world, &expanded, "true", json!({})).fails(0, &["--cache '~/.npm'"]);
}

fn runs_take_turns_at_a_cache_and_pruning_waits(world: &World) {
    const OPTIONS: &str = "--cache /cache --workspace .";
    let script = "echo begin >>/cache/log; echo ready; until [ -e go ]; do sleep 0.02; done; echo end >>/cache/log; echo $(cat /cache/log)";
    let mut first = task(world, OPTIONS, shell(script, json!({}))).start();
    first.line();
    let waiting = json!({ "timeout": "200ms" });
    run(world, OPTIONS, "true", waiting).fails(124, &["waiting for another run"]);
    let pruned = world.host("orka-run cache prune --all").ok();
    assert!(pruned.contains("is kept"), "{pruned}");
    let second = task(world, OPTIONS, shell(script, json!({}))).start();
    world.write("go", "");
    assert_eq!(first.finish().ok(), "begin end");
    assert_eq!(second.finish().ok(), "ready\nbegin end begin end");
}

/// Each record's name, phase and status, in the order of the names.
fn outcomes(ran: &Ran) -> Vec<String> {
    let outcome = |line| {
        let record: Value = serde_json::from_str(line).unwrap();
        format!(
            "{} {} {}",
            record["name"], record["phase"], record["exitCode"]
        )
        .replace('"', "")
    };
    let mut outcomes: Vec<_> = ran.stdout.lines().map(outcome).collect();
    outcomes.sort();
    outcomes
}

fn tasks_run_at_once_and_each_gets_a_record(world: &World) {
    let go = |options: &str, tasks: &[(&str, &str, Value)]| {
        let documents = tasks
            .iter()
            .map(|(name, script, spec)| manifest(world, name, shell(script, spec.clone())));
        world.write("~/all.yaml", Vec::from_iter(documents).join("\n---\n"));
        orka(
            world,
            &format!("task run --workspace . {options} ../all.yaml"),
        )
    };
    let plain = || json!({});
    // Each waits for the other, in the middle of a line.
    let meet = |own, other| {
        format!(
            "printf {own}1; touch {own}; until [ -e {other} ]; do sleep 0.02; done; printf '{own}2\\n{own}3'"
        )
    };
    let both = go(
        "--jobs 2",
        &[
            ("a", &meet("a", "b"), plain()),
            ("b", &meet("b", "a"), plain()),
        ],
    )
    .run()
    .ok();
    let mut lines = Vec::from_iter(both.lines());
    lines.sort();
    assert_eq!(lines, ["a | a1a2", "a | a3", "b | b1b2", "b | b3"]);

    let tasks = [
        ("a", "exit 3", plain()),
        ("b", "touch ran", plain()),
        ("c", "true", json!({ "priority": 900 })),
        ("d", "true", json!({ "schedule": "@daily" })),
    ];
    let ran = go("--json", &tasks).run();
    ran.fails(3, &["b: skipped, because a failed"]);
    assert_eq!(
        outcomes(&ran),
        [
            "a Failed 3",
            "b Skipped null",
            "c Succeeded 0",
            "d Skipped null"
        ]
    );
    assert!(!world.path("ran").exists());

    let slow = |name| format!("trap 'exit 9' TERM; touch {name}.runs; sleep 100 & wait");
    let tasks = [
        ("a", &*slow("a"), plain()),
        ("b", &slow("b"), plain()),
        ("c", "true", plain()),
    ];
    let running = go("--json -j 2", &tasks).start();
    eventually("two run", || {
        world.path("a.runs").exists() && world.path("b.runs").exists()
    });
    running.signal(Signal::TERM);
    assert_eq!(
        outcomes(&running.finish()),
        ["a Cancelled 9", "b Cancelled 9", "c Skipped null"]
    );
    go("--jobs 0", &tasks)
        .run()
        .fails(125, &["--jobs", "above zero"]);
}

fn the_next_run_removes_what_a_killed_one_left(world: &World) {
    world.write("~/tmp/orka-task-notes/mine", "");
    let count = || world.host("ls ~/tmp").ok().lines().count();
    let start = || {
        let script = "mkdir -p a/b; chmod 0 a; echo ready; sleep 100";
        let mut running = task(world, "", shell(script, json!({ "workspace": {} }))).start();
        running.line();
        running
    };
    let (killed, alive) = (start(), start());
    killed.signal(Signal::KILL);
    killed.finish();
    assert_eq!(count(), 3);
    run(world, "", "true", json!({})).ok();
    assert_eq!(count(), 2);
    alive.signal(Signal::TERM);
    alive.finish();
    assert_eq!(world.host("ls ~/tmp/*").ok(), "mine");
}
