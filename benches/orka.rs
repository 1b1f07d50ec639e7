//! What `orka` adds to `orka-run --`, with `true` in the agent's place, and what `orka exec` takes.

use crate::cases;
use crate::measure::{Contender, compare};
use crate::standalone::make_project;
use crate::support::{Case, Run, World};

pub fn cases() -> Vec<Case> {
    cases![
        agent_start_up.user_only(),
        agent_with_a_used_home.user_only(),
        joining.user_only()
    ]
}

fn agent_start_up(world: &World) {
    make_project(world);
    world
        .host(
            "mkdir ~/bin && for name in pi claude codex; do ln -s /usr/bin/true ~/bin/$name; done",
        )
        .ok();
    let start = |program: &str, arguments: &[&str]| {
        let mut command = world.command(world.programs.join(program));
        command
            .env("PATH", world.search_path(&["~/bin"]))
            .args(arguments);
        [command]
    };
    let mut with_key = start("orka", &["--no-snapshot"]);
    with_key[0].env("ANTHROPIC_API_KEY", "key");
    let contenders = vec![
        Contender::new("`orka-run -- pi`", start("orka-run", &["--", "pi"])),
        Contender::new("`orka`", start("orka", &["--no-snapshot"])),
        Contender::new(
            "`orka --runtime claude-code`",
            start("orka", &["--runtime", "claude-code", "--no-snapshot"]),
        ),
        Contender::new(
            "`orka --runtime codex`",
            start("orka", &["--runtime", "codex", "--no-snapshot"]),
        ),
        Contender::new("`orka` with its snapshot", start("orka", &[])),
        Contender::new("`orka` with a key for the broker", with_key),
    ];
    compare("An agent that is `true`, in a 30-file project", contenders);
}

fn joining(world: &World) {
    make_project(world);
    let mut sandbox = world.sandboxed(&[], "echo ready; cat").start();
    assert_eq!(sandbox.line(), "ready");
    let mut exec = world.command(world.programs.join("orka"));
    exec.args(["exec", "--", "true"]);
    let contenders = vec![
        Contender::new("`true` alone", [world.command("true")]),
        Contender::new("`orka exec -- true`", [exec]),
        Contender::new("`orka-run -- true`", [world.orka_run(&["--", "true"])]),
    ];
    compare(
        "Joining a running sandbox, and starting a new one",
        contenders,
    );
    sandbox.finish().ok();
}

/// A home that has been in use: settings, a login, history in many projects, and plugins.
fn agent_with_a_used_home(world: &World) {
    make_project(world);
    world
        .host("mkdir ~/bin && ln -s /usr/bin/true ~/bin/claude")
        .ok();
    let start = |world: &World, program: &str, arguments: &[&str]| {
        let mut command = world.command(world.programs.join(program));
        command
            .env("PATH", world.search_path(&["~/bin"]))
            .args(arguments);
        command
    };
    let mut contenders = vec![Contender::new(
        "`orka-run -- claude`",
        [start(world, "orka-run", &["--", "claude"])],
    )];
    let own = world
        .text("")
        .replace(|c: char| !c.is_ascii_alphanumeric(), "-");
    for (name, plugin_files) in [
        ("`orka`, 100 plugin files", 100),
        ("`orka`, 1,000", 1000),
        ("`orka`, 10,000", 10_000),
    ] {
        let home = format!("~/claude-{plugin_files}");
        world.write(format!("{home}/settings.json"), r#"{"model": "opus"}"#);
        world.write(
            format!("{home}/.claude.json"),
            format!(r#"{{"cache": "{}"}}"#, "a".repeat(500_000)),
        );
        for number in 0..2000 {
            let project = if number % 10 == 0 {
                own.clone()
            } else {
                format!("-other-{}", number % 50)
            };
            world.write(format!("{home}/projects/{project}/{number}.jsonl"), "{}\n");
        }
        for number in 0..plugin_files {
            world.write(
                format!("{home}/plugins/cache/{}/{number}.md", number / 10),
                "text",
            );
        }
        let mut command = start(
            world,
            "orka",
            &["--runtime", "claude-code", "--no-snapshot"],
        );
        command.env("CLAUDE_CONFIG_DIR", world.path(home));
        contenders.push(Contender::new(name, [command]));
    }
    compare(
        "An agent that is `true`, with 2,000 conversations in its home",
        contenders,
    );
}
