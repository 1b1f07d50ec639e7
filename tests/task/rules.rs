//! What a Task can see and do on the native engine.

use std::io::Write;

use serde_json::json;

use super::fixture::*;
use crate::cases;
use crate::support::needs::GIT;
use crate::support::{Case, Run, World};

pub fn cases() -> Vec<Case> {
    cases![
        only_tmp_is_writable_and_nothing_of_the_host_shows,
        the_image_and_the_task_combine_as_in_kubernetes.user_only(),
        no_shell_is_added.user_only(),
        links_in_an_image_lead_set_up_nowhere.needs(GIT),
        a_secret_arrives_only_on_request_and_only_as_files,
        the_network_policy_applies.user_only(),
        limits_are_enforced.root_only().enclosed(),
        limits_that_cannot_be_enforced_are_refused.user_only(),
        image_run_passes_input_and_words_on.user_only(),
    ]
}

fn only_tmp_is_writable_and_nothing_of_the_host_shows(world: &World) {
    let go = |script| {
        task(world, "", shell(script, json!({})))
            .env("TOKEN", "hunter2")
            .run()
    };
    assert_eq!(go(PROBE).ok(), CONFINED);
    let listing = || {
        world
            .host("cd ~/.local/share/orka/images/images/*/root && find . -printf '%p %s %T@\\n'")
            .ok()
    };
    let before = listing();
    assert_eq!(go(FILTERS).ok(), "1 2");
    go("unshare -U true").fails(1, &["Operation not permitted"]);
    go("touch /dev/x").fails(1, &["Read-only"]);
    assert_eq!(
        go("echo $(ls /) $(env | sort) $(cat)").ok(),
        "bin dev etc home proc tmp work HOME=/home/worker PATH=/bin PWD=/work SHLVL=1"
    );
    assert_eq!(go("cat /etc/hosts").stdout, world.read("/etc/hosts"));
    run(world, "--workspace .", "true", json!({})).ok();
    assert_eq!(listing(), before);
}

fn the_image_and_the_task_combine_as_in_kubernetes(world: &World) {
    let config = json!({ "Entrypoint": ["echo", "entry"], "Cmd": ["cmd"], "Env": ["A=image", "B=image"], "WorkingDir": "/bin" });
    save(world, busybox(world), config);
    let env = json!([
        { "name": "EARLY", "value": "$(B)" }, { "name": "B", "value": "task" }, { "name": "LATE", "value": "$(B)-$(A)" }, { "name": "EMPTY" },
    ]);
    for (spec, expected) in [
        (json!({}), "entry cmd"),
        (json!({ "args": ["own"] }), "entry own"),
        (json!({ "command": ["echo"] }), ""),
        (json!({ "command": ["echo", "a"], "args": ["b"] }), "a b"),
        (json!({ "command": ["pwd"] }), "/bin"),
        (
            json!({ "env": env, "args": ["$(B)", "$$(B)", "$B", "$(A)", "$(EARLY)", "<$(EMPTY)>"] }),
            "entry task $(B) $B $(A) $(B) <>",
        ),
        (
            json!({ "env": env, "command": ["sh", "-c", "echo $A $B $LATE"] }),
            "image task task-$(A)",
        ),
    ] {
        assert_eq!(task(world, "", spec.clone()).run().ok(), expected, "{spec}");
    }
    // Engines make a working directory that the image lacks, or that a fresh mount hides.
    for directory in [
        "/new/place",
        "/bin/new",
        "/tmp/new",
        "/tmp",
        "/etc",
        "/dev/shm/new",
        "/proc",
        "/here/new",
        "/tmp/own",
        "/dev/shm/own",
    ] {
        let layer = busybox(world).symlink("here", "work");
        let layer = layer.directory("tmp/own").directory("dev/shm/own");
        save(world, layer, json!({ "WorkingDir": directory }));
        let found = run(world, "", "touch /tmp/file && pwd -P", json!({})).ok();
        assert_eq!(found, directory.replace("here", "work"));
    }
}

fn no_shell_is_added(world: &World) {
    let layer = busybox(world).entry(
        tar::EntryType::Regular,
        0o755,
        "bin/plain",
        "",
        b"echo ran\n",
    );
    save(world, layer, json!({ "Cmd": null }));
    task(world, "", json!({ "command": ["echo hi"] }))
        .run()
        .fails(127, &["echo hi"]);
    task(world, "", json!({ "command": ["plain"] }))
        .run()
        .fails(126, &["plain"]);
    task(world, "", json!({}))
        .run()
        .fails(125, &["neither ENTRYPOINT nor CMD"]);
}

fn links_in_an_image_lead_set_up_nowhere(world: &World) {
    world.host("git init -q . && git config --global user.name T && echo .env >.orkashadow && echo hunter2 | tee .env >~/outside").ok();
    let layer = [
        ("etc/gitconfig", "/workspace/planted"),
        ("home", "/workspace"),
        ("run", "/workspace/.git"),
        ("secrets", "/workspace"),
        ("workspace", "/tmp"),
        ("outside", &world.text("~/outside")),
        ("up", "../../../../../../../../../../outside"),
    ];
    save(
        world,
        layer.iter().fold(busybox(world), |layer, (path, target)| {
            layer.symlink(path, target)
        }),
        json!({}),
    );
    world.write("~/secret.yaml", SECRET);
    let spec = shell(
        "cat /outside /up .env 2>/dev/null; echo $(pwd -P) $(ls /secrets/task)",
        json!({ "secretRef": { "name": "keys" } }),
    );
    let before = world.host("ls -A . .git/refs").ok();
    assert_eq!(
        task(world, "--workspace . ../secret.yaml", spec)
            .env(DELIVER, "1")
            .run()
            .ok(),
        "/workspace raw token"
    );
    assert_eq!(world.host("ls -A . .git/refs").ok(), before);
}

