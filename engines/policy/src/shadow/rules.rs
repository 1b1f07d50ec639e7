//! The patterns that apply in one tree, and how far each has matched on the way down.
//!
//! A pattern without a slash, such as `*.pem`, is tried on every name. An anchored one is matched
//! one part at a time by a [`Cursor`]. For `/config/*/key`, the cursor in the root waits for
//! `config`, the one in `config` for any name, and the one in `config/prod` for `key`. The cursor in
//! `src` is empty, so that directory need not be read at all.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use orka_host::host_path::below;

use super::outline::Part;
use super::prefilter::Prefilter;
use super::{Error, Pattern, packages};

/// A pattern, and the directory that it is relative to.
#[derive(Debug)]
struct Rule {
    pattern: Arc<Pattern>,
    base: Arc<Path>,
}

/// Rules in rising precedence: the last one that matches decides.
#[derive(Debug, Default)]
pub(super) struct Rules {
    rules: Vec<Rule>,
    /// The directories that rules are relative to, outermost first, each with its anchored rules.
    bases: Vec<(Arc<Path>, Vec<usize>)>,
    prefilter: Prefilter,
    /// Whether a floating rule can hide something, so that no directory can be skipped.
    pub(super) hides_at_any_depth: bool,
}

/// How far the rules have matched on the way down to one directory.
#[derive(Clone, Debug, Default)]
pub(super) struct Cursor {
    /// Each anchored rule that can still match below it, with the index of the part that the next name must fit. Sorted.
    parts: Vec<(usize, usize)>,
    /// Whether it is, or lies in, a directory of installed [`packages`].
    is_in_packages: bool,
}

/// Where the way down to a path ends.
pub(super) enum Descent<'a> {
    /// The path, or a directory above it, is hidden.
    Hidden(&'a Arc<Pattern>),
    Open(Cursor),
}

impl Rules {
    /// `layers` are in rising precedence.
    pub(super) fn new(layers: &[(PathBuf, &[Arc<Pattern>])]) -> Self {
        let mut rules = Vec::new();
        for (base, patterns) in layers {
            let base = Arc::<Path>::from(base.as_path());
            rules.extend(patterns.iter().map(|pattern| Rule {
                pattern: pattern.clone(),
                base: base.clone(),
            }));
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

        let mut indexed = Self {
            hides_at_any_depth: rules
                .iter()
                .any(|rule| rule.pattern.outline.floating && !rule.pattern.is_negation()),
            ..Self::default()
        };
        for (index, rule) in rules.iter().enumerate() {
            if indexed
                .bases
                .last()
                .is_none_or(|(base, _)| !Arc::ptr_eq(base, &rule.base))
            {
                indexed.bases.push((rule.base.clone(), Vec::new()));
            }
            if let Some((_, anchored)) = indexed
                .bases
                .last_mut()
                .filter(|_| !rule.pattern.outline.floating)
            {
                anchored.push(index);
            }
        }
        indexed
            .bases
            .sort_by_key(|(base, _)| base.as_os_str().len());
        Self { rules, ..indexed }
    }

    /// Matches each name on the way down to `path`.
    pub(super) fn follow(&self, path: &Path, is_directory: bool) -> Result<Descent<'_>, Error> {
        let mut cursor = Cursor::default();
        let Some((top, way_down)) = self
            .bases
            .first()
            .and_then(|(top, _)| Some((top, below(path, top)?)))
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
            directory.push(name);
            cursor = self.descend(&cursor, name.as_encoded_bytes());
            self.start_at(&directory, &mut cursor);
        }
        Ok(Descent::Open(cursor))
    }

    /// Each pattern with the directory that it is relative to, in rising precedence.
    pub(super) fn patterns(&self) -> impl Iterator<Item = (&Path, &Pattern)> {
        self.rules.iter().map(|rule| (&*rule.base, &*rule.pattern))
    }

    /// Starts the anchored rules that are relative to `directory`.
    fn start_at(&self, directory: &Path, cursor: &mut Cursor) {
        for (_, anchored) in self
            .bases
            .iter()
            .filter(|(base, _)| base.as_os_str() == directory.as_os_str())
        {
            anchored
                .iter()
                .for_each(|&rule| self.arrive(rule, 0, cursor));
            cursor.parts.sort_unstable();
            // The user has shared this directory, or has written patterns for it.
            cursor.is_in_packages = false;
        }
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

    /// The cursor inside the subdirectory `name`.
    pub(super) fn descend(&self, cursor: &Cursor, name: &[u8]) -> Cursor {
        let mut inside = Cursor {
            parts: Vec::new(),
            is_in_packages: cursor.is_in_packages || packages::is_package_directory(name),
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

    /// Whether anything below the cursor's directory can be hidden.
    pub(super) fn reaches_below(&self, cursor: &Cursor) -> bool {
        self.hides_at_any_depth
            || cursor
                .parts
                .iter()
                .any(|&(rule, _)| !self.rules[rule].pattern.is_negation())
    }

    /// The pattern that hides `name` in `directory`, if one does.
    pub(super) fn verdict(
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
        Ok(decisive
            .map(|index| &self.rules[index].pattern)
            .filter(|pattern| !pattern.is_negation()))
    }
}
