//! Patterns whose way leads through a link, as `/config/key` does if `config` points at `v2`.
//!
//! The search follows no link. Instead, the rest of the pattern gets a search of its own in the
//! link's target, which from then on counts as one more tree.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::Pattern;
use super::rules::Rules;
use crate::host_path::{self, Error, Resolved, is_within};

/// A tree to search, which need not exist yet.
#[derive(Clone, Debug)]
pub(super) struct Search {
    pub(super) root: PathBuf,
    pub(super) is_directory: bool,
    pub(super) rules: Arc<Rules>,
    /// The links without which the next run would not make this search.
    pub(super) ways: Vec<Resolved>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Crossings {
    /// Those that the user asked for.
    pub(super) trees: Vec<PathBuf>,
    /// Many links may lead to one directory.
    seen: BTreeSet<(PathBuf, String)>,
}

/// Where `link` leads, or will once its target has been made.
pub(super) fn way_from(link: &Path) -> Result<Resolved, Error> {
    host_path::if_present(link, host_path::resolve(link))?
        .map_or_else(|| host_path::resolve_as_far_as_it_exists(link), Ok)
}

impl Crossings {
    pub(super) fn new(trees: &[&Path]) -> Self {
        Self {
            trees: trees.iter().map(PathBuf::from).collect(),
            seen: BTreeSet::new(),
        }
    }

    /// The new searches for `rest` at the end of `way`, whose first link `outer` has met.
    pub(super) fn beyond(
        &mut self,
        way: Resolved,
        mut rest: Vec<Arc<Pattern>>,
        outer: &Search,
    ) -> Result<Vec<Search>, Error> {
        let target = way.real.clone();
        rest.retain(|pattern| self.seen.insert((target.clone(), pattern.text.clone())));
        if rest.is_empty() {
            return Ok(Vec::new());
        }
        let trees = self.trees.iter();
        let roots: Vec<&PathBuf> = if trees.clone().any(|tree| is_within(&target, tree)) {
            vec![&target]
        } else {
            trees.filter(|tree| is_within(tree, &target)).collect()
        };
        let rules = Arc::new(Rules::new(&[(target.clone(), &rest)]));
        let ways = [&outer.ways[..], &[way]].concat();
        let search = |root: &PathBuf| {
            Ok(Search {
                root: root.clone(),
                is_directory: host_path::status(root)?.is_some_and(|found| found.is_dir()),
                rules: rules.clone(),
                ways: ways.clone(),
            })
        };
        roots.into_iter().map(search).collect()
    }
}
