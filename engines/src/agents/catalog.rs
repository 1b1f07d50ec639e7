//! What is known about each agent: how to get it, and which of its files make it run programs.

use std::path::Path;

use Rule::{Directory, File, Merged, Optional, Private};
use orka_policy::merged_file::Flow;
use serde_json::Value;

use super::keys::{self, Keys, Sources};
use crate::Error;

#[derive(Debug)]
pub struct Agent {
    pub name: &'static str,
    pub program: &'static str,
    pub(super) package: &'static str,
    pub(super) dockerfile: &'static str,
    /// Debian packages for its base image, besides the common ones.
    pub(super) extra_packages: &'static str,
    /// Those to put before all others, given the project.
    pub(super) arguments: fn(&Path) -> Vec<String>,
    pub(super) variables: &'static [(&'static str, &'static str)],
    /// Finds its API keys, and the servers that they are for.
    pub(super) keys: fn(&Sources<'_>) -> Result<Keys, Error>,
    /// Its directory, both in the home and in a project.
    pub(super) directory: &'static str,
    /// Relative to the home.
    pub(super) home_entries: &'static [(&'static str, Rule)],
    /// What it reads in a project, besides its directory.
    pub(super) project_entries: &'static [&'static str],
}

/// How a path is kept from steering the agent on the host.
#[derive(Clone, Copy, Debug)]
pub(super) enum Rule {
    /// Read-only; if missing, made empty first.
    Directory,
    /// Read-only; if missing, made with this content first.
    File(&'static str),
    /// Read-only; if missing, set aside should it appear. For names whose mere presence means something.
    Optional,
    /// The agent writes scripts or sockets there as it runs, so the sandbox gets an empty one.
    Private,
    /// JSON that holds both logins and commands. The sandbox gets a copy.
    Merged(fn(&[&str], Option<&Value>) -> Flow),
}

pub static AGENTS: [Agent; 3] = [
    Agent {
        name: "pi",
        program: "pi",
        package: "@earendil-works/pi-coding-agent",
        dockerfile: include_str!("images/pi.Dockerfile"),
        extra_packages: "chromium",
        arguments: |_| Vec::new(),
        variables: &[],
        keys: keys::of_pi,
        directory: ".pi",
        home_entries: &[
            (".pi/agent/auth.json", Merged(pi_logins)),
            (".pi/agent/settings.json", Merged(pi_settings)),
            (".pi/agent/trust.json", Merged(|_, _| Flow::Inside)),
            (".pi/agent/mcp.json", File("{\"mcpServers\": {}}\n")),
            (".pi/agent/models.json", File("{\"providers\": {}}\n")),
            (".pi/agent/extensions", Directory),
            (".pi/agent/skills", Directory),
            (".pi/agent/bin", Directory),
            (".pi/agent/git", Optional),
            (".pi/agent/npm", Optional),
            (".pi/agent/tools", Optional),
            (".pi/agent/tmp", Private),
        ],
        project_entries: &[".agents"],
    },
    Agent {
        name: "claude-code",
        program: "claude",
        package: "@anthropic-ai/claude-code",
        dockerfile: include_str!("images/claude-code.Dockerfile"),
        extra_packages: "",
        arguments: |_| Vec::new(),
        // Its installation is read-only.
        variables: &[("DISABLE_AUTOUPDATER", "1")],
        keys: keys::of_claude_code,
        directory: ".claude",
        home_entries: &[
            (".claude.json", Merged(claude_state)),
            (".claude/settings.json", File("{}\n")),
            (".claude/agents", Directory),
            (".claude/commands", Directory),
            (".claude/plugins", Directory),
            (".claude/skills", Directory),
            (".claude/.config.json", Optional),
            (".claude/chrome", Optional),
            (".claude/daemon.json", Optional),
            (".claude/hooks", Optional),
            (".claude/local", Optional),
            (".claude/remote-settings.json", Optional),
            (".claude/settings.local.json", Optional),
            (".claude/workflows", Optional),
            (".claude/backups", Private),
            (".claude/daemon", Private),
            (".claude/ide", Private),
            (".claude/jobs", Private),
            (".claude/session-env", Private),
            (".claude/shell-snapshots", Private),
        ],
        project_entries: &[".mcp.json"],
    },
    Agent {
        name: "codex",
        program: "codex",
        package: "@openai/codex",
        dockerfile: include_str!("images/codex.Dockerfile"),
        extra_packages: "",
        arguments: codex_arguments,
        variables: &[],
        keys: keys::of_codex,
        directory: ".codex",
        home_entries: &[
            (".codex/config.toml", File("")),
            (".codex/.env", File("")),
            (".codex/hooks.json", File("{\"hooks\": {}}\n")),
            (".codex/agents", Directory),
            (".codex/plugins", Directory),
            (".codex/rules", Directory),
            (".codex/skills", Directory),
            (".codex/environments.toml", Optional),
            (".codex/hooks", Optional),
            (".codex/managed_config.toml", Optional),
            (".codex/packages", Optional),
            (".codex/.tmp", Private),
            (".codex/app-server-control", Private),
            (".codex/app-server-daemon", Private),
            (".codex/shell_snapshots", Private),
            (".codex/tmp", Private),
        ],
        project_entries: &[".agents"],
    },
];

impl Agent {
    pub const NAMES: [&str; 4] = ["pi", "claude-code", "claude", "codex"];

