//! config.yaml, environments.yaml and `orka config`.

use super::{agent, install_stand_ins, orka};
use crate::cases;
use crate::support::{Case, Run, World};

pub fn cases() -> Vec<Case> {
    let cases = cases![
        the_command_line_wins_and_lists_add_up,
        the_command_line_chooses_the_network,
        presets_stack,
        errors_name_the_place,
        files_as_people_save_them,
        a_misplaced_file_is_not_passed_over,
        init_path_and_completions
    ];
    cases.into_iter().map(Case::user_only).collect()
}

const CONFIG: &str = "~/.config/orka/config.yaml";
const PRESETS: &str = "~/.config/orka/environments.yaml";

fn the_command_line_wins_and_lists_add_up(world: &World) {
    install_stand_ins(world);
    world.host("echo a >a; echo b >b").ok();
    let settings = "engine: podman\nharness: claude\nharness-version: 1.10\nno-cache: true\nenv: [A=1, B=1]\nshadow: [a]\n\
        harness-args:\n  claude-code: [--turns, 03]\n  pi: [other]\n";
    world.write(CONFIG, settings);
    let ran = agent(
        world,
        "--engine native --env B=2 --shadow b",
        "echo ${0##*/} $1 $2 $A $B; cat a b",
    );
    assert_eq!(ran.ok(), "claude --turns 03 1 2");
    assert_eq!(
        agent(
            world,
            "--runtime pi scratchpad x --engine native",
            "echo $1"
        )
        .ok(),
        "other"
    );
    let plan = orka(world, "--dry-run").run().ok();
    assert!(
        plan.starts_with("podman build")
            && plan.contains("VERSION=1.10 ")
            && plan.contains("--no-cache"),
        "{plan}"
    );
}

fn the_command_line_chooses_the_network(world: &World) {
    install_stand_ins(world);
    let list = "allow-host: [a.test]\nallow-port: [81]";
    for (settings, words, expected) in [
        (list, "--allow-host b.test", "allow-list a.test b.test 81"),
        (list, "--net none", "none"),
        (list, "--net none scratchpad x", "none"),
        (list, "scratchpad x --net host", "host"),
        ("net: host", "--allow-host b.test", "allow-list b.test"),
        ("net: none", "", "none"),
        ("net: none", "--allow-port 81", "allow-list 81"),
        ("net: host", "--allow-port 81", "internet 81"),
    ] {
        world.write(CONFIG, settings);
        let plan = orka(world, &format!("--dry-run {words}")).run().ok();
        let network: Vec<_> = (plan.lines())
            .filter(|line| line.contains("  network: ") || line.contains("  allowed "))
            .filter_map(|line| line.rsplit(' ').next())
            .collect();
        assert_eq!(network.join(" "), expected, "{words}");
    }
    world.write(CONFIG, "allow-host: []");
    agent(world, "", "").fails(125, &["config.yaml:1", "net: none"]);
}

fn presets_stack(world: &World) {
    install_stand_ins(world);
    world.write("~/data/file", "shown");
    let presets = "environments:\n  one:\n    volumes: ['~/$WHERE:/data:ro']\n    env: [A=1, B=1, 'C=${WHERE}$$']\n  two:\n    env: [B=2]\n  empty:\n";
    world.write(PRESETS, presets);
    world.write(CONFIG, "preset: [one]");
    let mut command = orka(world, "--preset two --preset empty --");
    assert_eq!(
        command
            .env("WHERE", "data")
            .arg("echo $A $B $C; cat /data/file")
            .run()
            .ok(),
        "1 2 data$\nshown"
    );
    assert_eq!(orka(world, "--preset list").run().ok(), "one\ntwo\nempty");
    agent(world, "", "").fails(125, &["environments.yaml:3", "$WHERE is not set"]);
}

