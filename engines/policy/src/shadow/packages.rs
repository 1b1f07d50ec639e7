//! Directories whose files are not the user's secrets.
//!
//! `*.pem` is meant for the user's keys, and would break pip if it hid
//! `site-packages/certifi/cacert.pem`. So a pattern that can match at any depth stops at a directory
//! of installed packages, unless it names that directory.
//!
//! They are known by name alone. If a marker file counted, a command could put one beside a secret.

use std::path::Path;

use super::outline::{Outline, Part};

pub(crate) fn is_package_directory(name: &[u8]) -> bool {
    matches!(
        name,
        b"node_modules"
            | b"site-packages"
            | b"dist-packages"
            | b"bower_components"
            | b"jspm_packages"
            | b"__pypackages__"
            | b".pnpm-store"
    )
}

/// Whether a tool fills a directory of this name, and removes it whole, which a mount would prevent.
/// Only the user's own patterns lead a search there.
pub(crate) fn is_generated(name: &[u8]) -> bool {
    is_package_directory(name)
        || matches!(
            name,
            b"target" | b"_deps" | b".venv" | b".tox" | b".terraform" | b".build" | b".cache"
        )
}

/// Whether a directory of this name holds other people's files or test data, which builds need.
pub fn holds_no_secrets(name: &[u8]) -> bool {
    is_generated(name) || matches!(name, b"testdata" | b"fixtures" | b"__fixtures__")
}

/// Whether a pattern with this outline hides nothing in a package directory.
pub(super) fn are_spared_by(outline: &Outline) -> bool {
    let names_one = |part: &Part| matches!(part, Part::Name(runs) if runs.iter().any(|run| is_package_directory(run)));
    !outline.negated
        && (outline.floating || outline.parts.first() == Some(&Part::AnyDepth))
        && !outline.parts.iter().any(names_one)
}

/// Whether `link` may point into a package directory. Any chain of links that leads there has one
/// that spells the name, so this follows none.
pub(super) fn may_be_target_of(link: &Path) -> bool {
    // Some filesystems ignore case.
    let is_named = |part: &std::ffi::OsStr| {
        is_package_directory(&part.as_encoded_bytes().to_ascii_lowercase())
    };
    link.read_link()
        .map_or(true, |target| target.iter().any(is_named))
}
