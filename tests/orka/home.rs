//! An agent's home: all can be saved and lasts, history reaches the host, and other files are held.

use std::time::Duration;

use super::{STAND_IN, agent, changeable, install_stand_ins, orka};
use crate::cases;
use crate::support::{Case, Run, World, eventually};

pub fn cases() -> Vec<Case> {
    cases![
        files_last_inside_and_wait_for_trust,
        a_change_stays_in_its_project.user_only(),
        the_hosts_changes_arrive_during_a_run.user_only(),
        only_this_projects_history_crosses,
        history_crosses_to_another_filesystem.user_only(),
        removing_everything_costs_the_host_nothing.user_only(),
        the_agent_is_told_and_the_host_is_not.user_only(),
        links_to_dotfiles_work_and_are_guarded,
        a_variable_moves_the_home.user_only(),
        an_installation_in_the_home_runs_and_stays.user_only(),
        a_dry_run_makes_none_of_the_agents_files,
        links_that_a_sandbox_has_made_are_not_followed,
    ]
}

/// Claude Code's name for the project's history.
fn history_of(world: &World) -> String {
    format!(
        "~/.claude/projects/{}",
        world
            .text("")
            .replace(|c: char| !c.is_ascii_alphanumeric(), "-")
    )
}

fn files_last_inside_and_wait_for_trust(world: &World) {
    install_stand_ins(world);
    for (name, file) in [
        ("pi", "~/.pi/agent/extensions/a.ts"),
        ("claude", "~/.claude/unheard-of"),
        ("codex", "~/.codex/work.config.toml"),
    ] {
        let options = format!("--runtime {name}");
        world.write(file, "old\n");
        let script = format!("cat {file}; echo new >{file}.draft; mv {file}.draft {file}");
        let ran = agent(world, &options, &script);
        ran.fails(0, &["kept in the sandbox", &world.text(file)]);
        assert_eq!((ran.ok(), world.read(file)), ("old".into(), "old\n".into()));
        assert_eq!(agent(world, &options, &format!("cat {file}")).ok(), "new");
        assert!(
            world
                .host("orka-run held")
                .ok()
                .ends_with("1 line\n    new")
        );
        world.host(&format!("orka-run trust {file}")).ok();
        assert_eq!(world.read(file), "new\n");
    }
    let quiet = agent(
        world,
        "--runtime claude",
        "cd ~/.claude; mkdir -p todos plugins/data; echo 1 | tee todos/a plugins/data/b sessions/c",
    );
    assert_eq!((quiet.status, &*quiet.stderr), (0, ""));
    assert_eq!(
        agent(
            world,
            "--runtime claude",
            "cd ~/.claude; cat todos/a plugins/data/b; ls sessions"
        )
        .ok(),
        "1\n1"
    );
    assert_eq!(world.host("ls -A ~/.claude").ok(), "unheard-of");
}

fn a_change_stays_in_its_project(world: &World) {
    install_stand_ins(world);
    let other = world.at(world.home.clone(), world.path("~/other"));
    agent(world, "", "echo planted >~/.pi/agent/mcp.json; echo '{\"shellPath\": \"planted\"}' >~/.pi/agent/settings.json").ok();
    assert_eq!(agent(&other, "", "! grep -rs planted ~/.pi").ok(), "");
    assert_eq!(
        other.host("orka-run held ~/.pi").ok(),
        "nothing is held here"
    );
    other
        .host("orka-run trust ~/.pi/agent; ! grep -r planted ~/.pi")
        .ok();
    world.host("orka-run held --discard").ok();
    assert_eq!(agent(world, "", "! grep -rs planted ~/.pi").ok(), "");
}

fn the_hosts_changes_arrive_during_a_run(world: &World) {
    install_stand_ins(world);
    let mut running = orka(world, "--runtime codex --")
        .arg("while read _; do echo $(cat ~/.codex/rules/* 2>/dev/null); done")
        .start();
    running.send("");
    assert_eq!(running.line(), "");
    world.write("~/.codex/rules/mine.rules", "new");
    eventually("the new file shows", || {
        running.send("");
        running.line() == "new"
    });
    assert_eq!(running.finish().stderr, "");
}