fn errors_name_the_place(world: &World) {
    install_stand_ins(world);
    world.write(PRESETS, "environments: {rust: {}}");
    agent(world, "--preset rsut", "")
        .fails(125, &["environments.yaml", "'rsut'", "nearest is 'rust'"]);
    for (file, text, words) in [
        (
            CONFIG,
            "\nengin: docker",
            ["config.yaml:2", "nearest is 'engine'"],
        ),
        (CONFIG, "\nengine: dokcer", ["config.yaml:2", "docker"]),
        (
            CONFIG,
            "preset:\n - rust\n - rsut",
            ["config.yaml:3", "nearest is 'rust'"],
        ),
        (
            CONFIG,
            "harness-args:\n  codx: []",
            ["config.yaml:2", "nearest is 'codex'"],
        ),
        (
            CONFIG,
            "no-cache: false\nread-only: maybe",
            ["config.yaml:2", "true or false"],
        ),
        (
            CONFIG,
            "\nallow-host: [*.a.test]",
            ["config.yaml:2", "put quotes"],
        ),
        (CONFIG, "shadow:\n - !kept", ["config.yaml:2", "put quotes"]),
        (CONFIG, "engine=podman", ["config.yaml:1", "KEY: VALUE"]),
        (
            CONFIG,
            "harness-args:\n  pi: -x",
            ["config.yaml:2", "write a list"],
        ),
        (
            CONFIG,
            "\nenv: [A: hunter2]",
            ["config.yaml:2", "in quotes"],
        ),
        (CONFIG, "\nmemory: lots", ["config.yaml:2", "512m"]),
        (
            CONFIG,
            "\nvolumes: [a]",
            ["config.yaml:2", "nearest is 'volume'"],
        ),
        (
            CONFIG,
            "env: [A=hunter2]\nenv: []",
            ["config.yaml:2", "env"],
        ),
        (CONFIG, "\nenv: [A=hunter2", ["config.yaml:2", ""]),
        (CONFIG, "\nenv: [=hunter2]", ["config.yaml:2", "NAME"]),
        (
            PRESETS,
            "environments:\n  rust:\n    volume: []",
            ["environments.yaml:3", "nearest is 'volumes'"],
        ),
    ] {
        world.write(CONFIG, "");
        world.write(file, text);
        let ran = agent(world, "--preset rust", "");
        ran.fails(125, &words);
        assert!(!ran.stderr.contains("hunter2"), "{ran:?}");
    }
}

fn files_as_people_save_them(world: &World) {
    install_stand_ins(world);
    for text in [
        "\u{feff}env:\r\n  - A=é\r\n\r\n",
        "---\nvolume:\nenv: [A=é] # note\n...\n",
        "env: A=é",
    ] {
        world.write(CONFIG, text);
        assert_eq!(agent(world, "", "echo $A").ok(), "é");
    }
    world.write(CONFIG, b"\xff\xfee\0n\0v\0");
    agent(world, "", "").fails(125, &["config.yaml", "UTF-8"]);
    assert_eq!(
        orka(world, "config path defaults").run().ok(),
        world.text(CONFIG)
    );
}

fn a_misplaced_file_is_not_passed_over(world: &World) {
    install_stand_ins(world);
    for (name, text) in [
        ("config", "preset: [one]"),
        ("environments", "environments: {one: {env: [A=1]}}"),
    ] {
        let file = format!("~/.config/orka/{name}");
        world.write(format!("{file}.yml"), text);
        let words = [format!("{name}.yml"), format!("rename it to {name}.yaml")];
        let words = words.each_ref().map(String::as_str);
        agent(world, "", "").fails(125, &words);
        orka(world, "config init").run().fails(125, &words);
        assert!(!world.path(format!("{file}.yaml")).exists());
        world.host(&format!("mv {file}.yml {file}.yaml")).ok();
    }
    assert_eq!(agent(world, "", "echo $A").ok(), "1");
    world
        .host(&format!("ln -sf moved/config.yaml {CONFIG}"))
        .ok();
    agent(world, "", "").fails(125, &["config.yaml", "leads nowhere"]);
}

fn init_path_and_completions(world: &World) {
    install_stand_ins(world);
    orka(world, "config init").run().ok();
    assert_eq!(agent(world, "", "echo $#").ok(), "1");
    // Every example in the templates is valid.
    world
        .host("mkdir -p ~/notes ~/.cargo/registry && sed -i 's/^#//' ~/.config/orka/*")
        .ok();
    let edited = world.read(CONFIG);
    assert_eq!(
        agent(world, "", "echo $RUST_BACKTRACE $EDITOR").ok(),
        "1 vi"
    );
    assert!(orka(world, "config init").run().ok().starts_with("kept"));
    assert_eq!(world.read(CONFIG), edited);
    let script = "eval \"$(orka config completions bash)\"; COMP_WORDS=(orka tmp --pres); COMP_CWORD=2; _orka orka --pres tmp; echo ${COMPREPLY[@]}";
    assert_eq!(
        world.command("bash").args(["-c", script]).run().ok(),
        "--preset --preserve-container"
    );
}
