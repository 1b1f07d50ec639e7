//! One line of .gitignore syntax.
//!
//! The `ignore` crate decides whether a path matches. Building its matcher costs a twentieth of a
//! launch, so that waits until a name fits the pattern's [`Outline`] and the outline cannot tell.

use std::path::Path;
use std::sync::{Arc, OnceLock};

use ignore::gitignore::{Gitignore, GitignoreBuilder};
use unicode_normalization::UnicodeNormalization;

use super::outline::{Outline, is_any_depth};
use super::{Error, Origin, mistakes};

/// Longer than any path.
const LONGEST_PATTERN: usize = 4096;

#[derive(Debug)]
pub struct Pattern {
    /// As the user wrote it.
    pub text: String,
    pub origin: Origin,
    pub(super) outline: Outline,
    /// In the dialect of the `ignore` crate.
    glob: String,
    matcher: OnceLock<Result<Gitignore, String>>,
}

impl Pattern {
    /// `None` for a blank line or a comment.
    pub fn parse(text: &str, origin: Origin) -> Result<Option<Self>, Error> {
        Self::parse_as(text, text, origin)
    }

    fn parse_as(line: &str, text: &str, origin: Origin) -> Result<Option<Self>, Error> {
        let bad = |cause: String| Error::Pattern {
            origin: origin.clone(),
            pattern: text.chars().take(200).collect(),
            cause,
        };
        if line.len() > LONGEST_PATTERN {
            return Err(bad(format!("it is longer than {LONGEST_PATTERN} bytes")));
        }
        let Some((outline, glob)) = Outline::parse(line).map_err(|cause| bad(cause.to_owned()))?
        else {
            return Ok(None);
        };
        Ok(Some(Self {
            text: text.to_owned(),
            origin,
            outline,
            glob,
            matcher: OnceLock::new(),
        }))
    }

    /// The patterns that a user's line stands for. A name with accents has two spellings in Unicode,
    /// which look the same, so it gives one pattern for each.
    pub(super) fn parse_line(line: &str, origin: Origin) -> Result<Vec<Arc<Self>>, Error> {
        let Some(pattern) = Self::parse(line, origin.clone())? else {
            return Ok(Vec::new());
        };
        if let Some(cause) = mistakes::find(&line[usize::from(pattern.is_negation())..]) {
            return Err(pattern.refusal(cause));
        }
        let mut patterns = vec![Arc::new(pattern)];
        if !line.is_ascii() {
            for spelling in [line.nfc().collect::<String>(), line.nfd().collect()] {
                if spelling != line {
                    patterns.extend(Self::parse(&spelling, origin.clone())?.map(Arc::new));
                }
            }
        }
        Ok(patterns)
    }

    /// The patterns in a file's `content`, and the errors of the lines that are none. CRLF is accepted,
    /// and so is a byte-order mark on any line, where joining two files puts it.
    pub(super) fn parse_file(path: &Path, content: &[u8]) -> (Vec<Arc<Self>>, Vec<Error>) {
        let (path, mut patterns, mut errors) = (Arc::<Path>::from(path), Vec::new(), Vec::new());
        for (index, line) in content.split(|&byte| byte == b'\n').enumerate() {
            let origin = Origin::File {
                path: path.clone(),
                line: index + 1,
            };
            let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line);
            let line = line.strip_suffix(b"\r").unwrap_or(line);
            let parsed = match str::from_utf8(line) {
                Ok(line) if !line.contains('\0') => Self::parse_line(line, origin),
                Err(_) if line.starts_with(b"#") && !line.contains(&b'\r') => continue,
                _ => Err(Error::Encoding { origin }),
            };
            match parsed {
                Ok(parsed) => patterns.extend(parsed),
                Err(error) => errors.push(error),
            }
        }
        (patterns, errors)
    }

    pub(super) fn refusal(&self, cause: String) -> Error {
        Error::Pattern {
            origin: self.origin.clone(),
            pattern: self.text.chars().take(200).collect(),
            cause,
        }
    }

    /// The text without the `!` of a negation.
    pub(super) fn body(&self) -> &str {
        &self.text[usize::from(self.is_negation())..]
    }

    /// This pattern with another [`Pattern::body`].
    pub(super) fn with_body(&self, body: &str) -> Result<Option<Self>, Error> {
        let sign = if self.is_negation() { "!" } else { "" };
        Self::parse(&format!("{sign}{body}"), self.origin.clone())
    }

    pub fn is_negation(&self) -> bool {
        self.outline.negated
    }

    /// For `DIR/*` and `DIR/**`, the pattern `/DIR/`, which hides the same with one mount.
    pub(super) fn for_whole_directory(&self) -> Option<Self> {
        let directory = self
            .text
            .strip_suffix("/**")
            .or(self.text.strip_suffix("/*"))?;
        let directory = directory.strip_prefix('/').unwrap_or(directory);
        if self.is_negation() || directory.is_empty() || directory.ends_with("**") {
            return None;
        }
        Self::parse_as(&format!("/{directory}/"), &self.text, self.origin.clone()).ok()?
    }

    /// This anchored pattern, for a directory above its own, from which `way_down` leads to its own.
    pub(super) fn seen_from_above(&self, way_down: &Path) -> Result<Option<Self>, Error> {
        let rest = self.body().strip_prefix('/').unwrap_or(self.body());
        self.with_body(&format!("{}/{rest}", literal_pattern(way_down)))
    }

    /// What follows its first `count` parts, as a pattern for the directory that they lead to.
    pub(super) fn after(&self, count: usize) -> Option<Self> {
        let mut parts: Vec<&str> = self.text.trim_start_matches('/').split('/').collect();
        parts.dedup_by(|one, other| is_any_depth(one) && is_any_depth(other));
        Self::parse(
            &format!("/{}", parts.get(count..)?.join("/")),
            self.origin.clone(),
        )
        .ok()?
    }

    /// `path` is relative to the directory that the pattern belongs to.
    pub(super) fn matches(&self, path: &Path, is_directory: bool) -> Result<bool, Error> {
        let build = || {
            GitignoreBuilder::new(".")
                .allow_unclosed_class(false)
                .add_line(None, &self.glob)?
                .build()
        };
        match self
            .matcher
            .get_or_init(|| build().map_err(|error| error.to_string()))
        {
            Ok(matcher) => Ok(!matcher.matched(path, is_directory).is_none()),
            Err(cause) => Err(self.refusal(cause.clone())),
        }
    }
}

/// An anchored pattern for the relative `path`. A `*` stands for what a pattern cannot spell.
pub fn literal_pattern(path: &Path) -> String {
    let mut pattern = String::from("/");
    for character in path.to_string_lossy().chars() {
        match character {
            '*' | '?' | '[' | '\\' | ' ' => pattern.extend(['\\', character]),
            _ if character != char::REPLACEMENT_CHARACTER && !character.is_control() => {
                pattern.push(character)
            }
            _ if pattern.ends_with('*') && !pattern.ends_with("\\*") => {}
            _ => pattern.push('*'),
        }
    }
    pattern
}
