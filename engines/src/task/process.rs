//! How a Task's `command`, `args` and `env` combine with an image's, as in Kubernetes.

use std::collections::HashMap;

/// The most that the expanded `command`, `args` and `env` may hold. References can double the
/// size with each variable.
pub(super) const MOST_BYTES: usize = 1 << 20;

/// A Task's part of its process.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Process {
    pub command: Vec<String>,
    pub args: Vec<String>,
    /// Of two with the same name, the later counts.
    pub env: Vec<(String, String)>,
}

impl Process {
    /// These come first among the variables, so that the Task's own can use or replace them.
    fn defaults(has_workspace: bool) -> impl Iterator<Item = (String, String)> {
        has_workspace
            .then(|| ("HOME".into(), super::HOME.into()))
            .into_iter()
    }

    /// A variable sees those before it, and the words see all. None sees the image's.
    /// `None` if the result would exceed [`MOST_BYTES`].
    pub(crate) fn expanded(&self, has_workspace: bool) -> Option<Self> {
        let mut room = MOST_BYTES;
        let mut known = HashMap::new();
        let mut env = Vec::new();
        let defaults: Vec<_> = Self::defaults(has_workspace).collect();
        for (name, value) in defaults.iter().chain(&self.env) {
            let value = expand(value, &known, &mut room)?;
            known.insert(name.as_str(), value.clone());
            env.push((name.clone(), value));
        }
        let mut all = |words: &[String]| -> Option<Vec<String>> {
            words
                .iter()
                .map(|word| expand(word, &known, &mut room))
                .collect()
        };
        Some(Self {
            command: all(&self.command)?,
            args: all(&self.args)?,
            env,
        })
    }

    /// The words as they are, with no references in them.
    pub fn verbatim(command: &[String], env: &[(String, String)]) -> Self {
        Self {
            command: command.iter().map(|word| literal(word)).collect(),
            args: Vec::new(),
            env: env
                .iter()
                .map(|(name, value)| (name.clone(), literal(value)))
                .collect(),
        }
    }

    /// The whole argument vector: `command` replaces both ENTRYPOINT and CMD, `args` only CMD.
    pub fn words(&self, entrypoint: &[String], cmd: &[String]) -> Vec<String> {
        // This is how a Dockerfile clears the entry point of its base.
        let entrypoint = if entrypoint == [""] { &[] } else { entrypoint };
        match (&self.command[..], &self.args[..]) {
            ([], []) => [entrypoint, cmd],
            ([], args) => [entrypoint, args],
            (command, args) => [command, args],
        }
        .concat()
    }
}

/// `$$` is one `$`. A reference to an unknown name, or one that is not closed, stays as it is.
fn expand(text: &str, known: &HashMap<&str, String>, room: &mut usize) -> Option<String> {
    let mut result = String::new();
    let mut rest = text;
    let mut can_close = true;
    while !rest.is_empty() {
        let close = (can_close && rest.starts_with("$(")).then(|| rest.find(')'));
        can_close &= close != Some(None);
        let (piece, used) = if let Some(Some(close)) = close {
            let value = known.get(&rest[2..close]).map(String::as_str);
            (value.unwrap_or(&rest[..=close]), close + 1)
        } else if rest.starts_with('$') {
            ("$", if rest.starts_with("$$") { 2 } else { 1 })
        } else {
            let end = rest.find('$').unwrap_or(rest.len());
            (&rest[..end], end)
        };
        *room = room.checked_sub(piece.len())?;
        result.push_str(piece);
        rest = &rest[used..];
    }
    Some(result)
}

/// The text that expands to `text`, whatever the variables.
pub(crate) fn literal(text: &str) -> String {
    text.replace('$', "$$")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn with_a(text: &str) -> String {
        expand(text, &[("A", "$(A)!".to_owned())].into(), &mut 1000).unwrap()
    }

    #[test]
    fn references_expand_once() {
        for (text, expected) in [
            ("<$(A)>", "<$(A)!>"),
            ("$$(A)", "$(A)"),
            ("$$$(A)", "$$(A)!"),
            ("$(B)", "$(B)"),
            ("$A ${A} $", "$A ${A} $"),
            ("$(A $$", "$(A $"),
            ("$()", "$()"),
            ("$(echo $$)", "$(echo $$)"),
            ("$($(A))", "$($(A))"),
            ("$\u{e9}$(A)", "$\u{e9}$(A)!"),
        ] {
            assert_eq!(with_a(text), expected, "{text}");
        }
    }

    #[test]
    fn doubling_meets_the_limit() {
        let mut env = vec![("A".to_owned(), "x".to_owned())];
        env.resize(64, ("A".to_owned(), "$(A)$(A)".to_owned()));
        assert_eq!(
            Process {
                env,
                ..Process::default()
            }
            .expanded(false),
            None
        );
    }

    proptest! {
        #[test]
        fn a_literal_expands_to_itself(text in "[$()A \u{e9}]{0,20}") {
            prop_assert_eq!(with_a(&literal(&text)), text);
        }
    }
}
