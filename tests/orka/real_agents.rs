//! The agents from npm, against a stand-in model that is all that they can reach.

use std::process::Command;

use serde_json::json;

use super::model::{self, FINAL_ANSWER, Model};
use super::{AGENTS, MORE_AGENTS, NODE, REAL_AGENTS, orka};
use crate::cases;
use crate::standalone::{network_lab as lab, secrets};
use crate::support::certificates::{make_certificates, server_config};
use crate::support::needs::{GIT, Need};
use crate::support::{Case, Run, World};

pub fn cases() -> Vec<Case> {
    let all = cases![
        pi,
        claude_code,
        codex,
        gemini.needs(MORE),
        opencode.needs(MORE),
        copilot.needs(MORE),
        aider.needs(MORE).needs(GIT),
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

const MORE: Need = Need::File(MORE_AGENTS);
const KEY: &str = "sk-ant-oat01-0123456789abcdef";

/// It also saves the variables of each process that it can look into, the agent among them.
const SCRIPT: &str = "echo edited >>notes.txt; wc -c <.env >>notes.txt; cat /proc/[0-9]*/environ >seen 2>/dev/null; true";

/// Has the agent called `name` make one tool call. `start` gives `orka` with its engine's options.
pub fn completes_a_tool_call(world: &World, name: &str, start: impl FnOnce() -> Command) {
    let model = model::start("127.0.0.1:0", None, SCRIPT);
    world.write(".orkashadow", ".env\n");
    world.write(".env", "secret");
    world.write("notes.txt", "");
    world
        .host("echo edited >>notes.txt; wc -c <.env >>notes.txt")
        .ok();
    let mut command = start();
    point_at(world, name, &model, &mut command);
    let arguments = match name {
        "pi" => "--provider anthropic --model sonnet -p go",
        "claude-code" => "-p go --permission-mode default --allowedTools Bash",
        "codex" => "exec --skip-git-repo-check -s danger-full-access go",
        "gemini" => "--yolo --skip-trust -m gemini-2.5-flash -p go",
        "opencode" => "run -m anthropic/claude-sonnet-4-5 go",
        _ => "--allow-all --silent -p go",
    };
    let ran = command
        .args(["--runtime", name, "--"])
        .args(arguments.split(' '))
        .run();
    assert_eq!(ran.ok().trim(), FINAL_ANSWER, "{ran:#?}");
    assert!(model.has_read("sandbox that orka has made") && model.has_read("`.env`"));
    assert_eq!(
        world.read("notes.txt"),
        "edited\n6\nedited\n0\n",
        "{ran:#?}"
    );
    assert!(!ran.stderr.contains("orka: "), "{ran:#?}");
    assert_model_got_the_key(&model);
}

/// Gives `command` the keys and the settings with which the agent called `name` uses `model`.
pub fn point_at(world: &World, name: &str, model: &Model, command: &mut Command) {
    let url = format!("http://127.0.0.1:{}", model.port);
    let with_version = format!("{url}/v1");
    let variables: &[(&str, &str)] = match name {
        "pi" => {
            world.write(
                "~/.pi/agent/models.json",
                json!({"providers": {"anthropic": {"baseUrl": url}}}).to_string(),
            );
            &[("PI_OFFLINE", "1"), ("PI_TELEMETRY", "0")]
        }
        "claude-code" => &[
            ("ANTHROPIC_BASE_URL", &url),
            ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1"),
        ],
        "codex" => {
            let settings = format!(
                "model = 'stand-in'\nmodel_provider = 'local'\ncheck_for_update_on_startup = false\n[analytics]\nenabled = false\n\
                 [features]\nplugins = false\n[model_providers.local]\nname = 'local'\nbase_url = '{url}/v1'\nenv_key = 'OPENAI_API_KEY'\n"
            );
            if !world.path("~/.codex/config.toml").exists()
                || !world.read("~/.codex/config.toml").contains(&url)
            {
                world.write("~/.codex/config.toml", settings);
            }
            &[]
        }
        "gemini" => {
            let settings = json!({"security": {"auth": {"selectedType": "gemini-api-key"}}, "privacy": {"usageStatisticsEnabled": false}});
            world.write("~/.gemini/settings.json", settings.to_string());
            &[("GOOGLE_GEMINI_BASE_URL", &url)]
        }
        "opencode" => {
            let settings = json!({"permission": "allow", "provider": {"anthropic": {"options": {"baseURL": with_version}}}});
            world.write(
                "~/.config/opencode/opencode.jsonc",
                format!("// mine\n{settings}"),
            );
            &[("OPENCODE_DISABLE_MODELS_FETCH", "1")]
        }
        "copilot" => &[
            ("COPILOT_PROVIDER_BASE_URL", &with_version),
            ("COPILOT_MODEL", "gpt-4.1"),
            ("COPILOT_OFFLINE", "true"),
        ],
        _ => &[("OPENAI_API_BASE", &with_version)],
    };
    let keys = [
        "ANTHROPIC_API_KEY",
        "OPENAI_API_KEY",
        "GEMINI_API_KEY",
        "COPILOT_PROVIDER_API_KEY",
    ];
    command
        .envs(keys.map(|name| (name, KEY)))
        .envs(variables.iter().copied());
}

fn assert_model_got_the_key(model: &Model) {
    let heads = model.heads.lock().unwrap();
    let calls = Vec::from_iter(heads.iter().filter(|head| head.starts_with("POST /v1")));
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

pub fn with_real_agents(world: &World, options: &str) -> Command {
    let mut command = orka(world, options);
    let programs = [format!("{AGENTS}/bin"), format!("{NODE}/bin")];
    command.env(
        "PATH",
        world.search_path(&[&programs[0], &programs[1], MORE_AGENTS]),
    );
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
    let model = model::start(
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
    assert_model_got_the_key(&model);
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
    let words = "--runtime codex -- -c features.plugins=false -m stand-in exec --skip-git-repo-check -s danger-full-access go";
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

fn gemini(world: &World) {
    natively(world, "gemini", "~/.gemini/tmp");
}

fn copilot(world: &World) {
    natively(world, "copilot", "~/.copilot/session-state");
}

/// Its history is a database, which stays in the copy.
fn opencode(world: &World) {
    natively(world, "opencode", "~/.local/state/orka");
}

/// It has no tool calls. It edits a file, and commits that through a git library of its own.
fn aider(world: &World) {
    lab::enter(world);
    let model = model::start("127.0.0.1:0", None, "");
    world.write("~/.gitconfig", "[user]\nname = a\nemail = a@b\n");
    world
        .host("git init -q; echo old >notes.txt; git add .; git commit -qm first")
        .ok();
    let words = "--runtime aider -- --yes-always --no-analytics --no-gitignore --no-show-release-notes --model openai/gpt-4o --edit-format whole -m go notes.txt";
    let mut command = with_real_agents(world, words);
    point_at(world, "aider", &model, &mut command);
    let ran = command.run();
    assert_eq!(
        world.host("git show HEAD~:notes.txt HEAD:notes.txt").ok(),
        "old\nedited",
        "{ran:#?}"
    );
    assert!(
        model.has_read("sandbox that orka has made") && !ran.stderr.contains("kept in"),
        "{ran:#?}"
    );
    assert_model_got_the_key(&model);
}
