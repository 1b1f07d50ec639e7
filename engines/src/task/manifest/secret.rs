//! From a Secret's document to its files.

use std::collections::BTreeMap;

use base64::Engine;
use serde_saphyr::Spanned;

use super::document::SecretData;
use super::field::{Fault, fault};

/// As in Kubernetes.
const MOST_BYTES: usize = 1 << 20;

/// `stringData` wins over `data`.
pub(super) fn files(
    encoded: Option<Spanned<SecretData>>,
    plain: Option<Spanned<SecretData>>,
) -> Result<BTreeMap<String, Vec<u8>>, Fault> {
    let mut files = BTreeMap::new();
    let mut total = 0;
    for (entries, is_encoded) in [(encoded, true), (plain, false)] {
        for (key, text) in entries.into_iter().flat_map(|entries| entries.value.0) {
            let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
            if !(1..=253).contains(&key.len())
                || !key.chars().all(is_allowed)
                || key == "."
                || key.starts_with("..")
            {
                return Err(fault(
                    &text,
                    "a Secret's key must be a file name of letters, digits, '-', '_' and '.'",
                ));
            }
            let content = match is_encoded {
                true => base64::engine::general_purpose::STANDARD
                    .decode(text.value.replace(['\r', '\n'], ""))
                    .map_err(|_| {
                        fault(
                            &text,
                            format!(
                                "the value of {key} is not base64; put plain text under stringData"
                            ),
                        )
                    })?,
                false => text.value.as_bytes().to_vec(),
            };
            total += content.len();
            if total > MOST_BYTES {
                return Err(fault(&text, "a Secret holds at most 1 MiB"));
            }
            files.insert(key, content);
        }
    }
    Ok(files)
}
