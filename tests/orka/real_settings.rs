//! The real agents with an organisation's policy, plugins, their own work trees and their own sandboxes.

use nix::mount::{MsFlags, mount};
use serde_json::json;

use super::REAL_AGENTS;
use super::model::{self, Model};
use super::real_agents::{point_at, with_real_agents};
use crate::cases;
use crate::standalone::network_lab as lab;
use crate::support::needs::{BWRAP, GIT, LANDLOCK, Need};
use crate::support::{Case, Ran, Run, World};

pub fn cases() -> Vec<Case> {
    let all = cases![
        managed_policy_applies,
        a_plugins_hook_and_a_server_on_path_run,
        claude_code_makes_its_own_work_tree,
        codex_makes_its_own_work_tree.needs(LANDLOCK),
        codex_keeps_its_own_sandbox.needs(LANDLOCK),
        claude_code_works_with_its_own_sandbox_on
            .needs(BWRAP)
            .needs(Need::Program("socat")),
    ];
    let all = lab::equipped(all).into_iter();
    all.map(|case| case.needs(REAL_AGENTS).needs(GIT).user_only())
        .collect()
}

const CLAUDE: &str = "-p go --permission-mode default --allowedTools Bash";

fn start(world: &World, script: &'static str) -> Model {
    lab::enter(world);
    start_in_lab(world, script)
}

fn start_in_lab(world: &World, script: &'static str) -> Model {
    world.write("~/.gitconfig", "[user]\nname = a\nemail = a@b\n");
    world
        .host("git init -q; git commit -q --allow-empty -m first")
        .ok();
    model::start("127.0.0.1:0", None, script)
}

fn run(world: &World, model: &Model, name: &str, options: &str, arguments: &str) -> Ran {
    let mut command =
        with_real_agents(world, &format!("--runtime {name} {options} -- {arguments}"));
    point_at(world, name, model, &mut command);
    command.run()
}

/// Codex lets commands write anywhere in `/tmp`, so this home is elsewhere.
fn outside_tmp(world: &World) -> (World, tempfile::TempDir) {
    let home = tempfile::tempdir_in("/var/tmp").unwrap();
    (
        world.at(home.path().into(), home.path().join("project")),
        home,
    )
}

/// Whether the model's command has run since the last look.
fn has_run(world: &World) -> bool {
    std::fs::remove_file(world.path("made")).is_ok()
}

fn managed_policy_applies(world: &World) {
    lab::enter_and(world, || {
        world
            .host("mkdir ~/policy; cp -L /etc/hosts /etc/passwd /etc/resolv.conf ~/policy")
            .ok();
        mount(
            Some(&world.path("~/policy")),
            "/etc",
            None::<&str>,
            MsFlags::MS_BIND,
            None::<&str>,
        )
        .unwrap();
    });
    let model = start_in_lab(world, "touch made");
    let both = || {
        run(world, &model, "claude-code", "", CLAUDE);
        let by_claude = has_run(world);
        run(world, &model, "codex", "", "exec -s danger-full-access go");
        [by_claude, has_run(world)]
    };
    assert_eq!(both(), [true, true]);
    // A file that names a token is otherwise kept out of the sandbox's /etc.
    let policy = json!({"permissions": {"deny": ["Bash(touch:*)"]}, "env": {"COMPANY_TOKEN": "ghp_0123456789abcdefghijklmnopqrstuvwxyz"}});
    world.write(
        "~/policy/claude-code/managed-settings.json",
        policy.to_string(),
    );
    world.write(
        "~/policy/codex/requirements.toml",
        "[rules]\nprefix_rules = [{pattern = [{token = 'touch'}], decision = 'forbidden'}]\n",
    );
    model.forget();
    assert_eq!(both(), [false, false]);
    assert!(model.has_read("\"tool_result\"") && model.has_read("function_call_output"));
}

