//! Following a repository's `objects/info/alternates`, unless a command may have written that file
//! to get at objects that it cannot read.

use std::io;
use std::path::{Path, PathBuf};

use orka_host::host_path::Resolved;

use crate::context::Context;
use crate::files::{self, path_of};

const MOST_ALTERNATES: usize = 32;

/// Where a repository's objects are.
pub(crate) enum Alternates {
    /// In these directories: its own, and those that its alternates name.
    Trusted(Vec<PathBuf>),
    /// A command may have named another repository in the sandbox, to read that one's secrets
    /// through this one.
    IntoCopy,
    /// A command may have named a directory that it cannot read.
    IntoHidden,
}

pub(crate) fn object_directories(
    common_dir: &Path,
    context: Context<'_>,
) -> io::Result<Alternates> {
    let (mut directories, mut next) = (vec![common_dir.join("objects")], 0);
    while let Some(directory) = directories
        .get(next)
        .cloned()
        .filter(|_| next < MOST_ALTERNATES)
    {
        next += 1;
        let file = directory.join("info/alternates");
        let content = files::read(&file, files::LARGEST_TEXT)?.unwrap_or_default();
        for line in files::lines(&content).filter(|line| !matches!(line, [] | [b'#', ..])) {
            let found = files::resolve(&directory.join(path_of(line)))?;
            let Some(Resolved { real, links, .. }) =
                found.filter(|found| !directories.contains(&found.real))
            else {
                continue;
            };
            if links
                .iter()
                .map(|link| &link.path)
                .chain([&file])
                .any(|path| context.records.suspects(path))
            {
                if !context.trees.contain(&real) || context.shadows.first_in(&real).is_some() {
                    return Ok(Alternates::IntoHidden);
                } else if context.is_in_git_dir(&real) {
                    return Ok(Alternates::IntoCopy);
                }
            }
            directories.push(real);
        }
    }
    Ok(Alternates::Trusted(directories))
}
