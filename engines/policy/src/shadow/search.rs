//! The one search for what to hide, which serves both the launch and the watcher.
//!
//! [`Search::run`] says what a subtree should have hidden and guarded. The launch asks about `/`.
//! The watcher asks about each path that has changed, and mounts what is missing.
//!
//! A pattern may lead through a link, as `/config/key` does if `config` points at `v2`. The rest of
//! the pattern, here `/key`, then gets a scope of its own in the link's target.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use orka_host::host_path::{self, Resolved, is_within};

use super::aliases::AliasResolver;
use super::by_patterns::ByPatterns;
use super::inodes::SecretInodes;
use super::links::{self, BeforeReading, Links, Reach, Role};
use super::matcher::PathMatcher;
use super::reload::Reload;
use super::rules::{Descent, Rules};
use super::select::Finding;
use super::sources::Sources;
use super::unchanged::Record;
use super::watching::Watching;
use super::{Error, Guard, Hidden, Pattern, Reason};
use crate::files::record::Cache;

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
    /// The directories that are read even if no pattern leads there.
    places: BTreeSet<PathBuf>,
    secrets: SecretInodes,
    /// The hidden files that no pattern matches.
    aliases: Arc<BTreeSet<PathBuf>>,
    pub(super) reload: Reload,
    /// How much was remembered after the last [`Search::prune`].
    size_when_pruned: usize,
}

/// What a subtree should have, by real host path.
#[derive(Debug, Default)]
pub struct Found {
    /// None lies inside another.
    pub hidden: BTreeMap<PathBuf, Hidden>,
    /// The links, and the directories, without which the next launch would not find the hidden paths.
    pub guarded: BTreeMap<PathBuf, Guard>,
    pub pattern_files: Vec<PathBuf>,
    /// The entries named `.git`.
    pub(super) repositories: Vec<PathBuf>,
}

/// One call of [`Search::run`], until the matches are known.
struct Round<'a> {
    watching: Option<&'a dyn Watching>,
    before_reading: BeforeReading<'a>,
    /// Where a launch keeps what its search has read.
    cache: Option<&'a Cache>,
    matches: Vec<(PathBuf, Reason)>,
    found: Found,
}

impl Search {
    pub(super) fn new(
        trees: &[&Path],
        places: &BTreeSet<PathBuf>,
        sources: &mut Sources<'_>,
    ) -> Result<Self, Error> {
        let mut search = Self {
            places: places.clone(),
            trees: trees.iter().map(PathBuf::from).collect(),
            ..Self::default()
        };
        for &tree in trees {
            let is_directory = host_path::status(tree)?.is_some_and(|found| found.is_dir());
            match sources.rules_for(tree, is_directory) {
                Err(Error::Path(error)) if error.is_refusal() => {
                    search.closed_trees.push(tree.to_owned())
                }
                all => all?
                    .into_iter()
                    .for_each(|rules| search.add_rules(tree, rules)),
            }
        }
        search.reload = sources.reload.clone();
        Ok(search)
    }

    fn add_rules(&mut self, tree: &Path, rules: Rules) {
        let nested = rules
            .bases()
            .filter(|base| is_within(base, tree) && *base != tree);
        self.places.extend(nested.map(Path::to_owned));
        self.scopes.push(Scope {
            root: tree.to_owned(),
            rules: Arc::new(rules),
            reached_through: Vec::new(),
        });
    }

    /// The trees that the user asked for.
    pub fn trees(&self) -> &[PathBuf] {
        &self.trees
    }

    /// The patterns as they are now, for another thread to use.
    pub fn matcher(&self) -> PathMatcher {
        let rules = self
            .scopes
            .iter()
            .map(|scope| (scope.root.clone(), scope.rules.clone()));
        PathMatcher::new(rules.collect(), self.aliases.clone())
    }

    /// Whether a search of everything reads `directory` for the sake of one of the user's patterns.
    pub fn reaches(&self, directory: &Path) -> bool {
        let mut around = self
            .scopes
            .iter()
            .filter(|scope| is_within(directory, &scope.root));
        around.any(|scope| matches!(scope.rules.follow(directory, true), Ok(Descent::Open(cursor)) if Rules::floats_in(&cursor)))
    }

    /// The pattern files that apply to the trees, or would if they existed.
    pub fn pattern_files(&self) -> impl Iterator<Item = &Path> {
        self.reload.files()
    }

    /// Takes up the patterns that `file` has gained. Returns the paths that have to be searched
    /// again, and the errors of the lines that cannot be used.
    pub fn reload(&mut self, file: &Path) -> (Vec<PathBuf>, Vec<Error>) {
        let ((layers, mut errors), mut changed) = (self.reload.read(file), Vec::new());
        for tree in self.trees.clone() {
            let own = if tree.is_dir() {
                &tree
            } else {
                tree.parent().unwrap_or(&tree)
            };
            let Some(base) = layers
                .iter()
                .map(|(base, _)| base)
                .find(|base| is_within(base, own) || is_within(own, base))
            else {
                continue;
            };
            match self.reload.complete(layers.clone(), own) {
                Ok(complete) => self.add_rules(&tree, Rules::new(own, complete, None)),
                Err(error) => errors.push(error),
            }
            changed.push(if is_within(base, &tree) {
                base.clone()
            } else {
                tree
            });
        }
        (changed, errors)
    }

