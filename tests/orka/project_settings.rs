//! `.orka.yaml` together with config.yaml, for agents.

use super::{agent, install_stand_ins, orka};
use crate::cases;
use crate::support::{Case, Run, World};

pub fn cases() -> Vec<Case> {
    let cases = cases![
        the_keys_of_agents_wait_for_trust,
        it_tightens_config_yaml_and_does_not_widen_it,
        a_scratchpad_has_its_own,
    ];
    cases.into_iter().map(Case::user_only).collect()
}

const CONFIG: &str = "~/.config/orka/config.yaml";
const FILE: &str = ".orka.yaml";

fn the_keys_of_agents_wait_for_trust(world: &World) {
    install_stand_ins(world);
    world.write_program("~/tools/own", super::STAND_IN);
    world.write(
        CONFIG,
        "env: [A=config, B=config]\nharness-args: {codex: [first]}",
    );
    world.write(FILE, "runtime: codex\ncodex-path: ../tools/own\nenv: [B=project]\nharness-args: {codex: [second]}\nallow-nested: true");
    let inner = world.at(world.home.clone(), world.path("inner"));
    let script = "echo ${0##*/} $A $B $(printf '%s\\n' \"$@\" | grep -x -e first -e second)";
    let ran = agent(&inner, "", script);
    assert_eq!(ran.ok(), "pi config config");
    ran.fails(
        0,
        &["runtime, codex-path, env, harness-args;", "orka-run trust"],
    );
    assert!(
        world
            .host("orka-run trust")
            .ok()
            .contains("harness-args: codex: second")
    );
    assert_eq!(
        agent(&inner, "", script).ok(),
        "own config project first second"
    );
    assert_eq!(
        agent(&inner, "--runtime pi --env B=mine", script).ok(),
        "pi config mine"
    );

    world.write(FILE, "\nengine: dokcer");
    assert!(agent(world, "", "true").stderr.contains("sandbox: engine;"));
    world.host("orka-run trust").ok();
    agent(world, "", "true").fails(125, &[".orka.yaml:2", "docker"]);
}

fn it_tightens_config_yaml_and_does_not_widen_it(world: &World) {
    install_stand_ins(world);
    let plan = || orka(world, "--dry-run").run().ok();
    world.write(CONFIG, "allow-host: [a.test]");
    world.write(FILE, "net: none");
    assert!(plan().contains("network: none"));
    for settings in ["allow-host: [b.test]", "net: host"] {
        world.write(FILE, settings);
        let plan = plan();
        assert!(
            plan.contains("a.test") && !plan.contains("b.test"),
            "{plan}"
        );
    }

    world.write(CONFIG, "timeout: 200ms");
    world.write(FILE, "timeout: 1h");
    agent(world, "", "sleep 60").fails(124, &["sandbox: timeout;", "200ms"]);

    world.write("~/data/file", "");
    world.write(CONFIG, "volume: [~/data]");
    let changeable = super::changeable("~/data/file .orka.yaml .");
    assert_eq!(agent(world, "", &changeable).ok(), "file\n.");
    world.write(FILE, "read-only: true");
    assert_eq!(agent(world, "", &changeable).ok(), "");
}

fn a_scratchpad_has_its_own(world: &World) {
    install_stand_ins(world);
    world.write(FILE, "read-only: true");
    agent(
        world,
        "scratchpad x",
        "echo secret >key; echo 'shadow: [key]' >.orka.yaml",
    )
    .ok();
    assert_eq!(agent(world, "scratchpad x", "wc -c <key").ok(), "0");
}