    pub fn named(name: &str) -> Option<&'static Self> {
        AGENTS
            .iter()
            .find(|agent| agent.name == name || agent.program == name)
    }
}

/// Its own sandbox needs a user namespace, which no engine lets it make. And it gets no further
/// than asking whether to trust the project, since it cannot save the answer.
fn codex_arguments(project: &Path) -> Vec<String> {
    // TOML reads JSON's strings.
    let key = Value::from(project.to_string_lossy());
    let trust = format!("projects={{{key}={{trust_level=\"trusted\"}}}}");
    ["-c", "sandbox_mode=\"danger-full-access\"", "-c", &trust]
        .map(String::from)
        .into()
}

/// pi runs a value that starts with `!`, and a login's `env` can name a program.
fn pi_logins(keys: &[&str], value: Option<&Value>) -> Flow {
    fn is_inert(value: &Value) -> bool {
        match value {
            Value::String(text) => !text.trim_start().starts_with('!'),
            Value::Array(items) => items.iter().all(is_inert),
            Value::Object(fields) => !fields.contains_key("env") && fields.values().all(is_inert),
            _ => true,
        }
    }
    match keys {
        [] => Flow::ByKey,
        _ if value.is_none_or(is_inert) => Flow::Shared,
        _ => Flow::Inside,
    }
}

fn pi_settings(keys: &[&str], _: Option<&Value>) -> Flow {
    match keys {
        [] => Flow::ByKey,
        [
            "defaultModel"
            | "defaultProvider"
            | "defaultThinkingLevel"
            | "enabledModels"
            | "hideThinkingBlock"
            | "lastChangelogVersion"
            | "modelThinkingLevels"
            | "theme",
        ] => Flow::Shared,
        [
            "defaultProjectTrust"
            | "extensions"
            | "externalEditor"
            | "httpProxy"
            | "npmCommand"
            | "packages"
            | "selfUpdateCommand"
            | "shellCommandPrefix"
            | "shellPath"
            | "skills",
        ] => Flow::Dropped,
        _ => Flow::Inside,
    }
}

fn claude_state(keys: &[&str], _: Option<&Value>) -> Flow {
    match keys {
        [] | ["projects"] | ["projects", _] => Flow::ByKey,
        [.., "mcpServers" | "env"] => Flow::Dropped,
        [
            "customApiKeyResponses"
            | "hasCompletedOnboarding"
            | "lastOnboardingVersion"
            | "oauthAccount"
            | "primaryApiKey"
            | "theme"
            | "userID",
        ] => Flow::Shared,
        _ => Flow::Inside,
    }
}
