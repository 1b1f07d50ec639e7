//! Following a repository's `objects/info/alternates`, unless a command may have written that file
//! to get at objects that it cannot read.

use std::io;
use std::path::{Path, PathBuf};

use orka_host::host_path::Resolved;

use super::{REACHABLE, UNREACHABLE};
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

/// In directories below the root.
const DEEPEST_WORK_TREE: usize = 64;

/// Further lines for the alternates of the private copy of `git_dir`.
///
/// git-lfs and Python's gitdb read git's objects themselves, and take a relative alternate to start
/// at their working directory, so they would find none of the host's. Git would complain of an
/// absolute one wherever the repository shows at another path. These lines are comments to git. To
/// git-lfs the first kind are paths, which climb to the root and go on from there. For gitdb, the
/// carriage return in the second kind starts a new line.
pub(crate) fn for_other_readers(git_dir: &Path, visible_inside: &Path) -> io::Result<Vec<u8>> {
    let visible = files::normalize(&git_dir.join(visible_inside));
    let path = files::bytes_of(&visible);
    let mut starts = Vec::new();
    if files::exists(&git_dir.join("lfs"))? && !path.contains(&b'\n') {
        starts.push(format!("#{}", "/..".repeat(DEEPEST_WORK_TREE)));
    }
    if visible
        .to_str()
        .is_some_and(|text| !text.contains(char::is_control))
    {
        starts.push("#\r".into());
    }
    let line = |start: &String, part: &str| {
        [start.as_bytes(), path, b"/", part.as_bytes(), b"\n"].concat()
    };
    Ok(starts
        .iter()
        .flat_map(|start| [line(start, REACHABLE), line(start, UNREACHABLE)].concat())
        .collect())
}
