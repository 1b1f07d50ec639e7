//! Lines that git would accept, but that cannot mean what they seem to.
//!
//! To git, `.env # keys` is a file with a `#` in its name. The line would hide nothing, and nobody
//! would notice. A backslash before the doubtful character says that it is meant.

/// The cause and the remedy, if `line` looks like a mistake. It is no comment, and has no `!`.
pub(super) fn find(line: &str) -> Option<String> {
    if let Some(invisible) = line.chars().find(|&character| is_invisible(character)) {
        let code = invisible as u32;
        return Some(format!(
            "it has the invisible character U+{code:04X}; type the line again"
        ));
    }
    let plain = match without_escapes(line) {
        Ok(plain) => plain,
        Err(escaped) => {
            return Some(format!(
                "\\{escaped} is only '{escaped}' here; write / between directories, and wildcards rather than a regular expression"
            ));
        }
    };
    let plain = plain.trim_end_matches(' ');
    let quotes = [
        '"', '\'', '`', '\u{201c}', '\u{201d}', '\u{2018}', '\u{2019}',
    ];
    let has_alternatives = plain
        .split_once('{')
        .and_then(|(_, rest)| rest.split_once('}'))
        .is_some_and(|(inside, _)| inside.contains(','));
    let cause = if plain.contains(" #") || plain.contains("\t#") {
        "a comment must have a line of its own; move it, or write \\# for a # in a name"
    } else if plain.starts_with(quotes) && plain.trim_end_matches([',', '/']).ends_with(quotes) {
        "the quotes would be part of the name; remove them"
    } else if plain.starts_with("- ") || plain.starts_with("* ") {
        "this is no YAML or Markdown list; remove the first two characters"
    } else if has_alternatives {
        "braces do not give alternatives here; write each on its own line, or \\{ for one in a name"
    } else if is_list(plain) {
        "it looks like several patterns; write each on its own line, or a \\ before a space or comma in a name"
    } else if plain.starts_with("$HOME/") || plain.starts_with("$PWD/") || plain.starts_with("${") {
        "variables are not expanded; write ~/ for your home, or a path from this directory"
    } else if plain.starts_with('^') || plain.ends_with('$') {
        "it looks like a regular expression; write wildcards, as in *.pem, or \\^ and \\$ in a name"
    } else {
        return None;
    };
    Some(cause.to_owned())
}

/// Characters of no width, which come along when text is copied from a page or a chat.
fn is_invisible(character: char) -> bool {
    matches!(character, '\u{ad}' | '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2060}'..='\u{2069}' | '\u{feff}')
        || character.is_control() && !matches!(character, '\t' | '\r' | '\n')
}

/// The line with an `x` for each escaped character and each bracket expression. The error is a
/// character that has a backslash but needs none.
fn without_escapes(line: &str) -> Result<String, char> {
    let (mut plain, mut characters) = (String::new(), line.chars());
    while let Some(character) = characters.next() {
        plain.push(match character {
            '\\' => match characters.next() {
                Some(next) if next.is_alphanumeric() || matches!(next, '.' | '_') => {
                    return Err(next);
                }
                _ => 'x',
            },
            '[' => {
                characters.by_ref().skip(1).find(|&inside| inside == ']');
                'x'
            }
            _ => character,
        });
    }
    Ok(plain)
}

/// Whether a comma, a semicolon or a space lies between two things that each look like a pattern.
fn is_list(plain: &str) -> bool {
    let is_start = |word: &str| word.starts_with(['.', '*', '/']);
    let is_whole = |word: &str| {
        let name = word.rsplit('/').next().unwrap_or(word);
        let extension = name.rsplit_once('.').map(|(_, extension)| extension);
        word.ends_with('/')
            || extension.is_some_and(|extension| extension.starts_with(char::is_alphabetic))
    };
    plain
        .match_indices([',', ';', ' ', '\t'])
        .any(|(at, separator)| {
            let (before, after) = (&plain[..at], plain[at + 1..].trim_start());
            match separator {
                "," | ";" => after.is_empty() || is_start(after) || is_whole(before),
                _ => is_whole(before) && (is_start(after) || is_whole(after)),
            }
        })
}

#[cfg(test)]
mod tests {
    #[test]
    fn names_that_people_have_pass() {
        let lines = "Screen Shot *.png|My Keys/|Smith, John.pdf|a#b|\\#notes|.env \\# keys|\\{a,b}|{name}.key|*.[ch]|[,;] .x|it's.key|\
            v1.2 notes.txt|key\\ |$RECYCLE.BIN/|a\\\\b|-x";
        for line in lines.split('|') {
            assert_eq!(super::find(line), None, "{line}");
        }
    }
}
