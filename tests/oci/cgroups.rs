//! Limits, for containers and for the standalone sandbox.

use rustix::process::Signal;
use serde_json::{Value, json};

use super::bundle::Bundle;
use crate::cases;
use crate::support::needs::{Need, STRACE};
use crate::support::{Case, Run, World, eventually};

pub fn cases() -> Vec<Case> {
    cases![
        a_container_starts_in_one_megabyte.root_only(),
        limits_hold_and_can_be_updated.root_only(),
        any_user_can_read_its_limits.root_only(),
        zero_processes_is_a_limit_from_version_1_3.root_only(),
        a_configured_check_guards_every_update.root_only(),
        a_cgroup2_mount_starts_at_the_namespaces_root.root_only(),
        a_missing_disk_or_cpu_is_named.root_only(),
        device_rules_hold.root_only(),
        the_tun_device_is_open_unless_a_rule_names_it
            .needs(Need::File("/dev/net/tun"))
            .root_only(),
        the_default_cgroup_is_named_by_the_id.root_only(),
        a_cgroup_mount_shows_one_version.root_only(),
        a_sub_cgroup_can_be_delegated.root_only(),
        kill_ends_what_the_first_process_has_left.root_only(),
        a_paused_container_stands_still_and_can_be_killed.root_only(),
        events_report_usage_and_lack_of_memory.root_only(),
        events_report_the_lack_of_memory_that_ends_a_container
            .needs(STRACE)
            .root_only(),
        exec_follows_init_into_a_sub_cgroup.root_only(),
        exec_follows_init_out_of_a_cgroup_that_is_gone.root_only(),
        a_limit_that_cannot_be_enforced_is_an_error,
        the_standalone_sandbox_is_limited.root_only(),
    ]
}

const ALLOCATE: &str = "dd if=/dev/zero of=/dev/null bs=64M count=1";
const FORK: &str = "sleep 1 & sleep 1 & sleep 1 & kill $!";

fn memory(bytes: u64) -> Value {
    json!({ "limit": bytes, "swap": bytes })
}

fn a_container_starts_in_one_megabyte(world: &World) {
    let mut bundle = Bundle::new(world);
    assert_eq!(
        bundle
            .set("linux.resources.memory", memory(1 << 20))
            .run("echo fits")
            .ok(),
        "fits"
    );
    bundle
        .set("linux.resources.memory", memory(8192))
        .run("true")
        .fails(1, &["memory"]);
    bundle.assert_nothing_left();

    bundle
        .set("linux.cgroupsPath", json!("oci-reused"))
        .set("linux.resources.memory", memory(16 << 20))
        .script(ALLOCATE);
    assert_eq!(bundle.call("run --keep one").status, 137);
    bundle
        .set("process.args", json!(["missing"]))
        .call("run two")
        .fails(1, &["not found"]);
}

