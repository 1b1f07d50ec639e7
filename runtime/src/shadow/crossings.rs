//! Patterns whose way leads through a link, as `/config/key` does if `config` points at `v2`.
//!
//! The search follows no link. Instead, the rest of the pattern gets a search of its own in the
//! link's target, which from then on counts as one more tree.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::rules::Rules;
use super::{Error, Pattern};
use crate::host_path::{self, Resolved, is_within};

/// A tree to search.
pub(super) struct Search {
    pub(super) root: PathBuf,
    pub(super) is_directory: bool,
    pub(super) rules: Rules,
    /// The links without which the next run would not make this search.
    pub(super) ways: Vec<Resolved>,
}

pub(super) struct Crossings<'a> {
    trees: &'a [&'a Path],
    /// Many links may lead to one directory.
    seen: HashSet<(PathBuf, String)>,
}

impl<'a> Crossings<'a> {
    pub(super) fn new(trees: &'a [&'a Path]) -> Self {
        Self {
            trees,
            seen: HashSet::new(),
        }
    }

    /// The searches for `rest` beyond `link`, which `outer` has met.
    pub(super) fn beyond(
        &mut self,
        link: &Path,
        mut rest: Vec<Arc<Pattern>>,
        outer: &Search,
    ) -> Result<Vec<Search>, Error> {
        let Some(way) = host_path::if_present(link, host_path::resolve(link))? else {
            return Ok(Vec::new());
        };
        let target = way.real.clone();
        rest.retain(|pattern| self.seen.insert((target.clone(), pattern.text.clone())));
        if rest.is_empty() {
            return Ok(Vec::new());
        }
        let trees = self.trees.iter().copied();
        let roots: Vec<&Path> = if trees.clone().any(|tree| is_within(&target, tree)) {
            vec![&target]
        } else {
            trees.filter(|tree| is_within(tree, &target)).collect()
        };
        let ways = [&outer.ways[..], &[way]].concat();
        let search = |root: &Path| {
            Ok(Search {
                root: root.to_owned(),
                is_directory: host_path::status(root)?.is_some_and(|found| found.is_dir()),
                rules: Rules::new(&[(target.clone(), &rest)]),
                ways: ways.clone(),
            })
        };
        roots.into_iter().map(search).collect()
    }
}
