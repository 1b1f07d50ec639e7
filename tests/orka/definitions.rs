//! Agents that users define in config.yaml.

use super::{STAND_IN, agent, orka};
use crate::cases;
use crate::support::{Case, Run, World};

pub fn cases() -> Vec<Case> {
    cases![
        a_definition_gives_an_agent_all_that_the_built_in_ones_have.user_only(),
        a_wrong_definition_is_refused_with_its_line.user_only()
    ]
}

const CONFIG: &str = "~/.config/orka/config.yaml";

fn a_definition_gives_an_agent_all_that_the_built_in_ones_have(world: &World) {
    world.write_program("~/bin/my-agent", STAND_IN);
    world.write(
        CONFIG,
        "
runtime: mine
harness-args: {mine: [second]}
agents:
  mine:
    program: my-agent
    npm: '@my/agent'
    arguments: [first]
    hosts: [model.test]
    keys: [{names: [MY_KEY], servers: ['${MY_URL:-https://model.test}']}]
    inherits: [MY_*]
    project: [.mine]
    directories:
      - path: ~/.mine
        history: [chats/*.txt]
        settings:
          state.toml: {logins: [token], choices: [ui.theme]}
",
    );
    let script = "echo $1 $2 $MY_KEY $MY_MODEL; mkdir .mine ~/.mine/chats; echo a | tee .mine/hook ~/.mine/hook >~/.mine/chats/a.txt
        printf 'token = 1\\nui.theme = 2\\nui.editor = 3\\n' >~/.mine/state.toml";
    let ran = orka(world, "--")
        .arg(script)
        .envs([("MY_KEY", "secret"), ("MY_MODEL", "big")])
        .run();
    assert_eq!(ran.ok(), "first second orka-MY_KEY-placeholder big");
    assert_eq!(
        world
            .host("find .mine ~/.mine -type f -printf '%P\\n' | sort; cat ~/.mine/state.toml")
            .ok(),
        "chats/a.txt\nstate.toml\ntoken = 1\n\n[ui]\ntheme = 2"
    );
    assert!(
        agent(world, "--allow-host @mine --dry-run", "")
            .ok()
            .contains("model.test")
    );
    assert!(
        agent(world, "--engine podman --dry-run", "")
            .ok()
            .contains("PACKAGE=@my/agent")
    );
    agent(world, "--runtime mien", "").fails(125, &["'mien'", "nearest is 'mine'"]);
}

fn a_wrong_definition_is_refused_with_its_line(world: &World) {
    for (definition, words) in [
        ("{programme: a}", "nearest is 'program'"),
        ("{npm: a}", "has no program"),
        ("{program: a, npm: 'a; b'}", "no package's name"),
        ("{program: a, hosts: ['a b']}", "the host 'a b'"),
        (
            "{program: a, directories: [{path: .a}]}",
            "no absolute path",
        ),
        (
            "{program: a, directories: [{path: ~/.a, history: [../b]}]}",
            "relative path",
        ),
        (
            "{program: a, directories: [{path: ~/.a, settings: {a.yaml: {}}}]}",
            "neither JSON nor TOML",
        ),
    ] {
        world.write(CONFIG, format!("agents:\n  mine: {definition}\n"));
        agent(world, "", "").fails(125, &["config.yaml:2:", words]);
    }
    world.write(CONFIG, "");
    world.write(".orka.yaml", "agents: {mine: {program: sh}}\n");
    agent(world, "--runtime mine", "").fails(125, &[".orka.yaml:1:", "agents"]);
}
