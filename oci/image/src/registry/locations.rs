//! Where Podman and Docker keep their settings.

use std::path::{Path, PathBuf};

pub fn variable(name: &str) -> Option<PathBuf> {
    let value = std::env::var_os(name).filter(|value| !value.is_empty());
    value.map(PathBuf::from)
}

/// `~/.config`, or its replacement.
pub fn user_settings() -> Option<PathBuf> {
    variable("XDG_CONFIG_HOME").or_else(|| Some(variable("HOME")?.join(".config")))
}

/// Podman's files of logins: the one that it writes, and one that lasts over a restart.
pub fn podmans_logins() -> [Option<PathBuf>; 2] {
    let within = |directory: PathBuf| directory.join("containers/auth.json");
    let uid = rustix::process::getuid().as_raw();
    let primary = variable("REGISTRY_AUTH_FILE")
        .or_else(|| variable("XDG_RUNTIME_DIR").map(within))
        .unwrap_or_else(|| format!("/run/containers/{uid}/auth.json").into());
    [Some(primary), user_settings().map(within)]
}

pub fn dockers_logins() -> Option<PathBuf> {
    let directory = variable("DOCKER_CONFIG").or_else(|| Some(variable("HOME")?.join(".docker")));
    Some(directory?.join("config.json"))
}

/// What is in `directory`. One that is missing or closed to us has nothing.
pub fn sorted_files(directory: &Path) -> Vec<PathBuf> {
    let entries = directory.read_dir().into_iter().flatten().flatten();
    let mut files = Vec::from_iter(entries.map(|entry| entry.path()));
    files.sort();
    files
}
