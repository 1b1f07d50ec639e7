//! Which patterns apply to a tree: the global file's, those of `.orkashadow` files, and `--shadow`.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::rules::Rules;
use super::{Error, Origin, PATTERN_FILE, Pattern};
use crate::user_file;

/// Room for some 30,000 patterns.
const LARGEST_FILE: u64 = 1024 * 1024;

pub(super) struct Sources {
    global: Vec<Arc<Pattern>>,
    command_line: Vec<Arc<Pattern>>,
    /// By directory, for those that have been looked in.
    local: BTreeMap<PathBuf, Vec<Arc<Pattern>>>,
    /// The pattern files that exist.
    pub(super) files: Vec<PathBuf>,
}

impl Sources {
    pub(super) fn new(global_file: Option<&Path>, command_line: &[String]) -> Result<Self, Error> {
        let mut sources = Self {
            global: Vec::new(),
            command_line: Vec::new(),
            local: BTreeMap::new(),
            files: Vec::new(),
        };
        if let Some(path) = global_file {
            sources.global = sources.read(path)?;
        }
        for text in command_line {
            let pattern =
                Pattern::parse(text, Origin::CommandLine)?.ok_or_else(|| Error::Pattern {
                    origin: Origin::CommandLine,
                    pattern: text.clone(),
                    cause: "it is empty or a comment; write \\# for a name that starts with #"
                        .to_owned(),
                })?;
            sources.command_line.push(Arc::new(pattern));
        }
        Ok(sources)
    }

    fn read(&mut self, path: &Path) -> Result<Vec<Arc<Pattern>>, Error> {
        match user_file::read(path, LARGEST_FILE) {
            Ok((content, _)) => {
                self.files.push(path.to_owned());
                Pattern::parse_file(path, &content)
            }
            Err(error) if is_absent(path, error.kind()) => Ok(Vec::new()),
            Err(source) => Err(Error::Unreadable {
                path: path.to_owned(),
                source,
            }),
        }
    }

    /// The rules for the tree at `root`; for a file, those of the directory that it is in.
    pub(super) fn rules_for(&mut self, root: &Path, is_directory: bool) -> Result<Rules, Error> {
        let own = if is_directory {
            root
        } else {
            root.parent().unwrap_or(root)
        };
        let mut directories: Vec<&Path> = own.ancestors().collect();
        // The outermost repository, so that a `.git` planted further in cannot cut the search short.
        let repositories: Vec<&Path> = directories
            .iter()
            .rev()
            .copied()
            .filter(|directory| is_repository(directory))
            .collect();
        if let Some(outermost) = repositories.first() {
            directories
                .retain(|directory| directory.as_os_str().len() >= outermost.as_os_str().len());
        }
        for &directory in &directories {
            if !self.local.contains_key(directory) {
                let patterns = self.read(&directory.join(PATTERN_FILE))?;
                self.local.insert(directory.to_owned(), patterns);
            }
        }

        // The global patterns hide no less in a repository's subdirectory than at its root.
        let global_bases = repositories
            .into_iter()
            .filter(|&repository| repository != own)
            .chain([own]);
        let mut layers: Vec<(PathBuf, &[Arc<Pattern>])> = global_bases
            .map(|base| (base.to_owned(), &*self.global))
            .collect();
        layers.extend(
            directories
                .into_iter()
                .rev()
                .map(|directory| (directory.to_owned(), &*self.local[directory])),
        );
        layers.push((own.to_owned(), &self.command_line));
        Ok(Rules::new(&layers))
    }
}

/// Whether a failure to open `path` means that no such file is there. A dangling link is one
/// that cannot be read.
fn is_absent(path: &Path, failure: ErrorKind) -> bool {
    matches!(failure, ErrorKind::NotFound | ErrorKind::NotADirectory)
        && rustix::fs::lstat(path).is_err()
}

fn is_repository(directory: &Path) -> bool {
    rustix::fs::lstat(directory.join(".git")).is_ok()
}
