//! The mounts that put private copies in the place of the host's directories.

use std::path::Path;

use orka_host::host_path::{below, join};
use orka_policy::git::HOST_OBJECTS;
use orka_policy::{PrivateCopies, Replacement, Substitute, View};
use orka_runtime::sandbox::{Action, Bind, Operation, Overlay, Source, Upper};

/// Whether `operation` mounts a directory of ours that is not the host's in any sense: the copy of
/// `/etc`, or a scratch tree.
pub(crate) fn is_own_storage(operation: &Operation, view: &View) -> bool {
    let is_scratch = matches!(&operation.action, Action::Bind(Bind { source: Source::Resolved(source), .. }) if below(source, &view.scratch_root).is_some_and(|name| name != ""));
    is_scratch || view.etc.is_some() && operation.dest.as_os_str() == "/etc"
}

/// Whether `operation` mounts a private copy.
pub(crate) fn is_private_copy(operation: &Operation, view: &View) -> bool {
    let source = match &operation.action {
        Action::Bind(Bind {
            source: Source::Resolved(source),
            ..
        }) => Some(source),
        Action::Overlay(overlay) => overlay.lower.first(),
        _ => None,
    };
    let mut copies = view.copies.substitutes.iter();
    source.is_some_and(|source| {
        copies.any(|substitute| substitute.copy.as_os_str() == source.as_os_str())
    })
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
    copies: &PrivateCopies,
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
    for Replacement { path, content } in &copies.replacements {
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
    } in &copies.substitutes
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
        operations.push(on_existing(dest, action));
        // The command could have left a link of this name for the next run.
        operations.extend(inner.map(|inner| Operation {
            refuse_links: true,
            ..inner
        }));
    }
    operations
}
