//! What an agent gets on the native engine.

use super::{STAND_IN, agent, changeable, install_stand_ins, orka};
use crate::cases;
use crate::support::{Case, Run, Terminal, World};

pub fn cases() -> Vec<Case> {
    cases![
        streams_status_and_arguments_are_the_agents,
        only_keys_and_own_files_are_inherited,
        volumes_and_read_only,
        system_paths_and_the_installation_stay_read_only.root_only(),
        only_these_files,
        finding_the_agent,
        options_of_orka_run_apply,
        tmp_is_fresh_and_kept,
        scratchpads,
    ]
}

fn streams_status_and_arguments_are_the_agents(world: &World) {
    install_stand_ins(world);
    let mut running = orka(world, "-- --help")
        .args(["a b", "read line; echo $line $1 $2; exit 7"])
        .start();
    running.send("in");
    let ran = running.finish();
    assert_eq!(
        (ran.status, &*ran.stdout, &*ran.stderr),
        (7, "in --help a b\n", "")
    );
    assert_eq!(
        agent(world, "--harness codex", "echo $1 $2").ok(),
        "-c features.daemon_auto_start=false"
    );
    assert_eq!(
        agent(
            world,
            "--engine bubblewrap --runtime claude",
            "echo ${0##*/}"
        )
        .ok(),
        "claude"
    );
    orka(world, "--model x")
        .run()
        .fails(125, &["--model", "after --"]);
    assert_eq!(world.host("ls -A").ok(), "");
}

fn only_keys_and_own_files_are_inherited(world: &World) {
    install_stand_ins(world);
    for name in [".pi/a", ".codex/b", ".agents/c", ".ssh/d"] {
        world.write(format!("~/{name}"), "");
    }
    let script = "echo $OPEN_ROUTER_KEY $PASSED $SET ${OTHER-none} ${OPENAI_API_KEY-none}; cd; ls .pi/a .codex/b .agents/c .ssh/d; true";
    let mut command = orka(world, "--net none --env PASSED --env SET=3 --");
    command.envs([("OPEN_ROUTER_KEY", "1"), ("PASSED", "2"), ("OTHER", "4")]);
    assert_eq!(
        command.arg(script).run().ok(),
        "orka-OPEN_ROUTER_KEY-placeholder 2 3 none none\n.agents/c\n.pi/a"
    );
}

fn volumes_and_read_only(world: &World) {
    install_stand_ins(world);
    world.host("mkdir ~/one ~/two ~/a:b").ok();
    let volumes = "--volume ../one --volume ../two:ro --volume ../a:b:/data:rw";
    let script = changeable("$PWD ~/one ~/two /data ~/.pi/agent");
    assert_eq!(
        agent(world, volumes, &script).ok(),
        "project\none\ndata\nagent"
    );
    assert_eq!(
        agent(world, &format!("--read-only {volumes}"), &script).ok(),
        "agent"
    );
    for options in ["ro,z", "noexec,ro", "ro:z", "readonly", "z:ro"] {
        agent(world, &format!("--volume ../one:/data:{options}"), "").fails(125, &["mount option"]);
    }
    agent(
        world,
        "--volume ../one:/a:z/ --volume ../two:/a:b",
        "ls /a:z /a:b",
    )
    .ok();
    agent(world, "--volume missing", "").fails(125, &["missing", "No such file"]);
}

fn system_paths_and_the_installation_stay_read_only(world: &World) {
    install_stand_ins(world);
    let script = "for p in /usr/share ~/bin/pi ~/bin; do test -w $p && echo ${p##*/}; done; true";
    assert_eq!(world.host(script).ok(), "share\npi\nbin");
    assert_eq!(
        agent(world, "--volume /usr/share --volume ../bin", script).ok(),
        "bin"
    );
}

