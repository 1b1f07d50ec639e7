//! Applies the git protections to the sandbox.

use std::ffi::OsString;
use std::path::Path;

use orka_runtime::Printable;
use orka_runtime::git::{self, Account, Content, Protection, Replacement, Request};
use orka_runtime::host_path::{below, join};
use orka_runtime::sandbox::{Action, Attributes, Operation};
use orka_runtime::shadow::Shadows;

use super::Purpose;
use super::layout::Layout;
use super::shares::Tree;
use crate::{Caller, Job};

/// Git finds the first without being told, even if a program clears the environment.
const CONFIG_FILES: [&str; 2] = ["/etc/gitconfig", "/run/orka/gitconfig"];
const IGNORE_FILE: &str = "/run/orka/gitignore";

/// Who commits, for those who say it in the environment.
const IDENTITY: [&str; 4] = [
    "GIT_AUTHOR_NAME",
    "GIT_AUTHOR_EMAIL",
    "GIT_COMMITTER_NAME",
    "GIT_COMMITTER_EMAIL",
];

/// Adds to `shadows` what to hide and guard, and to `trees` the git directories that lie elsewhere.
pub(super) fn protect(
    job: &Job,
    caller: &Caller,
    purpose: Purpose,
    trees: &mut Vec<Tree>,
    shadows: &mut Shadows,
    notices: &mut Vec<String>,
) -> Protection {
    let request = Request {
        trees: trees
            .iter()
            .map(|tree| git::Tree {
                path: tree.host.real.clone(),
                writable: tree.writable,
            })
            .collect(),
        project: &caller.current_directory,
        account: Account {
            home: &caller.home,
            config_home: &caller.config_home(),
            global_file: caller.variable("GIT_CONFIG_GLOBAL"),
        },
        records: &caller.cache_home().join("orka/git-v1"),
        shows_history: job.git_history,
        is_dry_run: purpose == Purpose::Describe,
    };
    let mut protection = Protection::new(request, shadows);
    notices.append(&mut protection.notices);
    for (host, writable) in &protection.mounts {
        trees.retain(|tree| tree.dest != host.real || tree.writable);
        if !trees.iter().any(|tree| tree.dest == host.real) {
            trees.push(Tree {
                host: host.clone(),
                dest: host.real.clone(),
                writable: *writable,
                discards_writes: false,
            });
        }
    }
    if let Some(root) = &protection.outer_work_tree
        && Path::new(&job.command[0]).ends_with("git")
    {
        notices.push(format!(
            "the repository at {} is outside the sandbox; to use git, start there and add --workdir {}",
            Printable(root),
            Printable(below(&caller.current_directory, root).unwrap_or(root))
        ));
    }
    protection
}

/// Adds git's configuration, and returns the variables that go with it.
pub(super) fn add_to(
    layout: &mut Layout,
    protection: &Protection,
    caller: &Caller,
) -> Vec<(&'static str, OsString)> {
    let mut variables = protection.variables();
    variables.extend(
        IDENTITY
            .iter()
            .filter_map(|&name| Some((name, caller.variable(name)?.to_owned()))),
    );
    let config = protection.config_file(Path::new(IGNORE_FILE));
    if !config.is_empty() {
        let place = CONFIG_FILES
            .into_iter()
            .find(|place| layout.add(place, file(&config)));
        variables.extend(place.map(|place| ("GIT_CONFIG_SYSTEM", place.into())));
    }
    if !protection.ignored.is_empty() {
        layout.add(IGNORE_FILE, file(&protection.ignored));
    }
    variables
}

fn file(content: &[u8]) -> Action {
    Action::File {
        mode: 0o644,
        content: content.into(),
    }
}

/// What must follow a mount of the real path `host` on `dest`, after its shadows.
pub(super) fn replacements(
    protection: &Protection,
    shadows: &Shadows,
    host: &Path,
    dest: &Path,
) -> Vec<Operation> {
    let mut operations = Vec::new();
    for Replacement { path, content } in &protection.replacements {
        let Some(dest) = below(path, host).map(|relative| join(dest, relative)) else {
            continue;
        };
        if path
            .parent()
            .is_some_and(|parent| shadows.covering(parent).is_some())
        {
            continue;
        }
        // Nothing is to be made in the host's directories.
        let on_existing = |action| Operation {
            parent_mode: None,
            ..Operation::new(dest.clone(), action)
        };
        match content {
            Content::File(content) => {
                operations.push(on_existing(Action::BoundFile {
                    mode: 0o644,
                    content: content[..].into(),
                    read_only: true,
                }));
            }
            Content::Directory(files) => {
                operations.push(on_existing(Action::Scratch { mode: 0o755 }));
                operations.extend(
                    files
                        .iter()
                        .map(|(name, content)| Operation::new(dest.join(name), file(content))),
                );
                operations.push(on_existing(Action::Restrict(Attributes::MOUNT_ATTR_RDONLY)));
            }
        }
    }
    operations
}
