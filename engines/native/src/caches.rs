//! Package caches that last from run to run, apart from the host's and from other projects'.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use orka_host::{host_path, user_file};
use orka_policy::{Caller, PendingWrite};
use orka_runtime::sandbox::{Action, Bind, Source};
use sha2::{Digest, Sha256};

use super::layout::{Layout, PACKAGE_CACHE};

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
    pending_writes: &mut Vec<PendingWrite>,
) -> Vec<(&'static str, OsString)> {
    let directory = directory_for(caller);
    let existing = host_path::resolve(&directory).ok();
    let is_new = existing.is_none();
    let to_be_made = || {
        host_path::resolve_as_far_as_it_exists(&directory)
            .ok()
            .filter(|found| user_file::can_make_files_in(&found.real))
    };
    let real = existing.or_else(to_be_made).map(|found| found.real);
    pending_writes.extend(
        real.clone()
            .filter(|_| is_new)
            .map(PendingWrite::OptionalDirectory),
    );
    let bind = real.map(|real| Bind {
        source: Source::Resolved(real),
        // If the disk is too full to make it, this run's caches are in memory.
        optional: is_new,
        ..Bind::of("", true)
    });
    if !bind.is_some_and(|bind| layout.add(PACKAGE_CACHE, Action::Bind(bind))) {
        return Vec::new();
    }
    TOOLS
        .iter()
        .map(|(variable, name)| (*variable, Path::new(PACKAGE_CACHE).join(name).into()))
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