fn a_secret_arrives_only_on_request_and_only_as_files(world: &World) {
    world.write("~/secret.yaml", SECRET);
    let go = |options: &str, script: &str, value: &str| {
        task(
            world,
            options,
            shell(script, json!({ "secretRef": { "name": "keys" } })),
        )
        .env(DELIVER, value)
        .run()
    };
    for off in ["", "false", "0"] {
        go("../secret.yaml", "ls /secrets", off)
            .fails(1, &["not delivered", DELIVER, "No such file"]);
    }
    go("../secret.yaml", "true", "maybe").fails(125, &[DELIVER]);
    go("", "true", "true").fails(125, &["no file holds the Secret keys"]);
    let script = "cd /secrets/task; echo $(cat token) $(xxd -p raw) $(stat -fc %T .) $(env | grep -c hunter); chmod u+w token || touch new";
    let ran = go("../secret.yaml", script, "true");
    assert_eq!(ran.stdout, "hunter2 00ff tmpfs 0\n");
    ran.fails(1, &["token: Read-only", "new: Read-only"]);
    for engine in ["native", "docker", "kubernetes"] {
        let spec = json!({ "image": "busybox", "secretRef": { "name": "keys" } });
        let dry = task(
            world,
            &format!("--dry-run --engine {engine} ../secret.yaml"),
            spec,
        )
        .env(DELIVER, "true")
        .run()
        .ok();
        assert!(
            dry.contains("/secrets/task")
                && !dry.contains("hunter2")
                && !dry.contains("aHVudGVyMg"),
            "{dry}"
        );
    }
    assert_eq!(
        world.host("grep -rl hunter2 ~").ok(),
        world.text("~/secret.yaml")
    );
}

/// A port of the loopback that says `reached` to whoever connects.
pub fn server() -> u16 {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        listener
            .incoming()
            .for_each(|stream| drop(stream.unwrap().write_all(b"reached")))
    });
    port
}

fn the_network_policy_applies(world: &World) {
    let (port, other) = (server(), server());
    let script = format!("nc 127.0.0.1 {port}; nc 127.0.0.1 {other}");
    for (options, expected) in [
        ("--net host", "reachedreached"),
        ("", ""),
        ("--net none", ""),
        (&format!("--allow-port {port}"), "reached"),
    ] {
        assert_eq!(
            run(world, options, &script, json!({})).stdout,
            expected,
            "{options}"
        );
    }
    let log = world.host("orka log").ok();
    assert!(
        log.contains(&format!("connected  localhost:{port}")),
        "{log}"
    );
}

fn limits_are_enforced(world: &World) {
    let resources = json!({ "resources": { "limits": { "memory": "24Mi", "cpu": "250m" } } });
    let greedy = "dd if=/dev/zero of=/dev/null bs=64M count=1";
    run(world, "--no-limits", greedy, resources.clone()).ok();
    run(world, "", greedy, resources.clone()).fails(137, &["out of memory", "24 MiB"]);
    let mut running = task(world, "", shell("echo ready; exec sleep 60", resources)).start();
    running.line();
    let quotas = world
        .host("find /sys/fs/cgroup -name cpu.cfs_quota_us -o -name cpu.max | xargs cat")
        .ok();
    assert!(
        quotas.lines().any(|quota| quota.starts_with("25000")),
        "{quotas}"
    );
    running.signal(rustix::process::Signal::TERM);
    running.finish();
}

fn limits_that_cannot_be_enforced_are_refused(world: &World) {
    let limited = json!({ "resources": { "limits": { "memory": "64Mi" } } });
    // A user with a delegated cgroup gets the limit.
    if world.sandbox(&["--memory", "64m"], "true").status != 0 {
        let ran = run(world, "", "echo ran", limited.clone());
        ran.fails(125, &["memory", "--no-limits"]);
        assert_eq!(ran.stdout, "");
    }
    assert_eq!(run(world, "--no-limits", "echo ran", limited).ok(), "ran");
}

fn image_run_passes_input_and_words_on(world: &World) {
    save(world, busybox(world), json!({}));
    let mut running = orka(
        world,
        "image run --env A=$(B) --workspace . oci:../image -- sh -c",
    )
    .arg("read x; echo $x $A '$$' $(pwd); exit 3")
    .start();
    running.send("typed");
    assert_eq!(running.line(), "typed $(B) $$ /workspace");
    assert_eq!(running.finish().status, 3);
    orka(world, "image run --timeout 50ms oci:../image -- sleep 60")
        .run()
        .fails(124, &["timed out"]);
    orka(world, "image run --timeout 1e19 oci:../image -- true")
        .run()
        .ok();
}