fn only_these_files(world: &World) {
    install_stand_ins(world);
    for name in ["a", "src/b", "src/c", ".env"] {
        world.write(name, "old\n");
    }
    world.write(".orkashadow", ".env\n");
    let script = "find . -type f | sort; cat .env; echo new >src/b";
    assert_eq!(
        agent(world, "-f a --file src/b -f .env", script).ok(),
        "./.env\n./a\n./src/b"
    );
    assert_eq!(world.read("src/b"), "new\n");
    assert_eq!(agent(world, "-f a --read-only", &changeable("a")).ok(), "");
}

fn finding_the_agent(world: &World) {
    let missing = orka(world, "--runtime codex").env("PATH", "/nowhere").run();
    missing.fails(125, &["npm install -g @openai/codex", "codex-path"]);
    assert!(!world.path("~/.codex").exists());
    world.write_program(
        "~/lib/node_modules/agent/cli",
        "#!/bin/sh\ncat ~/lib/node_modules/agent/data",
    );
    world.write("~/lib/node_modules/agent/data", "found");
    world.symlink("../lib/node_modules/agent/cli", "~/bin/pi");
    assert_eq!(orka(world, "").run().ok(), "found");
    world.write_program("~/else where/tool", STAND_IN);
    world.write(
        "~/.config/orka/config.yaml",
        "pi-path: ~/else where/tool\nclaude-path: /absent",
    );
    assert_eq!(agent(world, "", "echo ${0##*/}").ok(), "tool");
    agent(world, "--runtime claude", "").fails(125, &["claude-path: /absent"]);
}

fn options_of_orka_run_apply(world: &World) {
    install_stand_ins(world);
    world.write("key", "secret");
    let script = "cat key; grep -c : /proc/net/dev; grep Seccomp: /proc/self/status";
    assert_eq!(
        agent(world, "--shadow key --net none", script).ok(),
        "1\nSeccomp:\t2"
    );
    agent(world, "--timeout 0.1", "sleep 60").fails(124, &["timed out"]);
    agent(world, "--discard-writes", "echo >key").ok();
    assert_eq!(world.read("key"), "secret");
    agent(world, "--harness-version 1", "").fails(125, &["native", "--harness-version"]);
}

fn tmp_is_fresh_and_kept(world: &World) {
    install_stand_ins(world);
    world.host("mkdir ~/tmp one two").ok();
    let run = |words| {
        orka(world, words)
            .env("TMPDIR", world.path("~/tmp"))
            .args(["--", "ls . /one /two; echo >made"])
            .run()
    };
    let ran = run("--volume one:/one tmp --volume two:/two");
    assert_eq!(ran.ok(), ".:\n\n/one:\n\n/two:");
    assert!(ran.stderr.contains("working in"), "{ran:?}");
    assert_eq!(run("-q --volume one:/one --volume two:/two tmp").stderr, "");
    run("tmp --dry-run").ok();
    assert_eq!(
        world.host("ls ~/tmp | wc -l; ls ~/tmp/*/made | wc -l").ok(),
        "2\n2"
    );
}

fn scratchpads(world: &World) {
    install_stand_ins(world);
    assert_eq!(orka(world, "scratchpad --list").run().ok(), "");
    for name in ["scratchpad", "notes", "sketch"] {
        agent(
            world,
            &format!("--shadow scratchpad scratchpad {name}"),
            &format!("echo kept-{name} >file"),
        )
        .ok();
    }
    assert_eq!(
        world.read("~/.local/share/orka/scratch/notes/file"),
        "kept-notes\n"
    );
    assert_eq!(
        orka(world, "scratchpad --list").run().ok(),
        "notes\nscratchpad\nsketch"
    );
    for name in ["..", "a/b", "/tmp"] {
        agent(world, &format!("scratchpad {name}"), "").fails(125, &["cannot name"]);
    }
    agent(world, "scratchpad", "").fails(125, &["no terminal"]);
    let mut command = orka(world, "scratchpad --");
    command.env("TERM", "xterm").arg("cat file");
    let mut terminal = Terminal::start(command);
    terminal.expect("sketch");
    terminal.type_text("skh\r");
    terminal.expect("kept-sketch");
}
