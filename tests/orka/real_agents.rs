//! The agents from npm, against a stand-in model that is all that they can reach.

use std::process::Command;

use serde_json::json;

use super::peers::{self, FINAL_ANSWER};
use super::{AGENTS, NODE, REAL_AGENTS, orka};
use crate::cases;
use crate::support::{Case, Run, World};

pub fn cases() -> Vec<Case> {
    let cases = cases![pi, claude_code, codex].into_iter();
    cases
        .map(|case| case.needs(REAL_AGENTS).user_only())
        .collect()
}

const SCRIPT: &str = "echo edited >>notes.txt; wc -c <.env >>notes.txt";

/// Has the agent called `name` make one tool call. `start` gets the model's port, and gives `orka`
/// with its engine's options.
pub fn completes_a_tool_call(world: &World, name: &str, start: impl FnOnce(u16) -> Command) {
    let port = peers::model(SCRIPT);
    let url = format!("http://127.0.0.1:{port}");
    world.write(".orkashadow", ".env\n");
    world.write(".env", "secret");
    world.write("notes.txt", "");
    world.host(SCRIPT).ok();
    let (variables, arguments) = match name {
        "pi" => {
            world.write(
                "~/.pi/agent/models.json",
                json!({"providers": {"anthropic": {"baseUrl": url}}}).to_string(),
            );
            (
                "PI_OFFLINE=1 PI_TELEMETRY=0".to_owned(),
                "--provider anthropic --model sonnet -p go",
            )
        }
        "claude-code" => (
            format!("ANTHROPIC_BASE_URL={url} CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1"),
            "-p go --permission-mode default --allowedTools Bash",
        ),
        _ => {
            let settings = format!(
                "model = 'stand-in'\nmodel_provider = 'local'\ncheck_for_update_on_startup = false\n[analytics]\nenabled = false\n\
                 [features]\nplugins = false\n[model_providers.local]\nname = 'local'\nbase_url = '{url}/v1'\nenv_key = 'OPENAI_API_KEY'\n"
            );
            world.write("~/.codex/config.toml", settings);
            (String::new(), "exec --skip-git-repo-check go")
        }
    };
    let mut command = start(port);
    command.envs([("ANTHROPIC_API_KEY", "dummy"), ("OPENAI_API_KEY", "dummy")]);
    command.args(
        variables
            .split_whitespace()
            .flat_map(|variable| ["--env", variable]),
    );
    let ran = command
        .args(["--runtime", name, "--"])
        .args(arguments.split(' '))
        .run();
    assert_eq!(ran.ok(), FINAL_ANSWER);
    assert_eq!(
        world.read("notes.txt"),
        "edited\n6\nedited\n0\n",
        "{ran:#?}"
    );
    assert!(!ran.stderr.contains("orka: "), "{ran:#?}");
}

fn natively(world: &World, name: &str, history: &str) {
    completes_a_tool_call(world, name, |port| {
        let mut command = orka(world, &format!("--net none --allow-port {port}"));
        command.env(
            "PATH",
            world.search_path(&[&format!("{AGENTS}/bin"), &format!("{NODE}/bin")]),
        );
        command
    });
    world
        .host(&format!("grep -rq '{FINAL_ANSWER}' {history}"))
        .ok();
}

fn pi(world: &World) {
    natively(world, "pi", "~/.pi/agent/sessions");
}

fn claude_code(world: &World) {
    natively(world, "claude-code", "~/.claude/projects");
    assert!(world.read("~/.claude.json").contains("userID"));
}

fn codex(world: &World) {
    natively(world, "codex", "~/.codex/sessions");
}
