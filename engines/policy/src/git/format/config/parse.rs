//! Parsing a configuration file by git's rules, and noting where each setting is in it.

use std::ops::Range;

use super::Setting;
use crate::files::LARGEST_TEXT;

/// Where a section's header or a setting stands in a file.
pub(super) struct Part {
    /// Of a header, the section and the subsection alone.
    pub(super) setting: Setting,
    pub(super) range: Range<usize>,
}

impl Part {
    pub(super) fn is_header(&self) -> bool {
        self.setting.key.is_empty()
    }
}

/// `None` if git would refuse `content` too.
pub(super) fn parts(content: &[u8]) -> Option<Vec<Part>> {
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
        let range = start..content.len() - text.rest.len();
        parts.push(Part { setting, range });
    }
    Some(parts)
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
            // Git's names end at a zero byte, so it would read another key than we do.
            subsection.push(Some(byte).filter(|byte| !b"\n\0".contains(byte))?);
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
