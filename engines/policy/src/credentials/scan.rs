//! Finding the credentials in a text.

use std::ops::Range;

use super::names::{is_credential_key, mentions_credential};

/// How well-known services begin their tokens.
const TOKEN_PREFIXES: [&str; 20] = [
    "ghp_",
    "gho_",
    "ghs_",
    "ghu_",
    "ghr_",
    "github_pat_",
    "glpat-",
    "npm_",
    "pypi-",
    "xoxb-",
    "xoxp-",
    "sk-",
    "sk_live_",
    "hf_",
    "AKIA",
    "ASIA",
    "AIza",
    "AKCp",
    "eyJ",
    "dckr_pat_",
];
/// Keys that need no `=` before their value, as in `.netrc`, Redis's settings and Groovy.
const BARE_KEYS: [&str; 8] = [
    "password",
    "passphrase",
    "requirepass",
    "masterauth",
    "bindpw",
    "rootpw",
    "secret",
    "token",
];
/// Maven's elements that exist to hold logins, under names of the user's choosing.
const LOGIN_ELEMENTS: [&str; 2] = ["servers", "httpHeaders"];
/// Values that switch something on or off, as in `always-auth=true`.
const SWITCHES: [&str; 14] = [
    "enabled", "disabled", "required", "optional", "true", "false", "yes", "no", "on", "off",
    "none", "null", "0", "1",
];

pub(super) struct Credential {
    pub(super) range: Range<usize>,
    /// Whether the value itself looks like a credential, whatever its key is.
    pub(super) is_certain: bool,
}

fn position(text: &[u8], needle: &[u8]) -> Option<usize> {
    text.windows(needle.len())
        .position(|window| window == needle)
}

fn length_while(text: &[u8], accepts: impl Fn(u8) -> bool) -> usize {
    text.iter()
        .position(|&byte| !accepts(byte))
        .unwrap_or(text.len())
}

fn is_word_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'-'
}

fn is_blank(byte: u8) -> bool {
    byte == b' ' || byte == b'\t'
}

/// One long run of letters and digits, as generated keys are, and unlike a word, a version or a path.
fn looks_random(value: &[u8]) -> bool {
    let is_mixed = |run: &[u8]| {
        run.len() >= 12
            && run.iter().any(u8::is_ascii_digit)
            && run.iter().any(u8::is_ascii_alphabetic)
    };
    value.len() >= 16
        && !value.starts_with(b"/")
        && value
            .iter()
            .all(|&byte| is_word_byte(byte) || b"+/=.".contains(&byte))
        && !value
            .windows(2)
            .any(|pair| pair[0] == b'=' && pair[1] != b'=')
        && value
            .split(|byte| !byte.is_ascii_alphanumeric())
            .any(is_mixed)
}

/// Whether `content` is a private key, or a token on its own.
pub(super) fn is_one_credential(content: &[u8]) -> bool {
    let is_key_line = |line: &[u8]| {
        line.starts_with(b"AGE-SECRET-KEY-")
            || line.starts_with(b"PuTTY-User-Key-File")
            || line.contains(&b'-') && begins_private_key(line, content)
    };
    looks_random(content.trim_ascii()) || content.split(|&byte| byte == b'\n').any(is_key_line)
}

fn begins_private_key(line: &[u8], content: &[u8]) -> bool {
    let Some(header) = position(line, b"-----BEGIN").map(|start| &line[start..]) else {
        return false;
    };
    // Tables of file types quote the first line of a key, and have no last line.
    let is_only_quoted =
        || position(header, b"-----\"").is_some() && position(content, b"-----END").is_none();
    position(header, b"PRIVATE KEY").is_some() && !is_only_quoted()
}

/// The credentials in `text`, in order and without overlap.
pub(super) fn find(text: &[u8]) -> Vec<Credential> {
    let (mut found, mut at, mut line_start) = (Vec::new(), 0, 0);
    while at < text.len() {
        let word = at..at + length_while(&text[at..], is_word_byte);
        if text[at] == b'\n' {
            line_start = at + 1;
        }
        if text[at..].starts_with(b"-----BEGIN") {
            // A certificate's base64 can spell anything.
            at += position(&text[at..], b"-----END").unwrap_or(text.len());
        } else if word.is_empty() {
            at += 1;
        } else if let Some(credential) = token(text, &word)
            .or_else(|| login_in_url(text, &word))
            .or_else(|| value_of(text, line_start, &word))
        {
            at = credential.range.end;
            found.push(credential);
        } else {
            at = word.end;
        }
    }
    found
}

fn token(text: &[u8], word: &Range<usize>) -> Option<Credential> {
    // conda puts a token in a channel's path.
    let has_prefix = || {
        TOKEN_PREFIXES
            .iter()
            .any(|prefix| text[word.clone()].starts_with(prefix.as_bytes()))
            || text[..word.start].ends_with(b"/t/")
    };
    (word.len() >= 20 && has_prefix() && text[word.clone()].iter().any(u8::is_ascii_digit)).then(
        || Credential {
            range: word.start
                ..word.start
                    + length_while(&text[word.start..], |byte| {
                        is_word_byte(byte) || byte == b'.'
                    }),
            is_certain: true,
        },
    )
}

/// `user:password@` after the scheme `word`. A user alone may be a token too, except for ssh.
fn login_in_url(text: &[u8], word: &Range<usize>) -> Option<Credential> {
    let rest = text[word.end..].strip_prefix(b"://")?;
    let authority = &rest[..length_while(rest, |byte| {
        !byte.is_ascii_whitespace() && !b"/\"'<>".contains(&byte)
    })];
    let login = &authority[..=authority.iter().rposition(|&byte| byte == b'@')?];
    let has_password = login.contains(&b':');
    let start = word.end + 3;
    (has_password || !text[word.clone()].ends_with(b"ssh")).then(|| Credential {
        range: start..start + login.len(),
        is_certain: has_password && !login.iter().any(|byte| b"${%[".contains(byte)),
    })
}

