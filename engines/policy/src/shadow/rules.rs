//! The patterns that apply in one tree, and how far each has matched on the way down.
//!
//! A pattern without a slash, such as `*.pem`, is tried on every name. An anchored one is matched
//! one part at a time by a [`Cursor`]. For `/config/*/key`, the cursor in the root waits for
//! `config`, the one in `config` for any name, and the one in `config/prod` for `key`. The cursor in
//! `src` is empty, so that directory need not be read at all.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use orka_host::host_path::{below, is_within};

use super::built_in::{self, BuiltIn};
use super::outline::Part;
use super::prefilter::Prefilter;
use super::{Error, Pattern, backups, packages};

/// A pattern, and the directory that it is relative to.
#[derive(Debug)]
struct Rule {
    pattern: Arc<Pattern>,
    base: Arc<Path>,
}

/// A directory that rules are relative to.
#[derive(Debug)]
struct Base {
    path: Arc<Path>,
    anchored: Vec<usize>,
    /// Whether one of its rules hides a name at any depth, so that no directory can be skipped.
    floats: bool,
}

/// Rules in rising precedence: the last one that matches decides.
#[derive(Debug, Default)]
pub(super) struct Rules {
    rules: Vec<Rule>,
    /// Sorted. All lie in the first.
    bases: Vec<Base>,
    prefilter: Prefilter,
    /// These decide where no rule does.
    pub(super) built_in: Option<Arc<BuiltIn>>,
}

/// Patterns, and the directory that they are relative to.
pub(super) type Layer = (PathBuf, Vec<Arc<Pattern>>);

/// How far the rules have matched on the way down to one directory.
#[derive(Clone, Debug, Default)]
pub(super) struct Cursor {
    /// Each anchored rule that can still match below it, with the index of the part that the next name must fit. Sorted.
    parts: Vec<(usize, usize)>,
    /// Whether a base above it [floats](Base::floats).
    floats: bool,
    has_bases_below: bool,
    /// Whether it is, or lies in, a directory of installed [`packages`].
    pub(super) is_in_packages: bool,
    /// Whether it is, or lies in, a directory where the built-in patterns do not apply.
    pub(super) is_spared: bool,
}

/// Where the way down to a path ends.
pub(super) enum Descent<'a> {
    /// The path, or a directory above it, is hidden.
    Hidden(&'a Arc<Pattern>),
    Open(Cursor),
}

impl Rules {
    /// The rules for the directory `root`. `layers` are in rising precedence.
    pub(super) fn new(root: &Path, layers: Vec<Layer>, built_in: Option<Arc<BuiltIn>>) -> Self {
        let mut rules = Vec::new();
        for (base, patterns) in layers {
            if is_within(root, &base) || is_within(&base, root) {
                let base = Arc::<Path>::from(base);
                rules.extend(patterns.into_iter().map(|pattern| Rule {
                    pattern,
                    base: base.clone(),
                }));
            }
        }
        // `DIR/*` hides all of DIR unless a later negation picks something out of it.
        let settled = rules
            .iter()
            .rposition(|rule| rule.pattern.is_negation())
            .map_or(0, |last| last + 1);
        let whole = rules[settled..].iter().filter_map(|rule| {
            Some(Rule {
                pattern: Arc::new(rule.pattern.for_whole_directory()?),
                base: rule.base.clone(),
            })
        });
        rules.extend(whole.collect::<Vec<_>>());

        let empty = |path: Arc<Path>| Base {
            path,
            anchored: Vec::new(),
            floats: false,
        };
        let mut bases = vec![empty(root.into())];
        for (index, Rule { pattern, base }) in rules.iter().enumerate() {
            let at = bases
                .binary_search_by(|known| known.path.cmp(base))
                .unwrap_or_else(|at| {
                    bases.insert(at, empty(base.clone()));
                    at
                });
            if pattern.outline.floating {
                bases[at].floats |= !pattern.is_negation();
            } else {
                bases[at].anchored.push(index);
            }
        }
        Self {
            rules,
            bases,
            built_in,
            prefilter: Prefilter::default(),
        }
    }

