//! Reading a pattern file.

use std::io::ErrorKind;
use std::path::Path;
use std::sync::Arc;

use orka_host::{host_path, user_file};

use super::{Error, Pattern};

/// Room for some 30,000 patterns.
pub(crate) const LARGEST_FILE: u64 = 1024 * 1024;

pub(super) type Patterns = Vec<Arc<Pattern>>;

/// `None` if there is no file. A dangling link is an error.
pub(crate) fn content_of(path: &Path) -> Result<Option<Vec<u8>>, Error> {
    match user_file::read(path, LARGEST_FILE) {
        Ok((content, _)) => Ok(Some(content)),
        Err(error)
            if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
                && host_path::status(path)?.is_none() =>
        {
            Ok(None)
        }
        Err(source) => Err(Error::Unreadable {
            path: path.to_owned(),
            source,
        }),
    }
}

/// The patterns at `path`, and the bytes that they came from. Any bad line is an error.
pub(super) fn read(path: &Path) -> Result<Option<(Patterns, Vec<u8>)>, Error> {
    let Some(content) = content_of(path)? else {
        return Ok(None);
    };
    let (patterns, errors) = Pattern::parse_file(path, &content);
    errors
        .into_iter()
        .next()
        .map_or(Ok(Some((patterns, content))), Err)
}

pub(super) fn negations(patterns: &[Arc<Pattern>]) -> Patterns {
    let negations = patterns.iter().filter(|pattern| pattern.is_negation());
    negations.cloned().collect()
}
