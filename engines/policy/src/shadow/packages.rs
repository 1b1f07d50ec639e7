//! Directories of installed packages, whose files are not the user's secrets.
//!
//! `*.pem` is meant for the user's keys, and would break pip if it hid
//! `site-packages/certifi/cacert.pem`. So a pattern that can match at any depth stops at these
//! directories, unless it names one of them.

use std::path::Path;

use super::outline::{Outline, Part};

const DIRECTORIES: &str = "node_modules site-packages dist-packages";

fn names() -> impl Iterator<Item = &'static [u8]> {
    DIRECTORIES.split(' ').map(str::as_bytes)
}

pub(super) fn is_package_directory(name: &[u8]) -> bool {
    names().any(|listed| listed == name)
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
        names().any(|listed| listed.eq_ignore_ascii_case(part.as_encoded_bytes()))
    };
    link.read_link()
        .map_or(true, |target| target.iter().any(is_named))
}
