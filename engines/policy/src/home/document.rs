//! Settings files in JSON or TOML: reading one as a tree of keys, and changing some keys in place.
//!
//! An edit keeps the rest of the text as it is, comments and order included.

use std::path::Path;

use jsonc_parser::ParseOptions;
use jsonc_parser::cst::{CstInputValue, CstRootNode};
use serde_json::{Map, Value};
use toml_edit::{DocumentMut, Item, TableLike};

/// The keys that lead to a value, and the new value. `None` removes it.
pub(crate) type Edit = (Vec<String>, Option<Value>);

const BYTE_ORDER_MARK: &str = "\u{feff}";

fn is_toml(path: &Path) -> bool {
    path.extension().is_some_and(|ending| ending == "toml")
}

/// The byte order mark, if there is one, and the rest.
fn text_of(content: &[u8]) -> Option<(&str, &str)> {
    let text = str::from_utf8(content).ok()?;
    Some(text.split_at(text.len() - text.trim_start_matches(BYTE_ORDER_MARK).len()))
}

/// `None` unless `content` is an object, or holds nothing. JSON may have comments.
pub fn parse(path: &Path, content: &[u8]) -> Option<Value> {
    let (_, text) = text_of(content)?;
    if is_toml(path) {
        return Some(from_table(text.parse::<DocumentMut>().ok()?.as_table()));
    }
    match jsonc_parser::parse_to_serde_value(text, &ParseOptions::default()).ok()? {
        Value::Null => Some(Map::new().into()),
        value => value.is_object().then_some(value),
    }
}

pub(crate) fn get<'a>(document: &'a Value, keys: &[String]) -> Option<&'a Value> {
    keys.iter().try_fold(document, |value, key| value.get(key))
}

/// Makes objects on the way, in place of whatever else is there.
pub(crate) fn set(document: &mut Value, (keys, new): &Edit) {
    let Some((last, parents)) = keys.split_last() else {
        return;
    };
    if new.is_none() && get(document, keys).is_none() {
        return;
    }
    let parent = parents.iter().fold(document, |parent, key| {
        let child = &mut parent[key];
        if !child.is_object() {
            *child = Map::new().into();
        }
        child
    });
    match (new, parent.as_object_mut()) {
        (Some(new), Some(parent)) => drop(parent.insert(last.clone(), new.clone())),
        (None, Some(parent)) => drop(parent.remove(last)),
        (_, None) => {}
    }
}

/// `content` with the `edits` made. `None` if the result would not read back as intended, as when
/// the file has a key twice.
pub(crate) fn edit(path: &Path, content: &[u8], edits: &[Edit]) -> Option<Vec<u8>> {
    let (mut expected, (mark, text)) = (parse(path, content)?, text_of(content)?);
    let is_needed = |edit: &&Edit| {
        let differs = get(&expected, &edit.0) != edit.1.as_ref();
        set(&mut expected, edit);
        differs
    };
    let edits = Vec::from_iter(edits.iter().filter(is_needed));
    let edited = match is_toml(path) {
        _ if edits.is_empty() => text.to_owned(),
        true => edit_toml(text, &edits)?,
        false => edit_json(text, &edits)?,
    };
    let edited = [mark, &edited].concat().into_bytes();
    (parse(path, &edited)? == expected).then_some(edited)
}

fn edit_json(text: &str, edits: &[&Edit]) -> Option<String> {
    let root = CstRootNode::parse(text, &ParseOptions::default()).ok()?;
    for (keys, new) in edits {
        let (last, parents) = keys.split_last()?;
        let parent = (parents.iter()).fold(root.object_value_or_set(), |parent, key| {
            parent.object_value_or_set(key)
        });
        match (parent.get(last), new) {
            (Some(property), Some(new)) => property.set_value(to_json(new)),
            (None, Some(new)) => drop(parent.append(last, to_json(new))),
            (property, None) => property?.remove(),
        }
    }
    Some(root.to_string())
}

fn to_json(value: &Value) -> CstInputValue {
    match value {
        Value::Null => CstInputValue::Null,
        Value::Bool(value) => CstInputValue::Bool(*value),
        Value::Number(number) => CstInputValue::Number(number.to_string()),
        Value::String(text) => CstInputValue::String(text.clone()),
        Value::Array(items) => CstInputValue::Array(items.iter().map(to_json).collect()),
        Value::Object(fields) => CstInputValue::Object(
            (fields
                .iter()
                .map(|(key, value)| (key.clone(), to_json(value))))
            .collect(),
        ),
    }
}

