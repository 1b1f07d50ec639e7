//! Hooks: when and where each runs, what it is told, and what its failure does.

use serde_json::{Value, json};

use super::bundle::Bundle;
use crate::cases;
use crate::support::{Case, Run, World, eventually};

pub fn cases() -> Vec<Case> {
    cases![
        each_runs_in_its_place,
        a_failure_leaves_nothing,
        the_environment_and_directory_have_defaults,
        output_goes_where_the_annotations_say,
        a_timeout_ends_the_hook_and_its_children,
        a_forced_delete_waits_for_no_hook
    ]
}

fn hook(script: &str) -> Value {
    json!([{ "path": "/bin/sh", "args": ["sh", "-c", script], "env": ["PATH=/bin:/usr/bin", "GIVEN=yes"] }])
}

fn each_runs_in_its_place(world: &World) {
    let mut bundle = Bundle::new(world);
    world.write("shared/order", "");
    bundle.mount("bind", "shared", "/shared", "bind").set(
        "annotations",
        json!({ "pid": "0", "long": "x".repeat(200_000) }),
    );
    let (shared, rootfs, runtime) = (
        world.text("shared"),
        world.text("rootfs"),
        world.programs.join("orka-run"),
    );
    for (name, directory, extra) in [
        (
            "prestart",
            shared.as_str(),
            format!(
                "{} --root {} state one | grep -c creating",
                runtime.display(),
                world.text("state")
            ),
        ),
        ("createRuntime", &shared, format!("ls {rootfs}/shared")),
        // The mounts are there, and the root is not yet read-only.
        (
            "createContainer",
            &shared,
            format!("ls {rootfs}/shared/order >/dev/null && touch {rootfs}/added && hostname"),
        ),
        ("startContainer", "/shared", "ls /added".to_owned()),
        ("poststart", &shared, "echo $HOME".to_owned()),
        ("poststop", &shared, "true".to_owned()),
    ] {
        bundle.set(
            &format!("hooks.{name}"),
            hook(&format!(
                "cat >{directory}/{name}; echo {name} $GIVEN $({extra}) >>{directory}/order"
            )),
        );
    }
    bundle
        .set("process.args", json!(["sleep", "100"]))
        .detach("create one")
        .ok();
    let created = "prestart yes 1\ncreateRuntime yes\ncreateContainer yes orka-run\n";
    assert_eq!(world.read("shared/order"), created);
    let pid = bundle.state("one")["pid"].as_i64().unwrap();
    bundle.call("start one").ok();
    bundle.call("delete --force one").ok();
    assert_eq!(
        world.read("shared/order"),
        format!("{created}startContainer yes /added\npoststart yes\npoststop yes\n")
    );
    for (name, status, pid) in [
        ("prestart", "created", pid),
        ("createContainer", "created", 1),
        ("startContainer", "created", 1),
        ("poststart", "running", pid),
        ("poststop", "stopped", 0),
    ] {
        let state: Value = serde_json::from_str(&world.read(&format!("shared/{name}"))).unwrap();
        assert_eq!(
            (&state["id"], &state["status"], &state["pid"]),
            (&json!("one"), &json!(status), &json!(pid)),
            "{name}"
        );
        assert_eq!(state["annotations"], bundle.config["annotations"]);
    }
}

fn a_failure_leaves_nothing(world: &World) {
    let mut bundle = Bundle::new(world);
    bundle.set("process.args", json!(["sleep", "100"]));
    for name in [
        "prestart",
        "createRuntime",
        "createContainer",
        "startContainer",
        "poststart",
    ] {
        world.write("log", "");
        bundle.set("hooks", json!({ name: hook("echo reason >&2; exit 3"), "poststop": hook(&format!("touch {}", world.text(name))) }));
        let created = bundle.detach("create one");
        let reason = "/bin/sh (exit status 3: reason";
        match name {
            // The container's own process runs this one, and ends as a failed program would.
            "startContainer" => {
                bundle.call("start one").ok();
                bundle.await_status("one", "stopped");
                assert!(world.read("log").contains(reason));
                bundle.call("delete one").ok();
            }
            "poststart" => bundle.call("start one").fails(1, &[reason]),
            _ => created.fails(1, &[reason]),
        }
        assert!(world.path(name).exists());
        bundle.assert_nothing_left();
    }
    bundle
        .set("hooks", json!({ "poststop": [{ "path": "/missing" }] }))
        .run("exit 4")
        .fails(4, &["warning", "/missing", "No such file"]);
}

