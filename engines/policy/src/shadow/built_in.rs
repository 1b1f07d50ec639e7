//! The patterns that apply with no pattern file at all: `.env` and `.env.*`.
//!
//! They are narrower than the same lines would be in a file. They leave alone what git tracks, what
//! is named as a sample, and directories, because a Python environment is often called `.env`.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{Origin, Pattern, backups, os_name};

/// Words in the name of a file that only shows the form of a secret one.
const SAMPLE_WORDS: &str = "example examples sample samples template tmpl tpl dist defaults schema";

/// Whether a built-in pattern fits this name.
pub(crate) fn is_env_file(name: &[u8]) -> bool {
    matches!(name.strip_prefix(b".env"), Some([] | [b'.', ..])) && !is_sample(name)
}

/// Whether a built-in pattern fits this name, or that of the file which it is a copy of.
pub(crate) fn may_hide(name: &[u8]) -> bool {
    memchr::memmem::find(name, b".env").is_some()
        && (is_env_file(name) || backups::is_copy_of(name, is_env_file))
}

/// Whether the name is like `.env.example` or `.env.sample.local`.
pub fn is_sample(name: &[u8]) -> bool {
    let mut words = name.split(|byte| !byte.is_ascii_alphabetic()).skip(1);
    words.any(|word| {
        let mut listed = SAMPLE_WORDS.split(' ');
        listed.any(|listed| listed.as_bytes().eq_ignore_ascii_case(word))
    })
}

#[derive(Debug)]
pub(super) struct BuiltIn {
    plain: Arc<Pattern>,
    with_suffix: Arc<Pattern>,
    /// The files with such names that git tracks.
    tracked: BTreeSet<PathBuf>,
}

impl BuiltIn {
    pub(super) fn new(tracked: BTreeSet<PathBuf>) -> Option<Self> {
        let pattern = |text| Some(Arc::new(Pattern::parse(text, Origin::BuiltIn).ok()??));
        Some(Self {
            plain: pattern(".env")?,
            with_suffix: pattern(".env.*")?,
            tracked,
        })
    }

    /// The pattern that hides the file `name` in `directory`, if one does.
    pub(super) fn verdict(&self, directory: &Path, name: &[u8]) -> Option<&Arc<Pattern>> {
        let hides = is_env_file(name) && !self.tracked.contains(&directory.join(os_name(name)));
        hides.then_some(match name {
            b".env" => &self.plain,
            _ => &self.with_suffix,
        })
    }

    /// Whether `link` leads to a file that is no secret, as `.env -> .env.example` does.
    pub(super) fn spares_target_of(&self, link: &Path) -> bool {
        link.canonicalize().is_ok_and(|target| {
            let name = target.file_name().unwrap_or_default().as_encoded_bytes();
            is_sample(name) || self.tracked.contains(&target)
        })
    }
}
