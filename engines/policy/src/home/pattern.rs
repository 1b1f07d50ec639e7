//! Patterns for the files in an agent's home, and for the keys in its settings.

use serde::{Deserialize, Serialize};

/// One name, as the literal pieces between which any text may stand.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Glob(Vec<Vec<u8>>);

impl Glob {
    /// `*` stands for any text.
    pub fn new(text: &str) -> Self {
        Self::expanding(text, &|piece| piece.into())
    }

    /// `expand` rewrites each literal piece, so that a `*` which it puts in stays a character.
    fn expanding(text: &str, expand: &dyn Fn(&str) -> Vec<u8>) -> Self {
        Self(text.split('*').map(expand).collect())
    }

    pub fn matches(&self, name: &[u8]) -> bool {
        let [first, middle @ .., last] = &self.0[..] else {
            return self.0.first().is_some_and(|only| only == name);
        };
        let between = (name.strip_prefix(&first[..])).and_then(|rest| rest.strip_suffix(&last[..]));
        let found = between.and_then(|between| {
            middle.iter().try_fold(between, |rest, piece| {
                Some(&rest[memchr::memmem::find(rest, piece)? + piece.len()..])
            })
        });
        found.is_some()
    }
}

/// A path of names or of keys. It also stands for all that lies below what it matches.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pattern(Vec<Glob>);

impl Pattern {
    /// Such as `mcpServers.*.command`.
    pub fn of_keys(text: &str) -> Self {
        Self(text.split('.').map(Glob::new).collect())
    }

    /// Such as `sessions/*.jsonl`. `expand` gets the text between the slashes and the stars.
    pub fn of_files(text: &str, expand: &dyn Fn(&str) -> Vec<u8>) -> Self {
        let names = text.split('/').filter(|name| !name.is_empty());
        Self(names.map(|name| Glob::expanding(name, expand)).collect())
    }

    /// Matches this relative path alone.
    pub fn literal(path: &std::path::Path) -> Self {
        let name = |name: &std::ffi::OsStr| Glob(vec![name.as_encoded_bytes().to_vec()]);
        Self(path.iter().map(name).collect())
    }

    /// Whether it matches `path` or a parent of it.
    pub fn covers(&self, path: &[impl AsRef<[u8]>]) -> bool {
        self.0.len() <= path.len() && self.agrees_with(path)
    }

    /// Whether it matches `path`, or could match something below it.
    pub fn leads_through(&self, path: &[impl AsRef<[u8]>]) -> bool {
        self.0.len() >= path.len() && self.agrees_with(path)
    }

    fn agrees_with(&self, path: &[impl AsRef<[u8]>]) -> bool {
        (self.0.iter().zip(path)).all(|(glob, name)| glob.matches(name.as_ref()))
    }
}

/// A relative path in the form that a [`Pattern`] takes.
pub fn parts_of(name: &std::path::Path) -> Vec<&[u8]> {
    name.iter().map(|part| part.as_encoded_bytes()).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn matches_by_definition(glob: &[u8], name: &[u8]) -> bool {
        match glob.split_first() {
            None => name.is_empty(),
            Some((b'*', rest)) => {
                (0..=name.len()).any(|at| matches_by_definition(rest, &name[at..]))
            }
            Some((byte, rest)) => {
                name.first() == Some(byte) && matches_by_definition(rest, &name[1..])
            }
        }
    }

    proptest! {
        #[test]
        fn a_star_stands_for_any_text(glob in "[ab*]{0,6}", name in "[ab]{0,6}") {
            let expected = matches_by_definition(glob.as_bytes(), name.as_bytes());
            prop_assert_eq!(Glob::new(&glob).matches(name.as_bytes()), expected);
        }
    }
}
