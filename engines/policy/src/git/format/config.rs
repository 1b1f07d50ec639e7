//! Git's configuration files: reading them, writing them, and changing some of their settings.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::files::{self, LARGEST_TEXT, path_of};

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

/// Where a section's header or a setting stands in a file.
struct Part {
    /// Of a header, the section and the subsection alone.
    setting: Setting,
    place: Range<usize>,
}

impl Part {
    fn is_header(&self) -> bool {
        self.setting.key.is_empty()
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
        let parts = parts(content)?.into_iter();
        Some(
            parts
                .filter(|part| !part.is_header())
                .map(|part| part.setting)
                .collect(),
        )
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

/// `None` if git would refuse `content` too.
fn parts(content: &[u8]) -> Option<Vec<Part>> {
    let mut text = Text {
        rest: content
            .strip_prefix("\u{feff}".as_bytes())
            .unwrap_or(content),
    };
    let (mut header, mut parts) = (Setting::new("", None, "", b""), Vec::new());
    // Each setting holds a copy of its section's name, which must not multiply without end.
    let mut room = 4 * LARGEST_TEXT as usize;
    while let Some(&first) = text.rest.first() {
        let start = content.len() - text.rest.len();
        let setting = if first.is_ascii_alphabetic() {
            room = room.checked_sub(
                header.section.len() + header.subsection.as_ref().map_or(0, Vec::len),
            )?;
            let key = text.name(b"-");
            let value = match text.after_blanks() {
                b'\n' => None,
                b'=' => Some(text.value()?),
                _ => return None,
            };
            Setting {
                key,
                ..header.with_value(value)
            }
        } else {
            match text.next() {
                b'[' => (header.section, header.subsection) = text.header()?,
                b'#' | b';' => text.skip_comment(),
                b' ' | b'\t' | b'\r' | b'\n' => {}
                _ => return None,
            }
            if first != b'[' {
                continue;
            }
            header.clone()
        };
        let place = start..content.len() - text.rest.len();
        parts.push(Part { setting, place });
    }
    Some(parts)
}

/// `content` with `values` in place of those of `key`, and all else as it was, comments included.
pub(crate) fn edit(content: &[u8], key: &Key, values: &Values) -> Option<Vec<u8>> {
    let mut content = content.to_vec();
    if content.last().is_some_and(|&last| last != b'\n') {
        content.push(b'\n');
    }
    // With the blanks before it, and for a header the line break after it.
    let widen = |place: &Range<usize>| {
        let blanks = content[..place.start]
            .iter()
            .rev()
            .take_while(|byte| b" \t".contains(byte))
            .count();
        let line_break = usize::from(
            content[..place.end].ends_with(b"]") && content[place.end..].starts_with(b"\n"),
        );
        place.start - blanks..place.end + line_break
    };
    let parts = parts(&content)?;
    let section: Vec<&Part> = parts
        .iter()
        .filter(|part| part.setting.shares_section(key))
        .collect();
    let is_emptied = values.is_empty()
        && section
            .iter()
            .all(|part| part.is_header() || part.setting.key == key.key);
    let removed = section
        .iter()
        .filter(|part| is_emptied || part.setting.key == key.key);
    let mut removed: Vec<Range<usize>> = removed.map(|part| widen(&part.place)).collect();
    let mut lines: Vec<u8> = values
        .iter()
        .flat_map(|value| key.with_value(value.clone()).line())
        .collect();
    if removed.is_empty() && !values.is_empty() {
        let end = section
            .last()
            .map_or(content.len(), |last| widen(&last.place).end);
        lines.splice(
            ..0,
            if section.is_empty() {
                key.header()
            } else {
                Vec::new()
            },
        );
        removed.push(end..end);
    }
    for place in removed.into_iter().rev() {
        let starts_line = place.start == 0 || content[place.start - 1] == b'\n';
        let line_break = (!starts_line).then_some(b'\n');
        content.splice(
            place,
            line_break.into_iter().chain(std::mem::take(&mut lines)),
        );
    }
    // A value that ends the file in a backslash would swallow what is put after it.
    let mut expected = parts
        .into_iter()
        .filter(|part| !part.is_header())
        .map(|part| part.setting)
        .collect::<Config>()
        .by_key();
    expected.insert(key.clone(), values.clone());
    expected.retain(|_, values| !values.is_empty());
    (Config::parse(&content)?.by_key() == expected).then_some(content)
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

struct Text<'a> {
    rest: &'a [u8],
}

impl Text<'_> {
    /// CRLF and the end of the text both read as a line break.
    fn next(&mut self) -> u8 {
        if self.rest.starts_with(b"\r\n") {
            self.rest = &self.rest[1..];
        }
        self.rest.split_off_first().map_or(b'\n', |&byte| byte)
    }

    fn skip_comment(&mut self) {
        let line = self
            .rest
            .split(|&byte| byte == b'\n')
            .next()
            .unwrap_or_default();
        self.rest = &self.rest[line.len()..];
        self.next();
    }

    fn after_blanks(&mut self) -> u8 {
        loop {
            match self.next() {
                b' ' | b'\t' | b'\r' => {}
                other => return other,
            }
        }
    }

    fn name(&mut self, punctuation: &[u8]) -> String {
        let fits = |byte: &&u8| byte.is_ascii_alphanumeric() || punctuation.contains(byte);
        let (name, rest) = self
            .rest
            .split_at(self.rest.iter().take_while(fits).count());
        self.rest = rest;
        String::from_utf8_lossy(name).to_ascii_lowercase()
    }

    fn header(&mut self) -> Option<(String, Option<Vec<u8>>)> {
        let name = self.name(b"-.");
        // The old spelling, [section.subsection].
        let (section, dotted) = name
            .split_once('.')
            .map_or((&*name, None), |(a, b)| (a, Some(b)));
        match self.after_blanks() {
            b']' => return Some((section.to_owned(), dotted.map(Vec::from))),
            b'"' => {}
            _ => return None,
        }
        let mut subsection = dotted.map_or_else(Vec::new, |start| format!("{start}.").into());
        loop {
            let byte = match self.next() {
                b'"' => break,
                b'\\' => self.next(),
                other => other,
            };
            subsection.push(Some(byte).filter(|&byte| byte != b'\n')?);
        }
        (self.next() == b']').then(|| (section.to_owned(), Some(subsection)))
    }

    fn value(&mut self) -> Option<Vec<u8>> {
        let (mut value, mut kept, mut in_quotes) = (Vec::new(), 0, false);
        loop {
            match self.next() {
                b'\n' if in_quotes => return None,
                b'\n' => break,
                b'#' | b';' if !in_quotes => {
                    self.skip_comment();
                    break;
                }
                blank @ (b' ' | b'\t' | b'\r') if !in_quotes => {
                    value.extend((!value.is_empty()).then_some(blank));
                    continue;
                }
                b'"' => in_quotes = !in_quotes,
                b'\\' => match self.next() {
                    b'\n' => {}
                    b't' => value.push(b'\t'),
                    b'b' => value.push(8),
                    b'n' => value.push(b'\n'),
                    same @ (b'\\' | b'"') => value.push(same),
                    _ => return None,
                },
                other => value.push(other),
            }
            kept = value.len();
        }
        // Git's strings end at a zero byte.
        value.truncate(
            value[..kept]
                .iter()
                .position(|&byte| byte == 0)
                .unwrap_or(kept),
        );
        Some(value)
    }
}