    /// Forgets the links, files and pattern files that are gone, once there may be many.
    pub fn prune(&mut self) {
        let size = |search: &Self| {
            search.links.len() + search.secrets.0.len() + search.scopes.len() + search.aliases.len()
        };
        if size(self) < 2 * self.size_when_pruned + 64 {
            return;
        }
        self.links.prune();
        self.secrets.prune();
        self.reload.prune();
        self.places.retain(|place| place.exists());
        Arc::make_mut(&mut self.aliases).retain(|alias| alias.exists());
        self.scopes.retain(|scope| {
            let mut links = scope
                .reached_through
                .iter()
                .flat_map(|chain| chain.links.first());
            let is_in_use = scope.rules.built_in.is_some()
                || scope
                    .rules
                    .patterns()
                    .any(|(base, pattern)| !pattern.is_negation() && base.exists());
            links.all(|link| link.path.is_symlink())
                && (is_in_use || !scope.reached_through.is_empty())
        });
        let targets = BTreeSet::from_iter(
            self.scopes
                .iter()
                .filter_map(|scope| Some(&scope.reached_through.last()?.real)),
        );
        self.known_targets
            .retain(|(target, _)| targets.contains(target));
        self.size_when_pruned = size(self);
    }

    /// What to hide and guard because of what is at or below `path`, or of a link that leads there.
    pub fn run(&mut self, path: &Path, watching: Option<&dyn Watching>) -> Result<Found, Error> {
        self.run_with(path, watching, None)
    }

    /// A search of everything, which reads only what has changed since the one that `cache` knows of.
    pub(super) fn run_for_launch(&mut self, cache: Option<&Cache>) -> Result<Found, Error> {
        self.run_with(Path::new("/"), None, cache)
    }

    fn run_with(
        &mut self,
        path: &Path,
        watching: Option<&dyn Watching>,
        cache: Option<&Cache>,
    ) -> Result<Found, Error> {
        let announce = |directory: &Path| {
            watching.inspect(|watching| watching.before_reading(directory));
        };
        let closed = self
            .closed_trees
            .iter()
            .filter(|tree| is_within(tree, path));
        let mut round = Round {
            watching,
            before_reading: watching.map(|_| &announce as _),
            cache,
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
            ..
        } = round;
        let secrets = watching.map(|_| &mut self.secrets);
        let mut aliases = AliasResolver::new(&self.trees, before_reading, secrets);
        for (path, reason) in matches {
            aliases.hide(path, reason)?;
        }
        for (link, role) in hidden_links {
            aliases.hide_target(&link, role)?;
        }
        found.hidden = aliases.finish(&mut self.links, &mut found.guarded)?;
        for (path, hidden) in &found.hidden {
            if matches!(hidden.reason, Reason::Alias(_)) && !self.aliases.contains(path) {
                Arc::make_mut(&mut self.aliases).insert(path.clone());
            }
        }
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
        // The rest of a pattern has the text of the whole, so it cannot name a record.
        let cache = (round.cache).filter(|_| {
            scope.reached_through.is_empty() && scope.rules.patterns().next().is_some()
        });
        let record = cache.map(|cache| Record::load(&scope.root, &scope.rules, cache));
        let unchanged = record.as_ref().map(Record::compare);
        let selector = ByPatterns {
            unchanged: unchanged.as_ref(),
            rules: &scope.rules,
            watching: round.watching,
            secrets: &self.secrets,
        };
        let mut findings =
            selector.findings_at(place, place == scope.root, self.places.contains(place))?;
        let inner = self
            .places
            .range::<Path, _>((Bound::Excluded(place), Bound::Unbounded));
        for directory in inner.take_while(|directory| is_within(directory, place)) {
            findings.extend(selector.findings_in(directory)?);
        }
        let (earlier, mut visited) = (round.matches.len(), Vec::new());
        for finding in findings {
            match finding {
                Finding::Hide(path, reason) => round.matches.push((path, reason)),
                Finding::Visited(directory) => visited.push(directory),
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
        if let (Some(unchanged), Some(cache)) = (unchanged, cache) {
            unchanged.update(&visited, cache);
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
        let rules = Arc::new(Rules::new(&base, vec![(base.clone(), rest)], None));
        let reached_through = [&outer.reached_through[..], &[target]].concat();
        self.scopes.extend(roots.into_iter().map(|root| Scope {
            root: root.clone(),
            rules: rules.clone(),
            reached_through: reached_through.clone(),
        }));
    }
}
