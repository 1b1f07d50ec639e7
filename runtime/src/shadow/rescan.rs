//! Searching part of the trees again, while the sandbox runs.

use std::fs::Metadata;
use std::io;
use std::path::{Path, PathBuf};

use rustix::fs::CWD;

use super::aliases::Gatherer;
use super::mounts::cover_of;
use super::rules::{Course, Cursor, Rules};
use super::search::{self, Directory, Finding, Selector};
use super::walk::Entry;
use super::{Error, Lead, PATTERN_FILE, Reason, Shadows};
use crate::host_path::{self, is_within};
use crate::sandbox::Action;

/// Rules that announce each directory before it is read, so that no later change goes unseen.
struct Announcing<'a> {
    rules: &'a Rules,
    before_reading: &'a (dyn Fn(&Path) + Sync),
}

impl Selector for Announcing<'_> {
    type Place = Cursor;

    fn before_reading(&self, directory: &Path) {
        (self.before_reading)(directory);
    }

    fn select(
        &self,
        cursor: &Cursor,
        directory: &Directory<'_>,
        entry: &Entry<'_>,
    ) -> Result<Option<Reason>, Error> {
        self.rules.select(cursor, directory, entry)
    }

    fn enter(&self, cursor: &Cursor, directory: &Directory<'_>, name: &[u8]) -> Option<Cursor> {
        self.rules.enter(cursor, directory, name)
    }
}

/// A host path, what to mount on it, and why.
type NewCover = (PathBuf, Action, Reason);

impl Shadows {
    /// Whether a change on the host could call for a mount.
    pub fn need_watching(&self) -> bool {
        !self.guarded.is_empty() || self.trees_with_patterns().next().is_some()
    }

    pub fn trees_with_patterns(&self) -> impl Iterator<Item = &Path> {
        self.patterns()
            .filter_map(|(tree, mut patterns)| patterns.next().map(|_| tree))
    }

    /// What the patterns now match at or below `path`, or anywhere with `None`.
    pub(crate) fn matches_at(
        &self,
        path: Option<&Path>,
        before_reading: &(dyn Fn(&Path) + Sync),
    ) -> Result<Vec<(PathBuf, Reason)>, Error> {
        let mut matches = Vec::new();
        for (root, rules) in &self.trees {
            let path = path.unwrap_or(root);
            if !is_within(path, root) || path.ends_with(PATTERN_FILE) || search::is_skipped(path) {
                continue;
            }
            let is_directory = |status: io::Result<Metadata>| {
                host_path::if_reachable(path, status)
                    .map(|found| found.is_some_and(|found| found.is_dir()))
            };
            // Most new files match nothing, which can be told without a look at them.
            let as_directory = rules.follow(path, true)?;
            match as_directory {
                // One that has gone again gets no cover.
                Course::Hidden(pattern) if search::may_lead_to_directory(CWD, path) => {
                    matches.push((path.to_owned(), Reason::Pattern(pattern.clone())))
                }
                Course::Open(cursor)
                    if rules.reaches_below(&cursor) && is_directory(path.symlink_metadata())? =>
                {
                    let findings = search::search(
                        &Announcing {
                            rules,
                            before_reading,
                        },
                        path,
                        cursor,
                    )?;
                    matches.extend(findings.into_iter().filter_map(|finding| match finding {
                        Finding::Hide(path, reason) => Some((path, reason)),
                        _ => None,
                    }));
                }
                _ => {
                    if let Course::Hidden(pattern) = rules.follow(path, false)?
                        && !is_directory(path.metadata())?
                    {
                        matches.push((path.to_owned(), Reason::Pattern(pattern.clone())));
                    }
                }
            }
        }
        Ok(matches)
    }

    /// The covers for `matches`, for what the links behind `leads` point at, and for the other names
    /// that their content goes by; and the leads of all the links among these.
    pub(crate) fn covers_for(
        &self,
        matches: Vec<(PathBuf, Reason)>,
        leads: &[Lead],
    ) -> Result<(Vec<NewCover>, Vec<Lead>), Error> {
        let trees: Vec<&Path> = self.trees.iter().map(|(root, _)| root.as_path()).collect();
        let mut gatherer = Gatherer::new(&trees);
        matches
            .into_iter()
            .try_for_each(|(path, reason)| gatherer.hide(path, reason))?;
        leads.iter().try_for_each(|lead| gatherer.follow(lead))?;
        let (hidden, leads) = gatherer.finish()?;
        let covers = hidden.into_iter().map(|(path, hidden)| {
            let action = cover_of(&hidden.cover, Path::new(""), &path);
            (path, action, hidden.reason)
        });
        Ok((covers.collect(), leads))
    }
}
