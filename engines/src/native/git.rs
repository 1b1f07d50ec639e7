//! Mounts the private copies, and gives git the user's configuration.

use std::ffi::OsString;
use std::path::Path;

use orka_policy::git::HOST_OBJECTS;
use orka_policy::{Protection, Replacement, Substitute};
use orka_runtime::host_path::{below, join};
use orka_runtime::sandbox::{Action, Bind, Operation, Overlay, Source, Upper};

use super::layout::Layout;
use crate::Caller;
use crate::view::git::variables;

/// Git finds the first without being told, even if a program clears the environment.
const SYSTEM_FILES: [&str; 2] = ["/etc/gitconfig", "/run/orka/gitconfig"];

/// Adds git's configuration, and returns the variables that go with it. Without a private `home`,
/// the user's settings go in the system-wide file.
pub(super) fn add_to(
    layout: &mut Layout,
    protection: &Protection,
    caller: &Caller,
    home: Option<&Path>,
) -> Vec<(&'static str, OsString)> {
    let (mut variables, user) = (variables(protection, caller), &protection.user);
    let is_global_placed = !user.global.is_empty()
        && home.is_some_and(|home| layout.add(home.join(".gitconfig"), file(&user.global)));
    let system = [
        &user.system[..],
        if is_global_placed { &[] } else { &user.global },
    ]
    .concat();
    if !system.is_empty() {
        let place = SYSTEM_FILES
            .into_iter()
            .find(|place| layout.add(place, file(&system)));
        variables.extend(place.map(|place| ("GIT_CONFIG_SYSTEM", place.into())));
    }
    for (place, content) in &user.copies {
        layout.add(place, file(content));
    }
    user.directories
        .iter()
        .for_each(|directory| layout.mirror(directory.clone()));
    variables
}

fn file(content: &[u8]) -> Action {
    Action::File {
        mode: 0o644,
        content: content.into(),
    }
}

/// What becomes of the command's writes to a mounted tree.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Writes {
    Kept,
    Refused,
    Discarded,
}

/// What must follow a mount of the real path `host` on `dest`, after its shadows.
pub(super) fn operations(
    protection: &Protection,
    host: &Path,
    dest: &Path,
    writes: Writes,
) -> Vec<Operation> {
    let place_of = |path: &Path| below(path, host).map(|relative| join(dest, relative));
    // Nothing is to be made in the host's directories.
    let on_existing = |dest, action| Operation {
        parent_mode: None,
        is_optional: true,
        ..Operation::new(dest, action)
    };
    let bind = |source: &Path, writable| {
        Action::Bind(Bind {
            source: Source::Resolved(source.to_owned()),
            recursive: false,
            ..Bind::of("", writable)
        })
    };
    let mut operations = Vec::new();
    for Replacement { path, content } in &protection.replacements {
        let action = || Action::BoundFile {
            mode: 0o644,
            content: content[..].into(),
            read_only: true,
        };
        operations.extend(place_of(path).map(|dest| on_existing(dest, action())));
    }
    for Substitute {
        host,
        copy,
        objects,
    } in &protection.substitutes
    {
        let Some(dest) = place_of(host) else {
            continue;
        };
        let action = match writes {
            Writes::Discarded => Action::Overlay(Overlay {
                lower: vec![copy.clone()],
                upper: Upper::Discarded { mode: 0o755 },
            }),
            _ => bind(copy, writes == Writes::Kept),
        };
        let inner = objects
            .as_deref()
            .map(|objects| on_existing(dest.join(HOST_OBJECTS), bind(objects, false)));
        operations.push(Operation {
            is_substitute: true,
            ..on_existing(dest, action)
        });
        // The command could have left a link of this name for the next run.
        operations.extend(inner.map(|inner| Operation {
            refuse_links: true,
            ..inner
        }));
    }
    operations
}
