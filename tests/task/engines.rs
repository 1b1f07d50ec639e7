//! The same rules under Podman and under other OCI runtimes.

use std::process::Command;

use serde_json::{Value, json};

use super::fixture::*;
use super::workspaces::{PROJECT, assert_guarded};
use crate::cases;
use crate::support::needs::{GIT, Need};
use crate::support::podman::{IMAGE, PODMAN, Podman, USER_ID, add_user};
use crate::support::{Case, Run, World, eventually};

pub fn cases() -> Vec<Case> {
    let enclosed = cases![
        rootless_podman_keeps_the_rules.needs(PODMAN),
        gvisor_keeps_the_rules.needs(Need::Program("runsc")),
        runc_keeps_the_rules.needs(Need::Program("runc")),
        roots_task_gets_none_of_the_kernels_files.needs(Need::Program("runc")),
    ];
    let enclosed = enclosed
        .into_iter()
        .map(|case| case.root_only().enclosed().needs(GIT));
    enclosed
        .chain(cases![engines_refuse_what_they_cannot_enforce.user_only()])
        .collect()
}

/// The Task as the user with subordinate ids, who is given the whole home first.
fn as_user(world: &World, options: &str, spec: Value) -> Command {
    let task = task(world, options, spec);
    world.host(&format!("chown -R {USER_ID}:{USER_ID} ~")).ok();
    let mut command = world.command("setpriv");
    command.args([
        format!("--reuid={USER_ID}"),
        format!("--regid={USER_ID}"),
        "--clear-groups".into(),
    ]);
    command.arg(task.get_program()).args(task.get_args());
    command
        .env("USER", "rootless")
        .env("XDG_RUNTIME_DIR", format!("/run/user/{USER_ID}"))
        .env(DELIVER, "true");
    command
}

fn assert_rules(world: &World, options: &str, base: &Value) {
    let go = |more: &str, script: &str, mut spec: Value| {
        spec.as_object_mut()
            .unwrap()
            .extend(base.as_object().unwrap().clone());
        as_user(world, &format!("{options} {more}"), shell(script, spec)).run()
    };
    world
        .host(&format!("{PROJECT} && echo .env >.orkashadow"))
        .ok();
    world.write("~/secret.yaml", SECRET);
    assert_eq!(go("", PROBE, json!({})).ok(), CONFINED);
    let name = if options.contains("podman") {
        "some /home/some"
    } else {
        "worker /home/worker"
    };
    assert_eq!(go("", "echo $(whoami) $HOME", json!({})).ok(), name);
    assert_guarded(world, |script| go("--workspace .", script, json!({})));
    let ran = go(
        "--secret USER@site.test",
        "echo $USER; head -n 1 $SSL_CERT_FILE",
        json!({}),
    );
    match options.contains("podman") {
        true => ran.fails(125, &["--secret"]),
        false => assert_eq!(
            ran.ok(),
            "orka-USER-placeholder\n-----BEGIN CERTIFICATE-----"
        ),
    }
    let spec = json!({ "secretRef": { "name": "keys" }, "env": [{ "name": "A", "value": "a b" }] });
    let ran = go(
        "../secret.yaml",
        "echo $A $(cat /secrets/task/token); touch /secrets/task/new || exit 7",
        spec,
    );
    assert_eq!((ran.status, &*ran.stdout), (7, "a b hunter2\n"), "{ran:#?}");
    assert_eq!(
        world.host("grep -rls hunter2 /run/user /dev/shm").stdout,
        ""
    );
    let counting = "mkdir ~/.cache/beside && echo $A | tee -a ~/.cache/x/log >>/cache/log && echo $(cat ~/.cache/x/log /cache/log)";
    for (value, expected) in [("a", "a a"), ("b", "a b a b")] {
        let options = format!("--env A={value} --cache ~/.cache/x --cache /cache");
        assert_eq!(
            go(&options, counting, json!({ "workspace": {} })).ok(),
            expected
        );
    }
    go("", "sleep 100", json!({ "timeout": "1s" })).fails(124, &["timed out"]);
}

fn rootless_podman_keeps_the_rules(world: &World) {
    let podman = Podman::new(world, true);
    world.write(
        "/etc/containers/containers.conf.d/70-runtime.conf",
        "[engine]\nruntime = 'orka-run'\n",
    );
    let options = "--engine podman --net none";
    assert_rules(world, options, &json!({ "image": IMAGE }));
    assert_eq!(
        as_user(world, options, shell(FILTERS, json!({ "image": IMAGE })))
            .run()
            .ok(),
        "1 2"
    );
    // Its image has no user 1000, and the files in its /tmp are the host's.
    world
        .host("rm image/etc/passwd && tar -cf image.tar -C image .")
        .ok();
    podman
        .run("import -q --change ENV=PATH=/bin image.tar localhost/nameless")
        .ok();
    let script = "echo $(whoami) $HOME $(stat -fc %i /tmp ~)";
    let disk = world.host("stat -fc %i ~").ok();
    assert_eq!(
        as_user(
            world,
            options,
            shell(script, json!({ "image": "localhost/nameless" }))
        )
        .run()
        .ok(),
        format!("worker /home/worker {disk} {disk}")
    );
    // The shell has a handler of its own until the exec.
    let deaf = shell(
        "trap '' INT; echo ready; exec sleep 100",
        json!({ "image": IMAGE }),
    );
    let mut running = as_user(world, options, deaf).start();
    running.line();
    running.signal(rustix::process::Signal::INT);
    assert_eq!(running.finish().status, 137);
    assert_eq!(podman.run("ps --all --quiet").ok(), "");
    // This user has no cgroup, and Podman would only warn.
    let limited = json!({ "image": IMAGE, "resources": { "limits": { "memory": "64Mi" } } });
    let ran = as_user(world, options, shell("echo ran", limited)).run();
    assert!(
        ran.stdout.is_empty() && ran.stderr.contains("--no-limits"),
        "{ran:#?}"
    );
}

