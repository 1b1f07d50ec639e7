//! The one search for what to hide, which serves both the launch and the watcher.
//!
//! [`Search::run`] says what a subtree should have hidden and guarded. The launch asks about `/`.
//! The watcher asks about each path that has changed, and mounts what is missing.
//!
//! A pattern may lead through a link, as `/config/key` does if `config` points at `v2`. The rest of
//! the pattern, here `/key`, then gets a scope of its own in the link's target.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use orka_host::host_path::{self, Resolved, is_within};

use super::aliases::AliasResolver;
use super::links::{self, BeforeReading, Links, Reach, Role};
use super::rules::Rules;
use super::select::{ByPatterns, Finding};
use super::sources::Sources;
use super::{Error, Guard, Hidden, Pattern, Reason};

/// A tree, which need not exist yet, and the rules that apply in it.
#[derive(Clone, Debug)]
pub(super) struct Scope {
    pub(super) root: PathBuf,
    pub(super) rules: Arc<Rules>,
    /// The links that have led here from a tree that the user asked for.
    reached_through: Vec<Resolved>,
}

/// The patterns of a job, and the links that they have been found to depend on.
#[derive(Clone, Debug, Default)]
pub struct Search {
    /// Those that the user asked for.
    trees: Vec<PathBuf>,
    /// Those of them that are closed to us. Their owner could open them from inside.
    closed_trees: Vec<PathBuf>,
    pub(super) scopes: Vec<Scope>,
    /// Each link's target, with a pattern that has a scope there. Many links may lead to one directory.
    known_targets: BTreeSet<(PathBuf, String)>,
    links: Links,
}

/// How a watcher takes part in a search.
#[derive(Clone, Copy)]
#[allow(missing_debug_implementations)]
pub struct Watching<'a> {
    /// Gets each directory that the result depends on, before it is read. If it starts to watch
    /// that, no later change goes unseen.
    pub before_reading: &'a (dyn Fn(&Path) + Sync),
    /// Whether a match has its mount already. It is then left out, and so are its other names.
    pub is_covered: &'a dyn Fn(&Path) -> bool,
}

/// What a subtree should have, by real host path.
#[derive(Debug, Default)]
pub struct Found {
    /// None lies inside another.
    pub hidden: BTreeMap<PathBuf, Hidden>,
    /// The links, and the directories, without which the next launch would not find the hidden paths.
    pub guarded: BTreeMap<PathBuf, Guard>,
    pub(super) pattern_files: Vec<PathBuf>,
    /// The entries named `.git`.
    pub(super) repositories: Vec<PathBuf>,
}

/// One call of [`Search::run`], until the matches are known.
struct Round<'a> {
    before_reading: BeforeReading<'a>,
    matches: Vec<(PathBuf, Reason)>,
    found: Found,
}

impl Search {
    pub(super) fn new(trees: &[&Path], sources: &mut Sources<'_>) -> Result<Self, Error> {
        let mut search = Self {
            trees: trees.iter().map(PathBuf::from).collect(),
            ..Self::default()
        };
        for &tree in trees {
            let is_directory = host_path::status(tree)?.is_some_and(|found| found.is_dir());
            match sources.rules_for(tree, is_directory) {
                Err(Error::Path(error)) if error.is_refusal() => {
                    search.closed_trees.push(tree.to_owned())
                }
                rules => search.scopes.push(Scope {
                    root: tree.to_owned(),
                    rules: Arc::new(rules?),
                    reached_through: Vec::new(),
                }),
            }
        }
        Ok(search)
    }

