//! Directories whose files are not the user's secrets.
//!
//! `*.pem` is meant for the user's keys, and would break pip if it hid
//! `site-packages/certifi/cacert.pem`. So a pattern that can match at any depth stops at a directory
//! of installed packages, unless it names that directory.
//!
//! They are known by name alone. If a marker file counted, a command could put one beside a secret.

use std::path::Path;

use super::outline::{Outline, Part};

/// One string, because each entry of an array would cost the launch a relocation.
const PACKAGES: &str = "node_modules site-packages dist-packages bower_components jspm_packages __pypackages__ .pnpm-store";
/// Tools keep downloads and clones of their own below these, and remove them whole, which a mount would prevent.
const CACHES: &str = "target _deps .venv .tox .terraform .build .cache";
const TEST_DATA: &str = "testdata fixtures __fixtures__";

fn is_in(list: &str, name: &[u8]) -> bool {
    list.split(' ').any(|listed| listed.as_bytes() == name)
}

pub(crate) fn is_package_directory(name: &[u8]) -> bool {
    is_in(PACKAGES, name)
}

/// Whether a tool fills a directory of this name. Only the user's own patterns lead a search there.
pub(crate) fn is_generated(name: &[u8]) -> bool {
    is_package_directory(name) || is_in(CACHES, name)
}

/// Whether a directory of this name holds other people's files or test data, which builds need.
pub fn holds_no_secrets(name: &[u8]) -> bool {
    is_generated(name) || is_in(TEST_DATA, name)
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
