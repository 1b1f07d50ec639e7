//! `WWW-Authenticate`, as in RFC 9110, section 11.6.1.

use std::collections::HashMap;

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Challenge {
    /// In lower case, like the names of the parameters.
    pub scheme: String,
    pub parameters: HashMap<String, String>,
}

pub fn parse(header: &str) -> Vec<Challenge> {
    let mut challenges: Vec<Challenge> = Vec::new();
    let mut rest = header;
    loop {
        rest = rest.trim_start_matches([' ', '\t', ',']);
        if rest.is_empty() {
            return challenges;
        }
        let (word, after) = split_before(rest, &[' ', '\t', ',', '=']);
        let word = word.to_ascii_lowercase();
        let Some(after) = after.trim_start().strip_prefix('=') else {
            challenges.push(Challenge {
                scheme: word,
                ..Challenge::default()
            });
            rest = after;
            continue;
        };
        let text;
        (text, rest) = value(after.trim_start());
        if let Some(challenge) = challenges.last_mut() {
            challenge.parameters.insert(word, text);
        }
    }
}

/// A token or a quoted string, and what follows it.
pub fn value(text: &str) -> (String, &str) {
    let Some(quoted) = text.strip_prefix('"') else {
        let (token, rest) = split_before(text, &[' ', '\t', ',']);
        return (token.to_owned(), rest);
    };
    let (mut value, mut letters) = (String::new(), quoted.chars());
    while let Some(letter) = letters.next() {
        match letter {
            '"' => break,
            '\\' => value.extend(letters.next()),
            _ => value.push(letter),
        }
    }
    (value, letters.as_str())
}

fn split_before<'a>(text: &'a str, marks: &[char]) -> (&'a str, &'a str) {
    text.split_at(text.find(marks).unwrap_or(text.len()))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::parse;

    #[test]
    fn several_challenges_share_a_header() {
        let found = parse(r#"Basic realm="a, b", BEARER Realm = "https://x/t?a=b",service=s"#);
        assert_eq!(
            (&*found[0].scheme, &*found[0].parameters["realm"]),
            ("basic", "a, b")
        );
        assert_eq!(
            (&*found[1].scheme, &*found[1].parameters["realm"]),
            ("bearer", "https://x/t?a=b")
        );
        assert_eq!((found.len(), &*found[1].parameters["service"]), (2, "s"));
    }

    proptest! {
        #[test]
        fn any_quoted_text_comes_back(text in "[a=, \t\"\\\\é]{0,12}") {
            parse(&text);
            let quoted = text.replace('\\', "\\\\").replace('"', "\\\"");
            let found = parse(&format!("Bearer realm=\"{quoted}\",scope=x"));
            prop_assert_eq!(&found[0].parameters["realm"], &text);
            prop_assert_eq!(&found[0].parameters["scope"], "x");
        }
    }
}
