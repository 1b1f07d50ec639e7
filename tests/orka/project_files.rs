//! What agents obey in a project is held, whichever agent writes it.

use rustix::process::Signal;

use super::{agent, changeable, install_stand_ins, orka};
use crate::cases;
use crate::support::needs::GIT;
use crate::support::{Case, Run, World};

pub fn cases() -> Vec<Case> {
    cases![
        its_directory_in_the_project_is_held,
        so_are_other_agents_files,
        what_the_user_adds_meanwhile_is_named_and_left.user_only(),
        a_switch_of_branches_leaves_a_clean_tree
            .needs(GIT)
            .user_only(),
        what_a_killed_run_has_made_is_named.user_only(),
    ]
}

fn so_are_other_agents_files(world: &World) {
    install_stand_ins(world);
    world.host("mkdir .codex; echo {} >opencode.json").ok();
    let script = "mkdir -p .gemini .github/hooks; echo hook | tee .codex/config.toml .gemini/settings.json .github/hooks/a.json .github/README";
    agent(world, "", script).fails(0, &["kept in the sandbox"]);
    assert_eq!(world.host("grep -rl hook .").ok(), "./.github/README");
    assert_eq!(agent(world, "", &changeable("opencode.json")).ok(), "");
    assert_eq!(
        agent(
            world,
            "--volume opencode.json",
            &changeable("opencode.json")
        )
        .ok(),
        "opencode.json"
    );
    agent(world, "--volume .codex", "echo hook >.codex/hooks.json").ok();
    assert_eq!(world.read(".codex/hooks.json"), "hook\n");
}

fn its_directory_in_the_project_is_held(world: &World) {
    install_stand_ins(world);
    agent(world, "--runtime claude", "true").ok();
    assert_eq!(world.host("ls -A").ok(), "");
    // First where there is none to mount on, then in a copy.
    for name in ["settings.json", "settings.local.json"] {
        let script =
            format!("mkdir -p .claude; echo hook >.claude/draft; mv .claude/draft .claude/{name}");
        agent(world, "--runtime claude", &script).fails(0, &["kept in the sandbox", name]);
        assert_eq!(world.host("ls -A .claude").ok(), "");
    }
    assert_eq!(
        agent(world, "--runtime claude", "cat .claude/*").ok(),
        "hook\nhook"
    );
    world.host("orka-run trust .claude/settings.json").ok();
    assert_eq!(world.host("ls -A .claude").ok(), "settings.json");
}

fn what_the_user_adds_meanwhile_is_named_and_left(world: &World) {
    install_stand_ins(world);
    let mut running = orka(world, "--runtime claude --")
        .arg("echo; read _")
        .start();
    running.line();
    world.write(".mcp.json", "mine");
    world.write(".claude/settings.json", "mine");
    running.send("");
    running
        .finish()
        .fails(0, &[".mcp.json is new", ".claude/settings.json is new"]);
    assert_eq!(
        world.host("cat .mcp.json .claude/settings.json").ok(),
        "minemine"
    );
}

fn a_switch_of_branches_leaves_a_clean_tree(world: &World) {
    install_stand_ins(world);
    world.write("~/.gitconfig", "[user]\nname = a\nemail = a@b\n");
    let branches = "set -e; git init -qb bare; git commit -q --allow-empty -m bare; git switch -qc one; mkdir .claude
        echo 1 >.claude/settings.json; echo 1 >.mcp.json; git add .; git commit -qm one
        git switch -qc two; echo 2 >.claude/settings.json; git commit -qam two; git switch -q bare";
    world.host(branches).ok();
    let state = "git status --porcelain; cat .claude/settings.json .mcp.json";
    for (branch, expected) in [("one", "1\n1"), ("two", "2\n1")] {
        let ran = agent(
            world,
            "--runtime claude",
            &format!("git switch -q {branch}"),
        );
        assert_eq!((ran.ok(), ran.stderr), (String::new(), String::new()));
        assert_eq!(world.host(state).ok(), expected);
    }
    world.host("git switch -q bare").ok();
    let mut running = orka(world, "--runtime claude --")
        .arg("echo; read _")
        .start();
    running.line();
    world.host("git switch -q two").ok();
    running.send("");
    assert_eq!(running.finish().stderr, "");
    assert_eq!(world.host(state).ok(), "2\n1");
}

fn what_a_killed_run_has_made_is_named(world: &World) {
    install_stand_ins(world);
    let mut running = orka(world, "--runtime claude --")
        .arg("echo new >.mcp.json; echo written; sleep 60")
        .start();
    running.line();
    running.signal(Signal::KILL);
    // Who has made a file was known to the launcher alone. Its watcher tells, or else the next launch.
    let said = running.finish().stderr + &agent(world, "--runtime claude", "true").stderr;
    assert!(said.contains(".mcp.json is new"), "{said}");
    assert_eq!(world.read(".mcp.json"), "new\n");
}