/// Gives each point of the lifecycle a hook without `env` that runs `script`, with its name as `$0`.
fn at_every_point(bundle: &mut Bundle<'_>, script: &str) {
    for name in [
        "createRuntime",
        "createContainer",
        "startContainer",
        "poststart",
        "poststop",
    ] {
        let hook = json!([{ "path": "/bin/sh", "args": ["sh", "-c", script, name] }]);
        bundle.set(&format!("hooks.{name}"), hook);
    }
}

fn the_environment_and_directory_have_defaults(world: &World) {
    let mut bundle = Bundle::new(world);
    at_every_point(&mut bundle, "echo $0 $WHOSE $(pwd -P)");
    bundle.set(
        "annotations",
        json!({ "run.oci.hooks.stdout": world.text("out") }),
    );
    bundle
        .push("process.env", json!("WHOSE=process"))
        .script("true")
        .save();
    let run =
        "mkdir elsewhere && cd elsewhere && WHOSE=runtime orka-run --root ../state run -b .. one";
    world.host(run).ok();
    let project = world.project.display();
    assert_eq!(
        world.read("out"),
        format!(
            "createRuntime runtime {project}\ncreateContainer runtime {project}/rootfs\n\
             startContainer process /\npoststart runtime {project}\npoststop runtime {project}\n"
        )
    );
}

fn output_goes_where_the_annotations_say(world: &World) {
    let mut bundle = Bundle::new(world);
    at_every_point(&mut bundle, "echo out; echo $0 >&2");
    world.write("errors", "earlier\n");
    let files =
        json!({ "run.oci.hooks.stdout": "out", "run.oci.hooks.stderr": world.text("errors") });
    // The program itself gets neither file.
    assert_eq!(
        bundle
            .set("annotations", files)
            .run("ls /proc/$$/fd; true")
            .ok(),
        "0\n1\n2"
    );
    assert_eq!(world.read("out"), "out\n".repeat(5));
    assert_eq!(
        world.read("errors"),
        "earlier\ncreateRuntime\ncreateContainer\nstartContainer\npoststart\npoststop\n"
    );
    bundle.set(
        "annotations",
        json!({ "run.oci.hooks.stdout": "missing/out" }),
    );
    bundle
        .run("true")
        .fails(1, &["run.oci.hooks.stdout", "missing/out"]);
}

fn a_timeout_ends_the_hook_and_its_children(world: &World) {
    let mut bundle = Bundle::new(world);
    let mut slow = hook(&format!("sleep 100 2>>{} & wait", world.text("log")));
    slow[0]["timeout"] = json!(1);
    bundle
        .set("hooks.createRuntime", slow)
        .detach("create one")
        .fails(1, &["timed out"]);
    bundle.assert_nothing_left();
}

fn a_forced_delete_waits_for_no_hook(world: &World) {
    let mut bundle = Bundle::new(world);
    world.write("shared/keep", "");
    bundle.mount("bind", "shared", "/shared", "bind");
    let shared = world.text("shared");
    for (name, directory) in [
        ("prestart", shared.as_str()),
        ("createRuntime", &shared),
        ("createContainer", &shared),
        ("startContainer", "/shared"),
    ] {
        let hangs = hook(&format!("touch {directory}/{name}; exec sleep 1000"));
        let running = bundle
            .set("hooks", json!({ name: hangs }))
            .command("run one")
            .start();
        eventually("the hook runs", || {
            world.path(format!("shared/{name}")).exists()
        });
        bundle.call("delete --force one").ok();
        assert_ne!(running.finish().status, 0, "{name}");
        bundle.assert_nothing_left();
    }
}
