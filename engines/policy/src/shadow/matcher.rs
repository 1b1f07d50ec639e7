//! Asking the patterns about many names in one directory, which need not exist.

use std::path::PathBuf;

use super::rules::{Descent, Rules};
use super::{Error, Shadows};

#[allow(missing_debug_implementations)]
pub struct NameMatcher<'a> {
    directory: PathBuf,
    /// For each tree, where the way down to the directory has led.
    descents: Vec<(&'a Rules, Descent<'a>)>,
}

impl Shadows {
    /// `directory` is a real path.
    pub fn matcher_in(&self, directory: PathBuf) -> Result<NameMatcher<'_>, Error> {
        let all = self.search.scopes.iter().map(|scope| &*scope.rules);
        let descents = all.map(|rules| Ok((rules, rules.follow(&directory, true)?)));
        Ok(NameMatcher {
            descents: descents.collect::<Result<_, Error>>()?,
            directory,
        })
    }
}

impl NameMatcher<'_> {
    /// Whether a pattern hides `name`, or a directory above it.
    pub fn hides(&self, name: &[u8], is_directory: bool) -> Result<bool, Error> {
        for (rules, descent) in &self.descents {
            let Descent::Open(cursor) = descent else {
                return Ok(true);
            };
            let verdict = rules.verdict(cursor, &self.directory, name, is_directory)?;
            if verdict.is_some() {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