    /// What to hide and guard because of what is at or below `path`, or of a link that leads there.
    pub fn run(&mut self, path: &Path, watching: Option<Watching<'_>>) -> Result<Found, Error> {
        let closed = self
            .closed_trees
            .iter()
            .filter(|tree| is_within(tree, path));
        let mut round = Round {
            before_reading: watching.map(|watching| watching.before_reading),
            matches: closed
                .map(|tree| (tree.clone(), Reason::Unlistable))
                .collect(),
            found: Found::default(),
        };
        let (in_patterns, hidden_links): (Vec<_>, Vec<_>) = self
            .links
            .depending_on(path)
            .into_iter()
            .partition(|(_, role)| *role == Role::InPattern);
        // The links come first, so that the way to each target is watched before that is read.
        let links = in_patterns.iter().map(|(link, _)| link.as_path());
        for place in links.filter(|link| !is_within(link, path)).chain([path]) {
            self.match_patterns(place, &mut round)?;
        }

        let Round {
            before_reading,
            matches,
            mut found,
        } = round;
        let mut aliases = AliasResolver::new(&self.trees, before_reading);
        for (path, reason) in matches {
            if !watching.is_some_and(|watching| (watching.is_covered)(&path)) {
                aliases.hide(path, reason)?;
            }
        }
        for (link, role) in hidden_links {
            aliases.hide_target(&link, role)?;
        }
        found.hidden = aliases.finish(&mut self.links, &mut found.guarded)?;
        Ok(found)
    }

    /// Searches the part of each scope that is at or below `place`, and all of each new scope.
    fn match_patterns(&mut self, place: &Path, round: &mut Round<'_>) -> Result<(), Error> {
        let (known, mut next) = (self.scopes.len(), 0);
        while let Some(scope) = self.scopes.get(next) {
            if next >= known || is_within(&scope.root, place) {
                let scope = scope.clone();
                self.match_in(&scope, &scope.root, round)?;
            } else if is_within(place, &scope.root) {
                self.match_in(&scope.clone(), place, round)?;
            }
            next += 1;
        }
        Ok(())
    }

    fn match_in(
        &mut self,
        scope: &Scope,
        place: &Path,
        round: &mut Round<'_>,
    ) -> Result<(), Error> {
        let selector = ByPatterns {
            rules: &scope.rules,
            before_reading: round.before_reading,
        };
        let earlier = round.matches.len();
        for finding in selector.findings_at(place, place == scope.root)? {
            match finding {
                Finding::Hide(path, reason) => round.matches.push((path, reason)),
                Finding::PatternFile(path) => round.found.pattern_files.push(path),
                Finding::Repository(path) => round.found.repositories.push(path),
                Finding::LinkInPattern(link, rest) => {
                    match self.links.follow(
                        &link,
                        Role::InPattern,
                        &self.trees,
                        round.before_reading,
                        |_| true,
                    )? {
                        Some(chain) if matches!(chain.reach, Reach::Exists | Reach::Missing) => {
                            self.add_scopes(chain.resolved, rest, scope)
                        }
                        _ => round.matches.push((link, Reason::Unlistable)),
                    }
                }
            }
        }
        if round.matches.len() > earlier {
            scope
                .reached_through
                .iter()
                .for_each(|chain| links::protect(chain, &mut round.found.guarded));
        }
        Ok(())
    }

    /// Has the patterns `rest` applied in `target`, which a link in `outer` leads to.
    fn add_scopes(&mut self, target: Resolved, mut rest: Vec<Arc<Pattern>>, outer: &Scope) {
        let base = target.real.clone();
        rest.retain(|pattern| {
            self.known_targets
                .insert((base.clone(), pattern.text.clone()))
        });
        if rest.is_empty() {
            return;
        }
        // Only what the sandbox shows is searched: the target, or else the trees inside it.
        let roots: Vec<&PathBuf> = if self.trees.iter().any(|tree| is_within(&base, tree)) {
            vec![&base]
        } else {
            self.trees
                .iter()
                .filter(|tree| is_within(tree, &base))
                .collect()
        };
        let rules = Arc::new(Rules::new(&[(base.clone(), &rest)]));
        let reached_through = [&outer.reached_through[..], &[target]].concat();
        self.scopes.extend(roots.into_iter().map(|root| Scope {
            root: root.clone(),
            rules: rules.clone(),
            reached_through: reached_through.clone(),
        }));
    }
}
