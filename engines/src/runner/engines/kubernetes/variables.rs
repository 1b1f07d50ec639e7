//! A Task's variables as a container's `env`.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::task::{Source, Task, USER, literal};

/// Encloses the index of a value that the cluster fills in. No manifest can hold this character.
const MARK: char = '\0';

/// The private values, by their keys in the Secret that takes them to the cluster.
pub(super) fn private_values(task: &Task) -> BTreeMap<String, Vec<u8>> {
    let values = task
        .sources
        .iter()
        .filter_map(|(index, source)| match source {
            Source::Private(value) => Some((index.to_string(), value.0.clone().into())),
            _ => None,
        });
    values.collect()
}

/// Each variable once and at its final value, since a cluster refuses to apply a list that has a
/// name twice. `secret` names the Secret with the [`private_values`].
pub(super) fn env(task: &Task, secret: &str) -> Vec<Value> {
    let marked = |index: usize| format!("{MARK}{index}{MARK}");
    let process =
        task.with_values(|index, source| (!matches!(source, Source::Unset)).then(|| marked(index)));
    let expanded = process.expanded(task.workspace.is_some());
    let mut settled = BTreeMap::from_iter(expanded.unwrap_or_default().env);
    // A cluster adds no account to an image. Many programs then take the name from here.
    settled.entry("USER".into()).or_insert(USER.into());
    let (mut entries, mut names) = (Vec::new(), BTreeMap::new());
    // These come first, because a variable can refer only to those before it.
    for (&index, source) in &task.sources {
        let from = match source {
            Source::Unset => continue,
            Source::Private(_) => {
                json!({ "secretKeyRef": { "name": secret, "key": index.to_string() } })
            }
            _ => json!(source),
        };
        let mut name = task.written.env[index].0.clone();
        if settled.get(&name) == Some(&marked(index)) {
            settled.remove(&name);
        } else {
            // A later variable has taken its name, and may refer to it.
            name = format!("ORKA_VALUE_{index}");
        }
        entries.push(json!({ "name": name, "valueFrom": from }));
        names.insert(index.to_string(), name);
    }
    entries.extend(settled.into_iter().map(|(name, text)| {
        let pieces = text.split(MARK).enumerate().map(|(place, piece)| {
            match names.get(piece).filter(|_| place % 2 == 1) {
                Some(name) => format!("$({name})"),
                None => literal(piece),
            }
        });
        json!({ "name": name, "value": pieces.collect::<String>() })
    }));
    entries
}
