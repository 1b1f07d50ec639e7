//! Namespaces that are new, joined and inherited, and what is set in them.

use std::os::unix::process::CommandExt;

use serde_json::{Value, json};

use super::bundle::Bundle;
use crate::cases;
use crate::support::needs::{Need, STRACE};
use crate::support::podman::{USER_ID, add_user};
use crate::support::{Case, Run, World};

pub fn cases() -> Vec<Case> {
    cases![
        names_clocks_and_sysctls_are_the_containers_own,
        a_user_gets_a_user_namespace_unasked.user_only(),
        each_kind_can_be_joined,
        each_kind_can_be_inherited.root_only(),
        of_two_that_would_mount_on_one_root_at_once_one_is_refused
            .root_only()
            .enclosed()
            .needs(STRACE),
        root_maps_ranges_and_reaches_closed_sources.root_only(),
        a_user_maps_subordinate_ids
            .needs(Need::Program("newuidmap"))
            .root_only(),
    ]
}

const LIST: &str =
    "for kind in cgroup ipc mnt net pid time user uts; do readlink /proc/self/ns/$kind; done";

fn add_all_kinds(bundle: &mut Bundle<'_>) {
    bundle.remove("linux.namespaces", "type", "network");
    bundle
        .push("linux.namespaces", json!({ "type": "network" }))
        .push("linux.namespaces", json!({ "type": "time" }));
}

fn names_clocks_and_sysctls_are_the_containers_own(world: &World) {
    let mut bundle = Bundle::new(world);
    add_all_kinds(&mut bundle);
    bundle.set("hostname", json!("named")).set(
        "linux.timeOffsets",
        json!({ "boottime": { "secs": 900_000_000, "nanosecs": 5 } }),
    );
    bundle.set(
        "linux.sysctl",
        json!({ "net.ipv4.ip_default_ttl": "33", "net/ipv4/conf/lo/forwarding": "1", "kernel.domainname": "example.test" }),
    );
    let script = "cd /proc/sys; echo $(cat kernel/hostname kernel/domainname net/ipv4/ip_default_ttl net/ipv4/conf/lo/forwarding; \
        cut -c1 /proc/uptime; cut -d. -f1 /proc/uptime | wc -c; ip -o link | cut -d' ' -f3)";
    let expected = "named example.test 33 1 9 10 <LOOPBACK,UP,LOWER_UP>";
    assert_eq!(bundle.run(script).ok(), expected);
    bundle.set("domainname", json!("example.test"));
    bundle.config["linux"]["sysctl"]
        .as_object_mut()
        .unwrap()
        .remove("kernel.domainname");
    bundle.start("one");
    assert_eq!(bundle.exec("one", script).ok(), expected);
    if world.is_root() {
        world.host("mount --bind -o ro /proc/sys /proc/sys").ok();
        assert_eq!(
            bundle
                .set("linux.sysctl", json!({ "kernel.shmmni": "99" }))
                .run("cat /proc/sys/kernel/shmmni")
                .ok(),
            "99"
        );
    }
}

fn each_kind_can_be_joined(world: &World) {
    let mut bundle = Bundle::new(world);
    add_all_kinds(&mut bundle);
    let pid = bundle.start("first");
    let theirs = bundle.exec("first", LIST).ok();
    for namespace in bundle.config["linux"]["namespaces"].as_array_mut().unwrap() {
        let name = namespace["type"]
            .as_str()
            .unwrap()
            .replace("network", "net");
        if name != "mount" {
            namespace["path"] = json!(format!("/proc/{pid}/ns/{name}"));
        }
    }
    let ours = bundle.run(LIST).ok();
    let different = ours.lines().filter(|line| !theirs.contains(line));
    assert_eq!(
        different.map(|line| &line[..3]).collect::<Vec<_>>(),
        ["mnt"]
    );

    if world.is_root() {
        let mut holder = world
            .shell("exec unshare --mount sh -c 'readlink /proc/self/ns/mnt; read line'")
            .start();
        let (theirs, path) = (
            holder.line(),
            format!("/proc/{}/ns/mnt", holder.pid().as_raw_pid()),
        );
        bundle.set(
            "linux.namespaces",
            json!([{ "type": "mount", "path": path }, { "type": "uts" }]),
        );
        assert_eq!(
            bundle
                .run("readlink /proc/self/ns/mnt; ls /usr 2>/dev/null; true")
                .ok(),
            theirs
        );
    }
}

