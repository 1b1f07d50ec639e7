//! Overwrites secrets with stars in what a server sends. The length stays the same.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};

use base64::Engine;
use base64::prelude::{BASE64_STANDARD_NO_PAD, BASE64_URL_SAFE_NO_PAD};
use memchr::memmem::Finder;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};

/// What URLs escape, by RFC 3986.
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~');

/// A shorter piece of base64 occurs by chance.
const SHORTEST_ENCODED: usize = 6;

/// The most of a secret's first bytes that decide whether data is held back.
const LONGEST_LEAD: usize = 4;

/// The forms in which the secrets of one server may come back.
pub(crate) struct Patterns {
    finders: Vec<Finder<'static>>,
    has_matched: AtomicBool,
}

impl Patterns {
    pub(crate) fn of<'a>(values: impl IntoIterator<Item = &'a [u8]>) -> Self {
        let mut forms = Vec::from_iter(values.into_iter().flat_map(forms));
        forms.sort();
        forms.dedup();
        Self {
            finders: forms
                .iter()
                .map(|form| Finder::new(form).into_owned())
                .collect(),
            has_matched: AtomicBool::new(false),
        }
    }

    /// Whether anything has been blanked since the last call.
    pub(crate) fn take_has_matched(&self) -> bool {
        self.has_matched.swap(false, Ordering::Relaxed)
    }

    /// For a text that is complete.
    pub(crate) fn blanked(&self, text: &[u8]) -> Vec<u8> {
        let mut copy = text.to_vec();
        self.find(text)
            .into_iter()
            .for_each(|found| copy[found].fill(b'*'));
        copy
    }

    /// Also those that overlap.
    fn find(&self, text: &[u8]) -> Vec<std::ops::Range<usize>> {
        let mut found = Vec::new();
        for finder in &self.finders {
            let mut from = 0;
            while let Some(offset) = finder.find(&text[from..]) {
                found.push(from + offset..from + offset + finder.needle().len());
                from += offset + 1;
            }
        }
        self.has_matched
            .fetch_or(!found.is_empty(), Ordering::Relaxed);
        found
    }

    /// Where a pattern may have begun that `text` does not finish; otherwise its length.
    ///
    /// Only a pattern's first bytes are compared. If all were, a command that can make the server
    /// send a text of its choice could guess the secret byte by byte, by seeing what is held back.
    fn unfinished_from(&self, text: &[u8]) -> usize {
        let starts = self.finders.iter().filter_map(|finder| {
            let pattern = finder.needle();
            let lead = &pattern[..(pattern.len() / 4).clamp(1, LONGEST_LEAD)];
            // No secret has a control character, so an event that ends with a line break never waits.
            let candidates = (text.len().saturating_sub(pattern.len() - 1)..text.len()).rev();
            candidates
                .take_while(|&start| !text[start].is_ascii_control())
                .filter(|&start| {
                    text[start..]
                        .iter()
                        .zip(lead)
                        .all(|(one, other)| one == other)
                })
                .last()
        });
        starts.min().unwrap_or(text.len())
    }
}

/// The value as it is, in a URL, in a JSON string, and at each of the three offsets in base64.
fn forms(value: &[u8]) -> Vec<Vec<u8>> {
    let json = serde_json::Value::from(String::from_utf8_lossy(value)).to_string();
    let json = &json[1..json.len() - 1];
    let mut forms = vec![
        value.to_vec(),
        percent_encode(value, RESERVED).to_string().into(),
        json.into(),
        json.replace('/', "\\/").into(),
    ];
    for engine in [BASE64_STANDARD_NO_PAD, BASE64_URL_SAFE_NO_PAD] {
        for offset in 0..3 {
            let encoded = engine.encode([&[0; 2][..offset], value].concat());
            // The characters at either end may also have bits of the bytes around the value.
            let own = (offset * 8).div_ceil(6)..(offset + value.len()) * 8 / 6;
            forms.extend((own.len() >= SHORTEST_ENCODED).then(|| encoded[own].into()));
        }
    }
    forms
}

/// Blanks a text that comes in pieces.
pub(crate) struct Blanker<'a> {
    patterns: &'a Patterns,
    /// The end of the text so far, as it came, which the next piece may turn into a secret.
    held: Vec<u8>,
    /// How many of the first bytes in `held` end a secret whose start has been passed on.
    held_to_blank: usize,
}

impl<'a> Blanker<'a> {
    pub(crate) fn new(patterns: &'a Patterns) -> Self {
        Self {
            patterns,
            held: Vec::new(),
            held_to_blank: 0,
        }
    }

    pub(crate) fn held_bytes(&self) -> usize {
        self.held.len()
    }

    /// Calls `emit` at most once, and never with nothing. After the last piece nothing is held.
    pub(crate) fn push(
        &mut self,
        piece: &[u8],
        is_last: bool,
        emit: impl FnOnce(&[u8]) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut joined = std::mem::take(&mut self.held);
        let text = if joined.is_empty() {
            piece
        } else {
            joined.extend_from_slice(piece);
            &joined
        };
        let end = if is_last {
            text.len()
        } else {
            self.patterns.unfinished_from(text)
        };
        self.held = text[end..].to_vec();

        let mut found = self.patterns.find(text);
        found.extend((self.held_to_blank > 0).then_some(0..self.held_to_blank));
        found.retain(|range| range.start < end || range.start == 0);
        let reach = found.iter().map(|range| range.end).max();
        self.held_to_blank = reach.unwrap_or(0).saturating_sub(end);
        if end == 0 {
            return Ok(());
        }
        if found.is_empty() {
            return emit(&text[..end]);
        }
        let mut blanked = text.to_vec();
        found
            .into_iter()
            .for_each(|range| blanked[range].fill(b'*'));
        emit(&blanked[..end])
    }
}