fn edit_toml(text: &str, edits: &[&Edit]) -> Option<String> {
    let mut document: DocumentMut = text.parse().ok()?;
    for (keys, new) in edits {
        let (last, parents) = keys.split_last()?;
        let (mut parent, mut is_inline) = (document.as_table_mut() as &mut dyn TableLike, false);
        for key in parents {
            if !parent.get(key).is_some_and(Item::is_table_like) {
                let mut table = toml_edit::Table::new();
                table.set_implicit(true);
                match is_inline {
                    true => parent.insert(key, toml_edit::value(table.into_inline_table())),
                    false => parent.insert(key, table.into()),
                };
            }
            let child = parent.get_mut(key)?;
            is_inline = child.is_inline_table();
            parent = child.as_table_like_mut()?;
        }
        match (parent.get_mut(last).and_then(Item::as_value_mut), new) {
            (Some(old), Some(new)) => {
                let comments = old.decor().clone();
                *old = to_toml(new)?;
                *old.decor_mut() = comments;
            }
            (None, Some(new)) => drop(parent.insert(last, to_toml(new)?.into())),
            (_, None) => {
                parent.remove(last);
                // A table that has no header of its own would vanish with its last key.
                if parent.is_empty() && !parents.is_empty() {
                    keep_empty_table(&mut document, parents);
                }
            }
        }
    }
    Some(document.to_string())
}

fn keep_empty_table(document: &mut DocumentMut, keys: &[String]) {
    match (keys.iter()).try_fold(document.as_item_mut(), |item, key| item.get_mut(key)) {
        Some(Item::Table(table)) => {
            table.set_implicit(false);
            table.set_dotted(false);
        }
        Some(Item::Value(toml_edit::Value::InlineTable(table))) => table.set_dotted(false),
        _ => {}
    }
}

fn to_toml(value: &Value) -> Option<toml_edit::Value> {
    Some(match value {
        Value::Null => return None,
        Value::Bool(value) => (*value).into(),
        Value::Number(number) => {
            (number.as_i64().map(Into::into)).or(number.as_f64().map(Into::into))?
        }
        Value::String(text) => text.into(),
        Value::Array(items) => items.iter().map(to_toml).collect::<Option<_>>()?,
        Value::Object(fields) => (fields.iter())
            .map(|(key, value)| Some((key, to_toml(value)?)))
            .collect::<Option<_>>()?,
    })
}

fn from_table(table: &dyn TableLike) -> Value {
    let field = |(key, item): (&str, &Item)| {
        let value = match item {
            Item::None => Value::Null,
            Item::Value(value) => from_toml(value),
            Item::Table(table) => from_table(table),
            Item::ArrayOfTables(tables) => tables.iter().map(|table| from_table(table)).collect(),
        };
        (key.to_owned(), value)
    };
    table.iter().map(field).collect()
}

fn from_toml(value: &toml_edit::Value) -> Value {
    use toml_edit::Value::{Array, Boolean, Datetime, Float, InlineTable, Integer, String};
    match value {
        String(text) => text.value().as_str().into(),
        Integer(number) => (*number.value()).into(),
        Float(number) => (*number.value()).into(),
        Boolean(value) => (*value.value()).into(),
        Datetime(time) => time.value().to_string().into(),
        Array(items) => items.iter().map(from_toml).collect(),
        InlineTable(table) => from_table(table),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn values() -> impl Strategy<Value = Value> {
        let text = r#"[a"'\\\n#\]\x00\x1b é/]{0,5}"#;
        let leaf = prop_oneof![
            any::<bool>().prop_map(Value::from),
            any::<i64>().prop_map(Value::from),
            text.prop_map(Value::from)
        ];
        leaf.prop_recursive(2, 6, 3, move |inner| {
            prop_oneof![
                prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
                prop::collection::vec((text, inner), 0..3).prop_map(Value::from_iter),
            ]
        })
    }

    proptest! {
        #[test]
        fn any_edit_reads_back_and_keeps_the_comments(
            edits in prop::collection::vec((prop::collection::vec(r#"[abc]|[."\\\n=]{1,2}"#, 1..4), prop::option::of(values())), 0..5)
        ) {
            for (name, content) in [
                ("a.json", "\u{feff}// mine\r\n{\r\n  \"z\": 1,\r\n  \"a\": {\"b\": [1]},\r\n}\r\n"),
                ("a.toml", "# mine\nz = 1\nc.a = 2\nb = { a = 1, b.c = 2 }\n[a.b]\nc = 'x'\n[[a.c]]\na = 1\n"),
            ] {
                let edited = edit(name.as_ref(), content.as_bytes(), &edits);
                prop_assert!(edited.is_some(), "{name}");
                prop_assert!(String::from_utf8(edited.unwrap()).unwrap().contains(" mine"));
            }
        }
    }
}
