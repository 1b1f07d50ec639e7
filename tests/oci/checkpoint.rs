//! `checkpoint` and `restore`. They need a CRIU that knows the running kernel, as in the guest.

use std::process::Command;

use serde_json::json;

use super::bundle::Bundle;
use crate::cases;
use crate::support::needs::find_program;
use crate::support::podman::{IMAGE, PODMAN, Podman};
use crate::support::{Case, Run, World, eventually};

/// Counts in a shell variable, by one for each SIGUSR1, and writes the count to a tmpfs and its output.
const COUNTER: &str = "n=0; trap 'n=$((n + 1)); echo $n; echo $n >/dev/shm/count' USR1; \
    echo 0 >/dev/shm/count; while :; do sleep 1 & wait; done";

pub fn cases() -> Vec<Case> {
    let mut cases = cases![a_failure_of_criu_harms_nothing];
    // No peer that CI could install: Debian's CRIU does not know newer kernels.
    let check = |criu| Command::new(criu).arg("check").output().ok();
    if find_program("criu")
        .and_then(check)
        .is_some_and(|checked| checked.status.success())
    {
        cases.extend(cases![
            a_process_goes_on_where_it_was,
            podman_keeps_a_counting_process.needs(PODMAN).seconds(240)
        ]);
    }
    cases.into_iter().map(Case::root_only).collect()
}

fn a_failure_of_criu_harms_nothing(world: &World) {
    let mut bundle = Bundle::new(world);
    bundle.start("one");
    let call = |words: &str| {
        bundle
            .command(words)
            .env("PATH", world.path("programs"))
            .run()
    };
    call("checkpoint one").fails(1, &["criu", "install CRIU"]);
    world.write_program("programs/criu", "#!/bin/sh\nexit 1\n");
    call("checkpoint one").fails(1, &["criu failed to checkpoint", "checkpoint/dump.log"]);
    call("checkpoint --parent-path /tmp one").fails(1, &["--parent-path"]);
    assert_eq!(bundle.state("one")["status"], "running");
    call("restore one").fails(1, &["already exists"]);
    call("restore --image-path missing two").fails(1, &["missing", "No such file"]);
    call("restore two").fails(1, &["criu"]);
    bundle.call("delete --force one").ok();
    bundle.assert_nothing_left();
}

fn a_process_goes_on_where_it_was(world: &World) {
    let mut bundle = Bundle::new(world);
    world.write("volume/file", "shared\n");
    world.symlink("/etc/data", "rootfs/data");
    bundle.mount("bind", "volume", "/data", "rbind ro");
    bundle
        .set("linux.resources.pids", json!({ "limit": 50 }))
        .script(COUNTER)
        .save();
    // CRIU can replace a stream that is a pipe, but not one that is a file outside.
    let start = |words: &str| {
        let running = world
            .shell(&format!(": | orka-run --root state {words} 2>&1 | cat"))
            .start();
        // Not through the bundle, which would rewrite its configuration while that is being read.
        let probe = "orka-run --root state exec one test -s /dev/shm/count";
        eventually("it runs", || world.host(probe).status == 0);
        running
    };
    let mut running = start("run one");
    for (count, verb) in [("1", "restore -d one"), ("2", "restore one")] {
        bundle.call("kill one USR1").ok();
        assert_eq!(running.line(), count);
        bundle.call("checkpoint one").ok();
        running.finish();
        bundle.assert_nothing_left();
        running = start(verb);
    }
    let script = "cat /data/file /dev/shm/count; cd /sys/fs/cgroup; cat pids.max pids/pids.max; ! touch /data/new";
    eventually("all is as it was", || {
        bundle.exec("one", script).ok() == "shared\n2\n50"
    });
    bundle.call("checkpoint --leave-running one").ok();
    bundle.call("kill one USR1").ok();
    assert_eq!(running.line(), "3");
    bundle.call("kill one KILL").ok();
    running.finish();
    bundle.assert_nothing_left();
}

fn podman_keeps_a_counting_process(world: &World) {
    let podman = Podman::new(world, false);
    let words = format!("run -d --name one --network=none {IMAGE} sh -c");
    podman.command(&words).arg(COUNTER).run().ok();
    let count_to = |count: &str| {
        eventually("it runs", || {
            podman.run("exec one test -s /dev/shm/count").status == 0
        });
        podman.run("kill --signal USR1 one").ok();
        eventually("it has counted", || {
            podman.run("logs one").ok().ends_with(count)
        });
    };
    count_to("1");
    podman.run("container checkpoint one").ok();
    assert_eq!(podman.run("ps -q").ok(), "");
    podman.run("container restore one").ok();
    count_to("2");
    podman
        .run("container checkpoint --export saved.tar.gz --compress gzip one")
        .ok();
    podman.run("rm one").ok();
    podman.run("container restore --import saved.tar.gz").ok();
    count_to("3");
    podman.run("rm --force --time 0 one").ok();
}
