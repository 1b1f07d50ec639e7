//! Changing one key in a configuration file, and leaving the rest of its text alone.

use std::ops::Range;

use super::parse::{Part, parts};
use super::{Config, Key, Values};

/// `content` with `values` in place of those of `key`, and all else as it was, comments included.
pub(crate) fn edit(content: &[u8], key: &Key, values: &Values) -> Option<Vec<u8>> {
    let mut content = content.to_vec();
    if content.last().is_some_and(|&last| last != b'\n') {
        content.push(b'\n');
    }
    // With the blanks before it, and for a header the line break after it.
    let widen = |range: &Range<usize>| {
        let blanks = content[..range.start]
            .iter()
            .rev()
            .take_while(|byte| b" \t".contains(byte))
            .count();
        let line_break = usize::from(
            content[..range.end].ends_with(b"]") && content[range.end..].starts_with(b"\n"),
        );
        range.start - blanks..range.end + line_break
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
    let mut removed: Vec<Range<usize>> = removed.map(|part| widen(&part.range)).collect();
    let mut lines: Vec<u8> = values
        .iter()
        .flat_map(|value| key.with_value(value.clone()).line())
        .collect();
    if removed.is_empty() && !values.is_empty() {
        let end = section
            .last()
            .map_or(content.len(), |last| widen(&last.range).end);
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
    for range in removed.into_iter().rev() {
        let starts_line = range.start == 0 || content[range.start - 1] == b'\n';
        let line_break = (!starts_line).then_some(b'\n');
        content.splice(
            range,
            line_break.into_iter().chain(std::mem::take(&mut lines)),
        );
    }
    // A value that ends the file in a backslash would swallow what is put after it.
    let mut expected = Config::from_parts(parts).by_key();
    expected.insert(key.clone(), values.clone());
    expected.retain(|_, values| !values.is_empty());
    (Config::parse(&content)?.by_key() == expected).then_some(content)
}
