//! A pattern's outline: enough of its shape to rule out most names, and whole directories, cheaply.
//!
//! A name that the pattern matches always fits. The reverse holds if the outline is exact.

use std::iter::Peekable;
use std::str::Chars;

#[derive(Debug, Default)]
pub(super) struct Outline {
    pub(super) negated: bool,
    pub(super) directories_only: bool,
    /// It has no slash but at its end, so it matches a name at any depth.
    pub(super) floating: bool,
    /// No name in it has any wildcard but a single `*`.
    pub(super) exact: bool,
    /// One for each part between slashes.
    pub(super) parts: Vec<Part>,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Part {
    /// `**`
    AnyDepth,
    /// The runs of literal text, with a wildcard between each two.
    Name(Vec<Vec<u8>>),
}

impl Part {
    pub(super) fn fits(&self, name: &[u8]) -> bool {
        match self {
            Self::AnyDepth => true,
            Self::Name(runs) => match runs.as_slice() {
                [] => false,
                [whole] => name == whole,
                [first, middle @ .., last] => {
                    let contains = |run: &Vec<u8>| memchr::memmem::find(name, run).is_some();
                    // Byte by byte: most differ at once, and memcmp is very slow on an empty vector's pointer.
                    name.len() >= first.len() + last.len()
                        && first.iter().zip(name).all(|(wanted, byte)| wanted == byte)
                        && last
                            .iter()
                            .rev()
                            .zip(name.iter().rev())
                            .all(|(wanted, byte)| wanted == byte)
                        && middle.iter().all(contains)
                }
            },
        }
    }
}

type Refusal = &'static str;

impl Outline {
    pub(super) fn last_part(&self) -> &Part {
        self.parts.last().unwrap_or(&Part::AnyDepth)
    }

