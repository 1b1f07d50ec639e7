//! Which sandboxes are listed, and which one `orka exec` picks.

use rustix::process::Signal;
use serde_json::json;

use super::{EVALUATOR, join, joining, listed, orka, start, start_listed};
use crate::cases;
use crate::support::podman::BUSYBOX;
use crate::support::{Case, Run, World, eventually};
use crate::task::fixture;

pub fn cases() -> Vec<Case> {
    cases![
        every_network_is_listed_and_joined,
        agents_and_tasks_are_listed_and_joined.needs(BUSYBOX),
        the_nearest_project_is_meant_and_several_are_named.user_only(),
        the_callers_directory_is_used_if_it_shows.user_only(),
        a_stopped_or_killed_launcher_is_told_apart.user_only(),
        a_damaged_record_starts_no_program.user_only(),
    ]
}

fn every_network_is_listed_and_joined(world: &World) {
    assert_eq!(orka(world, "ps --json").run().ok(), "[]");
    join(world, "").fails(125, &["no sandbox is running in this project"]);
    for (options, network) in [
        (&[][..], "internet"),
        (&["--allow-host", "site.test"], "allow-list"),
        (&["--net", "host"], "host"),
        (&["--net", "none", "--discard-writes"], "none"),
    ] {
        let mut command = world.sandboxed(options, EVALUATOR);
        command.arg("hunter2");
        let (sandbox, id) = start_listed(world, command);
        let [one] = &listed(world)[..] else { panic!() };
        let expected = json!({
            "id": id, "program": "sh", "engine": "native", "container": null, "network": network,
            "state": "running", "project": world.text(""), "pid": sandbox.pid().as_raw_pid(),
            "started": one["started"].as_u64().unwrap(),
        });
        assert_eq!(*one, expected);
        let table = orka(world, "ps").run().ok();
        let row = Vec::from_iter(table.lines().nth(1).unwrap().split_whitespace());
        assert_eq!(row[..5], [&id, "sh", "native", network, "running"]);
        assert_eq!(orka(world, "ps --quiet").run().ok(), id);
        (world.host("grep -r hunter2 ~/.local/state/orka")).fails(1, &[]);
        assert_eq!(join(world, "cat /proc/1/comm").ok(), "sandbox-init");
        if matches!(network, "host" | "none") {
            (orka(world, "allow 80").run()).fails(125, &["cannot widen", "--net host"]);
        }
        sandbox.finish().ok();
        assert_eq!(orka(world, "ps --quiet").run().ok(), "");
        let ended = orka(world, &format!("exec {id} -- true")).run();
        ended.fails(125, &["no sandbox with the id", &id]);
    }
    // Only those that have a log leave a record.
    let records = world.host("ls ~/.local/state/orka/sandboxes-v1 | wc -l");
    assert_eq!(records.ok(), "2");
}

fn agents_and_tasks_are_listed_and_joined(world: &World) {
    world.write_program("~/bin/pi", format!("#!/bin/sh\n{EVALUATOR}\n"));
    let mut agent = orka(world, "--env WHO=agent");
    agent.env("PATH", world.search_path(&["~/bin"]));
    let (agent, _) = start_listed(world, agent);
    assert_eq!(join(world, "echo $WHO").ok(), "agent");
    agent.finish().ok();

    let script = "echo ready; until [ -e /tmp/done ]; do sleep 0.01; done";
    let spec = json!({ "env": [{ "name": "WHO", "value": "task" }] });
    let manifest = fixture::manifest(world, "step", fixture::shell(script, spec));
    world.write("task.json", manifest);
    let (task, _) = start_listed(world, fixture::orka(world, "task run task.json"));
    let seen = join(world, "echo $WHO $(id -u) $(readlink /bin/ls)");
    assert_eq!(seen.ok(), "task 1000 busybox");
    join(world, "touch /tmp/done");
    task.finish().ok();
}

