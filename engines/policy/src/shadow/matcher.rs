//! Asking the patterns about paths, which need not exist, without a search.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use orka_host::host_path::is_within;

use super::rules::{Descent, Rules};
use super::{Error, Origin, PATTERN_FILE, Reason, backups, os_name};

/// The patterns of a job at one moment.
#[derive(Clone, Debug, Default)]
pub struct PathMatcher {
    /// Each with the tree that it applies in.
    rules: Vec<(PathBuf, Arc<Rules>)>,
    /// The hidden files that no pattern matches.
    aliases: Arc<BTreeSet<PathBuf>>,
}

impl PathMatcher {
    pub(super) fn new(rules: Vec<(PathBuf, Arc<Rules>)>, aliases: Arc<BTreeSet<PathBuf>>) -> Self {
        Self { rules, aliases }
    }

    /// A quick test, by which most names need no path. It knows nothing of the directories above.
    pub fn may_hide(&self, name: &[u8]) -> bool {
        !self.aliases.is_empty() || self.rules.iter().any(|(_, rules)| rules.may_hide(name))
    }

    /// Why the real path `path` would be hidden, if it would.
    pub fn reason_for(&self, path: &Path, is_directory: bool) -> Option<Reason> {
        let (directory, name) = (path.parent()?, path.file_name()?.as_encoded_bytes());
        if name == PATTERN_FILE.as_bytes() {
            return None;
        }
        let mut applying = self.rules.iter().filter(|(tree, _)| is_within(path, tree));
        let by_pattern = applying.find_map(|(_, rules)| match rules.follow(path, is_directory) {
            Ok(Descent::Hidden(pattern)) => Some(Reason::Pattern(pattern.clone())),
            _ => None,
        });
        by_pattern.or_else(|| {
            self.aliases.first()?;
            backups::find_original(name, &mut |original| {
                self.aliases
                    .get(&directory.join(os_name(original)))
                    .cloned()
                    .map(Reason::Copy)
            })
        })
    }
}

/// For many names in one directory.
#[allow(missing_debug_implementations)]
pub struct NameMatcher<'a> {
    directory: PathBuf,
    /// For each tree, where the way down to the directory has led.
    descents: Vec<(&'a Rules, Descent<'a>)>,
}

impl<'a> NameMatcher<'a> {
    pub(super) fn new(
        all: impl Iterator<Item = &'a Rules>,
        directory: PathBuf,
    ) -> Result<Self, Error> {
        let descents = all.map(|rules| Ok((rules, rules.follow(&directory, true)?)));
        Ok(Self {
            descents: descents.collect::<Result<_, Error>>()?,
            directory,
        })
    }

    /// Whether one of the user's patterns hides `name`, or a directory above it. The built-in ones
    /// do not count, because they are about the files that git does not track.
    pub fn hides(&self, name: &[u8], is_directory: bool) -> Result<bool, Error> {
        for (rules, descent) in &self.descents {
            let Descent::Open(cursor) = descent else {
                return Ok(true);
            };
            let verdict = rules.verdict(cursor, &self.directory, name, is_directory)?;
            if verdict.is_some_and(|pattern| pattern.origin != Origin::BuiltIn) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
