//! The keys of `.orka.yaml`, and what each can do to a sandbox.
//!
//! `orka-run` does not link the parser of `orka`, so the names of its options are repeated here. A
//! test in that crate fails if one is missing.

/// What a key's value looks like.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    Switch,
    Value,
    List,
}

/// Which runs a key is for, and whether it needs trust.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// It confines commands, agents and Tasks. Its value decides whether it needs trust.
    Confines,
    /// It gives a command or an agent more, or may do so. It always needs trust.
    Grants,
    /// As [`Role::Grants`], for `orka-run` alone.
    GrantsToCommand,
    /// It is an option of `orka` alone. It always needs trust.
    Agent,
}

#[derive(Clone, Copy, Debug)]
pub struct Key {
    pub name: &'static str,
    pub shape: Shape,
    pub role: Role,
}

/// The key whose value is a mapping from agents to their arguments.
pub const AGENT_ARGUMENTS: &str = "harness-args";

/// The key of `config.yaml` under which users define agents. A project cannot have it.
pub const AGENTS: &str = "agents";

/// The names are in a few strings, because each pointer in a table is relocated at every launch.
const KEYS: [(Role, Shape, &str); 10] = [
    (
        Role::Confines,
        Shape::Switch,
        "read-only discard-writes snapshot",
    ),
    (Role::Confines, Shape::Value, "net timeout memory cpus pids"),
    (
        Role::Confines,
        Shape::List,
        "shadow allow-host allow-port publish",
    ),
    (
        Role::Grants,
        Shape::Switch,
        "repo git-history git-credentials registry-credentials sign",
    ),
    (Role::Grants, Shape::Value, "workdir seccomp-profile"),
    (
        Role::Grants,
        Shape::List,
        "preset volume ro rw env secret device",
    ),
    (Role::GrantsToCommand, Shape::Switch, "allow-nested"),
    (
        Role::Agent,
        Shape::Switch,
        "quiet verbose tasks no-cache no-snapshot preserve-container",
    ),
    (
        Role::Agent,
        Shape::Value,
        "engine runtime harness pi-path claude-path codex-path harness-version oci-runtime",
    ),
    (Role::Agent, Shape::List, "file task-image"),
];

pub fn all() -> impl Iterator<Item = Key> {
    KEYS.into_iter().flat_map(|(role, shape, names)| {
        names.split(' ').map(move |name| Key { name, shape, role })
    })
}

pub fn find(name: &str) -> Option<Key> {
    all().find(|key| key.name == name)
}
