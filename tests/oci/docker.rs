//! dockerd and containerd with this runtime.

use std::fs::File;

use crate::cases;
use crate::support::needs::Need;
use crate::support::podman::install_busybox;
use crate::support::{Case, Run, Terminal, World, eventually};

pub fn cases() -> Vec<Case> {
    cases![
        docker_runs_containers
            .needs(Need::Program("dockerd"))
            .root_only()
            .seconds(240)
    ]
}

fn docker_runs_containers(world: &World) {
    // The daemon tunes the kernel, and these settings are in no namespace.
    world
        .host(
            "for part in kernel fs vm; do mount --bind -o ro /proc/sys/$part /proc/sys/$part; done",
        )
        .ok();
    let settings = serde_json::json!({
        "runtimes": { "orka-run": { "path": world.programs.join("orka-run") } },
        "default-runtime": "orka-run",
        "data-root": world.root.join("docker"),
        "iptables": false,
    });
    world.write("/etc/docker/daemon.json", settings.to_string());
    let log = File::create(world.path("log")).unwrap();
    let mut daemon = world
        .command("dockerd")
        .stdout(log.try_clone().unwrap())
        .stderr(log)
        .spawn()
        .unwrap();
    let command = |words: &str| {
        let mut command = world.command("docker");
        command.args(words.split(' '));
        command
    };
    let docker = |words: &str| command(words).run();
    eventually("dockerd answers", || {
        assert!(
            daemon.try_wait().unwrap().is_none(),
            "{}",
            world.read("log")
        );
        docker("info").status == 0
    });
    assert!(docker("version").ok().contains(env!("CARGO_PKG_VERSION")));
    install_busybox(world, "image");
    world
        .host("tar -c -C image . | docker import --change 'ENV PATH=/bin' - busybox")
        .ok();

    // The interface comes from a prestart hook.
    let script = "echo $$; grep Seccomp: /proc/self/status; ls /sys/class/net; exit 42";
    let ran = command("run --rm busybox sh -c").arg(script).run();
    assert_eq!(
        (ran.status, ran.stdout.as_str()),
        (42, "1\nSeccomp:\t2\neth0\nlo\n"),
        "{ran:?}"
    );
    docker("run --rm busybox missing").fails(127, &["not found"]);
    docker("run --rm busybox /etc/passwd").fails(126, &["permission denied"]);
    Terminal::start(command("run --rm -t --init --privileged busybox tty")).expect("/dev/pts/0");

    docker("run -d --name one --memory 32m busybox sleep 100").ok();
    assert_eq!(docker("exec --user 1000 one id -u").ok(), "1000");
    assert!(docker("top one").ok().contains("sleep 100"));
    let allocate = "exec one dd if=/dev/zero of=/dev/null bs=100M count=1";
    assert_eq!(docker(allocate).status, 137);
    docker("update --memory 200m --memory-swap 200m one").ok();
    docker(allocate).ok();
    for verb in ["pause", "unpause", "kill"] {
        docker(&format!("{verb} one")).ok();
    }
    assert_eq!(docker("wait one").ok(), "137");
    docker("rm one").ok();
    daemon.kill().unwrap();
    daemon.wait().unwrap();
}
