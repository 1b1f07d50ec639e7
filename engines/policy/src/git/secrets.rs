//! Which of a repository's paths are to be hidden, whether or not they exist now.

use std::io;
use std::path::{Path, PathBuf};

use orka_host::host_path::{is_within, join};

use crate::files::{bytes_of, name_of, path_of};
use crate::shadow::{
    Hidden, NameMatcher, Origin, PATTERN_FILE, Reason, Shadows, backups, built_in,
};

/// A path is a secret if it is one in any of the repository's work trees that show.
pub(crate) struct Secrets<'a> {
    shadows: &'a Shadows,
    /// Only those in which something can be hidden.
    work_trees: Vec<PathBuf>,
    /// Git lists a directory's names together, so what is known of the last one is kept.
    last: Option<(Vec<u8>, Vec<Directory<'a>>)>,
}

struct Directory<'a> {
    path: PathBuf,
    patterns: NameMatcher<'a>,
}

impl<'a> Secrets<'a> {
    pub(crate) fn new(shadows: &'a Shadows, work_trees: &[PathBuf]) -> Self {
        let can_hide = |work_tree: &&PathBuf| {
            let mut trees = shadows
                .patterns()
                .filter(|(tree, _)| is_within(tree, work_tree) || is_within(work_tree, tree));
            trees.any(|(_, mut patterns)| patterns.next().is_some())
                || aliases_in(shadows, work_tree).next().is_some()
        };
        Self {
            shadows,
            work_trees: work_trees.iter().filter(can_hide).cloned().collect(),
            last: None,
        }
    }

    pub(crate) fn can_exist(&self) -> bool {
        !self.work_trees.is_empty()
    }

    /// `name` is relative to a work tree.
    pub(crate) fn include(&mut self, name: &Path) -> io::Result<bool> {
        let whole = bytes_of(name);
        if whole
            .split(|&byte| byte == b'/')
            .any(|part| matches!(part, b"" | b"." | b".."))
        {
            return Ok(false);
        }
        let slash = whole.iter().rposition(|&byte| byte == b'/');
        let (parent, own) = slash.map_or((&b""[..], whole), |slash| {
            (&whole[..slash], &whole[slash + 1..])
        });
        let (_, directories) = match &mut self.last {
            Some(last) if last.0 == parent => last,
            last => {
                let enter = |work_tree: &PathBuf| {
                    let path = join(work_tree, path_of(parent));
                    let patterns = self
                        .shadows
                        .matcher_in(path.clone())
                        .map_err(io::Error::other)?;
                    io::Result::Ok(Directory { path, patterns })
                };
                last.insert((
                    parent.to_vec(),
                    self.work_trees
                        .iter()
                        .map(enter)
                        .collect::<Result<_, _>>()?,
                ))
            }
        };
        for Directory { path, patterns } in directories {
            let is_matched = own != PATTERN_FILE.as_bytes()
                && patterns.hides(own, false).map_err(io::Error::other)?;
            if is_matched
                || self
                    .shadows
                    .covering(&path.join(path_of(own)))
                    .is_some_and(is_hidden_by_path)
            {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

/// The secrets in `directory` that none of the user's patterns matches.
pub(crate) fn aliases_in<'a>(
    shadows: &'a Shadows,
    directory: &'a Path,
) -> impl Iterator<Item = &'a Path> {
    let aliases = shadows.hidden().filter(|&hidden| is_hidden_by_path(hidden));
    aliases
        .map(|(path, _)| path)
        .filter(move |path| is_within(path, directory))
}

/// An editor's copies are left out. They come and go, and each change would call for a new private copy.
fn is_hidden_by_path((path, hidden): (&Path, &Hidden)) -> bool {
    match &hidden.reason {
        Reason::Pattern(pattern) => {
            pattern.origin == Origin::BuiltIn
                && !backups::is_copy_of(name_of(path), built_in::is_env_file)
        }
        reason => matches!(reason, Reason::Alias(_)),
    }
}
