//! How an image becomes a Task's root: its user, its owners and its `/tmp`.

use serde_json::json;
use tar::EntryType::{Directory, Regular};

use super::fixture::Layer;
use crate::cases;
use crate::support::podman::BUSYBOX;
use crate::support::{Case, Run, World};
use crate::task::fixture::{busybox, orka, run, save};

pub fn cases() -> Vec<Case> {
    let cases = cases![
        a_user_that_the_image_lacks_gets_a_name_and_a_home,
        files_that_their_owners_close_stay_closed,
        tmp_is_on_disk_and_a_kill_for_memory_is_named
            .root_only()
            .enclosed(),
    ];
    cases.into_iter().map(|case| case.needs(BUSYBOX)).collect()
}

/// Gives the next entry these ids.
pub fn owned(layer: Layer, uid: u32, gid: u32) -> Layer {
    let record = |key, id: u32| {
        let rest = format!(" {key}={id}\n");
        format!("{}{rest}", rest.len() + if rest.len() < 9 { 1 } else { 2 })
    };
    let records = record("uid", uid) + &record("gid", gid);
    layer.entry(tar::EntryType::XHeader, 0, "pax", "", records.as_bytes())
}

fn a_user_that_the_image_lacks_gets_a_name_and_a_home(world: &World) {
    let script = "echo $(whoami) $(id -gn) ~ $(cut -d: -f1 /etc/passwd); touch ~/new";
    let base = busybox(world).file("etc/passwd", "root:x:0:0::/root:/bin/sh");
    save(world, base, json!({}));
    let ran = run(world, "", script, json!({}));
    assert_eq!(ran.ok(), "worker worker /home/worker root worker");

    let own = busybox(world).file("etc/passwd", "node:x:1000:1000::/home/node:/bin/sh\n");
    save(world, own, json!({}));
    assert_eq!(run(world, "", "whoami", json!({})).ok(), "node");
}

fn files_that_their_owners_close_stay_closed(world: &World) {
    let mut layer = busybox(world);
    for (name, uid, gid, mode) in [
        ("roots", 0, 0, 0o600),
        ("public", 0, 0, 0o644),
        ("mine", 1000, 0, 0o600),
        ("groups", 0, 1000, 0o640),
        ("script", 0, 0, 0o744),
    ] {
        layer = owned(layer, uid, gid).entry(Regular, mode, name, "", b"#!/bin/sh\n");
    }
    let layer = layer.entry(Directory, 0o700, "closed", "", b"");
    save(world, layer.file("closed/inner", "x"), json!({}));
    let script = "cd /; for name in roots public mine groups script closed/inner; do
        cat $name >/dev/null && echo $name; done; ./script || echo refused; stat -c %s roots";
    for _ in 0..2 {
        let ran = run(world, "", script, json!({}));
        assert_eq!(ran.ok(), "public\nmine\ngroups\nscript\nrefused\n10");
    }
    orka(world, "image prune --all").run().ok();
    super::assert_prunes_to_nothing(world);
}

fn tmp_is_on_disk_and_a_kill_for_memory_is_named(world: &World) {
    let limited = json!({ "resources": { "limits": { "memory": "32Mi" } } });
    // Under cgroup v1 the kernel does not wait for dirty pages, so each part is flushed.
    let fill = |place| {
        format!(
            "for n in 1 2 3 4 5 6; do dd if=/dev/zero of={place}/$n bs=1M count=8 conv=fsync || exit; done"
        )
    };
    run(world, "", &fill("/dev/shm"), limited.clone()).fails(137, &["out of memory"]);
    run(world, "", &fill("/tmp"), limited).ok();
    assert_eq!(run(world, "", "ls -A /tmp", json!({})).ok(), "");
}