/// The value that follows `key`, if that makes it a credential.
fn value_of(text: &[u8], line_start: usize, key: &Range<usize>) -> Option<Credential> {
    let (name, before) = (&text[key.clone()], &text[line_start..key.start]);
    let quote_end = key.end + usize::from(matches!(text.get(key.end), Some(b'"' | b'\'')));
    let separator = quote_end + length_while(&text[quote_end..], is_blank);
    let is_named = |names: &[&str]| {
        names
            .iter()
            .any(|listed| listed.as_bytes().eq_ignore_ascii_case(name))
    };
    let range = match &text[separator..] {
        [b'>', rest @ ..] if before.ends_with(b"<") => {
            if !is_named(&LOGIN_ELEMENTS) && !mentions_credential(name) {
                return None;
            }
            let range = separator + 1..separator + 1 + position(rest, &[b"</", name].concat())?;
            // A comment may only speak of the element, and cutting past its end would spoil the file.
            let content = &text[range.clone()];
            let is_balanced = position(content, b"-->")
                .is_none_or(|end| position(content, b"<!--").is_some_and(|start| start < end));
            if !is_balanced {
                return None;
            } else if is_named(&LOGIN_ELEMENTS) {
                return Some(Credential {
                    range,
                    is_certain: false,
                });
            }
            range
        }
        [b'=', b'=', ..] | [b':', b':' | b'/', ..] => return None,
        [b'=' | b':', ..] if !mentions_credential(name) => return None,
        [b'=', b'>', ..] | [b':', b'=', ..] => value_at(text, line_start, separator + 2),
        [b'=' | b':', ..] => value_at(text, line_start, separator + 1),
        _ if separator > quote_end && is_named(&BARE_KEYS) => {
            let range = value_at(text, line_start, separator);
            let is_one_value = !text[range.clone()].contains(&b' ') || range.start > separator;
            let is_setting = before.trim_ascii().is_empty()
                || position(before, b"login ").is_some()
                || before.trim_ascii_end().ends_with(b"{");
            (is_one_value && is_setting).then_some(range)?
        }
        _ => return None,
    };
    let value = text[range.clone()].trim_ascii();
    let is_reference = matches!(value, [b'$', b'{' | b'(', ..] | [b'`', ..] | [b'%', _])
        || value
            .strip_prefix(b"$")
            .is_some_and(|rest| rest.get(length_while(rest, is_word_byte)) == Some(&b'/'));
    let is_switch = SWITCHES
        .iter()
        .any(|switch| switch.as_bytes().eq_ignore_ascii_case(value));
    let is_certain = looks_random(value);
    (!value.is_empty() && !is_reference && !is_switch && (is_certain || is_credential_key(name)))
        .then_some(Credential { range, is_certain })
}

/// The extent of the value that starts at or after `start`, without its quotes.
fn value_at(text: &[u8], line_start: usize, start: usize) -> Range<usize> {
    let start = start + length_while(&text[start..], is_blank);
    let rest = &text[start..];
    let line = &rest[..length_while(rest, |byte| byte != b'\n' && byte != b'\r')];
    if let Some(quotes) = [b"\"\"\"", b"\'\'\'"]
        .into_iter()
        .find(|quotes| rest.starts_with(*quotes))
    {
        return start + 3..start + 3 + position(&rest[3..], quotes).unwrap_or(rest.len() - 3);
    }
    // The key may itself be inside a string, as in a URL's query.
    let before = &text[line_start..start];
    if before
        .windows(6)
        .filter(|window| window == b"&quot;")
        .count()
        % 2
        == 1
    {
        return start..start + position(line, b"&quot;").unwrap_or(line.len());
    }
    let open_quote = [b'"', b'\'']
        .into_iter()
        .find(|quote| before.iter().filter(|byte| *byte == quote).count() % 2 == 1);
    match (line, open_quote) {
        (_, Some(quote)) => start..start + length_until_quote(line, quote),
        ([quote @ (b'"' | b'\''), inside @ ..], _) => {
            start + 1..start + 1 + length_until_quote(inside, *quote)
        }
        // JSON's nested values have keys of their own.
        ([b'{' | b'['], _) | ([b'{', b'"' | b' ', ..], _) => start..start,
        // In YAML and in INI files, the value may be on the lines below, further indented.
        ([] | [b'|' | b'>'] | [b'|' | b'>', b'-' | b'+'], _) => {
            let indent = length_while(&text[line_start..], is_blank);
            let mut lines = rest.split_inclusive(|&byte| byte == b'\n');
            let first = lines.next().map_or(0, <[u8]>::len);
            let below: usize = lines
                .take_while(|line| length_while(line, is_blank) > indent)
                .map(<[u8]>::len)
                .sum();
            start..start + rest[..first + below].trim_ascii_end().len()
        }
        _ => {
            start
                ..start
                    + position(line, b"</")
                        .or(position(line, b"-->"))
                        .unwrap_or(line.len())
        }
    }
}

fn length_until_quote(text: &[u8], quote: u8) -> usize {
    let mut is_escaped = false;
    let is_end = |&byte: &u8| {
        let is_end = byte == quote && !is_escaped;
        is_escaped = byte == b'\\' && !is_escaped;
        is_end
    };
    text.iter().position(is_end).unwrap_or(text.len())
}
