//! One line of .gitignore syntax.
//!
//! The `ignore` crate decides whether a path matches. Building its matcher costs a twentieth of a
//! launch, so that waits until a name fits the pattern's [`Outline`] and the outline cannot tell.

use std::path::Path;
use std::sync::{Arc, OnceLock};

use ignore::gitignore::{Gitignore, GitignoreBuilder};

use super::outline::{Outline, is_any_depth};
use super::{Error, Origin};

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

    /// The patterns in a file's `content`. Like git, this accepts a byte-order mark and CRLF.
    pub(super) fn parse_file(path: &Path, content: &[u8]) -> Result<Vec<Arc<Self>>, Error> {
        let path = Arc::<Path>::from(path);
        let content = content
            .strip_prefix("\u{feff}".as_bytes())
            .unwrap_or(content);
        let mut patterns = Vec::new();
        for (index, line) in content.split(|&byte| byte == b'\n').enumerate() {
            let origin = Origin::File {
                path: path.clone(),
                line: index + 1,
            };
            let line = line.strip_suffix(b"\r").unwrap_or(line);
            match str::from_utf8(line) {
                Ok(line) if !line.contains('\0') => {
                    patterns.extend(Self::parse(line, origin)?.map(Arc::new))
                }
                Err(_) if line.starts_with(b"#") && !line.contains(&b'\r') => {}
                _ => return Err(Error::Encoding { origin }),
            }
        }
        Ok(patterns)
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
        let (sign, rest) = self.text.split_at(usize::from(self.is_negation()));

        let rest = rest.strip_prefix('/').unwrap_or(rest);
        let text = format!("{sign}{}/{rest}", literal_pattern(way_down));
        Self::parse(&text, self.origin.clone())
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
            Err(cause) => Err(Error::Pattern {
                origin: self.origin.clone(),
                pattern: self.text.clone(),
                cause: cause.clone(),
            }),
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
