//! `Warning`, as in the distribution specification and RFC 7234, section 5.5.

use std::collections::HashSet;

use ureq::http::HeaderMap;

use super::challenge::value;

/// The specification's limit for one response, and ours for a whole pull.
const MOST_BYTES: usize = 4096;
const MOST_WARNINGS: usize = 20;

/// The warnings that the user has been shown.
#[derive(Default)]
pub struct Warnings(HashSet<String>);

impl Warnings {
    /// Returns the warnings that have not been shown yet, and remembers them.
    pub fn add(&mut self, headers: &HeaderMap) -> Vec<String> {
        let headers = headers.get_all("warning").iter();
        let texts = headers.flat_map(|header| texts(&String::from_utf8_lossy(header.as_bytes())));
        let is_new = |text: &String| {
            self.0.len() < MOST_WARNINGS
                && self.0.iter().chain([text]).map(String::len).sum::<usize>() <= MOST_BYTES
                && self.0.insert(text.clone())
        };
        texts.filter(is_new).collect()
    }
}

/// The texts of the entries `299 - "TEXT"` in a header. Entries with other codes or agents come
/// from caches on the way, and are ignored.
fn texts(mut list: &str) -> Vec<String> {
    let mut texts = Vec::new();
    while let Some(quote) = list.find('"') {
        let head = list[..quote].trim_matches([' ', '\t', ',']);
        let text;
        (text, list) = value(&list[quote..]);
        texts.extend((head == "299 -" && !text.is_empty()).then_some(text));
    }
    texts
}
