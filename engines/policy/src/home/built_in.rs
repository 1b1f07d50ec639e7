//! The definitions of the built-in agents, as text.
//!
//! `orka` parses the one that it runs. Two lists are needed of all of them, by `orka-run` too, and
//! parsing seven files would slow each launch. So each of those lists stands on one line.

/// Each agent's name and definition. The first is the default.
pub const DEFINITIONS: [(&str, &str); 7] = [
    ("pi", include_str!("agents/pi.yaml")),
    ("claude-code", include_str!("agents/claude-code.yaml")),
    ("codex", include_str!("agents/codex.yaml")),
    ("gemini", include_str!("agents/gemini.yaml")),
    ("opencode", include_str!("agents/opencode.yaml")),
    ("copilot", include_str!("agents/copilot.yaml")),
    ("aider", include_str!("agents/aider.yaml")),
];

/// The items of the line `KEY: [A, B]`.
pub fn list(definition: &'static str, key: &str) -> impl Iterator<Item = &'static str> {
    let items = definition
        .lines()
        .find_map(|line| (line.strip_prefix(key)?.strip_prefix(": [")?).strip_suffix(']'));
    let items = items.into_iter().flat_map(|items| items.split(", "));
    items.map(|item| item.trim_matches('"'))
}