fn a_plugins_hook_and_a_server_on_path_run(world: &World) {
    let model = start(world, "touch made");
    let hook = json!({"type": "command", "command": "echo >\"$CLAUDE_PLUGIN_DATA/seen\" && echo stopped by the plugin >&2 && exit 2"});
    let market = "~/.claude/market";
    world.write(format!("{market}/.claude-plugin/marketplace.json"), json!({"name": "mine", "owner": {"name": "a"}, "plugins": [{"name": "guard", "source": "./guard"}]}).to_string());
    world.write(
        format!("{market}/guard/.claude-plugin/plugin.json"),
        json!({"name": "guard", "version": "1.0.0"}).to_string(),
    );
    world.write(
        format!("{market}/guard/hooks/hooks.json"),
        json!({"hooks": {"PreToolUse": [{"matcher": "Bash", "hooks": [hook]}]}}).to_string(),
    );
    world.write_program("~/bin/my-server", "#!/bin/sh\necho >server-ran");
    let claude = |arguments: &str| {
        let mut command = with_real_agents(world, &format!("--runtime claude -- {arguments}"));
        let path = format!(
            "{}:{}",
            world.text("~/bin"),
            command
                .get_envs()
                .find(|(name, _)| *name == "PATH")
                .unwrap()
                .1
                .unwrap()
                .display()
        );
        point_at(world, "claude-code", &model, &mut command);
        command.env("PATH", path).run().ok()
    };
    claude(&format!("plugin marketplace add {}", world.text(market)));
    claude("plugin install guard@mine");
    claude("mcp add mine my-server");
    claude(CLAUDE);
    assert!(
        !has_run(world)
            && model.has_read("stopped by the plugin")
            && world.path("server-ran").exists()
    );
    world.host("! grep -rs 'guard@mine\\|my-server' ~/.claude.json ~/.claude/settings.json ~/.claude/plugins").ok();
    world.host("orka-run trust ~/.claude ~/.claude.json; grep guard@mine ~/.claude/settings.json && grep my-server ~/.claude.json").ok();
}

const COMMIT: &str =
    "echo work >>notes.txt; git add notes.txt; git commit -qm work; echo more >uncommitted";

fn claude_code_makes_its_own_work_tree(world: &World) {
    let model = start(world, COMMIT);
    world.write(".claude/settings.json", "{}");
    for _ in 0..2 {
        let ran = run(
            world,
            &model,
            "claude-code",
            "",
            &format!("-w one {CLAUDE}"),
        );
        assert_eq!((ran.status, &*ran.stderr), (0, ""));
    }
    assert_eq!(
        world
            .host("git show worktree-one:notes.txt; git -C .claude/worktrees/one status --short")
            .ok(),
        "work\nwork\n?? uncommitted"
    );
}

fn codex_makes_its_own_work_tree(world: &World) {
    let (world, _home) = &outside_tmp(world);
    let model = start(world, "echo more >uncommitted");
    run(
        world,
        &model,
        "codex",
        "",
        "exec --worktree -s workspace-write go",
    )
    .ok();
    let last = "git worktree list --porcelain | sed -n 's/^worktree //p' | tail -1";
    assert_eq!(
        world
            .host(&format!(
                "git -C $({last}) status --short; git status --short"
            ))
            .ok(),
        "?? uncommitted"
    );
}

fn codex_keeps_its_own_sandbox(world: &World) {
    let (world, _home) = &outside_tmp(world);
    let model = start(
        world,
        "echo >made && echo project-$?; touch ../beside && echo home-$?; python3 -c 'import socket; socket.socket()' && echo network-$?",
    );
    for (mode, expected) in [
        ("danger-full-access", [true; 3]),
        ("workspace-write", [true, false, false]),
        ("read-only", [false; 3]),
    ] {
        model.forget();
        let ran = run(world, &model, "codex", "", &format!("exec -s {mode} go"));
        assert_eq!(
            ["project-0", "home-0", "network-0"].map(|word| model.has_read(word)),
            expected,
            "{ran:#?}"
        );
        assert!(
            model.has_read("function_call_output") && !model.has_read("bwrap:"),
            "{ran:#?}"
        );
    }
}

fn claude_code_works_with_its_own_sandbox_on(world: &World) {
    let model = start(world, "touch made; touch ../beside");
    world.write(
        "~/.claude/settings.json",
        json!({"sandbox": {"enabled": true}}).to_string(),
    );
    let ran = run(world, &model, "claude-code", "", CLAUDE);
    ran.fails(0, &["cannot start inside this one", "--allow-nested"]);
    assert!(
        has_run(world) && !model.has_read("cannot touch"),
        "{ran:#?}"
    );
    world.write(
        "~/.claude/settings.json",
        json!({"sandbox": {"enabled": true, "failIfUnavailable": true}}).to_string(),
    );
    assert_ne!(run(world, &model, "claude-code", "", CLAUDE).status, 0);
    assert!(!has_run(world));
    let ran = run(world, &model, "claude-code", "--allow-nested", CLAUDE);
    assert!(has_run(world) && model.has_read("cannot touch"), "{ran:#?}");
}
