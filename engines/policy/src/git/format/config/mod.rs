//! Git's configuration files, as lists of settings.

mod edit;
mod parse;

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::files::{self, LARGEST_TEXT, path_of};

pub(crate) use edit::edit;

/// Git's own limit on nested includes.
pub(crate) const DEEPEST_INCLUDE: usize = 10;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Setting {
    /// In lower case, as is `key`.
    pub(crate) section: String,
    pub(crate) subsection: Option<Vec<u8>>,
    pub(crate) key: String,
    /// `None` for a key on its own, which means true.
    pub(crate) value: Option<Vec<u8>>,
}

impl Setting {
    pub(crate) fn new(section: &str, subsection: Option<&[u8]>, key: &str, value: &[u8]) -> Self {
        Self {
            section: section.to_owned(),
            subsection: subsection.map(<[u8]>::to_vec),
            key: key.to_owned(),
            value: Some(value.to_vec()),
        }
    }

    pub(crate) fn with_value(&self, value: Option<Vec<u8>>) -> Self {
        Self {
            section: self.section.clone(),
            subsection: self.subsection.clone(),
            key: self.key.clone(),
            value,
        }
    }

    /// As git reads a boolean.
    pub(crate) fn is_true(&self) -> bool {
        let is_false = |value: &[u8]| {
            ["", "0", "false", "no", "off"]
                .iter()
                .any(|no| value.eq_ignore_ascii_case(no.as_bytes()))
        };
        !self.value.as_deref().is_some_and(is_false)
    }

    fn shares_section(&self, other: &Self) -> bool {
        self.section == other.section && self.subsection == other.subsection
    }

    fn header(&self) -> Vec<u8> {
        match &self.subsection {
            None if self.section.is_empty() => Vec::new(),
            None => format!("[{}]\n", self.section).into_bytes(),
            Some(subsection) => [
                b"[",
                self.section.as_bytes(),
                b" ",
                &quoted(subsection),
                b"]\n",
            ]
            .concat(),
        }
    }

    fn line(&self) -> Vec<u8> {
        let is_plain = |value: &[u8]| {
            value.trim_ascii() == value
                && !value
                    .iter()
                    .any(|byte| byte.is_ascii_control() || b"\"\\#;".contains(byte))
        };
        let value = match self.value.as_deref() {
            None => Vec::new(),
            Some(value) if is_plain(value) => [b" = ", value].concat(),
            Some(value) => [&b" = "[..], &quoted(value)].concat(),
        };
        [b"\t", self.key.as_bytes(), &value, b"\n"].concat()
    }

    pub(crate) fn name(&self) -> Vec<u8> {
        let parts = [
            Some(self.section.as_bytes()),
            self.subsection.as_deref(),
            Some(self.key.as_bytes()),
        ];
        parts.into_iter().flatten().collect::<Vec<_>>().join(&b'.')
    }

    pub(crate) fn is(&self, section: &str, key: &str) -> bool {
        self.section == section && self.key == key && self.subsection.is_none()
    }

    /// The value as a path, in which `~/` is `home` and a relative path starts at `base`.
    pub(crate) fn path(&self, base: &Path, home: &Path) -> Option<PathBuf> {
        let path = path_of(self.value.as_deref().filter(|value| !value.is_empty())?);
        Some(
            path.strip_prefix("~")
                .map_or_else(|_| base.join(path), |rest| home.join(rest)),
        )
    }

    /// The file that this setting of `file` includes, under whatever condition.
    pub(crate) fn included(&self, file: &Path, home: &Path) -> Option<PathBuf> {
        let includes = matches!(&*self.section, "include" | "includeif") && self.key == "path";
        includes.then(|| self.path(file.parent()?, home))?
    }
}

/// A setting without its value.
pub(crate) type Key = Setting;
/// All that a file sets a key to, in order.
pub(crate) type Values = Vec<Option<Vec<u8>>>;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Config {
    pub(crate) settings: Vec<Setting>,
}

impl FromIterator<Setting> for Config {
    fn from_iter<I: IntoIterator<Item = Setting>>(settings: I) -> Self {
        Self {
            settings: Vec::from_iter(settings),
        }
    }
}

impl Config {
    /// The file at the real path `path`; empty if there is none.
    pub(crate) fn read(path: &Path) -> io::Result<Self> {
        let content = files::read(path, LARGEST_TEXT)?.unwrap_or_default();
        Self::parse(&content).ok_or_else(|| files::damaged(path))
    }

    /// As [`Config::read`], but also empty if it is not [`files::usable`].
    pub(crate) fn read_if_usable(path: &Path) -> io::Result<Self> {
        Ok(files::usable(Self::read(path))?.unwrap_or_default())
    }

    /// `None` if git would refuse it too.
    pub(crate) fn parse(content: &[u8]) -> Option<Self> {
        parse::parts(content).map(Self::from_parts)
    }

    fn from_parts(parts: Vec<parse::Part>) -> Self {
        let settings = parts.into_iter().filter(|part| !part.is_header());
        settings.map(|part| part.setting).collect()
    }

    pub(crate) fn by_key(&self) -> BTreeMap<Key, Values> {
        let mut all = BTreeMap::<Key, Values>::new();
        for setting in &self.settings {
            all.entry(setting.with_value(None))
                .or_default()
                .push(setting.value.clone());
        }
        all
    }

    pub(crate) fn last(&self, section: &str, key: &str) -> Option<&Setting> {
        self.settings
            .iter()
            .rfind(|setting| setting.is(section, key))
    }

    pub(crate) fn value(&self, section: &str, key: &str) -> Option<&[u8]> {
        self.last(section, key)?.value.as_deref()
    }

    /// Without the comments of the file that it was read from, which may hold credentials too.
    pub(crate) fn render(&self) -> Vec<u8> {
        let mut out = Vec::new();
        for section in self.settings.chunk_by(Setting::shares_section) {
            out.extend(section[0].header());
            out.extend(section.iter().flat_map(Setting::line));
        }
        out
    }
}

/// `text` in the double quotes of configuration and attribute files.
pub(crate) fn quoted(text: &[u8]) -> Vec<u8> {
    let mut out = vec![b'"'];
    for &byte in text {
        match byte {
            b'\n' => out.extend(b"\\n"),
            b'"' | b'\\' => out.extend([b'\\', byte]),
            _ => out.push(byte),
        }
    }
    out.push(b'"');
    out
}