fn the_nearest_project_is_meant_and_several_are_named(world: &World) {
    let inner = world.at(world.home.clone(), world.path("inner"));
    let start_as = |world: &World, name: &str| {
        let variable = format!("WHO={name}");
        start_listed(world, world.sandboxed(&["--env", &variable], EVALUATOR))
    };
    let (_outer, first) = start_as(world, "outer");
    assert_eq!(join(&inner, "echo $WHO").ok(), "outer");
    let _inner = start_as(&inner, "inner");
    assert_eq!(join(&inner, "echo $WHO").ok(), "inner");

    let (_second, second) = start_as(world, "second");
    join(world, "").fails(125, &["several", &first, &second, "orka exec ID --"]);
    let by_id = orka(&inner, &format!("exec {second} -- printenv WHO")).run();
    assert_eq!(by_id.ok(), "second");
    let dry = orka(world, &format!("--dry-run exec {first} -- touch made")).run();
    assert!(dry.ok().ends_with("\ntouch made") && !world.path("made").exists());
    for words in ["exec ls", "exec ls /tmp"] {
        (orka(world, words).run()).fails(125, &["put -- before the command"]);
    }
}

fn the_callers_directory_is_used_if_it_shows(world: &World) {
    for file in ["src/a", "hidden/below/a", "~/library/b/c", "~/other/d"] {
        world.write(file, "");
    }
    let covering = format!("../library/b:{}", world.text("hidden"));
    let options = [
        "--ro",
        "../library:/library",
        "--ro",
        &covering,
        "--workdir",
        "src",
    ];
    let (_sandbox, id) = start_listed(world, world.sandboxed(&options, EVALUATOR));
    for (from, inside) in [
        ("", world.text("")),
        ("src", world.text("src")),
        ("~/library/b", "/library/b".into()),
        ("~/other", world.text("src")),
    ] {
        for words in ["pwd -P", "printenv PWD"] {
            let mut command = orka(world, &format!("exec {id} -- {words}"));
            assert_eq!(command.current_dir(world.path(from)).run().ok(), inside);
        }
    }
    // A command such as `rm *` must not run in another directory of the project instead.
    let mut command = joining(world, "echo ran");
    let ran = command.current_dir(world.path("hidden/below")).run();
    ran.fails(125, &["working directory", "hidden/below"]);
    assert_eq!(ran.stdout, "");
}

fn a_stopped_or_killed_launcher_is_told_apart(world: &World) {
    let sandbox = start(world, &["--net", "none"]);
    sandbox.signal(Signal::STOP);
    eventually("it showed", || listed(world)[0]["state"] == "stopped");
    join(world, "").fails(125, &["it is stopped", "fg"]);
    sandbox.signal(Signal::CONT);
    join(world, "").ok();
    sandbox.signal(Signal::KILL);
    eventually("it was gone", || listed(world).is_empty());
}

fn a_damaged_record_starts_no_program(world: &World) {
    let mut records = Vec::new();
    for (id, text) in [
        (
            "a",
            json!({ "id": "a", "program": "\x1b[2J", "container": { "engine": "touch", "name": "orka-1" } }),
        ),
        (
            "b",
            json!({ "id": "b", "container": { "engine": "docker", "name": "--privileged" } }),
        ),
        ("c", json!("no header")),
    ] {
        let path = format!("~/.local/state/orka/sandboxes-v1/0-{id}.jsonl");
        world.write(&path, format!("{text}\n"));
        records.push(std::fs::File::open(world.path(path)).unwrap());
    }
    records.iter().for_each(|record| record.lock().unwrap());
    let table = orka(world, "ps").run().ok();
    assert!(
        table.lines().count() == 3 && !table.contains('\x1b'),
        "{table}"
    );
    for id in ["a", "b"] {
        (orka(world, &format!("exec {id} -- true")).run()).fails(125, &["damaged"]);
    }
}
