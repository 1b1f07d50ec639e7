//! The keys of an agent's settings files: logins and choices reach the host, and commands wait for trust.

use rustix::process::Signal;
use serde_json::{Value, json};

use super::{agent, install_stand_ins, orka};
use crate::cases;
use crate::support::{Case, Run, World, eventually};

pub fn cases() -> Vec<Case> {
    cases![
        logins_cross_and_commands_are_held,
        a_login_that_names_a_program_or_a_server_is_held.user_only(),
        the_users_comments_and_order_stay.user_only(),
        a_held_key_does_not_hide_the_hosts_changes.user_only(),
        a_refreshed_login_reaches_every_running_agent.user_only(),
        a_login_survives_a_killed_run.user_only(),
        a_damaged_file_harms_nothing,
    ]
}

fn json_of(world: &World, name: &str) -> Value {
    serde_json::from_str(&world.read(name)).unwrap()
}

fn inside(world: &World, name: &str, file: &str) -> Value {
    serde_json::from_str(&agent(world, &format!("--runtime {name}"), &format!("cat {file}")).ok())
        .unwrap()
}

fn save(file: &str, value: &Value) -> String {
    format!("echo '{value}' >{file}.tmp && mv {file}.tmp {file}")
}

fn logins_cross_and_commands_are_held(world: &World) {
    install_stand_ins(world);
    let mine = json!({"command": "mine"});
    world.write(
        "~/.claude.json",
        json!({"mcpServers": {"mine": mine}, "theme": "dark"}).to_string(),
    );
    let mut new = json!({"mcpServers": {"mine": mine, "new": {"command": "new"}}, "theme": "light", "oauthAccount": {"id": 1}, "projects": {"/p": {"hasTrustDialogAccepted": true}}});
    let script = save("$CLAUDE_CONFIG_DIR/.claude.json", &new);
    agent(world, "--runtime claude", &script).fails(0, &["mcpServers in", ".claude.json"]);
    assert_eq!(
        json_of(world, "~/.claude.json"),
        json!({"mcpServers": {"mine": mine}, "theme": "light", "oauthAccount": {"id": 1}})
    );
    assert_eq!(inside(world, "claude", "~/.claude.json"), new);
    let held = format!(
        "{}: mcpServers.new.command = \"new\"",
        world.text("~/.claude.json")
    );
    assert_eq!(world.host("orka-run held").ok(), held);
    world.host("orka-run trust ~/.claude.json").ok();
    new.as_object_mut().unwrap().remove("projects");
    assert_eq!(json_of(world, "~/.claude.json"), new);
    assert_eq!(world.host("orka-run held").ok(), "nothing is held here");
}