    /// Matches each name on the way down to `path`.
    pub(super) fn follow(&self, path: &Path, is_directory: bool) -> Result<Descent<'_>, Error> {
        let mut cursor = Cursor::default();
        let Some((top, way_down)) = self
            .bases
            .first()
            .and_then(|top| Some((&top.path, below(path, &top.path)?)))
        else {
            return Ok(Descent::Open(cursor));
        };
        let mut directory = top.to_path_buf();
        self.start_at(&directory, &mut cursor);
        let mut names = way_down.iter().peekable();
        while let Some(name) = names.next() {
            let is_directory = is_directory || names.peek().is_some();
            if let Some(pattern) =
                self.verdict(&cursor, &directory, name.as_encoded_bytes(), is_directory)?
            {
                return Ok(Descent::Hidden(pattern));
            }
            cursor = self.descend(&cursor, &directory, name.as_encoded_bytes());
            directory.push(name);
        }
        Ok(Descent::Open(cursor))
    }

    /// Each pattern with the directory that it is relative to, in rising precedence.
    pub(super) fn patterns(&self) -> impl Iterator<Item = (&Path, &Pattern)> {
        self.rules.iter().map(|rule| (&*rule.base, &*rule.pattern))
    }

    /// The directories that rules are relative to.
    pub(super) fn bases(&self) -> impl Iterator<Item = &Path> {
        self.bases.iter().map(|base| &*base.path)
    }

    /// Starts the rules that are relative to `directory`.
    fn start_at(&self, directory: &Path, cursor: &mut Cursor) {
        let mut next = self.bases.partition_point(|base| *base.path < *directory);
        if let Some(base) = self.bases.get(next).filter(|base| *base.path == *directory) {
            base.anchored
                .iter()
                .for_each(|&rule| self.arrive(rule, 0, cursor));
            cursor.parts.sort_unstable();
            cursor.floats |= base.floats;
            // The user has shared this directory, or has written patterns for it.
            (cursor.is_in_packages, cursor.is_spared) = (false, false);
            next += 1;
        }
        cursor.has_bases_below =
            (self.bases.get(next)).is_some_and(|base| is_within(&base.path, directory));
    }

    fn parts(&self, rule: usize) -> &[Part] {
        &self.rules[rule].pattern.outline.parts
    }

    fn arrive(&self, rule: usize, part: usize, cursor: &mut Cursor) {
        let parts = self.parts(rule);
        if part < parts.len() {
            cursor.parts.push((rule, part));
            // `**` may stand for no directory at all.
            if parts[part] == Part::AnyDepth {
                self.arrive(rule, part + 1, cursor);
            }
        }
    }

    /// The cursor inside the subdirectory `name` of `directory`.
    pub(super) fn descend(&self, cursor: &Cursor, directory: &Path, name: &[u8]) -> Cursor {
        let is_spared = packages::holds_no_secrets(name);
        let mut inside = Cursor {
            parts: Vec::new(),
            floats: cursor.floats,
            has_bases_below: false,
            is_in_packages: cursor.is_in_packages
                || is_spared && packages::is_package_directory(name),
            is_spared: cursor.is_spared || is_spared,
        };
        for &(rule, part) in &cursor.parts {
            match &self.parts(rule)[part] {
                Part::AnyDepth => self.arrive(rule, part, &mut inside),
                named if named.fits(name) => self.arrive(rule, part + 1, &mut inside),
                Part::Name(_) => {}
            }
        }
        inside.parts.sort_unstable();
        inside.parts.dedup();
        if cursor.has_bases_below {
            self.start_at(&directory.join(super::os_name(name)), &mut inside);
        }
        inside
    }

    /// The rest of each pattern that names the link `name` as a directory on its way. No negation
    /// is among them, or a command could hide less from the next run by making a link.
    pub(super) fn beyond_link(&self, cursor: &Cursor, name: &[u8]) -> Vec<Arc<Pattern>> {
        let rest = |&(rule, part): &(usize, usize)| {
            let (pattern, parts) = (&self.rules[rule].pattern, self.parts(rule));
            let is_named = parts[part] != Part::AnyDepth && parts[part].fits(name);
            (is_named && part + 1 < parts.len() && !pattern.is_negation())
                .then(|| pattern.after(part + 1).map(Arc::new))?
        };
        cursor.parts.iter().filter_map(rest).collect()
    }

    /// The patterns that apply in the cursor's directory, but would stop at a package directory.
    pub(super) fn sparing_packages(&self, cursor: &Cursor) -> impl Iterator<Item = &Arc<Pattern>> {
        let rules = if cursor.is_in_packages {
            &[][..]
        } else {
            &self.rules
        };
        rules
            .iter()
            .map(|rule| &rule.pattern)
            .filter(|pattern| packages::are_spared_by(&pattern.outline))
    }

    /// Whether one of the user's patterns can hide something below the cursor's directory.
    pub(super) fn reaches_below(&self, cursor: &Cursor) -> bool {
        let applies = |&(rule, _): &(usize, usize)| {
            let outline = &self.rules[rule].pattern.outline;
            !(outline.negated || cursor.is_in_packages && packages::are_spared_by(outline))
        };
        Self::floats_in(cursor) || cursor.parts.iter().any(applies)
    }

    /// Whether one of the user's patterns can hide a name at any depth below the cursor's directory.
    pub(super) fn floats_in(cursor: &Cursor) -> bool {
        cursor.floats && !cursor.is_in_packages
    }

    /// Whether `name` could be hidden in some directory, other than for a directory above it.
    pub(super) fn may_hide(&self, name: &[u8]) -> bool {
        let fits = |name: &[u8]| {
            let mut hiding = self.rules.iter().map(|rule| &rule.pattern.outline);
            built_in::is_env_file(name)
                || hiding.any(|outline| !outline.negated && outline.last_part().fits(name))
        };
        fits(name) || backups::is_copy_of(name, fits)
    }

    /// The pattern that hides `name` in `directory`, or the file that it is a copy of, if one does.
    pub(super) fn verdict(
        &self,
        cursor: &Cursor,
        directory: &Path,
        name: &[u8],
        is_directory: bool,
    ) -> Result<Option<&Arc<Pattern>>, Error> {
        let by_rule = |name: &[u8]| self.last_match(cursor, directory, name, is_directory);
        if let Some(pattern) = by_rule(name)? {
            return Ok(Some(pattern).filter(|pattern| !pattern.is_negation()));
        }
        let built_in = self
            .built_in
            .as_ref()
            .filter(|_| !is_directory && !cursor.is_spared);
        let by_default = |name: &[u8]| built_in?.verdict(directory, name);
        let by_original = backups::find_original(name, &mut |original| match by_rule(original) {
            Ok(Some(pattern)) => (!pattern.is_negation()).then_some(Ok(pattern)),
            Ok(None) => by_default(original).map(Ok),
            Err(error) => Some(Err(error)),
        });
        Ok(by_original.transpose()?.or_else(|| by_default(name)))
    }

    fn last_match(
        &self,
        cursor: &Cursor,
        directory: &Path,
        name: &[u8],
        is_directory: bool,
    ) -> Result<Option<&Arc<Pattern>>, Error> {
        let mut decisive = None;
        let last_parts = self
            .rules
            .iter()
            .map(|rule| rule.pattern.outline.last_part());
        self.prefilter
            .for_each_candidate(last_parts, name, |index| {
                let Rule { pattern, base } = &self.rules[index];
                let outline = &pattern.outline;
                if Some(index) > decisive
                    && (is_directory || !outline.directories_only)
                    && (outline.floating
                        || cursor
                            .parts
                            .binary_search(&(index, outline.parts.len() - 1))
                            .is_ok())
                    && outline.last_part().fits(name)
                    && !(cursor.is_in_packages && packages::are_spared_by(outline))
                    && let Some(parent) = below(directory, base)
                    && (outline.exact
                        || pattern.matches(&parent.join(super::os_name(name)), is_directory)?)
                {
                    decisive = Some(index);
                }
                Ok::<(), Error>(())
            })?;
        Ok(decisive.map(|index| &self.rules[index].pattern))
    }
}
