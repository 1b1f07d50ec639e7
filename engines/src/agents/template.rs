//! The paths and servers of an agent's definition, which a variable can choose.
//!
//! A template may start with `~`, `${NAME}` or `${NAME:-DEFAULT}`, whose default is a template again.

use std::ffi::OsString;
use std::path::Path;

/// The variable, the default if there is one, and the text that follows.
fn split(template: &str) -> Option<(&str, Option<&str>, &str)> {
    let inner = template.strip_prefix("${")?;
    let mut depth = 1;
    let end = inner.find(|c| {
        depth += i32::from(c == '{') - i32::from(c == '}');
        depth == 0
    })?;
    let (choice, rest) = (&inner[..end], &inner[end + 1..]);
    let (name, default) = choice
        .split_once(":-")
        .map_or((choice, None), |(name, default)| (name, Some(default)));
    Some((name, default, rest))
}

/// The variables that `template` asks about, in order.
pub(super) fn variables(template: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(split(template), |(_, default, _)| split((*default)?))
        .map(|(name, ..)| name)
}

/// `None` if it needs a variable that `value_of` lacks.
pub(super) fn expand(
    mut template: &str,
    home: &Path,
    value_of: &dyn Fn(&str) -> Option<OsString>,
) -> Option<OsString> {
    let mut endings = Vec::new();
    let mut text = loop {
        match (split(template), template.strip_prefix('~')) {
            (Some((name, default, rest)), _) => {
                endings.push(rest);
                match value_of(name) {
                    Some(value) => break value,
                    None => template = default?,
                }
            }
            (None, Some(rest)) if rest.is_empty() || rest.starts_with('/') => {
                endings.push(rest);
                break home.into();
            }
            _ => break template.into(),
        }
    };
    endings.iter().rev().for_each(|ending| text.push(ending));
    Some(text)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn the_first_variable_that_is_set_wins(has_a: bool, has_b: bool, noise in "[${}:~/Aé-]{0,12}") {
            let value_of = |name: &str| (name == "A" && has_a || name == "B" && has_b).then(|| name.into());
            expand(&noise, "/h".as_ref(), &value_of);
            let expected = if has_a { "A/z" } else if has_b { "B/y/z" } else { "/h/x/y/z" };
            prop_assert_eq!(expand("${A:-${B:-~/x}/y}/z", "/h".as_ref(), &value_of), Some(expected.into()));
        }
    }
}
