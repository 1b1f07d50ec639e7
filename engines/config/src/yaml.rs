//! Reading YAML that users write, with errors that name the file, the line and the nearest name.

use std::fmt::Display;
use std::io::ErrorKind;
use std::path::Path;

use orka_host::{FileError, Printable, host_path, user_file};
use serde::de::DeserializeOwned;

use crate::Error;

const LARGEST_FILE: u64 = 1 << 20;

/// Empty if there is no such file.
pub(crate) fn read(file: &Path) -> Result<String, Error> {
    let bytes = match user_file::read(file, LARGEST_FILE) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            if host_path::status(file)?.is_some() {
                return Err(Error::Invalid(format!(
                    "{}: it is a link that leads nowhere; mend or remove it",
                    Printable(file)
                )));
            }
            return refuse_misnamed(file).map(|()| String::new());
        }
        other => other.map_err(FileError::of("read", file))?.0,
    };
    let text = String::from_utf8(bytes)
        .ok()
        .filter(|text| !text.contains('\0'));
    text.ok_or_else(|| {
        Error::Invalid(format!(
            "{}: it is not UTF-8 text; save it as UTF-8",
            Printable(file)
        ))
    })
}

/// For a `file` that is missing: the restrictions in a `.yml` in its place would not apply.
pub fn refuse_misnamed(file: &Path) -> Result<(), Error> {
    let misnamed = file.with_extension("yml");
    match host_path::status(&misnamed)? {
        None => Ok(()),
        Some(_) => Err(Error::Invalid(format!(
            "{}: orka does not read that name; rename it to {}",
            Printable(&misnamed),
            Printable(file.file_name().unwrap_or_default())
        ))),
    }
}

/// The default if `text` has nothing but comments.
pub fn parse<T: DeserializeOwned + Default>(file: &Path, text: &str) -> Result<T, Error> {
    if text.is_empty() {
        return Ok(T::default());
    }
    let parsed: Option<T> = serde_saphyr::from_str(text).map_err(|error| explain(file, &error))?;
    Ok(parsed.unwrap_or_default())
}

/// Quotes no line of the file, since one may hold a secret.
pub fn explain(file: &Path, error: &serde_saphyr::Error) -> Error {
    let line = error.location().map_or(1, |location| location.line());
    match error.without_snippet() {
        serde_saphyr::Error::SerdeUnknownField {
            field, expected, ..
        } => at(file, line, unknown("key", field, expected.iter().copied())),
        other => {
            let cause = other.render_with_formatter(&serde_saphyr::UserMessageFormatter);
            at(
                file,
                line,
                format_args!("{}{}", Printable(cause), remedy(other)),
            )
        }
    }
}

fn remedy(error: &serde_saphyr::Error) -> &'static str {
    use serde_saphyr::Error::{NullIntoString, Unexpected, UnknownAnchor};
    match error {
        UnknownAnchor { .. } => "; put quotes around a value that starts with *",
        NullIntoString { .. } => "; put quotes around a value that starts with ! or is ~",
        Unexpected { expected, .. } => match *expected {
            "mapping start" => "; write KEY: VALUE, with a space after the colon",
            "sequence start" => "; write a list, such as [a, b]",
            "string scalar" => "; write one value, in quotes if it holds a colon",
            _ => "",
        },
        _ => "",
    }
}

pub fn at(file: &Path, line: u64, problem: impl Display) -> Error {
    Error::Invalid(format!("{}:{line}: {problem}", Printable(file)))
}

/// Says that `name` is no known `kind` of thing, and which of `known` is nearest.
pub fn unknown<'a>(kind: &str, name: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let name: String = name.chars().take(80).collect();
    let likeness = |other: &&str| (strsim::jaro_winkler(&name, other) * 1e6) as u32;
    let hint = known
        .into_iter()
        .max_by_key(likeness)
        .map(|nearest| format!("; the nearest is '{}'", Printable(nearest)));
    format!(
        "unknown {kind} '{}'{}",
        Printable(&name),
        hint.unwrap_or_default()
    )
}
