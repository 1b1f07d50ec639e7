//! Whether git may have converted a file between the work tree and its blob.
//!
//! A wrong "yes" only makes a snapshot read more, so later lines that undo an attribute do not count.

use std::io;
use std::path::Path;

use super::rules::{RuleFile, Rules};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Conversion {
    None,
    /// If the file and the blob have the same size, they are the same.
    LineEndings,
    /// They can differ in any way.
    Filter,
}

/// What the settings and attributes ask for in one directory.
#[derive(Clone, Default)]
pub(super) struct Conversions {
    pub(super) has_line_endings: bool,
    filtered: Rules,
}

impl Conversions {
    /// Adds an attributes file, whose patterns are relative to the real path `base`.
    pub(super) fn add(&mut self, base: &Path, content: &[u8]) -> io::Result<()> {
        let mut patterns = String::new();
        for line in String::from_utf8_lossy(content).lines() {
            let mut words = line.trim_start_matches('\u{feff}').split_whitespace();
            let Some(pattern) = words.next().filter(|first| !first.starts_with('#')) else {
                continue;
            };
            // A macro can be used for any path, and a quoted pattern has a syntax of its own.
            let is_unknown = pattern.starts_with("[attr]") || pattern.starts_with('"');
            for attribute in words.filter_map(|word| word.split('=').next()) {
                match attribute {
                    "text" | "eol" | "crlf" => self.has_line_endings = true,
                    "filter" | "ident" | "working-tree-encoding" => {
                        patterns.extend([if is_unknown { "*" } else { pattern }, "\n"]);
                    }
                    _ => {}
                }
            }
        }
        RuleFile::new(base, patterns.as_bytes()).map_or(Ok(()), |file| self.filtered.add(&file))
    }

    /// For the file `name` in the real path `directory`.
    pub(super) fn of(&self, directory: &Path, name: &Path) -> Conversion {
        if !self.filtered.is_empty() && self.filtered.matches(&directory.join(name), false) {
            Conversion::Filter
        } else if self.has_line_endings {
            Conversion::LineEndings
        } else {
            Conversion::None
        }
    }
}
