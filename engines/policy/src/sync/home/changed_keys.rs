//! Which keys of a settings file have changed, and what its rules say of each.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::home::document::Edit;
use crate::home::{KeyedFile, Pattern};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Login,
    Choice,
    Held,
    Private,
}

fn lists(file: &KeyedFile) -> [(&[Pattern], Kind); 4] {
    [
        (&file.logins, Kind::Login),
        (&file.choices, Kind::Choice),
        (&file.held, Kind::Held),
        (&file.private, Kind::Private),
    ]
}

pub(super) fn kind_of(file: &KeyedFile, keys: &[String]) -> Kind {
    let has =
        |(patterns, _): &(&[Pattern], Kind)| patterns.iter().any(|pattern| pattern.covers(keys));
    lists(file)
        .into_iter()
        .find(has)
        .map_or(Kind::Held, |(_, kind)| kind)
}

/// What turns `old` into `new`. Held keys are taken apart as far as they go, so that holding
/// `permissions.allow` does not hide the host's later change to `permissions.deny`. An empty object
/// counts as nothing there.
pub(super) fn between(file: &KeyedFile, old: &Value, new: &Value) -> Vec<Edit> {
    let (mut edits, mut pending) = (Vec::new(), vec![(Vec::new(), Some(old), Some(new))]);
    while let Some((keys, old, new)) = pending.pop() {
        let has_rules_below = || {
            let mut patterns = lists(file).into_iter().flat_map(|(patterns, _)| patterns);
            patterns.any(|pattern| pattern.leads_through(&keys) && !pattern.covers(&keys))
        };
        match (old.map(Value::as_object), new) {
            _ if old == new => {}
            (before @ (None | Some(Some(_))), Some(Value::Object(after)))
                if kind_of(file, &keys) == Kind::Held || has_rules_below() =>
            {
                let before = before.flatten();
                let names = BTreeSet::from_iter(
                    before
                        .into_iter()
                        .flat_map(|all| all.keys())
                        .chain(after.keys()),
                );
                pending.extend(names.into_iter().rev().map(|name| {
                    let keys = [&keys[..], std::slice::from_ref(name)].concat();
                    (keys, before.and_then(|all| all.get(name)), after.get(name))
                }));
            }
            _ => edits.push((keys, new.cloned())),
        }
    }
    edits
}

/// Whether all that `new` adds to `old` is plain data, by [`KeyedFile::unless`].
pub(super) fn is_inert(file: &KeyedFile, old: Option<&Value>, new: &Value) -> bool {
    let is_plain = |text: &str| {
        !file
            .unless
            .iter()
            .any(|glob| glob.matches(text.trim_start().as_bytes()))
    };
    match new {
        _ if old == Some(new) => true,
        Value::String(text) => is_plain(text),
        Value::Array(items) => items.iter().all(|item| is_inert(file, None, item)),
        Value::Object(fields) => fields.iter().all(|(key, value)| {
            let old = old.and_then(|old| old.get(key));
            old == Some(value) || is_plain(key) && is_inert(file, old, value)
        }),
        _ => true,
    }
}

/// The value of a key that the command changed from `replaced` to `new`, now that the host has
/// `host`. A list gets the additions and removals of both.
pub(super) fn rebase(
    host: Option<&Value>,
    replaced: Option<&Value>,
    new: Option<&Value>,
) -> Option<Value> {
    let (Some(Value::Array(hosts)), Some(Value::Array(new)), true) = (host, new, host != replaced)
    else {
        return new.cloned();
    };
    let replaced = replaced
        .and_then(Value::as_array)
        .map_or(&[][..], Vec::as_slice);
    let kept = hosts
        .iter()
        .filter(|item| new.contains(item) || !replaced.contains(item));
    let added = new
        .iter()
        .filter(|item| !replaced.contains(item) && !hosts.contains(item));
    Some(kept.chain(added).cloned().collect())
}
