//! The agents from npm, against a stand-in model that is all that they can reach.

use std::process::Command;

use serde_json::json;

use super::peers::{self, FINAL_ANSWER, Heads};
use super::{AGENTS, NODE, REAL_AGENTS, orka};
use crate::cases;
use crate::standalone::{network_lab as lab, secrets};
use crate::support::certificates::{make_certificates, server_config};
use crate::support::needs::Need;
use crate::support::{Case, Run, World};

pub fn cases() -> Vec<Case> {
    let all = cases![
        pi,
        claude_code,
        codex,
        pi_uses_a_key_that_it_cannot_read,
        claude_code_uses_a_token_that_it_cannot_read,
        codex_uses_a_key_that_it_cannot_read,
    ];
    let all = lab::equipped(all).into_iter();
    all.map(|case| {
        case.needs(REAL_AGENTS)
            .needs(Need::Program("openssl"))
            .user_only()
    })
    .collect()
}

const KEY: &str = "sk-ant-oat01-0123456789abcdef";

/// It also saves the variables of each process that it can look into, the agent among them.
const SCRIPT: &str = "echo edited >>notes.txt; wc -c <.env >>notes.txt; cat /proc/[0-9]*/environ >seen 2>/dev/null; true";

/// Has the agent called `name` make one tool call. `start` gives `orka` with its engine's options.
pub fn completes_a_tool_call(world: &World, name: &str, start: impl FnOnce() -> Command) {
    let (port, heads) = peers::model("127.0.0.1:0", None, SCRIPT);
    let url = format!("http://127.0.0.1:{port}");
    world.write(".orkashadow", ".env\n");
    world.write(".env", "secret");
    world.write("notes.txt", "");
    world
        .host("echo edited >>notes.txt; wc -c <.env >>notes.txt")
        .ok();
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
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1".to_owned(),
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
    let mut command = start();
    command.envs([("ANTHROPIC_API_KEY", KEY), ("OPENAI_API_KEY", KEY)]);
    command.env("ANTHROPIC_BASE_URL", &url);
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
    assert_model_got_the_key(&heads);
}

fn assert_model_got_the_key(heads: &Heads) {
    let heads = heads.lock().unwrap();
    let calls = Vec::from_iter(heads.iter().filter(|head| head.starts_with("POST /v1/")));
    assert!(
        calls.len() >= 2 && calls.iter().all(|head| head.contains(KEY)),
        "{heads:#?}"
    );
    assert!(!heads.concat().contains("placeholder"), "{heads:#?}");
}

fn assert_agent_had_no_key(world: &World) {
    let seen = world.read("seen");
    assert!(
        seen.contains("-placeholder\0") && !seen.contains(KEY),
        "{seen}"
    );
}

fn with_real_agents(world: &World, options: &str) -> Command {
    let mut command = orka(world, options);
    let programs = [format!("{AGENTS}/bin"), format!("{NODE}/bin")];
    command.env("PATH", world.search_path(&[&programs[0], &programs[1]]));
    command
}

/// The model is a gateway on loopback, without TLS.
fn natively(world: &World, name: &str, history: &str) {
    lab::enter(world);
    completes_a_tool_call(world, name, || with_real_agents(world, ""));
    assert_agent_had_no_key(world);
    world
        .host(&format!("grep -rq '{FINAL_ANSWER}' {history}"))
        .ok();
}

/// The model has the vendor's own name, in a network of the case's own. The agent has no settings.
fn at_the_vendor(world: &World, host: &str, variable: &str, words: &str) {
    lab::enter(world);
    make_certificates(world, host);
    secrets::give_site_the_name(world, host);
    let (_, heads) = peers::model(
        &format!("{}:443", secrets::ADDRESS),
        Some(server_config(world)),
        SCRIPT,
    );
    world.write(".env", "");
    let mut command = with_real_agents(world, words);
    let ran = command
        .env(variable, KEY)
        .env("SSL_CERT_FILE", world.path("~/ca.crt"))
        .run();
    assert_eq!(ran.ok(), FINAL_ANSWER);
    assert_model_got_the_key(&heads);
    assert_agent_had_no_key(world);
}

fn pi_uses_a_key_that_it_cannot_read(world: &World) {
    let words =
        "--env PI_OFFLINE=1 --env PI_TELEMETRY=0 -- --provider anthropic --model sonnet -p go";
    at_the_vendor(world, "api.anthropic.com", "ANTHROPIC_API_KEY", words);
}

fn claude_code_uses_a_token_that_it_cannot_read(world: &World) {
    let words = "--runtime claude -- -p go --permission-mode default --allowedTools Bash";
    at_the_vendor(world, "api.anthropic.com", "CLAUDE_CODE_OAUTH_TOKEN", words);
}

fn codex_uses_a_key_that_it_cannot_read(world: &World) {
    let words =
        "--runtime codex -- -c features.plugins=false -m stand-in exec --skip-git-repo-check go";
    at_the_vendor(world, "api.openai.com", "CODEX_API_KEY", words);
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