fn limits_hold_and_can_be_updated(world: &World) {
    let mut bundle = Bundle::new(world);
    bundle
        .set(
            "linux.resources",
            json!({ "memory": memory(32 << 20), "pids": { "limit": 3 }, "cpu": { "cpus": "0" } }),
        )
        .start("one");
    assert_eq!(bundle.exec("one", ALLOCATE).status, 137);
    assert_eq!(bundle.exec("one", "nproc").ok(), "1");
    bundle.exec("one", FORK).fails(2, &["can't fork"]);
    bundle
        .call("update --memory 128m --memory-swap 128m one")
        .ok();
    let mut update = bundle.command("update --resources - one").start();
    update
        .send(r#"{ "pids": { "limit": 20 }, "cpu": { "shares": 0 }, "blockIO": { "weight": 0 } }"#);
    update.finish().ok();
    bundle
        .exec("one", &format!("{ALLOCATE} && {{ {FORK}; }}"))
        .ok();
}

fn zero_processes_is_a_limit_from_version_1_3(world: &World) {
    let mut bundle = Bundle::new(world);
    let fork = "true & wait";
    bundle.set("linux.resources.pids", json!({})).run(fork).ok();
    bundle.set("linux.resources.pids.limit", json!(0));
    bundle.run(fork).fails(2, &["can't fork"]);
    bundle.set("ociVersion", json!("1.2.1")).run(fork).ok();
}

fn a_configured_check_guards_every_update(world: &World) {
    let mut bundle = Bundle::new(world);
    bundle
        .set("linux.resources.memory.checkBeforeUpdate", json!(true))
        .start("one");
    bundle
        .call("update --memory 4096 one")
        .fails(1, &["bytes are in use"]);
    bundle.call("update --memory 32m one").ok();
    assert_eq!(bundle.state("one")["status"], "running");
}

fn a_missing_disk_or_cpu_is_named(world: &World) {
    let mut bundle = Bundle::new(world);
    let throttle = json!([{ "major": 4000, "minor": 1, "rate": 500 }]);
    bundle
        .set("linux.resources.blockIO.throttleReadIOPSDevice", throttle)
        .run("true")
        .fails(1, &["throttleReadIOPSDevice", "a whole disk"]);
    // A container that has stopped leaves a parent with one CPU.
    bundle
        .set("linux.resources", json!({ "cpu": { "cpus": "0" } }))
        .set("linux.cgroupsPath", json!("oci-parent"))
        .script("true")
        .call("run --keep parent")
        .ok();
    // v1 first refuses a CPU that the machine lacks.
    let remedy = match std::fs::exists("/sys/devices/system/cpu/cpu1").unwrap() {
        true => "that the parent cgroup has",
        false => "cannot enforce",
    };
    bundle
        .set("linux.resources.cpu.cpus", json!("1"))
        .set("linux.cgroupsPath", json!("oci-parent/child"))
        .run("true")
        .fails(1, &["cpu.cpus", remedy]);
}

fn a_cgroup2_mount_starts_at_the_namespaces_root(world: &World) {
    let mut bundle = Bundle::new(world);
    bundle.mount("cgroup2", "cgroup2", "/tmp", "ro");
    let find_itself = "grep -x 1 /tmp/$(sed -n s/^0:://p /proc/self/cgroup)/cgroup.procs";
    assert_eq!(bundle.run(find_itself).ok(), "1");
    let pid = bundle
        .set("linux.cgroupsPath", json!("/oci-one"))
        .start("one");
    bundle
        .set("linux.cgroupsPath", json!("/oci-one/two"))
        .remove("linux.namespaces", "type", "cgroup");
    assert_eq!(bundle.run(find_itself).ok(), "1");
    let joined = json!({ "type": "cgroup", "path": format!("/proc/{pid}/ns/cgroup") });
    bundle.push("linux.namespaces", joined);
    assert_eq!(bundle.run(find_itself).ok(), "1");
    bundle.run("mkdir /tmp/a").fails(1, &["Read-only"]);
}

fn device_rules_hold(world: &World) {
    let mut bundle = Bundle::new(world);
    bundle.push(
        "linux.devices",
        json!({ "path": "/dev/kmsg", "type": "c", "major": 1, "minor": 11 }),
    );
    bundle.run("true >/dev/kmsg").fails(1, &["not permitted"]);
    bundle.push(
        "linux.resources.devices",
        json!({ "allow": true, "type": "", "major": 1, "minor": 11, "access": "w" }),
    );
    bundle.run("true >/dev/kmsg").ok();
    let deny = |access| json!([{ "allow": false, "type": "c", "access": access }]);
    bundle
        .set("linux.resources.devices", deny("m"))
        .run("true >/dev/null")
        .ok();
    bundle
        .set("linux.resources.devices", deny("rwm"))
        .run("true")
        .fails(1, &["standard devices", "c *:* rwm"]);
}

fn a_paused_container_stands_still_and_can_be_killed(world: &World) {
    let mut bundle = Bundle::new(world);
    bundle
        .script("while echo; do sleep 0.005; done")
        .detach("run --detach one")
        .ok();
    bundle.call("resume one").fails(1, &["is running"]);
    bundle.call("pause one").ok();
    let written = world.read("log").len();
    assert_eq!(bundle.state("one")["status"], "paused");
    bundle.call("exec one true").fails(255, &["is paused"]);
    std::thread::sleep(std::time::Duration::from_millis(50));
    assert_eq!(world.read("log").len(), written);
    bundle.call("resume one").ok();
    eventually("it goes on", || world.read("log").len() > written);
    bundle.call("pause one").ok();
    bundle.call("kill one KILL").ok();
    bundle.await_status("one", "stopped");

    // A cgroup that another program made stays, and must not stay frozen.
    world.host("cd /sys/fs/cgroup; cd freezer; mkdir kept").ok();
    bundle.set("linux.cgroupsPath", json!("/kept")).start("two");
    bundle.call("pause two").ok();
    for id in ["one", "two"] {
        bundle.call(&format!("delete --force {id}")).ok();
    }
    bundle.run("true").ok();
    bundle.assert_nothing_left();
}

fn events_report_usage_and_lack_of_memory(world: &World) {
    let mut bundle = Bundle::new(world);
    bundle
        .set("linux.resources.memory", memory(16 << 20))
        .start("one");
    let event: Value = serde_json::from_str(&bundle.call("events --stats one").ok()).unwrap();
    let data = &event["data"];
    assert_eq!(
        (
            &event["type"],
            &data["pids"]["current"],
            &data["memory"]["usage"]["limit"]
        ),
        (&json!("stats"), &json!(1), &json!(16 << 20))
    );
    let mut events = bundle.command("events --interval 1h one").start();
    let start = r#"{"type":"stats","id":"one","data":{"#;
    assert!(events.line().starts_with(start));
    assert_eq!(bundle.exec("one", ALLOCATE).status, 137);
    assert_eq!(
        serde_json::from_str::<Value>(&events.line()).unwrap(),
        json!({ "type": "oom", "id": "one" })
    );
    bundle.call("delete --force one").ok();
    events.finish().ok();
}

fn exec_follows_init_into_a_sub_cgroup(world: &World) {
    let mut bundle = Bundle::new(world);
    bundle
        .remove("mounts", "type", "cgroup")
        .mount("cgroup", "cgroup", "/sys/fs/cgroup", "rw")
        .start("one");
    bundle
        .exec(
            "one",
            "cd /sys/fs/cgroup; cd pids; mkdir a b && echo 1 >a/cgroup.procs",
        )
        .ok();
    if std::fs::exists("/sys/fs/cgroup/cgroup.controllers").unwrap() {
        // It stays at the top for as long as that can hold processes.
        assert_eq!(bundle.exec("one", "cat /proc/self/cgroup").ok(), "0::/");
        let enable = "echo +memory >/sys/fs/cgroup/cgroup.subtree_control";
        bundle.exec("--cgroup b one", enable).ok();
    }
    let own = "grep -o '/[ab]$' /proc/self/cgroup";
    assert_eq!(
        (
            bundle.exec("one", own).ok(),
            bundle.exec("--cgroup b one", own).ok()
        ),
        ("/a".to_owned(), "/b".to_owned())
    );
    bundle
        .exec("--cgroup ../.. one", own)
        .fails(255, &["\"..\""]);
    bundle.call("delete --force one").ok();
    bundle.assert_nothing_left();
}

fn exec_follows_init_out_of_a_cgroup_that_is_gone(world: &World) {
    let mut bundle = Bundle::new(world);
    let pid = bundle
        .remove("linux.namespaces", "type", "cgroup")
        .set("linux.cgroupsPath", json!("/oci-first"))
        .start("one");
    let on_host = |script: &str| world.host(&format!("cd /sys/fs/cgroup; cd pids; {script}"));
    let own = "grep -E '^0::|:pids:' /proc/self/cgroup | head -1 | cut -d: -f3";
    on_host(&format!("mkdir second && echo {pid} >second/cgroup.procs")).ok();
    assert_eq!(bundle.exec("one", own).ok(), "/oci-first");
    on_host("rmdir oci-first").ok();
    assert_eq!(bundle.exec("one", own).ok(), "/second");
    bundle.call("delete --force one").ok();
    on_host("rmdir second").ok();
    bundle.assert_nothing_left();
}

fn a_limit_that_cannot_be_enforced_is_an_error(world: &World) {
    let mut bundle = Bundle::new(world);
    bundle
        .set(
            "linux.resources",
            json!({ "devices": [{ "allow": false, "access": "rwm" }] }),
        )
        .script("echo ran");
    assert_eq!(bundle.call("--cgroup-manager disabled run one").ok(), "ran");
    bundle
        .set("linux.resources.pids", json!({ "limit": 5 }))
        .call("--cgroup-manager disabled run one")
        .fails(1, &["linux.resources.pids"]);
    let mut unified = bundle.config.clone();
    unified["linux"]["resources"] = json!({ "unified": { "absent.max": "max" } });
    world.write("unified.json", unified.to_string());
    bundle
        .call("run --config unified.json one")
        .fails(1, &["absent.max"]);
    if world.is_root() {
        world.host("for mount in $(findmnt -nR -t cgroup,cgroup2 -o TARGET -l); do mount -o remount,bind,ro $mount; done").ok();
    }
    bundle
        .set("linux.cgroupsPath", json!("/oci-closed"))
        .call("run one")
        .fails(1, &["cannot enforce", "pids"]);
    world
        .sandbox(&["--pids", "5"], "echo ran")
        .fails(125, &["cannot enforce", "pids"]);
}

fn the_standalone_sandbox_is_limited(world: &World) {
    world
        .sandbox(&[], &format!("{ALLOCATE} && {{ {FORK}; }}"))
        .ok();
    assert_eq!(
        world
            .sandbox(&["--memory", "32m"], &format!("exec {ALLOCATE}"))
            .status,
        137
    );
    world.sandbox(&["--pids", "4"], FORK).ok();
    world.sandbox(&["--pids", "3"], FORK).fails(2, &["fork"]);
    let mut running = world
        .sandboxed(&["--cpus", "0.5"], "echo; read line; true")
        .start();
    running.line();
    let quota = world.host("find /sys/fs/cgroup -path '*/orka-run-*' \\( -name cpu.max -o -name cpu.cfs_quota_us \\) -exec cut -d' ' -f1 {} +");
    assert_eq!(quota.ok(), "50000");
    running.finish().ok();
    assert_eq!(
        world.host("find /sys/fs/cgroup -name 'orka-run-*'").ok(),
        ""
    );
    assert!(
        world
            .sandbox(&["--dry-run", "--memory", "1.5g"], "true")
            .ok()
            .contains("memory limit: 1610612736")
    );
    world
        .sandbox(&["--memory", "512"], "true")
        .fails(125, &["--memory", "at least 1m"]);
}

fn any_user_can_read_its_limits(world: &World) {
    Bundle::new(world)
        .set("process.user", json!({ "uid": 5, "gid": 5 }))
        .set("linux.resources.pids.limit", json!(7))
        .script("cd /sys/fs/cgroup; cd pids; cat pids.max")
        .save();
    let script = "umask 077; orka-run --root state run --pid-file pid one; stat -c %a pid";
    assert_eq!(world.host(script).ok(), "7\n600");
}

fn events_report_the_lack_of_memory_that_ends_a_container(world: &World) {
    let mut bundle = Bundle::new(world);
    bundle
        .set("linux.resources.memory", memory(16 << 20))
        .script(&format!("echo; read line; exec {ALLOCATE}"));
    let mut container = bundle.command("run --keep one").start();
    container.line();
    // Held where it has begun to watch, and is about to ask whether the container has stopped.
    let held = "exec strace -D -o trace -e inject=pidfd_open:signal=STOP:when=2 \
        orka-run --root state events one";
    world.write("trace", "");
    let events = world.shell(held).start();
    eventually("it is held", || {
        world.read("trace").contains("stopped by SIGSTOP")
    });
    container.send("");
    assert_eq!(container.finish().status, 137);
    events.signal(Signal::CONT);
    assert_eq!(
        serde_json::from_str::<Value>(&events.finish().ok()).unwrap(),
        json!({ "type": "oom", "id": "one" })
    );
}

fn the_tun_device_is_open_unless_a_rule_names_it(world: &World) {
    let mut bundle = Bundle::new(world);
    let script = "mknod /dev/tun c 10 200 && exec 3<>/dev/tun";
    bundle.grant("CAP_MKNOD").run(script).ok();
    let denial = json!({ "allow": false, "type": "c", "major": 10, "minor": 200, "access": "rw" });
    bundle
        .push("linux.resources.devices", denial)
        .run(script)
        .fails(1, &["not permitted"]);
}

fn the_default_cgroup_is_named_by_the_id(world: &World) {
    let mut bundle = Bundle::new(world);
    let cgroups = world.read(&format!("/proc/{}/cgroup", bundle.start("one")));
    assert!(cgroups.ends_with("/one\n"), "{cgroups}");
}

/// systemd as PID 1 dies if it finds a hybrid host's v2 hierarchy, which engines leave read-only.
fn a_cgroup_mount_shows_one_version(world: &World) {
    let kinds = "awk '$3 ~ /cgroup/ { print $3 }' /proc/mounts | sort -u";
    let kinds = Bundle::new(world).run(kinds).ok();
    assert!(["cgroup", "cgroup2"].contains(&kinds.as_str()), "{kinds}");
}

fn a_sub_cgroup_can_be_delegated(world: &World) {
    let mut bundle = Bundle::new(world);
    bundle.set("linux.resources.pids", json!({ "limit": 30 }));
    bundle.set(
        "annotations",
        json!({ "run.oci.delegate-cgroup": "../out" }),
    );
    bundle.run("true").fails(1, &["run.oci.delegate-cgroup"]);
    bundle.set("annotations", json!({ "run.oci.delegate-cgroup": "inner" }));
    if std::fs::exists("/sys/fs/cgroup/cgroup.controllers").unwrap() {
        bundle.start("one");
        let script =
            "cat /proc/1/cgroup /proc/self/cgroup; cd /sys/fs/cgroup; cat pids.max inner/pids.max";
        assert_eq!(
            bundle.exec("one", script).ok(),
            "0::/inner\n0::/inner\n30\nmax"
        );
        bundle.call("delete --force one").ok();
    } else {
        bundle.run("true").fails(1, &["needs cgroup v2"]);
    }
    bundle.assert_nothing_left();
}

fn kill_ends_what_the_first_process_has_left(world: &World) {
    let mut bundle = Bundle::new(world);
    bundle
        .remove("linux.namespaces", "type", "pid")
        .script("sleep 100 &");
    bundle.detach("run -d one").ok();
    bundle.await_status("one", "stopped");
    assert_ne!(bundle.call("ps --format json one").ok(), "[]");
    bundle.call("kill one KILL").ok();
    eventually("it is empty", || {
        bundle.call("ps --format json one").ok() == "[]"
    });
    bundle
        .call("kill one KILL")
        .fails(1, &["container not running"]);
}
