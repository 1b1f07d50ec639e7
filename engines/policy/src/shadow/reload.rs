//! The patterns that the host adds during a run.
//!
//! They can only hide more. Each change to a file gives rules of their own, made of its new lines
//! and its negations, so a `!` line that appears during a run cannot lift an earlier pattern.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::file::{self, Patterns};
use super::host_paths::HostPaths;
use super::rules::Layer;
use super::{Error, PATTERN_FILE, Pattern};

#[derive(Clone, Debug, Default)]
pub(super) struct Reload {
    pub(super) host_paths: HostPaths,
    /// Those of `--shadow`, which come last here too.
    negations: Patterns,
    files: BTreeMap<PathBuf, Applied>,
}

#[derive(Clone, Debug, Default)]
struct Applied {
    bases: BTreeSet<PathBuf>,
    patterns: Patterns,
}

impl Reload {
    pub(super) fn new(host_paths: HostPaths, command_line: &[Arc<Pattern>]) -> Self {
        Self {
            host_paths,
            negations: file::negations(command_line),
            files: BTreeMap::new(),
        }
    }

    /// Notes that `file`, which need not exist, applies in `base`, and has had these `patterns`.
    pub(super) fn note(&mut self, file: &Path, base: &Path, patterns: &[Arc<Pattern>]) {
        let applied = self.files.entry(file.to_owned()).or_default();
        applied.bases.insert(base.to_owned());
        if applied.patterns.is_empty() {
            applied.patterns = patterns.to_vec();
        }
    }

    pub(super) fn files(&self) -> impl Iterator<Item = &Path> {
        self.files.keys().map(PathBuf::as_path)
    }

    /// The layers that `file` has gained since it was last read, and the errors of its bad lines.
    pub(super) fn read(&mut self, file: &Path) -> (Vec<Layer>, Vec<Error>) {
        if let Some(directory) = file.parent().filter(|_| file.ends_with(PATTERN_FILE)) {
            self.note(file, directory, &[]);
        }
        let (mut patterns, errors) = match file::content_of(file) {
            Ok(content) => Pattern::parse_file(file, &content.unwrap_or_default()),
            Err(error) => (Vec::new(), vec![error]),
        };
        let Some(applied) = self.files.get_mut(file) else {
            return (Vec::new(), errors);
        };
        let known = BTreeSet::from_iter(applied.patterns.iter().map(|pattern| &pattern.text));
        patterns.retain(|pattern| pattern.is_negation() || !known.contains(&pattern.text));
        let before = applied.patterns.len();
        let hiding = patterns.iter().filter(|pattern| !pattern.is_negation());
        applied.patterns.extend(hiding.cloned());
        let bases = applied
            .bases
            .iter()
            .filter(|_| applied.patterns.len() > before);
        (
            bases.map(|base| (base.clone(), patterns.clone())).collect(),
            errors,
        )
    }

    /// `layers` from [`Reload::read`], made complete for the tree `root`.
    pub(super) fn complete(
        &self,
        mut layers: Vec<Layer>,
        root: &Path,
    ) -> Result<Vec<Layer>, Error> {
        layers.push((root.to_owned(), self.negations.clone()));
        self.host_paths.expand(layers)
    }

    /// Forgets the files whose directories are gone.
    pub(super) fn prune(&mut self) {
        self.files
            .retain(|_, applied| applied.bases.iter().any(|base| base.exists()));
    }
}
