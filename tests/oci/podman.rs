//! Debian's Podman with this runtime, rootful and rootless.

use std::io::Read;
use std::net::TcpStream;

use crate::cases;
use crate::support::podman::{IMAGE, PODMAN, Podman};
use crate::support::{Case, Run, Terminal, World, eventually};

pub fn cases() -> Vec<Case> {
    let cases = cases![rootful, rootless].into_iter();
    cases
        .map(|case| case.needs(PODMAN).root_only().seconds(240))
        .collect()
}

fn rootful(world: &World) {
    let podman = Podman::new(world, false);
    everything(world, &podman);
    limits(&podman);
    errors_without_the_drop_in(world, &podman);
}

fn rootless(world: &World) {
    let podman = Podman::new(world, true);
    everything(world, &podman);
    let script = "id -u; touch /volume/mine; stat -c %u /volume/mine /bin/sh";
    assert_eq!(
        podman
            .shell("--userns=keep-id -v ./volume:/volume", script)
            .ok(),
        "54322\n54322\n0"
    );
}

/// One set-up serves all of these, since it takes longer than any of them.
fn everything(world: &World, podman: &Podman<'_>) {
    options(world, podman);
    exit_codes(podman);
    a_program_that_cannot_be_executed(world, podman);
    a_running_container(podman);
    pods(podman);
    building(world, podman);
    let root = if podman.rootless {
        "/run/user/54322/orka-run"
    } else {
        "/run/orka-run"
    };
    assert_eq!(std::fs::read_dir(root).unwrap().count(), 0);
}

fn options(world: &World, podman: &Podman<'_>) {
    let confined = "echo $$; grep -E 'CapEff|Seccomp:' /proc/self/status; wc -c </proc/keys";
    assert_eq!(
        podman.shell("", confined).ok(),
        "1\nCapEff:\t00000000800405fb\nSeccomp:\t2\n0"
    );

    world.write("volume/file", "shared\n");
    world.host("chmod 777 volume").ok();
    let script = "cat /proc/1/comm /volume/file; grep CapBnd /proc/self/status; touch /tmp/a; touch /a /volume/a 2>&1; id -u >/dev/stdout";
    let output = podman
        .shell(
            "--init --read-only --cap-drop=all --user=1000 -v ./volume:/volume:ro",
            script,
        )
        .ok();
    let lines: Vec<&str> = output.lines().collect();
    assert!(lines[0].ends_with("init"), "{output}");
    let refused = [
        "touch: /a: Read-only file system",
        "touch: /volume/a: Read-only file system",
    ];
    assert_eq!(
        lines[1..],
        [
            "shared",
            "CapBnd:\t0000000000000000",
            refused[0],
            refused[1],
            "1000"
        ]
    );

    let mut piped = podman
        .command(&format!(
            "run --rm -i --network=none --cgroups=disabled {IMAGE} cat"
        ))
        .start();
    piped.send("through");
    assert_eq!(piped.finish().ok(), "through");

    let mut terminal =
        Terminal::start(podman.command(&format!("run --rm -it --network=none {IMAGE} sh")));
    terminal.expect("# ");
    terminal.type_text("tty; exit\n");
    terminal.expect("/dev/pts/0");
    eventually("the container is gone", || {
        podman.run("ps -aq").ok().is_empty()
    });
}

fn exit_codes(podman: &Podman<'_>) {
    assert_eq!(podman.shell("", "exit 42").status, 42);
    podman
        .run(&format!("run --rm --network=none {IMAGE} missing"))
        .fails(127, &["missing"]);
    podman
        .run(&format!("run --rm --network=none {IMAGE} /etc/passwd"))
        .fails(126, &["permission denied"]);
}

fn a_program_that_cannot_be_executed(world: &World, podman: &Podman<'_>) {
    world.write_program("volume/script", "#!/bin/sh\r\necho ran\r\n");
    let options = "--name odd --network=none --restart on-failure:2 -v ./volume:/volume";
    podman
        .run(&format!("run -d {options} {IMAGE} /volume/script"))
        .ok();
    let state = "inspect --format {{.State.Status}},{{.State.ExitCode}},{{.RestartCount}} odd";
    eventually("it has given up", || {
        podman.run(state).ok() == "exited,127,2"
    });
    podman.run("logs odd").fails(0, &["/volume/script", "CRLF"]);
    podman.run("rm odd").ok();
}