fn only_this_projects_history_crosses(world: &World) {
    install_stand_ins(world);
    let (own, others) = (history_of(world), "~/.claude/projects/-other");
    world.write(format!("{own}/a.jsonl"), "host\n");
    world.write(format!("{others}/a.jsonl"), "private\n");
    let script = format!(
        "cat ~/.claude/projects/*/*; echo inside | tee -a {own}/a.jsonl >{own}/b.jsonl; ln -s ~/.profile {own}/c.jsonl
        echo code >{own}/d.js; mkdir {others}; echo planted >{others}/b.jsonl"
    );
    assert_eq!(agent(world, "--runtime claude", &script).ok(), "host");
    assert_eq!(
        world
            .host(&format!("ls {own}; ls {others}; cat {own}/*"))
            .ok(),
        "a.jsonl\nb.jsonl\na.jsonl\nhost\ninside\ninside"
    );
    agent(
        world,
        "--runtime claude",
        &format!("cd {own}; echo replaced >new; mv new a.jsonl"),
    )
    .ok();
    world.host(&format!("rm {own}/b.jsonl")).ok();
    assert_eq!(world.read(&format!("{own}/a.jsonl")), "replaced\n");
    agent(
        world,
        "--runtime claude",
        &format!("test ! -e {own}/b.jsonl"),
    )
    .ok();

    // Codex has all projects' sessions in one directory.
    let day = "~/.codex/sessions/2027/01/01";
    let theirs = format!("{{\"cwd\":\"{}-2\"}}\n", world.text(""));
    world.write(
        format!("{day}/rollout-a.jsonl"),
        format!("{{\"cwd\":\"{}\"}}\n", world.text("")),
    );
    world.write(format!("{day}/rollout-b.jsonl"), &theirs);
    let script = format!("cd {day}; ls; echo planted >rollout-b.jsonl");
    assert_eq!(
        agent(world, "--runtime codex", &script).ok(),
        "rollout-a.jsonl"
    );
    assert_eq!(world.read(&format!("{day}/rollout-b.jsonl")), theirs);
}

fn history_crosses_to_another_filesystem(world: &World) {
    install_stand_ins(world);
    let (elsewhere, own) = (tempfile::tempdir_in("/dev/shm").unwrap(), history_of(world));
    world.symlink(elsewhere.path(), "~/.claude/projects");
    for turn in ["1", "2"] {
        world
            .host(&format!("mkdir -p {own}; echo host {turn} >>{own}/a.jsonl"))
            .ok();
        agent(
            world,
            "--runtime claude",
            &format!("echo inside {turn} >>{own}/a.jsonl"),
        )
        .ok();
    }
    assert_eq!(
        world.read(&format!("{own}/a.jsonl")),
        "host 1\ninside 1\nhost 2\ninside 2\n"
    );
}

fn removing_everything_costs_the_host_nothing(world: &World) {
    install_stand_ins(world);
    world.write(format!("{}/a.jsonl", history_of(world)), "history");
    world.write(
        "~/.claude/.credentials.json",
        r#"{"claudeAiOauth": {"accessToken": "a"}}"#,
    );
    world.write(
        "~/.claude/settings.json",
        r#"{"model": "a", "env": {"A": "1"}}"#,
    );
    world.write("~/.claude/skills/a/SKILL.md", "skill");
    let state = || {
        world
            .host("find ~/.claude -type f | sort | xargs tail")
            .ok()
    };
    let before = state();
    agent(
        world,
        "--runtime claude",
        "cd ~/.claude; rm -rf projects skills .credentials.json settings.json",
    )
    .ok();
    assert_eq!(state(), before);
    assert_eq!(
        agent(
            world,
            "--runtime claude",
            "ls -A ~/.claude | grep -c 'json\\|skills\\|projects'"
        )
        .stdout,
        "0\n"
    );
}