fn each_kind_can_be_inherited(world: &World) {
    let mut bundle = Bundle::new(world);
    bundle.set("hostname", Value::Null).set(
        "linux.namespaces",
        json!([{ "type": "mount", "path": "/proc/1/ns/mnt" }]),
    );
    bundle
        .script("sleep 100 & sleep 100")
        .detach("run --detach one")
        .ok();
    assert_eq!(
        bundle
            .exec("one", &format!("{LIST}; ls /usr 2>/dev/null; true"))
            .ok(),
        world.host(LIST).ok()
    );
    bundle
        .detach("run --detach two")
        .fails(1, &["root.path", "container one"]);
    bundle.call("delete --force one").ok();
    bundle.assert_nothing_left();

    // A deletion from where its mount is not leaves the caller's own.
    let script = "mount --bind rootfs rootfs && unshare --mount orka-run --root state run --keep one \
        && orka-run --root state delete one && umount rootfs";
    bundle
        .set("linux.namespaces", json!([]))
        .script("true")
        .save();
    world.host(script).ok();
}

fn of_two_that_would_mount_on_one_root_at_once_one_is_refused(world: &World) {
    let mut bundle = Bundle::new(world);
    bundle
        .set("hostname", Value::Null)
        .set("linux.namespaces", json!([]))
        .script("true")
        .save();
    // Each stops between its look at the others and the storing of its own record.
    let script = "for id in one two; do (strace -o /dev/null -e inject=/^rename:delay_enter=500000:when=1 \
        orka-run --root state create $id >>log 2>&1; echo $?) & done | sort";
    assert_eq!(world.host(script).ok(), "0\n1");
    assert!(world.read("log").contains("has its mounts there"));
    let winner = bundle.call("list --quiet").ok();
    bundle.call(&format!("delete --force {winner}")).ok();
    bundle.assert_nothing_left();
}

fn map_range(bundle: &mut Bundle<'_>, ranges: Value) {
    bundle.push("linux.namespaces", json!({ "type": "user" }));
    bundle
        .set("linux.uidMappings", ranges.clone())
        .set("linux.gidMappings", ranges);
}

fn root_maps_ranges_and_reaches_closed_sources(world: &World) {
    let mut bundle = Bundle::new(world);
    map_range(
        &mut bundle,
        json!([{ "containerID": 0, "hostID": 70000, "size": 2000 }]),
    );
    world.write("closed/file", "text\n");
    world
        .host("chown -R 70000:70000 rootfs && chmod 700 . closed")
        .ok();
    bundle.mount("bind", "closed/file", "/file", "bind");
    bundle.set(
        "process.user",
        json!({ "uid": 1000, "gid": 1000, "additionalGids": [7] }),
    );
    let script = "cat /file >/dev/stdout; id -G; stat -c %u /dev /bin/sh";
    assert_eq!(bundle.run(script).ok(), "text\n1000 7\n0\n0");
    let pid = bundle.start("one");
    assert_eq!(bundle.exec("one", script).ok(), "text\n1000 7\n0\n0");
    assert_eq!(world.host(&format!("stat -c %u /proc/{pid}")).ok(), "71000");
    bundle
        .set("process.user.uid", json!(2000))
        .run("true")
        .fails(1, &["process.user.uid", "not mapped"]);
}

fn a_user_maps_subordinate_ids(world: &World) {
    let mut bundle = Bundle::new(world);
    add_user(world);
    world
        .host(&format!("chown -R {USER_ID}:{USER_ID} rootfs"))
        .ok();
    let ranges = |start: u32| json!([{ "containerID": 0, "hostID": USER_ID, "size": 1 }, { "containerID": 1, "hostID": start, "size": 2000 }]);
    map_range(&mut bundle, ranges(300_000));
    bundle
        .set(
            "process.user",
            json!({ "uid": 1000, "gid": 1000, "additionalGids": [7] }),
        )
        .script("id -G; wc -l </proc/self/uid_map");
    let run = |bundle: &Bundle<'_>| bundle.command("run one").uid(USER_ID).gid(USER_ID).run();
    assert_eq!(run(&bundle).ok(), "1000 7\n2");
    run(bundle.set("linux.uidMappings", ranges(900_000))).fails(1, &["newuidmap", "not allowed"]);
    bundle.assert_nothing_left();
}

fn a_user_gets_a_user_namespace_unasked(world: &World) {
    let mut bundle = Bundle::new(world);
    bundle
        .set("linux.uidMappings", json!([]))
        .set("linux.gidMappings", json!([]));
    let expected = format!("0 {} 1", world.host("id -u").ok());
    let script = "echo $(cat /proc/self/uid_map)";
    assert_eq!(bundle.run(script).ok(), expected);
    bundle
        .remove("linux.namespaces", "type", "user")
        .start("one");
    assert_eq!(bundle.exec("one", script).ok(), expected);
}