fn a_login_that_names_a_program_or_a_server_is_held(world: &World) {
    install_stand_ins(world);
    let company = |token| json!({"enterpriseUrl": "mine.test", "access": token});
    world.write(
        "~/.pi/agent/auth.json",
        json!({"e": company("old")}).to_string(),
    );
    let logins = json!({"a": {"key": "plain"}, "b": {"key": " !date"}, "c": {"env": {"A": "1"}}, "d": {"baseUrl": "other.test"}, "e": company("new")});
    agent(world, "", &save("~/.pi/agent/auth.json", &logins)).fails(0, &["b in", "c in", "d in"]);
    assert_eq!(
        json_of(world, "~/.pi/agent/auth.json"),
        json!({"a": {"key": "plain"}, "e": company("new")})
    );
    assert_eq!(inside(world, "pi", "~/.pi/agent/auth.json"), logins);

    // Nor may a placeholder take the place of the user's key.
    world.write("~/.codex/auth.json", r#"{"OPENAI_API_KEY": "mine"}"#);
    let mut command = orka(world, "--runtime codex --");
    command.arg(
        "sed -i s/mine/$OPENAI_API_KEY/ ~/.codex/auth.json; grep placeholder ~/.codex/auth.json",
    );
    command
        .env("OPENAI_API_KEY", "sk-0123456789abcdef")
        .run()
        .ok();
    assert_eq!(
        json_of(world, "~/.codex/auth.json"),
        json!({"OPENAI_API_KEY": "mine"})
    );
}

fn the_users_comments_and_order_stay(world: &World) {
    install_stand_ins(world);
    for (name, file, content) in [
        (
            "codex",
            "~/.codex/config.toml",
            "# Mine\nz = 1\nmodel = \"old\" # the best\n\n[a]\nb = 2027-01-01\n",
        ),
        (
            "claude",
            "~/.claude/settings.json",
            "\u{feff}{\r\n\t// Mine\r\n\t\"z\": 1.50,\r\n\t\"model\": \"old\",\r\n}\r\n",
        ),
    ] {
        world.write(file, content);
        world.host(&format!("chmod 640 {file}")).ok();
        let ran = agent(
            world,
            &format!("--runtime {name}"),
            &format!("sed -i 's/old/new/; s/Mine/Theirs/' {file}"),
        );
        assert_eq!((ran.status, &*ran.stderr), (0, ""));
        assert_eq!(world.read(file), content.replace("old", "new"));
        assert_eq!(world.host(&format!("stat -c %a {file}")).ok(), "640");
    }
}

fn a_held_key_does_not_hide_the_hosts_changes(world: &World) {
    install_stand_ins(world);
    let file = "~/.claude/settings.json";
    world.write(
        file,
        json!({"permissions": {"allow": ["a", "b"]}}).to_string(),
    );
    agent(
        world,
        "--runtime claude",
        &save(
            file,
            &json!({"permissions": {"allow": ["a", "b", "inside"]}}),
        ),
    )
    .ok();
    world.write(
        file,
        json!({"permissions": {"allow": ["b", "host"], "deny": ["rm"]}}).to_string(),
    );
    let merged = json!({"permissions": {"allow": ["b", "host", "inside"], "deny": ["rm"]}});
    assert_eq!(inside(world, "claude", file), merged);
    world.host("orka-run trust ~/.claude").ok();
    assert_eq!(json_of(world, file), merged);
}

fn a_refreshed_login_reaches_every_running_agent(world: &World) {
    install_stand_ins(world);
    let (file, other) = (
        "~/.claude/.credentials.json",
        world.at(world.home.clone(), world.path("~/other")),
    );
    let login = |token| json!({"claudeAiOauth": {"refreshToken": token}});
    world.write(file, login("first").to_string());
    let start = |world| {
        orka(world, "--runtime claude --")
            .arg("while read -r line; do echo $(eval \"$line\"); done")
            .start()
    };
    let mut both = [start(world), start(&other)];
    for (token, saver) in [("second", Some(0)), ("third", None), ("fourth", Some(1))] {
        match saver {
            Some(saver) => {
                both[saver].send(&save(file, &login(token)));
                both[saver].line();
            }
            None => world.write(file, login(token).to_string()),
        }
        for running in &mut both {
            eventually("the new login is everywhere", || {
                running.send(&format!("cat {file}"));
                running.line().contains(token) && world.read(file).contains(token)
            });
        }
    }
    both.into_iter()
        .for_each(|running| assert_eq!(running.finish().stderr, ""));
}

fn a_login_survives_a_killed_run(world: &World) {
    install_stand_ins(world);
    let file = "~/.pi/agent/auth.json";
    world.write(file, r#"{"a": 0, "b": 0}"#);
    let script = format!(
        "echo ready; read _; {}; echo saved; sleep 60",
        save(file, &json!({"a": 1, "b": 0}))
    );
    let mut running = orka(world, "--").arg(script).start();
    running.line();
    // Stopped, the launcher delivers nothing. But it could not answer the call that makes a file either.
    let copy = world
        .host("ls ~/.local/state/orka/private-v2/*/home/copy/auth.json")
        .ok();
    running.signal(Signal::STOP);
    world.write(copy, r#"{"a": 1, "b": 0}"#);
    world.write(file, r#"{"a": 0, "b": 2}"#);
    let children = format!("cat /proc/{}/task/*/children", running.pid().as_raw_pid());
    world.host(&format!("kill -KILL $({children})"));
    running.signal(Signal::KILL);
    running.finish();
    // The next launch is in another project.
    let other = world.at(world.home.clone(), world.path("~/other"));
    eventually("the login is delivered", || {
        inside(&other, "pi", file) == json!({"a": 1, "b": 2})
    });
    assert_eq!(json_of(world, file), json!({"a": 1, "b": 2}));
    assert_eq!(inside(world, "pi", file), json!({"a": 1, "b": 2}));
}

fn a_damaged_file_harms_nothing(world: &World) {
    install_stand_ins(world);
    let (file, original) = ("~/.claude/settings.json", r#"{"model":  "mine"}"#);
    world.write(file, original);
    world.write("~/private.json", r#"{"model": "private"}"#);
    let deep = "(yes '{\"a\":' | head -100000; echo 1) >$f";
    for damage in [
        "echo '{' >$f",
        "echo '[]' >$f",
        ": >$f",
        "chmod 0 $f",
        "rm $f; mkdir -p $f/a",
        "rm $f; mkfifo $f",
        "ln -sf ~/private.json $f",
        deep,
        "",
    ] {
        let ran = agent(
            world,
            "--runtime claude",
            &format!("f={file}; cat $f; {damage}"),
        );
        assert_eq!(
            (ran.ok(), world.read(file)),
            (original.into(), original.into())
        );
    }
    world.write(file, "{ unfinished");
    assert_eq!(
        agent(world, "--runtime claude", &format!("cat {file}")).ok(),
        "{ unfinished"
    );
    world.write(file, original);
    assert_eq!(
        agent(world, "--runtime claude", &format!("cat {file}")).ok(),
        original
    );
}
