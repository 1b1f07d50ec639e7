//! Package caches that last from run to run, apart from the host's and from other projects'.

use std::ffi::OsString;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use orka_runtime::host_path;
use orka_runtime::sandbox::{Action, Bind, Source};
use sha2::{Digest, Sha256};

use super::Purpose;
use super::layout::Layout;
use crate::Caller;

pub(super) const INSIDE: &str = "/run/orka/cache";

/// The variable that each tool takes its cache from, and the subdirectory that it gets.
const TOOLS: [(&str, &str); 8] = [
    ("CARGO_HOME", "cargo"),
    ("npm_config_cache", "npm"),
    ("YARN_CACHE_FOLDER", "yarn"),
    ("BUN_INSTALL_CACHE_DIR", "bun"),
    ("PIP_CACHE_DIR", "pip"),
    ("UV_CACHE_DIR", "uv"),
    ("GOCACHE", "go-build"),
    ("GOMODCACHE", "go-mod"),
];

/// Mounts the project's cache, and returns the variables that point tools at it. Where the caller
/// has nowhere to keep one, tools use their defaults in the private home.
pub(super) fn add_to(
    layout: &mut Layout,
    caller: &Caller,
    purpose: Purpose,
) -> Vec<(&'static str, OsString)> {
    let directory = directory_for(caller);
    let create = || {
        std::fs::DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&directory)?;
        host_path::resolve(&directory)
    };
    let real = match (host_path::resolve(&directory), purpose) {
        (Ok(existing), _) => Some(existing.real),
        (Err(_), Purpose::Run) => create().ok().map(|created| created.real),
        (Err(_), Purpose::Describe) => Some(directory),
    };
    let bind = real.map(|real| Bind {
        source: Source::Resolved(real),
        ..Bind::of("", true)
    });
    if !bind.is_some_and(|bind| layout.add(INSIDE, Action::Bind(bind))) {
        return Vec::new();
    }
    TOOLS
        .iter()
        .map(|(variable, name)| (*variable, Path::new(INSIDE).join(name).into()))
        .collect()
}

/// Named for people, and by a hash so that no project can choose to share another's.
fn directory_for(caller: &Caller) -> PathBuf {
    let project = &caller.current_directory;
    let name = project.file_name().unwrap_or_default().to_string_lossy();
    let name: String = name
        .chars()
        .filter(|c| c.is_ascii_alphanumeric() || "-_".contains(*c))
        .take(40)
        .collect();
    let hash = Sha256::digest(project.as_os_str().as_encoded_bytes());
    caller
        .cache_home()
        .join(format!("orka/projects-v1/{name}-{hash:.32x}"))
}
