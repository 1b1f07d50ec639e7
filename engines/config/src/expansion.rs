//! `~` and `$NAME` in the values of a settings file.

use std::ffi::{OsStr, OsString};

use orka_policy::Caller;

/// Replaces `$NAME`, `${NAME}`, `$$`, and `~` where a path can start: first, or after `:` or `=`.
pub fn expand(text: &str, caller: &Caller) -> Result<OsString, String> {
    expand_with(text, caller.home.as_os_str(), |name| caller.variable(name))
}

fn expand_with<'a>(
    text: &str,
    home: &OsStr,
    lookup: impl Fn(&str) -> Option<&'a OsStr>,
) -> Result<OsString, String> {
    let name_length = |text: &str| {
        text.find(|c: char| !c.is_ascii_alphanumeric() && c != '_')
            .unwrap_or(text.len())
    };
    let (mut expanded, mut rest) = (OsString::new(), text);
    while let Some(at) = rest.find(['$', '~']) {
        expanded.push(&rest[..at]);
        let before = &text[..text.len() - rest.len() + at];
        let sign = &rest[at..=at];
        rest = &rest[at + 1..];
        if sign == "~" {
            let is_home = (before.is_empty() || before.ends_with([':', '=']))
                && (rest.is_empty() || rest.starts_with(['/', ':']));
            expanded.push(if is_home { home } else { sign.as_ref() });
            continue;
        }
        let (name, after) = match rest.strip_prefix('{') {
            Some(inner) => inner
                .split_once('}')
                .filter(|(name, _)| !name.is_empty() && name_length(name) == name.len())
                .ok_or("write ${NAME}, or $$ for a dollar sign")?,
            None => rest.split_at(name_length(rest)),
        };
        if name.is_empty() {
            expanded.push("$");
            rest = rest.strip_prefix('$').unwrap_or(rest);
        } else {
            // As nothing, it would turn $CACHE/ into the root directory.
            expanded.push(
                lookup(name)
                    .filter(|value| !value.is_empty())
                    .ok_or_else(|| {
                        format!("${name} is not set; set it, or write $$ for a dollar sign")
                    })?,
            );
            rest = after;
        }
    }
    expanded.push(rest);
    Ok(expanded)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn expanded(text: &str) -> Result<String, String> {
        let lookup = |name: &str| (name == "A").then_some(OsStr::new("$A~"));
        expand_with(text, "/h".as_ref(), lookup).map(|text| text.into_string().unwrap())
    }

    #[test]
    fn expands_once_and_only_where_a_shell_would() {
        for (text, expected) in [
            ("~", "/h"),
            ("~/a:~/b:ro", "/h/a:/h/b:ro"),
            ("K=~/x", "K=/h/x"),
            ("a~/~b", "a~/~b"),
            ("$A/${A}é", "$A~/$A~é"),
            ("$$A $", "$A $"),
        ] {
            assert_eq!(expanded(text).unwrap(), expected);
        }
        assert!(expanded("$AB").unwrap_err().contains("$AB is not set"));
        assert!(expanded("${A").is_err());
    }

    #[test]
    fn any_text_survives_once_its_dollars_are_doubled() {
        let alphabet = ['$', '{', '}', 'A', 'é', '/', ':'];
        for number in 0..7usize.pow(5) {
            let text: String = (0..5)
                .map(|place| alphabet[number / 7usize.pow(place) % 7])
                .collect();
            let _ = expanded(&text);
            assert_eq!(expanded(&text.replace('$', "$$")).unwrap(), text);
        }
    }
}