    /// The outline of `line`, and the line in the dialect of the `ignore` crate, which differs
    /// from git's over braces and bracket expressions. `None` if the line is no pattern.
    pub(super) fn parse(line: &str) -> Result<Option<(Self, String)>, Refusal> {
        if line.contains(['\r', '\n']) {
            return Err("it holds a line break; end each line with LF or CRLF");
        }
        let line = trim_unescaped_spaces(line);
        if line.is_empty() || line.starts_with('#') {
            return Ok(None);
        }
        let negated = line.starts_with('!');
        let body = &line[usize::from(negated)..];
        // git takes these as part of the name, and the secret would stay visible.
        if body.starts_with(char::is_whitespace)
            || body.ends_with(|c: char| c.is_whitespace() && c != ' ')
        {
            return Err("it starts or ends with white space; remove that, or write ? in its place");
        }
        let directories_only = body.ends_with('/');
        let body = body.strip_suffix('/').unwrap_or(body);
        let mut outline = Self {
            negated,
            directories_only,
            floating: !body.contains('/'),
            exact: !body.contains(['?', '[']),
            parts: Vec::new(),
        };

        let mut globs = Vec::new();
        for part in body.strip_prefix('/').unwrap_or(body).split('/') {
            if matches!(part, "" | "." | "..") {
                return Err(
                    "it can match nothing; write a path from the directory's root, as in /dir/file",
                );
            }
            let (part, glob) = if is_any_depth(part) {
                (Part::AnyDepth, "**".to_owned())
            } else {
                parse_name(part)?
            };
            outline.exact &= !matches!(&part, Part::Name(runs) if runs.len() > 2);
            if !(part == Part::AnyDepth && outline.parts.last() == Some(&part)) {
                outline.parts.push(part);
                globs.push(glob);
            }
        }
        let start = if outline.floating { "**/" } else { "/" };
        if outline.floating && globs == ["**"] {
            globs = vec!["*".to_owned()];
        }
        let glob = format!("{start}{}", globs.join("/"));
        Ok(Some((outline, glob)))
    }
}

pub(super) fn is_any_depth(part: &str) -> bool {
    part.len() > 1 && part.bytes().all(|byte| byte == b'*')
}

fn trim_unescaped_spaces(line: &str) -> &str {
    let trimmed = line.trim_end_matches(' ');
    let backslashes = trimmed.len() - trimmed.trim_end_matches('\\').len();
    &line[..line.len().min(trimmed.len() + backslashes % 2)]
}

fn parse_name(part: &str) -> Result<(Part, String), Refusal> {
    let (mut runs, mut run, mut glob) = (Vec::new(), String::new(), String::new());
    let mut characters = part.chars().peekable();
    while let Some(character) = characters.next() {
        let literal = match character {
            '\\' => characters
                .next()
                .ok_or("a backslash escapes nothing; write \\\\ for one in a name")?,
            '*' | '?' | '[' => {
                runs.push(std::mem::take(&mut run).into_bytes());
                while character == '*' && characters.next_if_eq(&'*').is_some() {}
                match character {
                    '[' => glob += &bracket_expression(&mut characters)?,
                    _ => glob.push(character),
                }
                continue;
            }
            _ => character,
        };
        run.push(literal);
        match literal {
            // A backslash at the end of a part would escape the slash after it.
            '\\' => glob += "[\\]",
            '*' | '?' | '[' | ']' | '{' | '}' | ',' | ' ' => glob.extend(['\\', literal]),
            _ => glob.push(literal),
        }
    }
    runs.push(run.into_bytes());
    Ok((Part::Name(runs), glob))
}

/// Reads what follows a `[` as git does, and spells out the set of ASCII characters that it names.
fn bracket_expression(characters: &mut Peekable<Chars<'_>>) -> Result<String, Refusal> {
    const UNCLOSED: Refusal = "a [ is not closed; add ], or write \\[ for one in a name";
    let negated = characters.next_if(|&c| c == '!' || c == '^').is_some();
    let mut members: u128 = 0;
    let mut add = |accepts: &dyn Fn(u8) -> bool| {
        (1..128)
            .filter(|&byte| accepts(byte))
            .for_each(|byte| members |= 1 << byte)
    };
    let ascii = |character: Option<char>| match character {
        Some(character) if character.is_ascii() => Ok(character as u8),
        Some(_) => {
            Err("[...] matches one byte, so it takes only ASCII; write each name on its own line")
        }
        None => Err(UNCLOSED),
    };
    let mut range_start = None;
    for position in 0.. {
        match ascii(characters.next())? {
            b']' if position > 0 => break,
            b'[' if characters.peek() == Some(&':') => {
                let name: String = characters.by_ref().take_while(|&c| c != ']').collect();
                let class = character_class(&name).ok_or("it names an unknown character class")?;
                add(&|byte| class(&byte));
                range_start = None;
            }
            b'-' if range_start.is_some() && characters.peek() != Some(&']') => {
                characters.next_if_eq(&'\\');
                let range = range_start.take().unwrap_or(0)..=ascii(characters.next())?;
                add(&|byte| range.contains(&byte));
            }
            byte => {
                let member = if byte == b'\\' {
                    ascii(characters.next())?
                } else {
                    byte
                };
                add(&|byte| byte == member);
                range_start = Some(member);
            }
        }
    }
    // A negated set must not match a slash. NUL, which no name holds, keeps a ! or ^ from coming first.
    let listed = |byte: u8| members >> byte & 1 == 1;
    let plain = (1..128)
        .filter(|&byte| listed(byte) && !b"]-/".contains(&byte))
        .map(char::from);
    let mut set = String::from(if negated { "[!" } else { "[" });
    set.extend(listed(b']').then_some(']'));
    set.push(if negated { '/' } else { '\0' });
    set.extend(plain.chain(listed(b'-').then_some('-')));
    Ok(set + "]")
}

fn character_class(name: &str) -> Option<fn(&u8) -> bool> {
    Some(match name {
        ":alnum:" => u8::is_ascii_alphanumeric,
        ":alpha:" => u8::is_ascii_alphabetic,
        ":blank:" => |byte| b" \t".contains(byte),
        ":cntrl:" => u8::is_ascii_control,
        ":digit:" => u8::is_ascii_digit,
        ":graph:" => u8::is_ascii_graphic,
        ":lower:" => u8::is_ascii_lowercase,
        ":print:" => |byte| (b' '..=b'~').contains(byte),
        ":punct:" => u8::is_ascii_punctuation,
        ":space:" => u8::is_ascii_whitespace,
        ":upper:" => u8::is_ascii_uppercase,
        ":xdigit:" => u8::is_ascii_hexdigit,
        _ => return None,
    })
}