fn gvisor_keeps_the_rules(world: &World) {
    add_user(world);
    let base = json!({ "execution": { "runtimeClassName": "gvisor" } });
    // gVisor gives its standard streams to its own user, if it can.
    world
        .host("mknod -m 666 /run/null c 1 3 && mount --bind /run/null /dev/null")
        .ok();
    assert!(
        run(world, "", "dmesg", base.clone())
            .ok()
            .contains("gVisor")
    );
    assert_eq!(world.host("stat -c %u:%g /dev/null").ok(), "0:0");
    assert_rules(world, "", &base);
}

fn runc_keeps_the_rules(world: &World) {
    add_user(world);
    let base = json!({ "execution": { "runtimeClassName": "runc" } });
    assert_rules(world, "", &base);
    assert_eq!(
        as_user(world, "", shell(FILTERS, base.clone())).run().ok(),
        "1 2"
    );
    as_user(world, "", shell("unshare -U true", base.clone()))
        .run()
        .fails(1, &["Operation not permitted"]);

    let script = "echo ready; until [ -e go ]; do sleep 0.02; done; while [ -s .env ]; do sleep 0.02; done; echo hidden";
    let mut running = as_user(world, "--workspace .", shell(script, base)).start();
    running.line();
    let joiner = format!("setpriv --reuid={USER_ID} --regid={USER_ID} --clear-groups orka");
    eventually("it was listed", || {
        !world.host(&format!("{joiner} ps --quiet")).ok().is_empty()
    });
    (world.host(&format!("{joiner} exec -- true"))).fails(125, &["another OCI runtime"]);
    world.host("echo hunter2 >.env && touch go").ok();
    eventually("a new file is shadowed", || running.line() == "hidden");
    running.finish().ok();
}

/// The Task's user stands for root, who owns them.
fn roots_task_gets_none_of_the_kernels_files(world: &World) {
    let script = r#"awk '$5 == "/proc/sys" { print substr($6, 1, 2) }' /proc/self/mountinfo; head -c2 /proc/vmallocinfo"#;
    assert!(world.host(script).ok().ends_with("0x"));
    for class in [None, Some("runc")] {
        let spec = json!({ "execution": { "runtimeClassName": class } });
        assert_eq!(run(world, "", script, spec).ok(), "ro", "{class:?}");
    }
}

fn engines_refuse_what_they_cannot_enforce(world: &World) {
    let remote = json!({ "image": "busybox" });
    for (options, spec, word) in [
        ("docker --allow-host example.com", &remote, "--allow-host"),
        ("docker", &json!({}), "oci:"),
        ("kubernetes", &json!({}), "this machine's files"),
        ("kubernetes --cache /cache", &remote, "--cache"),
        (
            "native",
            &json!({ "resources": { "limits": { "ephemeral-storage": "1Gi" } } }),
            "--no-limits",
        ),
        ("kubernetes --net none", &remote, "--net"),
        ("kubernetes --workspace .", &remote, "--workspace"),
        (
            "kubernetes",
            &json!({ "image": "busybox", "workspace": { "gitRepo": "../origin" } }),
            "gitRepo",
        ),
        (
            "kubernetes",
            &json!({ "image": "busybox", "schedule": "@daily", "retryPolicy": { "maxRetries": 1, "initialDelay": "1s" } }),
            "initialDelay",
        ),
    ] {
        task(
            world,
            &format!("--dry-run --engine {options}"),
            spec.clone(),
        )
        .run()
        .fails(125, &[word]);
    }
    let spec = json!({ "image": "busybox", "command": ["a", "b"], "args": ["c"], "execution": { "runtimeClassName": "gvisor" }, "resources": { "limits": { "cpu": "1500m" } } });
    for engine in ["docker", "nerdctl"] {
        let line = task(world, &format!("--dry-run --engine {engine}"), spec.clone())
            .run()
            .ok();
        for part in [
            "--read-only",
            "--cap-drop=ALL",
            "--user 1000:1000",
            "--runtime runsc",
            "--cpus 1.5",
            "--entrypoint a busybox b c",
        ] {
            assert!(line.contains(part), "{part}: {line}");
        }
    }
}