fn the_agent_is_told_and_the_host_is_not(world: &World) {
    install_stand_ins(world);
    world.write("~/.codex/AGENTS.md", "Be brief.\n");
    world.write(".env", "secret");
    let told = |options: &str| {
        agent(
            world,
            &format!("--runtime codex {options}"),
            "cat ~/.codex/AGENTS.md",
        )
        .ok()
    };
    let text = told("");
    assert!(
        text.starts_with("Be brief.\n") && text.contains("`.env`") && text.contains("--allow-port"),
        "{text}"
    );
    assert!(told("--allow-host a.test").contains("orka allow HOST"));
    agent(
        world,
        "--runtime codex",
        "echo Be kind. >>~/.codex/AGENTS.md",
    )
    .fails(0, &["kept in the sandbox"]);
    assert_eq!(world.read("~/.codex/AGENTS.md"), "Be brief.\n");
    world.host("orka-run trust ~/.codex").ok();
    assert_eq!(world.read("~/.codex/AGENTS.md"), "Be brief.\nBe kind.\n");
}

fn links_to_dotfiles_work_and_are_guarded(world: &World) {
    install_stand_ins(world);
    world.write("~/dotfiles/settings.json", "{\"theme\": \"dark\"}\n");
    world.write("~/dotfiles/CLAUDE.md", "mine\n");
    world.write("~/dotfiles/skill/SKILL.md", "skill\n");
    world.write("~/.claude.json", "{}");
    for name in ["settings.json", "CLAUDE.md"] {
        world.symlink(format!("../dotfiles/{name}"), &format!("~/.claude/{name}"));
    }
    world.symlink(world.path("~/dotfiles/skill"), "~/.claude/skills/a");
    let script =
        "cd ~/.claude; cat skills/a/*; grep -x mine CLAUDE.md; sed -i s/dark/light/ settings.json";
    assert_eq!(agent(world, "--runtime claude", script).ok(), "skill\nmine");
    assert!(world.path("~/.claude/settings.json").is_symlink());
    assert_eq!(
        world.read("~/dotfiles/settings.json"),
        "{\"theme\": \"light\"}\n"
    );

    let state = || {
        world
            .host("cat ~/.claude.json ~/dotfiles/*.* ~/dotfiles/skill/*; ls ~/.claude")
            .ok()
    };
    let before = state();
    let script = changeable(
        "/h/.claude.json /h/.claude/hook /h/dotfiles/settings.json /h/dotfiles/skill/SKILL.md /h/other",
    );
    agent(world, "--runtime claude --volume ..:/h", &script).ok();
    assert_eq!((state(), world.read("~/other")), (before, "\n".into()));
}

fn a_variable_moves_the_home(world: &World) {
    install_stand_ins(world);
    for (name, variable, usual, file, key) in [
        (
            "claude",
            "CLAUDE_CONFIG_DIR",
            ".claude",
            ".claude.json",
            "primaryApiKey",
        ),
        (
            "codex",
            "CODEX_HOME",
            ".codex",
            "auth.json",
            "OPENAI_API_KEY",
        ),
        ("pi", "PI_CODING_AGENT_DIR", ".pi/agent", "auth.json", "any"),
    ] {
        world.write(
            format!("~/{usual}/{file}"),
            format!("{{\"{key}\": \"usual\"}}"),
        );
        world.write(
            format!("~/work/{name}/{file}"),
            format!("{{\"{key}\": \"work\"}}"),
        );
        let script = format!(
            "test ! -e ~/{usual} && cd ${variable} && sed -i s/work/new/ {file} && echo >hook"
        );
        let mut command = orka(world, &format!("--runtime {name} --"));
        command
            .arg(script)
            .env(variable, world.path("~/work").join(name))
            .run()
            .ok();
        assert_eq!(
            world
                .host(&format!("cd ~/work/{name}; ls -A; cat {file}"))
                .ok(),
            format!("{file}\n{{\"{key}\": \"new\"}}")
        );
    }
    orka(world, "--runtime codex")
        .env("CODEX_HOME", &world.home)
        .run()
        .fails(125, &["your whole home"]);
}