/// Podman gives a log only to the runtimes that it knows by name.
fn errors_without_the_drop_in(world: &World, podman: &Podman<'_>) {
    world.symlink(world.programs.join("orka-run"), "unknown-runtime");
    let run = |words: &str| {
        podman
            .with_runtime(&world.text("unknown-runtime"), words)
            .run()
    };
    let message = "executable file not found";
    run(&format!("run --rm --network=none {IMAGE} missing")).fails(127, &[message]);
    run(&format!(
        "run -d --name three --network=none {IMAGE} sleep 100"
    ))
    .ok();
    for words in ["exec three missing", "exec -t three missing"] {
        let ran = run(words);
        assert!(
            ran.status == 127 && format!("{ran:?}").contains(message),
            "{ran:?}"
        );
    }
    assert_ne!(run("exec -d three missing").status, 0);
    run("rm --force --time 0 three").ok();
}

fn a_running_container(podman: &Podman<'_>) {
    let server = "trap 'exit 3' TERM; trap 'echo signalled' USR1; nc -ll -p 80 -e echo served & while :; do wait; done";
    podman
        .command(&format!(
            "run -d --name one -p 127.0.0.1:8080:80 {IMAGE} sh -c"
        ))
        .arg(server)
        .run()
        .ok();
    eventually("the published port answers", || {
        let mut answer = String::new();
        let read = TcpStream::connect("127.0.0.1:8080")
            .and_then(|mut stream| stream.read_to_string(&mut answer));
        read.is_ok() && answer == "served\n"
    });
    assert_eq!(podman.run("exec --user=1000 one id -u").ok(), "1000");
    assert_eq!(podman.run("exec -t one tty").ok().trim(), "/dev/pts/0");
    podman.run("exec one missing").fails(127, &["missing"]);
    podman
        .run("exec one /etc/passwd")
        .fails(126, &["permission denied"]);
    assert!(podman.run("top one").ok().contains("nc -ll"));
    podman.run("kill --signal USR1 one").ok();
    eventually("the signal arrives", || {
        podman.run("logs one").ok() == "signalled"
    });
    podman.run("stop one").ok();
    assert_eq!(
        podman.run("inspect --format {{.State.ExitCode}} one").ok(),
        "3"
    );
    podman.run("rm one").ok();
}

/// Rootless, these need systemd.
fn limits(podman: &Podman<'_>) {
    let limit = "cat /sys/fs/cgroup/memory.max /sys/fs/cgroup/memory/memory.limit_in_bytes 2>/dev/null; true";
    podman
        .run(&format!(
            "run -d --name two --network=none --memory 32m {IMAGE} sleep 100"
        ))
        .ok();
    let exec = |script| podman.command("exec two sh -c").arg(script).run();
    assert_eq!(exec(limit).ok(), (32 << 20).to_string());
    podman.run("update --memory 48m --memory-swap 48m two").ok();
    assert_eq!(exec(limit).ok(), (48 << 20).to_string());
    assert_eq!(
        podman.run("stats --no-stream --format {{.PIDs}} two").ok(),
        "1"
    );
    assert_eq!(
        exec("exec dd if=/dev/zero of=/dev/null bs=100M count=1").status,
        137
    );
    podman.run("pause two").ok();
    assert_eq!(
        podman.run("inspect --format {{.State.Status}} two").ok(),
        "paused"
    );
    podman.run("unpause two").ok();
    podman.run("kill two").ok();
    assert_eq!(podman.run("wait two").ok(), "137");
    podman.run("rm two").ok();
}

fn pods(podman: &Podman<'_>) {
    podman
        .run("pod create --name pod --share pid,ipc,uts,net --network=none")
        .ok();
    podman
        .run(&format!("run -d --pod pod {IMAGE} sleep 77"))
        .ok();
    let seen = podman
        .command(&format!("run --rm --pod pod {IMAGE} sh -c"))
        .arg("hostname; ps -o args")
        .run()
        .ok();
    assert!(
        seen.starts_with("pod\n") && seen.contains("sleep 77"),
        "{seen}"
    );
    podman.run("pod rm --force --time 0 pod").ok();
}

fn building(world: &World, podman: &Podman<'_>) {
    world.write(
        "context/Containerfile",
        format!("FROM {IMAGE}\nRUN echo built >/proof\nUSER 1000\nRUN id -u >/tmp/proof\n"),
    );
    podman
        .run("build -q --network=none --layers=false -t built context")
        .ok();
    assert_eq!(
        podman
            .run("run --rm --network=none built cat /proof /tmp/proof")
            .ok(),
        "built\n1000"
    );
}
