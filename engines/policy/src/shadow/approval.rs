//! The user's approval of the `!` lines in a pattern file that appeared during a run.

use std::path::Path;
use std::sync::Arc;

use super::{Error, FromSandbox, PATTERN_FILE, Pattern, file};
use crate::trust::{Author, Records};

/// Approves the pattern file `path`, or if that is a directory, those in it and above it, as they
/// are now. Returns the negations that take effect by this.
pub fn approve(
    path: &Path,
    records: &Records,
    is_from_sandbox: FromSandbox<'_>,
) -> Result<Vec<Arc<Pattern>>, Error> {
    let files = match path.is_dir() {
        true => path
            .ancestors()
            .map(|directory| directory.join(PATTERN_FILE))
            .collect(),
        false => vec![path.to_owned()],
    };
    let mut approved = Vec::new();
    for file in files {
        let Some((mut patterns, content)) = file::read(&file)? else {
            continue;
        };
        patterns.retain(|pattern| pattern.is_negation());
        let is_distrusted = match records.author_of(&file, &content) {
            Author::Approved => false,
            Author::User { .. } => is_from_sandbox(&file, &content),
            Author::PossiblySandbox => true,
        };
        if !patterns.is_empty() && is_distrusted {
            records.approve(&file, &content)?;
            approved.append(&mut patterns);
        }
    }
    Ok(approved)
}