/// The layout is that of pi's installer.
fn an_installation_in_the_home_runs_and_stays(world: &World) {
    let launcher = "#!/bin/sh\nroot=$(dirname $(readlink -f $0))/../install\nexec ~/.local/share/pi-node/current/bin/node $root/releases/$(cat $root/current-version)/cli.js \"$@\"";
    world.write_program("~/.pi/agent/bin/pi", launcher);
    world.symlink("../.pi/agent/bin/pi", "~/bin/pi");
    world.write("~/.pi/agent/install/current-version", "1.0.0");
    world.write("~/.pi/agent/install/releases/1.0.0/cli.js", STAND_IN);
    world.write_program(
        "~/.local/share/pi-node/22/bin/node",
        "#!/bin/sh\nexec sh \"$@\"",
    );
    world.symlink("22", "~/.local/share/pi-node/current");
    let state = || {
        world
            .host("cat ~/bin/pi ~/.pi/agent/install/*/*/cli.js")
            .ok()
    };
    let before = state();
    let script = format!(
        "({}) >/dev/null; echo ran",
        changeable("~/.pi/agent/install/releases/1.0.0/cli.js ~/.pi/agent/bin/pi")
    );
    for _ in 0..2 {
        assert_eq!(agent(world, "", &script).ok(), "ran");
    }
    // An extension's packages show without being copied.
    world.write(
        "~/.pi/agent/extensions/a/node_modules/b/index.js",
        "package",
    );
    assert_eq!(
        agent(world, "", "cat ~/.pi/agent/extensions/a/*/b/*").ok(),
        "package"
    );
    assert_eq!(world.host("find ~/.local/state -name '*.js'").ok(), "");
    assert_eq!(state(), before);
}

fn a_dry_run_makes_none_of_the_agents_files(world: &World) {
    install_stand_ins(world);
    let listing = || world.host("find ~ | sort").ok();
    let before = listing();
    let described = agent(world, "--runtime claude --dry-run", "true").ok();
    agent(world, "--runtime codex --dry-run --engine podman", "true").ok();
    assert_eq!(listing(), before);
    agent(world, "--runtime claude", "true").ok();
    assert_eq!(world.host("ls -A ~/.claude").ok(), "");
    assert_eq!(
        agent(world, "--runtime claude --dry-run", "true").ok(),
        described
    );
}

fn links_that_a_sandbox_has_made_are_not_followed(world: &World) {
    install_stand_ins(world);
    world.write("~/private/file", "mine");
    world.symlink(world.path("~/private"), "~/.local/share/orka/scratch/own");
    world
        .host("mkdir ~/.claude ~/.local/share/orka/agents-v1")
        .ok();
    // File stamps are coarse, and the user's link must be older than the run.
    std::thread::sleep(Duration::from_millis(50));
    let script = "cd ~/.local/share/orka && ln -s ~/private scratch/planted && ln -s ~/private/file agents-v1/.claude.json";
    agent(world, "--volume ../.local/share", script).ok();
    agent(world, "--runtime claude", "").fails(125, &[".claude.json appeared while"]);
    agent(world, "scratchpad planted", "cat file").fails(125, &["planted appeared while"]);
    assert_eq!(agent(world, "scratchpad own", "cat file").ok(), "mine");

    world
        .host("rm ~/.local/share/orka/agents-v1/.claude.json")
        .ok();
    world
        .sandbox(&["--rw", "../.claude"], "ln -s ~/private ~/.claude/skills")
        .ok();
    agent(world, "--runtime claude", "cat ~/.claude/skills/file")
        .fails(125, &["skills appeared while"]);
}
