//! Applies the git protections to the sandbox.

use std::ffi::OsString;
use std::path::Path;

use orka_runtime::git::{Content, Protection, Replacement};
use orka_runtime::host_path::{below, join};
use orka_runtime::sandbox::{Action, Attributes, Operation};
use orka_runtime::shadow::Shadows;

use super::layout::Layout;
use crate::Caller;
use crate::view::git::{IGNORE_FILE, variables};

/// Git finds the first without being told, even if a program clears the environment.
const CONFIG_FILES: [&str; 2] = ["/etc/gitconfig", "/run/orka/gitconfig"];

/// Adds git's configuration, and returns the variables that go with it.
pub(super) fn add_to(
    layout: &mut Layout,
    protection: &Protection,
    caller: &Caller,
) -> Vec<(&'static str, OsString)> {
    let mut variables = variables(protection, caller);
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
