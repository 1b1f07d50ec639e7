//! Git's ignore rules, on the way down a tree.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ignore::Match;
use ignore::gitignore::{Gitignore, GitignoreBuilder};
use orka_host::host_path::below;
use serde::{Deserialize, Serialize};

/// The text of a `.gitignore`, or of another file with such patterns.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct RuleFile {
    /// The real path that its patterns are relative to.
    base: OsString,
    text: String,
}

impl RuleFile {
    /// `None` if `content` is empty.
    pub(super) fn new(base: &Path, content: &[u8]) -> Option<Self> {
        let text = String::from_utf8_lossy(content);
        (!content.is_empty()).then(|| Self {
            base: base.into(),
            text: text.trim_start_matches('\u{feff}').to_owned(),
        })
    }
}

/// The rules that apply in one directory, in rising precedence.
#[derive(Clone, Default)]
pub(super) struct Rules(Vec<Arc<(PathBuf, Gitignore)>>);

impl Rules {
    pub(super) fn add(&mut self, file: &RuleFile) -> io::Result<()> {
        let mut builder = GitignoreBuilder::new(".");
        for line in file.text.lines() {
            // Git passes over a pattern that it cannot read, too.
            let _ = builder.add_line(None, &in_dialect_of_matcher(line));
        }
        let matcher = builder.build().map_err(io::Error::other)?;
        self.0.push(Arc::new((file.base.clone().into(), matcher)));
        Ok(())
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether the real `path` itself matches. The directories above it are not looked at.
    pub(super) fn matches(&self, path: &Path, is_directory: bool) -> bool {
        let verdict = self.0.iter().rev().find_map(|rules| {
            match rules.1.matched(below(path, &rules.0)?, is_directory) {
                Match::None => None,
                verdict => Some(verdict.is_ignore()),
            }
        });
        verdict.unwrap_or(false)
    }
}

/// To git a brace is an ordinary character, and the matcher has no named classes.
fn in_dialect_of_matcher(line: &str) -> String {
    let (mut escaped, mut is_escaped) = (String::new(), false);
    for character in line.replace("[[:space:]]", "[ \t]").chars() {
        if matches!(character, '{' | '}') && !is_escaped {
            escaped.push('\\');
        }
        is_escaped = character == '\\' && !is_escaped;
        escaped.push(character);
    }
    escaped
}
