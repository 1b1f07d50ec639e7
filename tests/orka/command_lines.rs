//! What container engines are told, seen in dry runs and by a program that records its arguments.

use super::orka;
use crate::cases;
use crate::support::{Case, Run, World, eventually};

pub fn cases() -> Vec<Case> {
    let cases = cases![
        each_engine_gets_its_own_options,
        dry_runs_are_quoted_and_hold_no_values,
        paths_with_separators,
        what_cannot_be_enforced_is_refused,
        limits_are_refused_by_an_engine_without_cgroups,
        an_engine_that_is_stopped_early_has_not_succeeded,
        a_current_image_costs_one_call
    ];
    cases.into_iter().map(Case::user_only).collect()
}

/// The dry run's `run` command, with no engine to be found.
fn run_line(world: &World, words: &str) -> String {
    let plan = orka(world, words)
        .arg("--dry-run")
        .env("PATH", "/nowhere")
        .run()
        .ok();
    plan.lines().last().unwrap().to_owned()
}

fn each_engine_gets_its_own_options(world: &World) {
    let (uid, gid) = (
        rustix::process::getuid().as_raw(),
        rustix::process::getgid().as_raw(),
    );
    let (user, ids) = (
        format!("--user {uid}:{gid}"),
        format!("--arch arm64 --uid {uid} --gid {gid}"),
    );
    let privileges = "--security-opt=no-new-privileges";
    for (words, present, absent) in [
        (
            "docker --oci-runtime orka-run",
            [&user, privileges, "--runtime orka-run"],
            "--tty",
        ),
        (
            "nerdctl --net none --preserve-container",
            [&user, privileges, "--network=none"],
            "--rm",
        ),
        (
            "podman --oci-runtime orka-run",
            [
                "--userns=keep-id",
                privileges,
                "podman --runtime orka-run run",
            ],
            "--user ",
        ),
        (
            "container --memory 1g",
            [&ids, "--rm", "--memory 1073741824"],
            "--security-opt",
        ),
    ] {
        let line = run_line(world, &format!("--engine {words}"));
        assert!(
            present
                .iter()
                .chain(&["--cap-drop=ALL"])
                .all(|part| line.contains(part))
                && !line.contains(absent),
            "{line}"
        );
    }
    assert_eq!(
        world.host("ls -A ~ .").ok().split_whitespace().count(),
        3,
        "a dry run made files"
    );
}

fn dry_runs_are_quoted_and_hold_no_values(world: &World) {
    world.write_program(
        "~/bin/docker",
        "#!/bin/sh\n[ $1 != run ] || printf '<%s>' \"$@\"",
    );
    world.write_program("~/bin/pi", "#!/bin/sh\nprintf '<%s>' \"$@\"");
    for engine in ["docker", "native"] {
        let mut command = orka(
            world,
            &format!("--engine {engine} --dry-run --env SET=hunter2 --"),
        );
        let plan = command
            .env("ANTHROPIC_API_KEY", "hunter2")
            .args(["it's $HOME", "", "a\n'b"])
            .run()
            .ok();
        assert!(
            plan.contains("ANTHROPIC_API_KEY") && plan.contains("SET") && !plan.contains("hunter2"),
            "{plan}"
        );
        let replayed = world
            .command("bash")
            .env("PATH", world.search_path(&["~/bin"]))
            .args(["-c", &plan])
            .run()
            .ok();
        assert!(replayed.ends_with("<it's $HOME><><a\n'b>"), "{replayed}");
    }
}

fn paths_with_separators(world: &World) {
    world.host("mkdir ~/a,b ~/a:b ~/a,:b").ok();
    let home = world.text("~");
    for engine in ["nerdctl", "container"] {
        let line = run_line(
            world,
            &format!("--engine {engine} --volume ../a,b:/x:ro --volume ../a:b:/y"),
        );
        assert!(
            line.contains(&format!("--volume {home}/a,b:/x:ro ")),
            "{line}"
        );
        assert!(
            line.contains(&format!("--mount type=bind,source={home}/a:b,target=/y ")),
            "{line}"
        );
        orka(
            world,
            &format!("--engine {engine} --dry-run --volume ../a,:b"),
        )
        .run()
        .fails(125, &["a,:b", "rename it"]);
    }
}

fn what_cannot_be_enforced_is_refused(world: &World) {
    for (words, option) in [
        ("docker --allow-host a.example", "--allow-host"),
        ("docker --net internet", "--net internet"),
        ("podman --discard-writes", "--discard-writes"),
        ("container --pids 9", "--pids"),
        ("kubernetes", "Tasks"),
    ] {
        orka(world, &format!("--engine {words}"))
            .env("PATH", "/nowhere")
            .run()
            .fails(125, &[option]);
    }
    orka(world, "--engine nerdctl")
        .env("PATH", "/nowhere")
        .run()
        .fails(125, &["nerdctl", "install it"]);
}

fn a_current_image_costs_one_call(world: &World) {
    let recorder = "#!/bin/sh\necho $1 $2 >>~/calls; [ ! -e ~/stopped ]";
    for engine in ["docker", "container"] {
        world.write_program(&format!("~/bin/{engine}"), recorder);
        world.write("~/calls", "");
        orka(world, &format!("--engine {engine}")).run().ok();
        assert_eq!(world.read("~/calls"), "image inspect\nrun --name\n");
    }
    world.write("~/stopped", "");
    orka(world, "--engine container")
        .run()
        .fails(125, &["container system start"]);
}

/// Such an engine would only warn.
fn limits_are_refused_by_an_engine_without_cgroups(world: &World) {
    for (engine, answer) in [("podman", "v1 true"), ("docker", "false")] {
        let stand_in = format!("#!/bin/sh\n[ $1 != info ] || echo {answer}\n");
        world.write_program(&format!("~/bin/{engine}"), stand_in);
        orka(world, &format!("--engine {engine}")).run().ok();
        for limit in ["--memory 1g", "--cpus 1", "--pids 9"] {
            let ran = orka(world, &format!("--engine {engine} {limit}")).run();
            ran.fails(125, &["no cgroups"]);
        }
    }
}

fn an_engine_that_is_stopped_early_has_not_succeeded(world: &World) {
    let stand_in = "#!/bin/sh\ncase $1 in kill) exit 125 ;; run) trap 'exit 0' TERM; echo starting; while :; do sleep 0.05; done ;; esac\n";
    world.write_program("~/bin/podman", stand_in);
    let mut running = orka(world, "--engine podman").start();
    running.line();
    let status = format!(
        "grep -q '^SigBlk:.*[46]...$' /proc/{}/task/*/status",
        running.pid().as_raw_pid()
    );
    eventually("orka looks after signals", || {
        world.host(&status).status == 0
    });
    running.signal(rustix::process::Signal::TERM);
    assert_eq!(running.finish().status, 143);
}
