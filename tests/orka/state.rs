//! Logins and history persist; what the agent would run on the host does not change.

use rustix::process::Signal;
use serde_json::{Value, json};

use super::{agent, changeable, install_stand_ins, orka};
use crate::cases;
use crate::support::needs::GIT;
use crate::support::{Case, Run, World, eventually};

pub fn cases() -> Vec<Case> {
    cases![
        what_runs_on_the_host_is_read_only,
        guards_hold_in_a_volume_and_through_links,
        guards_return_when_the_host_saves,
        its_directory_in_the_project_is_held,
        what_the_user_adds_meanwhile_is_named_and_left.user_only(),
        a_switch_of_branches_leaves_a_clean_tree
            .needs(GIT)
            .user_only(),
        what_appears_is_set_aside,
        what_appears_is_set_aside_after_a_kill.user_only(),
        so_is_what_a_killed_run_of_0_2_has_left,
        a_dry_run_makes_none_of_the_agents_files,
        logins_persist_and_commands_do_not,
        a_login_survives_a_killed_run_and_the_hosts_changes,
        a_damaged_copy_harms_nothing,
        links_made_in_our_data_directory_are_not_followed,
    ]
}

fn json_of(world: &World, name: &str) -> Value {
    serde_json::from_str(&world.read(name)).unwrap()
}

fn what_runs_on_the_host_is_read_only(world: &World) {
    install_stand_ins(world);
    world.write("~/.agents/skills/a", "");
    world.write(".mcp.json", "{}");
    world.write_program("~/.claude/status.sh", "");
    world.write(
        "~/.claude/settings.json",
        r#"{"statusLine": {"command": "sh ~/.claude/status.sh"}}"#,
    );
    for (name, guarded, open) in [
        (
            "pi",
            "~/.pi/agent/extensions ~/.pi/agent/mcp.json ~/.pi/agent/models.json ~/.pi/agent/bin",
            "~/.pi/agent/history",
        ),
        (
            "claude",
            "~/.claude/settings.json ~/.claude/status.sh ~/.claude/plugins .mcp.json",
            "~/.claude/history",
        ),
        (
            "codex",
            "~/.codex/config.toml ~/.codex/hooks.json ~/.codex/.env ~/.agents/skills",
            "~/.codex/history",
        ),
    ] {
        let script = changeable(&format!("{guarded} {open}"));
        assert_eq!(
            agent(world, &format!("--runtime {name}"), &script).ok(),
            "history"
        );
        assert_eq!(world.read(open), "\n");
        assert_eq!(world.host(&script).ok().lines().count(), 5);
    }
    agent(world, "", "! mv ~/.pi/agent ~/.pi/other").ok();
    agent(
        world,
        "--runtime claude",
        "echo >~/.claude/shell-snapshots/a",
    )
    .ok();
    assert_eq!(world.host("ls ~/.claude/shell-snapshots").ok(), "");
    world.host("mkdir .claude").ok();
    assert_eq!(
        agent(
            world,
            "--runtime claude --volume .claude",
            &changeable(".claude")
        )
        .ok(),
        ".claude"
    );
}

fn guards_hold_in_a_volume_and_through_links(world: &World) {
    install_stand_ins(world);
    world.write("~/dotfiles/settings.json", "{}");
    world.symlink("../dotfiles/settings.json", "~/.claude/settings.json");
    world.write("~/.claude.json", "{}");
    let script = format!(
        "cat ~/.claude/settings.json; {}",
        changeable("~/.claude/settings.json")
    );
    assert_eq!(agent(world, "--runtime claude", &script).ok(), "{}");
    let script = changeable(
        "/h/.claude.json /h/.claude/settings.json /h/.claude/session-env /h/dotfiles/settings.json /h/other",
    );
    assert_eq!(
        agent(world, "--runtime claude --volume ..:/h", &script).ok(),
        "other"
    );
}

