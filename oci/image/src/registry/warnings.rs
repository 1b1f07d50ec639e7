//! `Warning`, as in the distribution specification and RFC 7234, section 5.5.

use std::collections::HashSet;

use ureq::http::HeaderMap;

use super::challenge::value;

/// The specification's limit for one response, and ours for a whole pull.
const MOST_BYTES: usize = 4096;
const MOST_WARNINGS: usize = 20;

/// Those that the user has been told.
#[derive(Default)]
pub struct Warnings(HashSet<String>);

impl Warnings {
    /// Takes in, and returns, the ones that are still to be told.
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

/// Of the entries `299 - "TEXT"` in a list. Other codes and agents are those of caches on the way.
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
