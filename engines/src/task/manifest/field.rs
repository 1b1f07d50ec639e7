//! Judging one value of a document.

use std::time::Duration;

use serde_json::json;
use serde_saphyr::Spanned;

use super::document::{Text, Unsupported};
use crate::task::units;

/// What is wrong, and on which line.
pub(super) struct Fault(pub u64, pub String);

pub(super) fn fault<T>(at: &Spanned<T>, text: impl Into<String>) -> Fault {
    Fault(at.referenced.line(), text.into())
}

/// `text` as `parse` reads it, or a fault that quotes it and says what is `wanted`.
pub(super) fn parsed<T>(
    field: &str,
    text: &Text,
    wanted: &str,
    parse: impl FnOnce(&str) -> Option<T>,
) -> Result<T, Fault> {
    parse(&text.value).ok_or_else(|| {
        fault(
            text,
            format!("{field} cannot be {:.200?}: {wanted}", text.value),
        )
    })
}

pub(super) fn checked(
    field: &str,
    text: &Text,
    wanted: &str,
    is_valid: impl FnOnce(&str) -> bool,
) -> Result<String, Fault> {
    parsed(field, text, wanted, |text| {
        is_valid(text).then(|| text.to_owned())
    })
}

/// Refuses `field` unless its value is empty, as a cluster's defaults are.
pub(super) fn unsupported(field: &str, value: &Unsupported, remedy: &str) -> Result<(), Fault> {
    let empty = [json!(null), json!(false), json!(0), json!(""), json!([])];
    match value {
        Some(given) if !empty.contains(&given.value) => {
            Err(fault(given, format!("{field} is not supported; {remedy}")))
        }
        _ => Ok(()),
    }
}

fn is_label(text: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    !text.is_empty()
        && text.chars().all(is_allowed)
        && !text.starts_with('-')
        && !text.ends_with('-')
}

pub(super) fn object_name(field: &str, text: &Text) -> Result<String, Fault> {
    let wanted =
        "use up to 253 lower-case letters, digits, '-' and '.', with a letter or digit at each end";
    checked(field, text, wanted, |text| {
        text.len() <= 253 && text.split('.').all(is_label)
    })
}

pub(super) fn namespace(text: &Text) -> Result<String, Fault> {
    let wanted =
        "use up to 63 lower-case letters, digits and '-', with a letter or digit at each end";
    checked("namespace", text, wanted, |text| {
        text.len() <= 63 && is_label(text)
    })
}

pub(super) fn duration(field: &str, text: &Text) -> Result<Duration, Fault> {
    parsed(
        field,
        text,
        "write a Go duration, such as 90s, 20m or 1h30m",
        units::duration,
    )
}