fn guards_return_when_the_host_saves(world: &World) {
    install_stand_ins(world);
    let script = "while read _; do test -w ~/.codex/config.toml && echo open || echo guarded $(cat ~/.codex/config.toml); done";
    let mut running = orka(world, "--runtime codex --").arg(script).start();
    running.send("");
    assert_eq!(running.line(), "guarded");
    world
        .host("cd ~/.codex && echo new >draft && mv draft config.toml")
        .ok();
    eventually("the new file is read-only", || {
        running.send("");
        running.line() == "guarded new"
    });
    running.finish().ok();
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

fn what_appears_is_set_aside(world: &World) {
    install_stand_ins(world);
    for _ in 0..2 {
        let ran = agent(
            world,
            "--runtime claude",
            "echo new | tee .mcp.json >~/.claude/daemon.json; chmod 0 ~/.claude",
        );
        ran.fails(0, &["kept in the sandbox", "daemon.json.", ".untrusted"]);
    }
    assert_eq!(
        world
            .host("ls -A; orka-run trust .mcp.json >/dev/null; cat .mcp.json")
            .ok(),
        "new"
    );
    world.host("cd ~/.claude && test ! -e daemon.json").ok();
}

fn what_appears_is_set_aside_after_a_kill(world: &World) {
    install_stand_ins(world);
    let start = || {
        let script = "echo new | tee .mcp.json >~/.claude/daemon.json; echo written; sleep 60";
        let mut running = orka(world, "--runtime claude --").arg(script).start();
        running.line();
        let children = format!("cat /proc/{}/task/*/children", running.pid().as_raw_pid());
        let find = format!(
            "for pid in $({children}); do grep -qx sandbox-watch /proc/$pid/comm && echo $pid; done"
        );
        eventually("the watcher runs", || !world.host(&find).stdout.is_empty());
        (running, world.host(&find).stdout)
    };
    let (running, _) = start();
    // A launch leaves alone what belongs to a run that goes on.
    assert_eq!(agent(world, "--runtime claude", "true").stderr, "");
    running.signal(Signal::KILL);
    // Who has made a file was known to the launcher alone.
    running
        .finish()
        .fails(-9, &["daemon.json.untrusted", ".mcp.json is new"]);
    assert_eq!(
        agent(world, "--runtime claude", "cat .mcp.json").ok(),
        "new"
    );

    // With no process left, it falls to the next launch.
    world.host("rm .mcp.json*").ok();
    let (running, watcher) = start();
    running.signal(Signal::STOP);
    world.host(&format!("kill -KILL {watcher}")).ok();
    running.signal(Signal::KILL);
    running.finish();
    // It lets go of the run's record a little after its output.
    let is_alive = format!("grep -qs '^State:.[^Z]' /proc/{}/status", watcher.trim());
    eventually("the watcher has ended", || {
        world.host(&is_alive).status != 0
    });
    assert_eq!(world.read(".mcp.json"), "new\n");
    agent(world, "--runtime claude", "cat ~/.claude/daemon.json")
        .fails(1, &[".untrusted", ".mcp.json is new"]);
}

fn so_is_what_a_killed_run_of_0_2_has_left(world: &World) {
    install_stand_ins(world);
    world.write("~/.claude/daemon.json", "planted");
    world.write(
        "~/.local/state/orka/vacant-v1/.tmpAbc123",
        world.text("~/.claude/daemon.json") + "\0",
    );
    agent(world, "--runtime claude", "test ! -e ~/.claude/daemon.json")
        .fails(0, &["daemon.json.untrusted"]);
    assert_eq!(world.host("ls -A ~/.local/state/orka/vacant-v1").ok(), "");
}

fn a_dry_run_makes_none_of_the_agents_files(world: &World) {
    install_stand_ins(world);
    let listing = || world.host("find ~ | sort").ok();
    let before = listing();
    let described = agent(world, "--runtime claude --dry-run", "true").ok();
    agent(world, "--runtime claude --dry-run --engine podman", "true").ok();
    assert_eq!(listing(), before);
    agent(world, "--runtime claude", "true").ok();
    assert!(world.path("~/.claude/settings.json").exists());
    assert_eq!(
        agent(world, "--runtime claude --dry-run", "true").ok(),
        described
    );
}

fn logins_persist_and_commands_do_not(world: &World) {
    install_stand_ins(world);
    let servers = json!({"mine": {"command": "mine"}});
    world.write(
        "~/.claude.json",
        json!({"mcpServers": servers, "theme": "dark"}).to_string(),
    );
    let new = json!({"mcpServers": {"new": {}}, "oauthAccount": {"id": 1}, "projects": {"/p": {"hasTrustDialogAccepted": true, "mcpServers": {"new": {}}}}});
    agent(
        world,
        "--runtime claude",
        &format!("grep -q mine ~/.claude.json && echo '{new}' >~/.claude.json"),
    )
    .ok();
    assert_eq!(
        json_of(world, "~/.claude.json"),
        json!({"mcpServers": servers, "oauthAccount": {"id": 1}})
    );
    agent(world, "--runtime claude", "cp ~/.claude.json inside").ok();
    let inside = json!({"mcpServers": servers, "oauthAccount": {"id": 1}, "projects": {"/p": {"hasTrustDialogAccepted": true}}});
    assert_eq!(json_of(world, "inside"), inside);

    let logins = json!({"a": {"key": "plain"}, "b": {"key": "!date"}, "c": {"env": {"A": "1"}}});
    let settings = json!({"theme": "light", "shellPath": "/bin/dash", "unheardOf": 1});
    agent(
        world,
        "",
        &format!("cd ~/.pi/agent; echo '{logins}' >auth.json; echo '{settings}' >settings.json"),
    )
    .ok();
    assert_eq!(
        json_of(world, "~/.pi/agent/auth.json"),
        json!({"a": {"key": "plain"}})
    );
    assert_eq!(
        json_of(world, "~/.pi/agent/settings.json"),
        json!({"theme": "light"})
    );
}

fn a_login_survives_a_killed_run_and_the_hosts_changes(world: &World) {
    install_stand_ins(world);
    let script = r#"echo '{"a": 1, "b": 1}' >~/.pi/agent/auth.json; echo saved; sleep 60"#;
    let mut running = orka(world, "--").arg(script).start();
    running.line();
    world.write("~/.pi/agent/auth.json", r#"{"b": 2, "c": 2}"#);
    running.signal(Signal::KILL);
    running.finish();
    agent(world, "", "cp ~/.pi/agent/auth.json inside").ok();
    for name in ["inside", "~/.pi/agent/auth.json"] {
        assert_eq!(json_of(world, name), json!({"a": 1, "b": 2, "c": 2}));
    }
}

fn a_damaged_copy_harms_nothing(world: &World) {
    install_stand_ins(world);
    let original = r#"{"userID":  "me"}"#;
    world.write("~/.claude.json", original);
    for damage in ["echo '{' >", "echo '[]' >", ": >", "chmod 0 "] {
        assert_eq!(
            agent(
                world,
                "--runtime claude",
                &format!("cat ~/.claude.json; {damage}~/.claude.json")
            )
            .ok(),
            original
        );
        assert_eq!(world.read("~/.claude.json"), original);
    }
}

fn links_made_in_our_data_directory_are_not_followed(world: &World) {
    install_stand_ins(world);
    world.write("~/private/file", "mine");
    world.symlink(world.path("~/private"), "~/.local/share/orka/scratch/own");
    // File stamps are coarse, and the user's link must be older than the run.
    std::thread::sleep(std::time::Duration::from_millis(50));
    let script = "cd ~/.local/share/orka && ln -s ~/private scratch/planted && ln -s ~/private/file agents-v1/.claude.json";
    agent(world, "--volume ../.local/share", script).ok();
    agent(world, "--runtime claude", "").fails(125, &[".claude.json appeared while"]);
    assert_eq!(world.read("~/private/file"), "mine");
    agent(world, "scratchpad planted", "cat file").fails(125, &["planted appeared while"]);
    assert_eq!(agent(world, "scratchpad own", "cat file").ok(), "mine");
}
